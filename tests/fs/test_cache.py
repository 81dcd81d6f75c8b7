import os
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

import tfhost
from support.object_store import ObjectStore
from tfhost import errors
from tfhost.fs.backends.ram import RamBackend
from tfhost.fs.layers.base import Layer
from tfhost.fs.layers.retry import Retrying

BLOCK = 8192
DATA = Random(0).randbytes(400 * BLOCK + 17)
URI = "store://bucket/file"
TIMEOUT = 60


@pytest.fixture
def store():
    store = ObjectStore()
    store.put_object("bucket/file", DATA, mtime=1)
    return store


@pytest.fixture
def fs(store):
    host = tfhost.Host(fs_options={"store": {"max_retries": 0}})
    host.register_filesystem("store", store)
    host.fs.configure_cache(block_size=BLOCK)
    return host.fs


def block(fs, index, uri=URI):
    return fs.cat_file(uri, index * BLOCK, (index + 1) * BLOCK)


def hold_requests(store, then=lambda: None):
    """Makes the next download wait for `release`."""
    entered, release = threading.Event(), threading.Event()

    def hold(kind, _key):
        if kind == "get" and not entered.is_set():
            entered.set()
            assert release.wait(TIMEOUT)
            then()

    store.before_request = hold
    return entered, release


def wait_for_hits(fs, count):
    """A reader that joins a fetch in flight has counted its hit by the time that it waits."""
    for _ in range(TIMEOUT * 1000):
        if fs.cache_stats().hits >= count:
            return
        threading.Event().wait(0.001)
    pytest.fail("the readers never arrived")


def test_a_second_read_is_counted_as_hits_and_fetches_nothing(fs, store):
    assert fs.cat_file(URI) == DATA
    downloads = store.requests["get"]
    assert fs.cat_file(URI) == DATA
    assert store.requests["get"] == downloads
    assert fs.cache_stats()[:4] == (401, 401, 2 * len(DATA), len(DATA))


def test_local_files_are_not_cached_and_the_cache_can_be_turned_off(fs, store):
    fs.cat_file(__file__)
    fs.set_options("store", block_cache=False)
    assert block(fs, 0) == block(fs, 0) == DATA[:BLOCK]
    assert store.requests["get"] == 2
    assert not any(fs.cache_stats())


def test_one_budget_across_files_evicts_the_least_recently_used(fs, store):
    store.put_object("bucket/other", DATA)
    fs.configure_cache(max_bytes=3 * BLOCK)
    for index in (0, 5, 9, 0):
        block(fs, index)
    block(fs, 0, "store://bucket/other")
    assert fs.cache_stats().bytes_held == 3 * BLOCK
    store.ranges.clear()
    for index in (0, 9, 5):
        block(fs, index)
    assert store.ranges == [(5 * BLOCK, 6 * BLOCK)]


@pytest.mark.parametrize("blocks", [1, 2, 7, 40])
def test_a_file_larger_than_the_budget_is_fetched_about_once(fs, blocks):
    fs.configure_cache(max_bytes=blocks * BLOCK)
    with fs.open(URI) as file:
        for start in range(0, len(DATA), 5000):
            assert file.read(5000) == DATA[start : start + 5000]
            assert fs.cache_stats().bytes_held <= blocks * BLOCK
    assert fs.cache_stats().bytes_fetched <= len(DATA) * 1.1


def test_readers_of_a_block_share_one_fetch_made_outside_any_lock(fs, store):
    entered, release = hold_requests(store)
    with ThreadPoolExecutor(6) as pool:
        readers = [pool.submit(block, fs, 3) for _ in range(6)]
        assert entered.wait(TIMEOUT)
        wait_for_hits(fs, 5)
        assert block(fs, 9) == DATA[9 * BLOCK : 10 * BLOCK]
        release.set()
        assert {reader.result() for reader in readers} == {DATA[3 * BLOCK : 4 * BLOCK]}
    assert store.requests["get"] == 2


def test_a_failed_fetch_wakes_its_waiters_and_is_not_cached(fs, store):
    def fail():
        raise ConnectionResetError("server gone")

    _entered, release = hold_requests(store, then=fail)
    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(block, fs, 3) for _ in range(4)]
        wait_for_hits(fs, 3)
        release.set()
        for reader in readers:
            with pytest.raises(errors.UnavailableError, match="server gone"):
                reader.result(TIMEOUT)
    assert fs.cache_stats().bytes_held == 0
    assert block(fs, 3) == DATA[3 * BLOCK : 4 * BLOCK]


def test_an_interrupted_fetch_is_left_to_the_next_reader(fs, store):
    def interrupt():
        raise KeyboardInterrupt

    entered, release = hold_requests(store, then=interrupt)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(block, fs, 3)
        assert entered.wait(TIMEOUT)
        second = pool.submit(block, fs, 3)
        wait_for_hits(fs, 1)
        release.set()
        assert isinstance(first.exception(TIMEOUT), KeyboardInterrupt)
        assert second.result(TIMEOUT) == DATA[3 * BLOCK : 4 * BLOCK]


@pytest.mark.parametrize(
    ("data", "mtime"), [(b"other size", 1), (DATA[::-1], 2)], ids=["size", "time"]
)
def test_opening_notices_another_size_or_time(fs, store, data, mtime):
    block(fs, 0)
    store.put_object("bucket/file", data, mtime)
    assert block(fs, 0) == data[:BLOCK]


def test_a_change_that_cannot_be_noticed_shows_after_the_maximum_staleness(fs, store):
    now = [0.0]
    fs._router.cache.clock = lambda: now[0]
    fs.configure_cache(max_staleness=10)
    with fs.open(URI) as held:
        assert held.read_at(0, 9) == DATA[:9]
        store.put_object("bucket/file", DATA[::-1], mtime=1)
        now[0] = 9.9
        assert held.read_at(0, 9) == fs.cat_file(URI, 0, 9) == DATA[:9]
        now[0] = 10
        assert held.read_at(0, 9) == fs.cat_file(URI, 0, 9) == DATA[::-1][:9]


@pytest.mark.parametrize("change", ["write", "copy", "rename", "delete", "delete tree", "ask"])
def test_our_own_changes_invalidate_though_size_and_time_are_the_same(fs, store, change):
    new = DATA[::-1]
    store.put_object("bucket/new", new)
    block(fs, 0)
    {
        "write": lambda: fs.pipe_file(URI, new),
        "copy": lambda: fs.cp_file("store://bucket/new", URI),
        "rename": lambda: fs.mv("store://bucket/new", URI),
        "delete": lambda: fs.rm(URI),
        "delete tree": lambda: fs.rm("store://bucket", recursive=True),
        "ask": lambda: fs.invalidate_cache("store://bucket"),
    }[change]()
    store.put_object("bucket/file", new, mtime=1)
    assert block(fs, 0) == new[:BLOCK]


def test_a_read_that_meets_our_own_write_does_not_mix_versions(fs, store):
    block(fs, 0)
    entered, release = hold_requests(store)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(fs.cat_file, URI, 0, 2 * BLOCK)
        assert entered.wait(TIMEOUT)
        fs.pipe_file(URI, DATA[::-1])
        release.set()
        assert reading.result() == DATA[::-1][: 2 * BLOCK]


def test_a_short_block_in_mid_file_is_an_error(tmp_path):
    (path := tmp_path / "file").write_bytes(DATA)
    fs = tfhost.Host(fs_options={"file": {"block_cache": True}}).fs
    with fs.open(path) as file:
        assert file.size == len(DATA)
        os.truncate(path, 1000)
        with pytest.raises(errors.DataLossError, match="was changed"):
            file.read(10)
    assert fs.cat_file(path) == DATA[:1000]


def test_sequential_reads_prefetch_in_parallel(fs, store):
    together = threading.Barrier(4)
    arrivals = iter(range(1000))

    def meet(kind, _key):
        in_background = threading.current_thread() is not threading.main_thread()
        if kind == "get" and in_background and next(arrivals) < 4:
            together.wait(TIMEOUT)

    store.before_request = meet
    with fs.open(URI) as file:
        assert b"".join(iter(lambda: file.read(4 * BLOCK), b"")) == DATA
    assert next(arrivals) >= 4
    assert not together.broken
    assert fs.cache_stats().bytes_fetched == len(DATA)


def test_random_small_reads_fetch_only_their_blocks(fs, store):
    with fs.open(URI) as file:
        for index in Random(1).sample(range(0, 400, 5), 40):
            file.seek(index * BLOCK + 100)
            assert file.read(200) == DATA[index * BLOCK + 100 :][:200]
    assert {end - start for start, end in store.ranges} == {BLOCK}
    assert len(store.ranges) == 40


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_fetch(fs, store):
    entered, release = hold_requests(store)
    with fs.open(URI) as inherited, ThreadPoolExecutor(1) as pool:
        reading = pool.submit(block, fs, 0)
        assert entered.wait(TIMEOUT)
        if not (child := os.fork()):
            status = 1
            try:
                status = int(inherited.read() != DATA or block(fs, 0) != DATA[:BLOCK])
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        release.set()
        assert reading.result() == DATA[:BLOCK]


@pytest.mark.parametrize(
    "limits", [{"max_bytes": -1}, {"block_size": 0}, {"max_staleness": float("nan")}]
)
def test_senseless_limits_are_refused(fs, limits):
    with pytest.raises(errors.InvalidArgumentError, match=next(iter(limits))):
        fs.configure_cache(**limits)


class Flaky(Layer):
    def __init__(self, failures, after_the_work=False):
        super().__init__(RamBackend())
        self.inner.open_writer("ram://f").close()
        self.failures = list(failures)
        self.after_the_work = after_the_work

    def _call(self, operation, method, *arguments):
        if not self.failures:
            return method(*arguments)
        if self.after_the_work:
            method(*arguments)
        raise self.failures.pop()


def test_retries_back_off_and_are_bounded():
    delays = []
    flaky = Flaky([errors.UnavailableError("busy")] * 9)
    backend = Retrying(flaky, 4, delays.append)
    with pytest.raises(errors.UnavailableError, match=r"busy \(tried 5 times\)"):
        backend.stat("ram://f")
    assert delays == sorted(delays)
    assert len(delays) == 4
    assert backend.stat("ram://f").size == 0


def test_a_lasting_failure_is_not_retried():
    with pytest.raises(errors.PermissionDeniedError):
        Retrying(Flaky([errors.PermissionDeniedError("no")]), 4, pytest.fail).stat("ram://f")


def test_a_delete_whose_answer_was_lost_succeeds():
    flaky = Flaky([errors.DeadlineExceededError("slow")], after_the_work=True)
    Retrying(flaky, 4, lambda _: None).delete_file("ram://f")
    assert flaky.get_children("ram://") == []


def test_remote_reads_are_retried_by_default(store):
    failures = [ConnectionResetError()]

    def fail_once(kind, _key):
        if kind == "get" and failures:
            raise failures.pop()

    store.before_request = fail_once
    host = tfhost.Host()
    host.register_filesystem("store", store)
    assert host.fs.cat_file(URI, 0, 10) == DATA[:10]
    assert not failures
