"""Runs the filesystem rules on a backend. `tfhost plugins check` and the tests share them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Literal, NamedTuple

from tfhost.conformance.filesystem_rules import RULES
from tfhost.conformance.filesystem_sandbox import Mismatch, Sandbox
from tfhost.errors import Error, OpError, UnimplementedError
from tfhost.fs.backend import Backend

__all__ = ["RULES", "Outcome", "check_rule"]


class Outcome(NamedTuple):
    """`expected` and `actual` describe a failure; for "unsupported", `actual` says what lacks."""

    rule: str
    status: Literal["pass", "fail", "unsupported"]
    expected: str = ""
    actual: str = ""


def check_rule(
    name: str,
    backend: Backend,
    root: str,
    *,
    setup: tuple[Backend, str] | None = None,
    process: Callable[[], int] = os.getpid,
) -> Outcome:
    """Runs one of `RULES` in a fresh directory under `root`, and removes that afterwards.

    For a read-only store, `setup` is a writable backend and its URI for the same `root`.
    `process` gives the id of the process that the backend runs in.
    """
    rule = RULES[name]
    sandbox = Sandbox(backend, root, setup or (backend, root), process)
    needs = rule.needs if setup else rule.needs | {"open_writer"}
    if missing := needs - sandbox.fs.capabilities:
        return Outcome(name, "unsupported", actual=f"needs {', '.join(sorted(missing))}")
    try:
        sandbox.directory()
        rule.run(sandbox)
    except Mismatch as mismatch:
        return Outcome(name, "fail", mismatch.expected, mismatch.actual)
    except UnimplementedError as error:
        return Outcome(name, "unsupported", actual=str(error))
    except Error as error:
        prefix = f"{error.code.name}: " if isinstance(error, OpError) else ""
        return Outcome(name, "fail", rule.summary, f"{prefix}{error}")
    finally:
        sandbox.remove()
    return Outcome(name, "pass")
