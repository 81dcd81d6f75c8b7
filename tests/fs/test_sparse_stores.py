"""Stores as their authors really write them: few slots, stubs, flat keys and no times."""

import os
import posixpath

import pytest
from click.testing import CliRunner

import tfhost
from tfhost import errors
from tfhost.cli.fs import command
from tfhost.fs import uri as uris
from tfhost.fs.backend import FileStat, SchemeProvider
from tfhost.fs.layers.base import PartialBackend
from tfhost.fs.view.operations import RoutedFileSystem


class File:
    def __init__(self, store, key):
        self.store, self.key = store, key

    def read(self, offset, size):
        return self.store.objects[self.key][offset : offset + min(size, self.store.longest_read)]

    def read_into(self, offset, buffer):
        data = self.read(offset, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def append(self, data):
        self.store.objects[self.key] += bytes(data)

    def close(self):
        pass


class ReadOnly(PartialBackend):
    longest_read = 1 << 30

    def __init__(self, objects):
        super().__init__()
        self.objects = objects

    def key(self, uri):
        return uri.removeprefix("kv://")

    def content(self, uri):
        if self.key(uri) not in self.objects:
            raise errors.NotFoundError(uri)
        return self.objects[self.key(uri)]

    def open_reader(self, uri):
        self.content(uri)
        return File(self, self.key(uri))


class WithoutDirectories(ReadOnly):
    def open_writer(self, uri):
        self.objects[self.key(uri)] = b""
        return File(self, self.key(uri))

    def delete_file(self, uri):
        self.content(uri)
        del self.objects[self.key(uri)]

    def get_children(self, uri):
        prefix = self.key(uri).removesuffix("/") + "/"
        below = [key.removeprefix(prefix) for key in self.objects if key.startswith(prefix)]
        return list({name.partition("/")[0] for name in below})


class Flat(WithoutDirectories):
    def stat(self, uri):
        if self.get_children(uri):
            return FileStat(0, 0, True)
        return FileStat(len(self.content(uri)), 0, False)


class WithoutStat(WithoutDirectories):
    def path_exists(self, uri):
        return self.key(uri) in self.objects or bool(self.get_children(uri))

    def is_directory(self, uri):
        return bool(self.get_children(uri))

    def get_file_size(self, uri):
        return len(self.content(uri))


class WithStubs(Flat):
    def refuse(self, *_):
        raise errors.UnimplementedError("not supported")

    rename_file = copy_file = create_dir = recursively_create_dir = delete_dir = refuse


class Cleaning(Flat):
    def key(self, uri):
        return posixpath.normpath(super().key(uri))


class Mounted:
    """A store as `kv://`, beside local files."""

    def __init__(self, store, **options):
        self.host = tfhost.Host(fs_options={"kv": options})
        router = self.host._environment.router
        providers = {**router.providers(), "kv": SchemeProvider("kv", "libkv.so", lambda: store)}
        router.providers = providers.copy
        self.fs = RoutedFileSystem(router)

    def run(self, line):
        result = CliRunner().invoke(command, line.split(), obj=self.host, catch_exceptions=False)
        assert result.exit_code == 0
        return result


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d/sub").mkdir(parents=True)
    (tmp_path / "d/sub/f").write_bytes(b"f")
    (tmp_path / "g").write_bytes(b"g")
    return tmp_path


@pytest.mark.parametrize("kind", [Flat, WithoutStat, WithStubs])
def test_trees_are_copied_moved_and_deleted(kind):
    objects = {"b/old": b"old"}
    kv = Mounted(kind(objects))
    kv.run("cp g kv://b/old")
    kv.run("cp g kv://b/new/")
    kv.run("cp -r d/. kv://b/new")
    kv.run("mv --progress kv://b/new kv://b/moved")
    assert objects == {"b/old": b"g", "b/moved/g": b"g", "b/moved/sub/f": b"f"}
    assert kv.fs.du("kv://b") == 3
    kv.run("rm -r kv://b/moved")
    assert list(objects) == ["b/old"]


def test_a_store_that_can_only_read_is_copied_from(folder):
    kv = Mounted(ReadOnly({"b/f": b"data"}))
    kv.run("cp --progress kv://b/f one")
    kv.fs.get("kv://b/f", "two")
    assert (folder / "one").read_bytes() == (folder / "two").read_bytes() == b"data"


@pytest.mark.parametrize("kind", [ReadOnly, Flat])
def test_a_read_that_gives_less_than_was_asked_is_not_the_end(kind, folder):
    store = kind({"b/f": (data := os.urandom(100))})
    store.longest_read = 7
    kv = Mounted(store, block_cache=False)
    kv.run("cp kv://b/f copy")
    assert (folder / "copy").read_bytes() == kv.run("cat kv://b/f").stdout_bytes == data
    assert kv.fs.cat_file("kv://b/f") == data
    assert kv.fs.cat_file("kv://b/f", 5, -5) == data[5:-5]


def test_a_copy_does_not_read_past_a_known_end():
    class FailingAtTheEnd(File):
        def read(self, offset, size):
            data = super().read(offset, size)
            assert data
            return data

    store = Flat({"b/f": b"data"})
    store.open_reader = lambda uri: FailingAtTheEnd(store, store.key(uri))
    Mounted(store, block_cache=False).run("cp kv://b/f kv://b/g")
    assert store.objects == {"b/f": b"data", "b/g": b"data"}


@pytest.mark.parametrize("odd", ["a//b", "a/./b", "a/../b"])
def test_keys_that_a_walk_cannot_reach_are_never_dropped_silently(odd, folder):
    objects = {f"b/top/{odd}": b"odd", "b/top/plain": b"plain"}
    kv = Mounted(Flat(dict(objects)))
    for attempt in (
        lambda: kv.run("cp -r kv://b/top out"),
        lambda: kv.run("mv kv://b/top kv://b/moved"),
        lambda: kv.fs.get("kv://b/top", "got", recursive=True),
    ):
        with pytest.raises(errors.FailedPreconditionError, match=f"kv://b/top/{odd[:3]}"):
            attempt()
    assert (folder / "out/plain").read_bytes() == b"plain"
    assert kv.fs.find("kv://b") == ["kv://b/top/plain"]
    assert "kv://b/top/a/" in kv.run("ls -R kv://b").stderr
    assert kv.fs.cat_file(uris.join("kv://b/top", odd)) == b"odd"


def test_a_directory_marker_is_no_such_key(folder):
    Mounted(Flat({"b/top/": b"", "b/top/f": b"f"})).run("cp -r kv://b/top out")
    assert os.listdir(folder / "out") == ["f"]


def test_the_cache_sees_a_write_under_another_spelling():
    fs = Mounted(Cleaning({"b/f": b"old"})).fs
    assert fs.cat_file("kv://b/f") == b"old"
    fs.pipe_file("kv://b//f", b"new")
    assert fs.cat_file("kv://b/f") == b"new"


def test_the_cache_keeps_keys_apart_that_only_look_alike():
    fs = Mounted(Flat({"b/f": b"one", "b//f": b"two"})).fs
    with fs.open("kv://b/f") as first, fs.open("kv://b//f") as second:
        assert (first.read(), second.read()) == (b"one", b"two")
