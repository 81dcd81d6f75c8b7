"""Runs a rule in the plugin's process, and says what it was doing if that goes wrong."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Generator
from functools import cached_property
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from tfhost.conformance.outcome import Mismatch, describe
from tfhost.conformance.subject import Subject
from tfhost.errors import Error, PluginError, UnimplementedError
from tfhost.worker.remote import RecreatedObject, RemoteObject, Worker

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")

# A rule that yields the name of each thing that it is about to try.
Steps = Generator[str, None, _Result]


class Lab:
    """A worker, or with `in_process` this process. New memory in a worker is full of `garbage`."""

    def __init__(self, subject: Subject, *, in_process: bool, trace: bool, garbage: int) -> None:
        self._subject = subject
        library = subject.library
        self.worker = None
        if not in_process:
            variables = _checked_heap(garbage)
            self.worker = Worker(
                library.path, real_names=library.needs_worker, trace=trace, variables=variables
            )

    @cached_property
    def _remote(self) -> RecreatedObject:
        assert self.worker
        subject = self._subject
        return RecreatedObject(self.worker, lambda at: RemoteObject(at, None, _itself, subject))

    def call(
        self,
        function: Callable[Concatenate[Subject, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        if not self.worker:
            return function(self._subject, *args, **kwargs)
        result: _Result = self._remote.call(function, *args, **kwargs)
        return result

    def follow(self, rule: Callable[[Subject], Steps[_Result]]) -> _Result:
        """Takes the steps one by one, so that even a crash can be put down to one of them."""
        remote = self._remote.current().keep(rule) if self.worker else None
        local = None if remote else rule(self._subject)
        place = ""
        try:
            while True:
                is_done, value = remote.call(_advance) if remote else _advance(local)
                if is_done:
                    result: _Result = value
                    return result
                place = value
        except Mismatch as mismatch:
            raise Mismatch(f"{mismatch.expected} in {place}", mismatch.actual) from None
        except UnimplementedError:
            raise
        except Error as error:
            raise PluginError(f"in {place}: {describe(error)}" if place else str(error)) from None

    def close(self) -> None:
        if self.worker:
            self.worker.stop()


def _itself(subject: Subject) -> Subject:
    return subject


def _advance(steps: Any) -> tuple[bool, Any]:
    try:
        return False, next(steps)
    except StopIteration as stop:
        return True, stop.value


def _checked_heap(garbage: int) -> dict[str, str]:
    """Has glibc fill new and freed memory, and abort when a block that was overrun is freed."""
    variables = {"MALLOC_PERTURB_": str(garbage ^ 0xFF)}
    if os.environ.get("LD_PRELOAD"):  # A sanitizer or another allocator.
        return variables
    variables["MALLOC_CHECK_"] = "3"
    # Since glibc 2.34 the checks are in a library of their own.
    libc = re.search(
        r"(/.*)/libc\.so\.6$", Path("/proc/self/maps").read_text(errors="replace"), re.M
    )
    if libc and os.path.exists(checks := f"{libc[1]}/libc_malloc_debug.so.0"):
        variables["LD_PRELOAD"] = checks
    return variables
