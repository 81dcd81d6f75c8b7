"""Another client changes a file behind our back: a reader gets one version, or an error."""

from random import Random

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from support.backends import ALL, BUCKETS, CLIENTS, WEB, WRITABLE, on
from tfhost.fs.failures import ChangedError

BLOCK = 8192
OLD, NEW = (Random(seed).randbytes(40 * BLOCK) for seed in range(2))


@pytest.fixture(autouse=True)
def small_cache(place):
    """So that a small file stands for one that is larger than what is fetched ahead."""
    place.fs.configure_cache(block_size=BLOCK, max_bytes=12 * BLOCK)
    yield
    place.fs.configure_cache(block_size=128 << 10, max_bytes=256 << 20)


@on(*BUCKETS, *WEB)
@pytest.mark.parametrize("new", [NEW, NEW + b"+", OLD[:BLOCK], None], ids=["same size", *"+-x"])
def test_a_file_that_is_replaced_while_it_is_read(place, new):
    with place.fs.open(place.put("f", OLD)) as file:
        assert file.read(100) == OLD[:100]
        place.put("f", new) if new else place.delete("f")
        with pytest.raises(ChangedError, match=place.uri("f")):
            file.read()


@on(*CLIENTS, "http")
def test_it_is_noticed_without_the_cache_too(place):
    reader = place.router.mount(place.root).server.open().open_reader(place.put("f", OLD))
    place.put("f", NEW + b"+")
    with pytest.raises(ChangedError):
        reader.read(0, 10)


@on("posix")
def test_a_local_file_that_is_written_over_during_a_copy(place):
    old = OLD * 20
    with place.router.chunks(uri := place.put("f", old)) as chunks:
        next(chunks)
        with open(uri, "r+b") as file:
            file.write(NEW * 20)
        with pytest.raises(ChangedError):
            list(chunks)
    # Neither an append nor a new file under its name spoils what is being read.
    with place.router.chunks(place.put("f", old)) as chunks:
        first = next(chunks)
        place.put("f", NEW * 20)
        assert first + b"".join(chunks) == old
    with place.router.chunks(place.put("f", old)) as chunks:
        first = next(chunks)
        with open(uri, "ab") as file:
            file.write(b"+")
        assert first + b"".join(chunks) == old + b"+"


@on(*ALL)
def test_a_rewrite_within_a_second_is_not_served_from_the_cache(place):
    for step in range(4):
        assert place.fs.cat_file(place.put("f", b"step-%d" % step)) == b"step-%d" % step


@on(*BUCKETS, *WEB)
@pytest.mark.parametrize("start", [b"", b"a" * 1000])
def test_a_reader_at_the_end_sees_an_append_and_nothing_of_a_replacement(place, start):
    with place.fs.open(place.put("f", start)) as file:
        assert file.read(4000) == start
        place.put("f", start + b"more")
        assert file.read(4000) == b"more"
        place.put("f", start + b"MORE and more")
        assert file.read() == b""


@on(*WRITABLE)
def test_no_size_comes_from_a_listing(place, tmp_path):
    place.put("f", b"0123456789")
    place.fs.ls(place.root)
    place.put("f", longer := b"the new and much longer content")
    assert place.fs.exists(place.put("new", b"x"))
    place.fs.mv(place.uri("f"), str(tmp_path / "f"))
    assert ((tmp_path / "f").read_bytes(), place.keys()) == (longer, ["new"])


@on(*CLIENTS)
def test_a_source_that_changes_during_a_rename_stays(place, monkeypatch):
    client = place.router.mount(place.root).client
    copy = client.copy
    monkeypatch.setattr(client, "copy", lambda *it: (copy(*it), place.put("f", b"new")))
    with pytest.raises(ChangedError):
        place.router.backend(place.root).rename_file(place.put("f", b"old"), place.uri("g"))
    assert place.get("f") == b"new"


@on(*CLIENTS)
def test_two_appenders_lose_nothing(place):
    place.put("log", b"0")
    with place.fs.open(place.uri("log"), "ab") as first:
        first.write(b"1")
        with place.fs.open(place.uri("log"), "ab") as second:
            second.write(b"2")
    assert place.get("log") == b"021"


names = st.sampled_from(["a", "ab"])
# Few sizes, so that a file is often replaced by another of the same size.
contents = st.builds(
    lambda seed, size: Random(seed).randbytes(size),
    st.integers(0, 99),
    st.sampled_from([0, 10, 3 * BLOCK]),
)


class TwoClients(RuleBasedStateMachine):
    """Each of our calls may follow one by the other client."""

    def __init__(self, place):
        super().__init__()
        self.place, self.fs = place, place.fs
        self.model = {}
        # For each open file: what it gave out, and every content that its name has had since.
        self.readers = {}
        for name in ("a", "ab"):
            self.they_write(name, Random(name).randbytes(3 * BLOCK))

    def teardown(self):
        for file, _read, _versions in self.readers.values():
            file.close()

    def note(self, name, data):
        self.model[name] = data
        if name in self.readers:
            self.readers[name][2].append(data)

    @rule(name=names, data=contents)
    def they_write(self, name, data):
        self.place.put(name, data)
        self.note(name, data)

    @rule(name=names)
    def they_append(self, name):
        self.they_write(name, self.model.get(name, b"") + b"more")

    @rule(name=names)
    def they_delete(self, name):
        if self.model.pop(name, None) is not None:
            self.place.delete(name)

    @rule(name=names)
    def we_look(self, name):
        uri = self.place.uri(name)
        if self.model and self.place.name not in WEB:
            listed = {each["name"]: each["size"] for each in self.fs.ls(self.place.root)}
            assert listed == {self.place.uri(key): len(data) for key, data in self.model.items()}
        assert self.fs.exists(uri) == (name in self.model)
        if name in self.model:
            assert self.fs.cat_file(uri) == self.model[name]

    @rule(name=names, size=st.sampled_from([5, BLOCK + 5, -1]))
    def we_read_on(self, name, size):
        if name not in self.readers:
            if name not in self.model:
                return
            self.readers[name] = self.fs.open(self.place.uri(name)), bytearray(), [self.model[name]]
        file, read, versions = self.readers[name]
        try:
            read += (data := file.read(size))
        except ChangedError:
            assert len(versions) > 1 or name not in self.model
            self.readers.pop(name)[0].close()
            return
        is_at_end = size < 0 or len(data) < size
        assert any(each == read if is_at_end else each.startswith(read) for each in versions)


class TwoWriters(TwoClients):
    @rule(name=names, data=contents, mode=st.sampled_from(["wb", "ab"]))
    def we_write(self, name, data, mode):
        if mode == "wb":
            self.fs.pipe_file(self.place.uri(name), data)
        else:
            with self.fs.open(self.place.uri(name), mode) as file:
                file.write(data)
            data = self.model.get(name, b"") + data
        self.note(name, data)
        assert self.place.get(name) == data

    @rule(source=names, keep=st.booleans())
    def we_copy_or_move(self, source, keep):
        other = "a" if source == "ab" else "ab"
        if source in self.model:
            (self.fs.cp_file if keep else self.fs.mv)(self.place.uri(source), self.place.uri(other))
            self.note(other, self.model[source] if keep else self.model.pop(source))
            assert self.place.get(other) == self.model[other]
            assert self.place.keys() == sorted(self.model)


@on(*ALL)
def test_two_clients_against_a_model(place):
    kind = TwoClients if place.name in WEB else TwoWriters
    steps = settings(max_examples=3, stateful_step_count=25, phases=["generate"])
    run_state_machine_as_test(lambda: kind(place), settings=steps)
