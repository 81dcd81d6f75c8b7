"""For rules that run beside a plugin: its process's memory and threads."""

from __future__ import annotations

import ctypes
import gc
import mmap
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tfhost.abi import calls
from tfhost.conformance.outcome import Mismatch


def in_threads(count: int, work: Callable[[int], object]) -> None:
    """Calls `work` with each number below `count`, all at once, and raises the first error."""
    barrier = threading.Barrier(count)

    def start(number: int) -> None:
        barrier.wait()
        work(number)

    # A worker's time limit covers only the calls that its own thread announces.
    announced = calls.Call("the plugin", "calls", f"from {count} threads")
    with calls.watched(announced), ThreadPoolExecutor(count) as pool:
        list(pool.map(start, range(count)))


def expect_no_leak(what: str, use: Callable[[], object], size: int, rounds: int = 16) -> None:
    """`use` handles `size` bytes. A cache or a pool stops growing, so it gets a few chances."""
    use()
    for _ in range(4):
        before = _memory_in_use()
        for _ in range(rounds):
            use()
        growth = (_memory_in_use() - before) // rounds
        if growth < size // 2:
            return
    raise Mismatch(f"{what} to leave no memory behind", f"{growth} bytes more each time")


def _memory_in_use() -> int:
    gc.collect(0)
    # AddressSanitizer holds on to what is freed, and knows how much is not.
    if measure := getattr(ctypes.CDLL(None), "__sanitizer_get_current_allocated_bytes", None):
        measure.restype = ctypes.c_size_t
        return int(measure())
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
