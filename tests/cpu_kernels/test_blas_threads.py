"""A session's `threads` holds NumPy's BLAS too, and only while its kernels run."""

import os
import threading

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from support.builder import Builder
from tfhost.errors import InvalidArgumentError
from tfhost.execute.blas import with_blas_threads

BLAS = ThreadpoolController().select(user_api="blas")
LARGE = np.ones((64, 64))


def blas_threads():
    return {library.num_threads for library in BLAS.lib_controllers if "numpy" in library.filepath}


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    before = [library.num_threads for library in BLAS.lib_controllers]
    # Unlike a `with` block, this leaves other threads free to change the number.
    BLAS.limit(limits=4)
    for library in BLAS.lib_controllers:
        library.clear_controlling_thread()
    yield
    for library, threads in zip(BLAS.lib_controllers, before, strict=True):
        library.set_num_threads(threads)
        library.clear_controlling_thread()


@pytest.mark.parametrize("native", [True, False])
def test_a_numpy_kernel_gets_the_sessions_threads(host, monkeypatch, native):
    seen, invert = [], np.linalg.inv
    monkeypatch.setattr(np.linalg, "inv", lambda x: seen.append(blas_threads()) or invert(x))
    b = Builder()
    b.MatrixInverse(b.input("x", dtype="float64"), name="y")
    for threads in 1, 2, 4:
        host.session(b.graph(), threads=threads, native=native).run("y", {"x": np.eye(64)})
    assert seen == [{1}, {2}, {4}]
    with pytest.raises(InvalidArgumentError):
        host.session(b.graph(), threads=1, native=native).run("y", {"x": LARGE})
    assert blas_threads() == {4}


def test_the_lowest_limit_counts_until_its_kernel_ends():
    started, may_end = threading.Event(), threading.Event()
    waiting = with_blas_threads(lambda _: (started.set(), may_end.wait()), 1)
    other = threading.Thread(target=waiting, args=[LARGE])
    other.start()
    started.wait()

    def outlast(_):
        during = blas_threads()
        may_end.set()
        other.join()
        return during, blas_threads()

    assert with_blas_threads(outlast, 2)(LARGE) == ({1}, {2})
    assert blas_threads() == {4}
