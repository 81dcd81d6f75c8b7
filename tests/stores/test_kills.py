"""cp, mv, sync and saves are killed at each step. Nothing is lost, and a rerun does the job."""

import itertools
import os
import tempfile
from pathlib import Path

import pytest

import tfhost
from support import killing, needs
from support.backends import Disk

OLD = {"a": b"old a", "sub/b": b"old b", "extra": b"old extra"}
NEW = {"a": b"new a", "sub/b": b"the new b"}


class Folder:
    """A new folder on a disk or in a bucket, read and written without tfhost."""

    def __init__(self, store, files):
        self.store, self.prefix = store, os.urandom(4).hex()
        self.uri = f"{store.root}/{self.prefix}"
        if isinstance(store, Disk):
            os.mkdir(self.uri)
        for name, data in files.items():
            store.put(f"{self.prefix}/{name}", data)

    def files(self, below=""):
        prefix = f"{self.prefix}/{below}"
        if isinstance(self.store, Disk):
            paths = filter(Path.is_file, Path(self.uri, below).rglob("*"))
            return {
                str(path.relative_to(f"{self.uri}/{below}")): path.read_bytes() for path in paths
            }
        keys = [key for key in self.store.keys(prefix) if not key.endswith("/")]
        return {key.removeprefix(prefix): self.store.get(key) for key in keys}


def below(name, files):
    return {f"{name}/{each}": data for each, data in files.items()}


@pytest.fixture(scope="module")
def run(s3):
    needs.module("s3fs")
    needs.module("obstore")
    host = tfhost.Host(fs_options={"s3": s3.options})
    with killing.runner(s3.endpoint) as kill:
        yield (
            lambda arguments, step=None: (
                killing.perform(host, arguments) if step is None else kill(arguments, step)
            )
        )


@pytest.fixture
def stores(request, s3, tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        by_name = {"disk": Disk(tmp_path), "other disk": Disk(Path(other)), "s3": s3}
        yield [by_name[name] for name in request.param.split(" to ")]


def between(*routes):
    return pytest.mark.parametrize("stores", routes, indirect=True)


def killed_at_each_step(run, stores, command, old):
    """Yields the folders after each kill, and a function that runs the command again."""
    for step in itertools.count():
        source, target = Folder(stores[0], below("d", NEW)), Folder(stores[1], old)
        arguments = command.format(source=source.uri, target=target.uri).split()
        if not run(arguments, step):
            assert step >= 1
            return
        yield source, target, lambda arguments=arguments: run(arguments)


ROUTES = ["disk to other disk", "disk to s3", "s3 to disk"]


@between(*ROUTES)
@pytest.mark.parametrize(
    ("command", "final"),
    [("cp -r {source}/d {target}/", OLD | NEW), ("sync --delete {source}/d {target}/d", NEW)],
    ids=["cp", "sync"],
)
def test_a_copy_over_old_files(run, stores, command, final):
    for source, target, rerun in killed_at_each_step(run, stores, command, below("d", OLD)):
        found = target.files("d/")
        assert all(found[name] in (OLD[name], NEW[name]) for name in NEW)
        rerun()
        assert (source.files("d/"), target.files()) == (NEW, below("d", final))


@between("disk to other disk")
def test_a_new_local_tree_appears_whole(run, stores):
    for _source, target, rerun in killed_at_each_step(run, stores, "cp -r {source}/d {target}", {}):
        assert target.files("d/") in ({}, NEW)
        rerun()
        assert target.files() == below("d", NEW)


@between(*ROUTES, "s3 to s3")
def test_a_move_of_a_tree(run, stores):
    for source, target, rerun in killed_at_each_step(run, stores, "mv {source}/d {target}/", {}):
        assert NEW in (source.files("d/"), target.files("d/"))
        if source.files() or os.path.exists(f"{source.uri}/d"):
            rerun()
        assert (source.files(), target.files()) == ({}, below("d", NEW))


@between(*ROUTES[:2])
@pytest.mark.parametrize("command", ["mv", "save-file"])
def test_one_file_over_another(run, stores, command):
    line = command + " {source}/d/a {target}/a"
    for source, target, rerun in killed_at_each_step(run, stores, line, {"a": OLD["a"]}):
        has_source = source.files("d/").get("a") == NEW["a"]
        assert target.files()["a"] in ([OLD["a"], NEW["a"]] if has_source else [NEW["a"]])
        if has_source:
            rerun()
        assert target.files() == {"a": NEW["a"]}


@between("disk to disk", "disk to s3")
def test_a_save_of_a_directory(run, stores):
    command = "save-directory {source}/d {target}/d"
    for _source, target, rerun in killed_at_each_step(run, stores, command, below("d", OLD)):
        found, is_disk = target.files("d/"), isinstance(target.store, Disk)
        if found not in (OLD, NEW):
            # A bucket cannot swap directories. The two are never mixed, and the old is set aside.
            assert not is_disk
            assert found.items() <= OLD.items() or found.items() <= NEW.items()
            (backup,) = {name.partition("/")[0] for name in target.files() if ".old/" in name}
            assert target.files(f"{backup}/") == OLD
        rerun()
        assert target.files("d/") == NEW
        assert not is_disk or os.listdir(target.uri) == ["d"]
