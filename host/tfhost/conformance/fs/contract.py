"""The sentences of tfhost/filesystem.h that the general rules leave open.

These rules run in the plugin's process, and see its answers as TensorFlow would.
"""

from __future__ import annotations

import os
import resource
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from tfhost.abi.native import ffi, lib
from tfhost.conformance.fs.rule import DATA, Rules
from tfhost.conformance.fs.sandbox import Sandbox
from tfhost.conformance.outcome import Mismatch, expect, expect_status
from tfhost.errors import Code, NotFoundError, OpError, UnimplementedError
from tfhost.fs import uri as uris
from tfhost.fs.backend import OptionValue
from tfhost.plugins.filesystem.raw import RawFile, overwrite

RULES = Rules()

_MARGIN = 1 << 16


def expect_read(file: RawFile, offset: int, size: int, count: int) -> bytes:
    """One read, which must give `count` bytes with the right status, and stay in its buffer."""
    margin = b"\xa5" * _MARGIN
    memory = ffi.new("char[]", margin + b"\xa5" * size + margin)
    answer = file.read(offset, size, memory + _MARGIN)
    what = f"{size} bytes at {offset} of {uris.basename(file.uri)}"
    code = Code.OK if count == size else Code.OUT_OF_RANGE
    if (answer.value, answer.code) != (count, code):
        actual = f"{answer.value} with {answer.code.name}"
        raise Mismatch(f"a read of {what} to return {count} with {code.name}", actual)
    written: bytes = ffi.buffer(memory)[:]
    if written[:_MARGIN] + written[_MARGIN + size : -1] != margin * 2:
        raise Mismatch(f"a read of {what} to stay inside its buffer", "it wrote outside")
    return written[_MARGIN : _MARGIN + count]


@RULES.add("a full read is OK, and a short one is OUT_OF_RANGE with its count", "open_reader")
def read_status(box: Sandbox) -> None:
    files = box.files_to_read(b"0123456789")
    if box.can_make_files:
        files = [*files, box.files_to_read(b"", "empty")[0], box.files_to_read(DATA, "long")[0]]
    for uri, end, data in files:
        near = max(end - 4, 0)
        reads = [(0, 3), (near, 4), (near, 5), (0, len(data) + 1), (end, 1), (end + 990, 5), (1, 2)]
        with box.raw.open("new_random_access_file", uri) as file:
            for offset, size in reads:
                found = expect_read(file, offset, size, max(0, min(size, end - offset)))
                known = data[offset : offset + size]
                expect(f"the bytes at {offset}", found[: len(known)], known)
            expect("the count of a read of no bytes", file.read(0, 0, ffi.new("char[]", 1))[1], 0)


@RULES.add("a failed read or listing returns -1", "open_reader")
def failure_counts(box: Sandbox) -> None:
    missing = box.missing()[0]
    if box.raw.has(slot := "get_children"):
        answer = box.raw.on_path(slot, missing, ffi.new("char***"))
        if answer.code is not Code.OK:
            expect(f"the count of {slot} with {answer.code.name}", answer.value, -1)
    # A store may open anything, and fail only on the read.
    with suppress(NotFoundError), box.raw.open("new_random_access_file", missing) as file:
        answer = file.read(0, 1, ffi.new("char[]", 1))
        expect(f"the count of a read with {answer.code.name}", answer.value, -1)


@RULES.add("paths and buffers are not used after the call that lent them", "open_reader")
def arguments_are_lent(box: Sandbox) -> None:
    uri, _, data = max(box.files_to_read(b"0123456789"), key=lambda file: file.size)
    with box.raw.open("new_random_access_file", uri) as file:
        overwrite(file.path)
        expect("the bytes", expect_read(file, 0, len(data[:9]), len(data[:9])), data[:9])
    if "open_writer" not in box.fs.capabilities:
        return
    for slot in filter(box.raw.has, ("new_writable_file", "new_appendable_file")):
        with box.raw.open(slot, box.file(slot, b"")) as file:
            # The path still leads into the sandbox, in case the plugin does write to it.
            length = len(file.path) - 1
            file.path[length - 4 : length] = b"kept"
            parts = [ffi.new("char[]", part) for part in (b"first ", b"second")]
            for part in parts:
                file.call("append", part, 6, detail="n=6").raise_if_failed()
                overwrite(part)
            _finish(file)
        box.uri(f"{slot[:-4]}kept")
        box.expect_content(slot, b"first second")


def _finish(file: RawFile) -> None:
    if slot := next((slot for slot in ("close", "flush") if getattr(file.table, slot)), None):
        file.call(slot).raise_if_failed()


@RULES.add("a writer starts from an empty file, even if it writes nothing", "open_writer stat")
def write_truncates(box: Sandbox) -> None:
    box.fs.open_writer(box.file("f", b"old")).close()
    box.expect_content("f", b"")


@RULES.add("tell is the offset of the next byte, when appending too", "open_writer open_appender")
def append_tell(box: Sandbox) -> None:
    with closing(box.fs.open_appender(box.file("f", b"123"))) as writer:
        expect("the position in a file of 3 bytes", writer.tell(), 3)
        writer.append(b"45")
        writer.flush()
        writer.append(b"6")
        expect("the position after 3 more, and a flush", writer.tell(), 6)
    box.expect_content("f", b"123456")
    box.fs.open_appender(box.uri("f")).close()
    box.expect_content("f", b"123456")


@RULES.add("flush, sync and close each hand the bytes to the store", "open_writer open_reader")
def write_visible(box: Sandbox) -> None:
    written = b""
    with box.raw.open("new_writable_file", box.uri("f")) as file:
        for slot in ("flush", "sync", "flush", "close"):
            if getattr(file.table, slot):
                file.call("append", slot.encode(), len(slot)).raise_if_failed()
                written += slot.encode()
                file.call(slot).raise_if_failed()
                try:
                    expect(f"the file after {slot}", box.read("f", 0, len(written)), written)
                except NotFoundError as error:
                    raise Mismatch(f"the file to exist after {slot}", str(error)) from None


@RULES.add("cleanup without close leaves the file usable", "open_writer open_reader")
def write_abandoned(box: Sandbox) -> None:
    with box.raw.open("new_writable_file", box.uri("f")) as file:
        file.call("append", b"lost", 4).raise_if_failed()
    box.file("f")
    box.expect_content("f", b"f")


@RULES.add("a write that does not fit fails", "open_writer open_reader")
def write_full(box: Sandbox) -> None:
    box.file("f")
    if not box.local_path("f"):  # The limit would hit the store's other files too.
        raise UnimplementedError("only a store of plain local files can be made to run out of room")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(DATA) // 2, limits[1]))
    try:
        box.file("f", DATA)
    except OpError:
        return
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    box.expect_content("f", DATA)


@RULES.add("an empty file cannot be mapped, and a region lasts until its cleanup", "map_file")
def map_lifetime(box: Sandbox) -> None:
    expect_status(
        "an empty file", partial(box.fs.map_file, box.file("e", b"")), Code.INVALID_ARGUMENT
    )
    region = box.fs.map_file(box.file("f", DATA))
    expect("a second region", bytes(box.fs.map_file(box.file("g", DATA[::-1]))), DATA[::-1])
    box.fs.map_file(box.uri("f")).release()
    box.fs.flush_caches()
    if "delete_file" in box.fs.capabilities:
        with suppress(OpError):
            box.fs.delete_file(box.uri("f"))
    box.file("h", bytes(len(DATA)))
    expect("the first region, after its file was deleted", bytes(region), DATA)
    # Of the same size, since the region of a local file shows its new bytes.
    region = box.fs.map_file(box.uri("g"))
    box.file("g", DATA)
    if bytes(region) != DATA:
        expect("a region, after its file was replaced", bytes(region), DATA[::-1])


def _ways_to_make(box: Sandbox, name: str) -> dict[str, Callable[[], object]]:
    """Each operation of the store that puts something at `name`."""
    uri = box.uri(name)
    ways: dict[str, Callable[[], object]] = {
        "open_writer": lambda: box.fs.open_writer(uri).close(),
        "open_appender": lambda: box.fs.open_appender(uri).close(),
        "copy_file": lambda: box.fs.copy_file(box.uri("source"), uri),
        "rename_file": lambda: box.fs.rename_file(box.uri("source"), uri),
        "create_dir": lambda: box.fs.create_dir(uri),
    }
    return {way: make for way, make in ways.items() if way in box.fs.capabilities}


def _implies_parents(box: Sandbox) -> bool:
    """As an object store does, in which a directory is only the start of some keys."""
    with suppress(NotFoundError):
        box.fs.open_writer(box.uri("implied/f")).close()
        return True
    return False


@RULES.add("a directory is not taken for a file, or replaced by one", "open_writer create_dir stat")
def wrong_kind(box: Sandbox) -> None:
    for name in ("d/f", "source"):
        box.file(name)
    ways = _ways_to_make(box, "d")
    del ways["create_dir"]
    if "map_file" in box.fs.capabilities:
        ways["map_file"] = partial(box.fs.map_file, box.uri("d"))
    for way, make in ways.items():
        expect_status(f"{way} onto a directory", make, Code.FAILED_PRECONDITION)
        expect(f"the directory is one after {way}", box.fs.is_directory(box.uri("d")), True)
        box.expect_untouched("d/f", "source")
    if "copy_file" in ways:
        copy = partial(box.fs.copy_file, box.uri("d"), box.uri("source"))
        expect_status("copy_file from a directory", copy, Code.FAILED_PRECONDITION)
        box.expect_untouched("source")


@RULES.add("nothing is made under a file or a missing parent", "open_writer create_dir stat")
def bad_parent(box: Sandbox) -> None:
    also = [Code.OK] if _implies_parents(box) else []
    box.file("f")
    for way in _ways_to_make(box, ""):
        for parent, codes in [(f"no-{way}", []), ("f", [Code.FAILED_PRECONDITION])]:
            box.file("source")
            make = _ways_to_make(box, f"{parent}/{way}")[way]
            what = f"{way} under {'a file' if codes else 'a missing directory'}"
            if expect_status(what, make, *codes, Code.NOT_FOUND, *also) is not Code.OK:
                box.expect_untouched("source")
            elif not codes:
                expect(f"the parent exists after {what}", box.fs.path_exists(box.uri(parent)), True)
        box.expect_untouched("f")
    create = partial(box.fs.recursively_create_dir, box.uri("f/a/b"))
    expect_status("recursively_create_dir under a file", create, Code.FAILED_PRECONDITION, *also)


@RULES.add("delete_recursively counts what it leaves", "open_writer delete_recursively")
def delete_tree_counts(box: Sandbox) -> None:
    if not box.raw.has("delete_recursively"):
        raise UnimplementedError("needs delete_recursively")
    box.file("d/sub/f")
    for what, expected in [("a tree", ("OK", 0, 0)), ("a missing tree", ("NOT_FOUND", 0, 1))]:
        files, directories = ffi.new("uint64_t*"), ffi.new("uint64_t*")
        code = box.raw.on_path("delete_recursively", box.uri("d"), files, directories).code
        found = code.name, files[0], directories[0]
        expect(f"the status, files left and directories left of {what}", found, expected)


@RULES.add("stat fills in its struct, whatever was in it", "stat")
def stat_fields(box: Sandbox) -> None:
    cases = [(file.uri, False) for file in box.files_to_read(b"")]
    if "get_children" in box.fs.capabilities and (box.can_make_files or box.existing.directories):
        cases += [(each.uri, True) for each in box.directories_to_read("f")]
    for uri, is_directory in cases:
        found = ffi.new("TF_FileStatistics*", [-7, 0, not is_directory])
        box.raw.on_path("stat", uri, found).raise_if_failed()
        expect(f"is_directory of {uris.basename(uri)}", found.is_directory, is_directory)
        if not is_directory:
            expect(f"length of {uris.basename(uri)}", found.length, box.fs.stat(uri).size)


@RULES.add("path_exists and paths_exist answer for each path", "path_exists")
def paths_exist(box: Sandbox) -> None:
    there, missing = box.files_to_read(b"f")[0].uri, box.missing()[0]
    for asked in ([there, there], [missing, there], [there, missing], [missing, missing]):
        codes = ["OK" if uri == there else "NOT_FOUND" for uri in asked]
        if box.raw.has("path_exists"):
            found = [box.raw.on_path("path_exists", uri).code.name for uri in asked]
            expect("the statuses of path_exists", found, codes)
        if box.raw.has("paths_exist"):
            paths = [ffi.new("char[]", box.raw.translate(uri)) for uri in asked]
            statuses = [ffi.gc(lib.TF_NewStatus(), lib.TF_DeleteStatus) for _ in asked]
            for given in (statuses, ffi.NULL):
                answer = box.raw.call(
                    "paths_exist", ", ".join(asked), paths, 2, given, status=False
                )
                expect(f"paths_exist for {codes}", answer.value, missing not in asked)
            found = [Code(lib.TF_GetCode(status)).name for status in statuses]
            expect("the statuses of paths_exist", found, codes)


@RULES.add("translate_name never returns null, and keeps different names apart", "open_reader")
def translate_name(box: Sandbox) -> None:
    top = box.uri()
    scheme, authority, path = uris.parse(top)
    for odd in (f"{scheme}://", f"{scheme}://{authority}", f"{scheme}://{authority}/", f"{top}//."):
        box.raw.translate(odd)
    long = "/".join(["n" * 100] * 9)
    names = [f"{top}/{name}" for name in ("a", "a/b", "a?b", "a#b", f"{long}1", f"{long}2")]
    if authority and box.raw.has("translate_name"):
        other = f"{scheme}://{authority}2{path}/a"
        # A store with one bucket may leave it out, but then does so for every URI.
        if box.raw.translate(f"{scheme}://{authority}/") != box.raw.translate(f"{scheme}://x/"):
            names.append(other)
    seen: dict[bytes, str] = {}
    for uri in names:
        translated = box.raw.translate(uri)
        if (earlier := seen.setdefault(translated, uri)) != uri:
            tails = (name.removeprefix(top)[-40:] for name in (earlier, uri))
            raise Mismatch(f"{' and '.join(tails)} to differ", f"both are {translated[-60:]!r}")


@RULES.add("options read back as they were set, and an unknown one is NOT_FOUND")
def options(box: Sandbox) -> None:
    slots = ("set_filesystem_configuration_option", "set_filesystem_configuration")
    setters = list(filter(box.raw.has, slots))
    has_getter = box.raw.has("get_filesystem_configuration_option")
    if not (setters or has_getter or "get_options" in box.bare.capabilities):
        raise UnimplementedError("needs the configuration slots")
    unknown = f"unknown_{os.urandom(4).hex()}"
    listed = box.fs.get_options()
    if has_getter:
        expect("getting an unknown option", box.raw.get_option(unknown).code.name, "NOT_FOUND")
        for name, value in listed.items():
            expect("getting one option", box.raw.get_option(name).raise_if_failed(), {name: value})
    for slot in setters:
        with box.raw.setting(slot, unknown, 1) as answer:
            expect(f"{slot} of an unknown option", answer.code.name, "NOT_FOUND")
        for name, value in listed.items():
            _check_setter(box, slot, name, value)


def _check_setter(box: Sandbox, slot: str, name: str, value: OptionValue) -> None:
    """A store may refuse a value or round it, so it is enough that one new value has an effect."""
    others: list[OptionValue] = []
    if isinstance(value, int | float):
        others = [other for other in (value * 2, value + 1, value // 2) if other != value]
    accepted, changed = False, False
    try:
        for other in others:
            with box.raw.setting(slot, name, other) as answer:
                accepted |= answer.code is Code.OK
                changed |= box.fs.get_options().get(name) != value
    finally:
        with box.raw.setting(slot, name, value) as answer:
            restored = box.fs.get_options().get(name)
    if accepted and not changed:
        raise Mismatch(f"{slot} to change {name}, or to refuse", "OK, and the old value")
    if answer.code is Code.NOT_FOUND:
        raise Mismatch(f"{slot} to know the listed option {name}", answer.message)
    if restored != value:  # Neither is shown, since it may be a secret.
        raise Mismatch(f"{name} to be what {slot} copied from its argument", "another value")
