"""Tries an unseen library in a child process, where a crash or a hang does no harm."""

from __future__ import annotations

import contextlib
import glob
import mmap
import os
import signal
from collections.abc import Iterator

from tfhost.abi import calls
from tfhost.abi.binding import is_tensorflow_library, private_name
from tfhost.abi.elf import SharedLibrary
from tfhost.errors import PluginError
from tfhost.plugins import loading
from tfhost.plugins.channel import Channel
from tfhost.plugins.child import HUNG, Child, ChildLostError
from tfhost.plugins.discovery.record import Findings
from tfhost.plugins.limits import LOAD_LIMIT


def probe(path: str, library: SharedLibrary) -> tuple[Findings, bool]:
    """The findings, and whether they are worth keeping for other runs.

    A plain refusal is not: it is quick to repeat, and installing a dependency may mend it.
    """
    several = _is_made_of_several(path, library)
    findings, lasting = _try(path, in_place=several)
    # What it opens by itself, or finds through LD_LIBRARY_PATH, shows only when it is tried.
    may_be_several = _opens_libraries(library) or "undefined symbol" in findings.refusal
    if findings.refusal and not several and may_be_several and not findings.hung_for:
        second, _ = _try(path, in_place=True)
        if not second.refusal:
            return second, True
    return findings, lasting


def _opens_libraries(library: SharedLibrary) -> bool:
    return any(symbol.text in ("dlopen", "TF_LoadSharedLibrary") for symbol in library.imports)


def _is_made_of_several(path: str, library: SharedLibrary) -> bool:
    """A private copy loses $ORIGIN, and the libraries that it brings in are not renamed."""
    origin = os.path.dirname(os.path.realpath(path))
    needed = [name.text for name in library.needed if not is_tensorflow_library(name.text)]
    if any("ORIGIN" in name for name in needed):
        return True
    for entry, folder in zip(library.run_path, library.search_folders(origin), strict=True):
        siblings = [file for name in needed if os.path.exists(file := f"{folder}/{name}")]
        if folder == entry:
            if any(map(_imports_tensorflow, siblings)):
                return True
        elif siblings or (_opens_libraries(library) and os.path.isdir(folder)):
            return True
    return _opens_libraries(library) and _names_a_part(path, origin)


def _names_a_part(path: str, origin: str) -> bool:
    """Whether it holds the name of a library, in or just under its folder, that calls TensorFlow.

    It may find that one through `dladdr`, and open it long after it was tried.
    """
    folder = glob.escape(origin)
    others = glob.glob(f"{folder}/*.so*") + glob.glob(f"{folder}/*/*.so*")
    own_name = os.path.basename(os.path.realpath(path))
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return any(
            content.find(os.fsencode(os.path.basename(other))) >= 0 and _imports_tensorflow(other)
            for other in others
            if os.path.basename(os.path.realpath(other)) != own_name
            and not is_tensorflow_library(os.path.basename(other))
        )


def _imports_tensorflow(path: str) -> bool:
    try:
        return any(private_name(symbol.text) for symbol in SharedLibrary.at(path).imports)
    except (PluginError, OSError):
        return False


def _try(path: str, *, in_place: bool) -> tuple[Findings, bool]:
    child = Child(__name__, real_names=in_place, echo=False)
    step = ""
    try:
        child.send(child.channel, (path, in_place))
        # The clock starts with the first call, so a slow interpreter is not held against a plugin.
        while isinstance(reply := child.receive(child.channel, LOAD_LIMIT if step else None), str):
            step = reply
        return reply, not reply.refusal
    except ChildLostError as lost:
        if not step:
            return Findings({}, [], refusal=lost.during("before the library was tried")), False
        refusal = f"it {lost.during(f'on load, in {step}')}"
        if lost.fate.startswith(HUNG):
            return Findings({}, [], refusal=refusal, hung_for=LOAD_LIMIT.seconds), True
        was_ended_from_outside = child.exit_status in (-signal.SIGKILL, -signal.SIGTERM)
        return Findings({}, [], refusal=refusal), not was_ended_from_outside
    finally:
        child.end()
        child.close_descriptors()


def serve(channel: Channel) -> None:
    """In the child: announces each step, and then sends the findings."""

    @contextlib.contextmanager
    def announce(call: calls.Call) -> Iterator[None]:
        channel.send("its constructors" if call.function == "dlopen" else call.function)
        yield

    calls.watchers.append(announce)
    path, in_place = channel.recv()
    try:
        registrations = loading.load(path, in_place=in_place)
    except PluginError as error:
        channel.send(Findings({}, [], in_place, str(error).removeprefix(f"{path}: ")))
    else:
        provides = {kind: list(found.names) for kind, found in registrations.items()}
        warnings = [text for found in registrations.values() for text in found.warnings]
        channel.send(Findings(provides, warnings, in_place))
