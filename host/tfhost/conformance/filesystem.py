"""Runs the filesystem rules on a backend. `tfhost plugins check` and the tests share them."""

from __future__ import annotations

import os
from collections.abc import Callable

from tfhost.conformance.fs.behaviour import RULES
from tfhost.conformance.fs.rule import Rule
from tfhost.conformance.fs.sandbox import Sandbox
from tfhost.conformance.outcome import Outcome, judge
from tfhost.errors import UnimplementedError
from tfhost.fs.backend import Backend

__all__ = ["RULES", "Outcome", "check_rule"]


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
    if setup is None and "open_writer" in backend.capabilities:
        setup = backend, root
    return check_in(Sandbox(backend, root, setup, process=process), name, RULES[name])


def check_in(sandbox: Sandbox, name: str, rule: Rule) -> Outcome:
    def run() -> None:
        if missing := rule.needs - sandbox.fs.capabilities:
            raise UnimplementedError(f"needs {', '.join(sorted(missing))}")
        try:
            if sandbox.can_make_files:
                sandbox.directory()
            rule.run(sandbox)
        finally:
            sandbox.remove()

    return judge(name, rule.summary, run)
