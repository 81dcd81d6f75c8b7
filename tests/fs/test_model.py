"""Cached, threaded reads and writes against a dictionary."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import tfhost
from support.object_store import ObjectStore
from tfhost.fs.failures import ChangedError

BUDGET = 40 * 16
NAMES = ["a", "ab", "d/a"]
names = st.sampled_from(NAMES)
# Few sizes, so that a file is often replaced by another of the same size.
contents = st.builds(
    lambda seed, size: Random(seed).randbytes(size),
    st.integers(0, 999),
    st.sampled_from([0, 1, 16, 100, 1500]),
)
ranges = st.tuples(st.integers(0, 1600), st.integers(0, 1600))


class TimelessStore(ObjectStore):
    """Every object has the same time, so only invalidation can keep the cache right."""

    def put_object(self, key, data, mtime=None):
        super().put_object(key, data, mtime=1)


class Files(RuleBasedStateMachine):
    def __init__(self, host, root):
        super().__init__()
        self.fs = host.fs
        self.fs.configure_cache(max_bytes=BUDGET, block_size=16)
        self.root = root
        self.model = {}
        # Each open file, with every content that its name has had since.
        self.readers = {}
        self.touched = set()
        self.pool = ThreadPoolExecutor(4)
        for seed, name in enumerate(NAMES):
            self.write(name, Random(seed).randbytes(1500))

    def uri(self, name):
        return f"{self.root}/{name}"

    def note(self, name, data):
        """`data` is None for a file that is gone."""
        self.touched.add(name)
        self.model.pop(name, None)
        if data is not None:
            self.model[name] = data
            if name in self.readers:
                self.readers[name][1].append(data)

    def teardown(self):
        self.pool.shutdown()
        for reader, _versions in self.readers.values():
            reader.close()

    @rule(name=names, data=contents)
    def write(self, name, data):
        self.fs.pipe_file(self.uri(name), data)
        self.note(name, data)

    @rule(name=names, data=contents)
    def append(self, name, data):
        with self.fs.open(self.uri(name), "ab") as file:
            file.write(data)
        self.note(name, self.model.get(name, b"") + data)

    @rule(source=names, other=names, keep=st.booleans())
    def copy_or_move(self, source, other, keep):
        if source in self.model and source != other:
            (self.fs.cp_file if keep else self.fs.mv)(self.uri(source), self.uri(other))
            self.note(other, self.model[source])
            if not keep:
                self.note(source, None)

    @rule(name=names)
    def delete(self, name):
        if name in self.model:
            self.note(name, None)
            self.fs.rm(self.uri(name))
        with pytest.raises(FileNotFoundError):
            self.fs.cat_file(self.uri(name))

    @rule(name=names, step=st.integers(1, 200))
    def read_through(self, name, step):
        if name in self.model:
            with self.fs.open(self.uri(name)) as file:
                offsets = range(0, file.size, step)
                assert b"".join(file.read_at(at, step) for at in offsets) == self.model[name]

    @rule(name=names, wanted=st.lists(ranges, min_size=1, max_size=6))
    def read_from_threads_on_a_file_held_open(self, name, wanted):
        if name in self.model:
            if name not in self.readers:
                self.readers[name] = self.fs.open(self.uri(name)), [self.model[name]]
                self.touched.discard(name)
            file, versions = self.readers[name]
            try:
                results = list(self.pool.map(lambda span: file.read_at(*span), wanted))
            except ChangedError:
                assert name in self.touched
                self.readers.pop(name)[0].close()
                return
            for (at, size), result in zip(wanted, results, strict=True):
                assert any(result == each[at : at + size] for each in versions)

    @rule(name=names, seed=st.integers(0, 999))
    def read_while_writing(self, name, seed):
        if old := self.model.get(name):
            new = Random(seed).randbytes(len(old))
            reads = [self.pool.submit(self.fs.cat_file, self.uri(name)) for _ in range(3)]
            self.write(name, new)
            assert self.fs.cat_file(self.uri(name)) == new
            assert {read.result() for read in reads} <= {old, new}

    @invariant()
    def agrees_with_the_model(self):
        for name, data in self.model.items():
            assert self.fs.cat_file(self.uri(name), 0, 40) == data[:40]
        assert self.fs.cache_stats().bytes_held <= BUDGET


class OnAnObjectStore(Files):
    def __init__(self):
        host = tfhost.Host()
        host.register_filesystem("store", TimelessStore())
        super().__init__(host, "store://bucket")


class OnThePosixPlugin(Files):
    def __init__(self):
        self.folder = tempfile.TemporaryDirectory()
        super().__init__(tfhost.Host(fs_options={"file": {"block_cache": True}}), self.folder.name)

    def teardown(self):
        super().teardown()
        self.folder.cleanup()


TestOnAnObjectStore = OnAnObjectStore.TestCase
TestOnThePosixPlugin = OnThePosixPlugin.TestCase
for case in (TestOnAnObjectStore, TestOnThePosixPlugin):
    case.settings = settings(max_examples=30, stateful_step_count=25, phases=["generate"])
del case
