"""Prints every call into a plugin, and every line that plugins log."""

from __future__ import annotations

import contextlib
import os
import sys
import time
import weakref
from collections.abc import Iterator

from tfhost.abi import calls
from tfhost.abi.native import lib
from tfhost.errors import Code, Error, redacted

_owners: set[int] = set()


def trace_while_alive(owner: object) -> None:
    """Libraries belong to the process, so it is traced as a whole for as long as anyone asks."""
    if not _owners:
        calls.watchers.append(_print_call)
        lib.tfhost_show_plugin_log(True)
    _owners.add(id(owner))
    weakref.finalize(owner, _release, id(owner)).atexit = False


def _release(owner: int) -> None:
    _owners.discard(owner)
    if not _owners:
        calls.watchers.remove(_print_call)
        lib.tfhost_show_plugin_log(False)


@contextlib.contextmanager
def _print_call(call: calls.Call) -> Iterator[None]:
    outcome = "interrupted"
    calls.answers.latest = None
    start = time.perf_counter()
    try:
        yield
        outcome = "OK"
    except Error as error:
        outcome = f"{error.code.name} ({error})"
        raise
    finally:
        milliseconds = 1000 * (time.perf_counter() - start)
        code, value = calls.answers.latest or (Code.OK, None)
        calls.answers.latest = None  # It is not the answer to a call that encloses this one.
        if outcome == "OK":  # To the host, the end of a file is no error.
            outcome = Code(code).name
        returned = f", returned {value}" if isinstance(value, int) else ""
        name = os.path.basename(call.library)
        line = f"trace: {name} {call} -> {outcome} [{milliseconds:.3f} ms]{returned}\n"
        sys.stderr.write(redacted(line))
