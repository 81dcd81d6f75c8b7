"""Copies, moves and saves lose nothing, wherever they fail."""

import itertools
import stat

import pytest

import tfhost
from support import compile
from support.object_store import ObjectStore
from tfhost import errors
from tfhost.fs import transfer
from tfhost.fs.backend import SchemeProvider
from tfhost.fs.backends.ram import RamBackend
from tfhost.fs.layers.base import Layer
from tfhost.fs.router import Router

OLD = {"top/file": b"old", "top/model/a": b"old a", "top/model/sub/b": b"old b"}


class Failing(Layer):
    """Fails its nth call, or from the nth on. Writes count as calls."""

    def __init__(self, without):
        super().__init__(RamBackend())
        self.without = without
        self.countdown = None
        self.for_good = False

    @property
    def capabilities(self):
        return self.inner.capabilities - self.without

    def _call(self, operation, method, *arguments):
        if self.countdown is not None:
            self.countdown -= 1
            if self.countdown == -1 or (self.for_good and self.countdown < 0):
                raise errors.ResourceExhaustedError("disk full")
        return method(*arguments)

    def open_writer(self, uri):
        writer = super().open_writer(uri)
        append = writer.append
        writer.append = lambda data: self._call("append", append, data)
        return writer


def contents(router, top="bad://"):
    entries = transfer.tree(router, top)
    return {
        name: router.read_bytes(top + name) for name in entries if not entries[name].is_directory
    }


def write(router, uri, data):
    with router.open(uri, "wb") as file:
        file.write(data)


def every_failure(operation, *, without=frozenset(), for_good=False):
    """Runs `operation` with each of its calls failing in turn. Yields (router, error)."""
    for call in itertools.count():
        backend = Failing(without)
        providers = {"bad": SchemeProvider("bad", "libbad.so", lambda backend=backend: backend)}
        router = Router(providers.copy)
        for name, data in OLD.items():
            write(router, f"bad://{name}", data)
        backend.countdown, backend.for_good = call, for_good
        error = None
        try:
            operation(router)
        except errors.ResourceExhaustedError as caught:
            error = caught
        was_reached, backend.countdown = backend.countdown < 0, None
        yield router, error
        if not was_reached:
            assert error is None
            assert call > 3
            return


def save_file(router):
    with router.replacing_file("bad://top/file") as file:
        file.write(b"new")


def save_directory(router):
    with router.replacing_directory("bad://top/model") as staged:
        write(router, f"{staged}/c", b"new c")


def visible(files):
    return {name: data for name, data in files.items() if ".tfhost-" not in name}


SAVES = [
    (save_file, OLD | {"top/file": b"new"}),
    (save_directory, {"top/file": b"old", "top/model/c": b"new c"}),
]


@pytest.mark.parametrize("without", [frozenset(), frozenset({"rename_file"})])
@pytest.mark.parametrize(("save", "new"), SAVES)
def test_a_save_gives_the_old_or_the_new(save, new, without):
    for router, error in every_failure(save, without=without):
        if error:
            assert contents(router) == OLD
        else:
            assert visible(contents(router)) == new


@pytest.mark.parametrize("without", [frozenset(), frozenset({"rename_file"})])
@pytest.mark.parametrize(("save", "new"), SAVES)
def test_a_store_that_stays_down_still_has_the_old_content(save, new, without):
    for router, error in every_failure(save, without=without, for_good=True):
        files = contents(router)
        if visible(files) not in (OLD, new):
            assert set(OLD.values()) <= set(files.values())
            assert "look for its old content in bad://top/.tfhost-" in str(error)


@pytest.mark.parametrize("for_good", [False, True])
def test_a_move_deletes_its_source_only_after_the_copy_is_complete(for_good):
    def move(router):
        transfer.move(router, "bad://top/model", "bad://top/moved")

    for router, error in every_failure(move, for_good=for_good):
        files = contents(router).items()
        has_source = OLD.items() <= files
        has_copy = {("top/moved/a", b"old a"), ("top/moved/sub/b", b"old b")} <= files
        assert has_copy or (error and has_source)


@pytest.fixture
def router():
    return tfhost.Host()._environment.router


def test_an_interrupted_copy_leaves_the_old_file_and_no_litter(router, tmp_path):
    def interrupt(_count):
        raise KeyboardInterrupt

    (tmp_path / "old").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        transfer.copy(router, __file__, str(tmp_path / "old"), interrupt)
    assert contents(router, f"{tmp_path}/") == {"old": b"old"}


def test_replacing_keeps_permissions_and_writes_through_a_link(router, tmp_path):
    (real := tmp_path / "real").write_bytes(b"old")
    real.chmod(0o600)
    (link := tmp_path / "link").symlink_to(real)
    with router.replacing_file(str(link)) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (b"new", 0o600)


def test_a_missing_parent_is_reported_by_the_destinations_name(router, tmp_path):
    with pytest.raises(FileNotFoundError, match="missing/out"):
        router.copy(__file__, f"{tmp_path}/missing/out")


def test_a_store_that_cannot_rename_is_written_only_when_all_is_ready():
    backend = Failing(without={"rename_file", "delete_file"})
    router = Router({"bad": SchemeProvider("bad", "libbad.so", lambda: backend)}.copy)
    save_file(router)
    with pytest.raises(KeyError), router.replacing_file("bad://top/file") as file:
        file.write(b"half")
        raise KeyError
    assert contents(router) == {"top/file": b"new"}


def test_overlapping_paths_are_refused(tmp_path):
    router = tfhost.Host(
        [compile.posix_fs(tmp_path / "plugins/libdemo.so").parent]
    )._environment.router
    (tmp_path / "d").mkdir()
    (tmp_path / "d/f").write_bytes(b"only copy")
    (tmp_path / "d/loop").symlink_to(tmp_path / "d")
    for operation, source, target, cause in [
        (transfer.copy, f"{tmp_path}/d/f", f"file://{tmp_path}/d/./f", "same file"),
        (transfer.move, f"{tmp_path}/d/f", f"demo://{tmp_path}/d/f", "same file"),
        (transfer.move, f"{tmp_path}/d", f"{tmp_path}/d/inside", "inside itself"),
        (transfer.copy, f"{tmp_path}/d", f"{tmp_path}/e", "links to a directory above"),
    ]:
        with pytest.raises(errors.Error, match=cause):
            operation(router, source, target)
    assert (tmp_path / "d/f").read_bytes() == b"only copy"


def test_a_host_name_that_the_plugin_drops_does_not_delete_its_root():
    class DropsTheHost(RamBackend):
        def _find(self, uri):
            return super()._find(uri.replace("://tmp", "://"))

    backend = DropsTheHost()
    router = Router({"demo": SchemeProvider("demo", "libdemo.so", lambda: backend)}.copy)
    write(router, "demo:///kept", b"")
    with pytest.raises(errors.InvalidArgumentError, match="did you mean demo:///tmp"):
        router.backend("demo://").delete_recursively("demo://tmp")


def test_directories_on_an_object_store():
    host, store = tfhost.Host(), ObjectStore()
    host.register_filesystem("store", store)
    fs = host.fs
    fs.makedirs("store://bucket/d/empty")
    fs.pipe({"store://bucket/d/f": b"f", "store://bucket/d2": b"sibling"})
    fs.mv("store://bucket/d", "store://bucket/e")
    assert fs.ls("store://bucket", detail=False) == ["store://bucket/d2", "store://bucket/e"]
    assert fs.ls("store://bucket/e/empty") == []
    assert fs.cat_file("store://bucket/e/f") == b"f"


def test_a_link_to_a_directory_replaces_another(router, tmp_path):
    for version, link in (("v1", "latest"), ("v2", "next")):
        (tmp_path / version / "variables").mkdir(parents=True)
        (tmp_path / link).symlink_to(version)
    transfer.move(router, f"{tmp_path}/next", f"{tmp_path}/latest")
    assert (tmp_path / "latest").readlink().name == "v2"
    assert (tmp_path / "v1/variables").exists()
