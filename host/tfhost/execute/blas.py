"""Holds NumPy's BLAS to a session's number of threads while one of its kernels runs.

That number belongs to the process, so of the kernels that run at once the lowest limit counts.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tfhost import lifecycle
from tfhost.ops.core.context import Value
from tfhost.ops.core.registry import BoundKernel

# BLAS uses one thread on operands smaller than this, so such calls skip the limit and its import.
_MIN_ELEMENTS = 512


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _Limits:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active: list[int] = []
        self._original: list[int] = []

    def add(self, threads: int) -> None:
        with self._lock:
            if not self._active:
                self._original = [library.num_threads for library in _libraries()]
            self._active.append(threads)
            self._apply()

    def remove(self, threads: int) -> None:
        with self._lock:
            if threads in self._active:
                self._active.remove(threads)
                self._apply()

    def forget(self) -> None:
        """In a forked child, where the threads that held the limits are gone."""
        self._lock = threading.Lock()
        if self._active:
            self._active.clear()
            self._apply()

    def _apply(self) -> None:
        for library, original in zip(_libraries(), self._original, strict=True):
            library.set_num_threads(min([original, *self._active]))
            # threadpoolctl would otherwise ignore the next call, if another thread makes it.
            if library.internal_api == "openblas":
                library.clear_controlling_thread()


_limits = _Limits()
lifecycle.after_fork(_limits.forget)


def with_blas_threads(kernel: BoundKernel, threads: int) -> BoundKernel:
    def run(*inputs: Value) -> Sequence[Value]:
        for value in inputs:
            if isinstance(value, np.ndarray) and value.size >= _MIN_ELEMENTS:
                break
        else:
            return kernel(*inputs)
        _limits.add(threads)
        try:
            return kernel(*inputs)
        finally:
            _limits.remove(threads)

    return run
