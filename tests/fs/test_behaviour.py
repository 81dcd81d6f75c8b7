"""The behaviour suite and fsspec's own, on each kind of filesystem that needs no server."""

from contextlib import closing

import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

import tfhost
from support.fsspec_suite import FsspecSuite
from support.object_store import ObjectStore
from tfhost.conformance.filesystem import RULES, check_rule
from tfhost.fs.backend import SchemeProvider
from tfhost.fs.backends.ram import RamBackend
from tfhost.fs.layers.base import Layer, PartialBackend
from tfhost.fs.layers.fallbacks import WithFallbacks
from tfhost.fs.router import Router
from tfhost.fs.view.filesystem import HostFileSystem

FSSPEC_KINDS = ["memory", "local", "subdirectory", "object-store"]


def mounted(kind, tmp_path):
    """A host, and a fresh directory on that kind of filesystem."""
    host = tfhost.Host(fs_options={"file": {"block_cache": kind == "posix-cached"}})
    filesystem, root = {
        "posix": (None, str(tmp_path / "root")),
        "posix-cached": (None, str(tmp_path / "root")),
        "ram": (None, f"ram://{tmp_path.name}"),
        "memory": (MemoryFileSystem(), f"mine://{tmp_path.name}"),
        "local": (LocalFileSystem(), f"mine://{tmp_path}/root"),
        "subdirectory": (DirFileSystem(str(tmp_path), LocalFileSystem()), "mine://root"),
        "object-store": (ObjectStore(), "mine://bucket/root"),
    }[kind]
    if filesystem:
        host.register_filesystem("mine", filesystem)
    host.fs.makedirs(root, exist_ok=True)
    return host, root


def not_passed(backend, root):
    outcomes = [check_rule(name, backend, root) for name in RULES]
    return {outcome.rule: outcome for outcome in outcomes if outcome.status != "pass"}


@pytest.mark.parametrize("kind", ["posix", "posix-cached", "ram", *FSSPEC_KINDS])
def test_every_rule_passes_and_leaves_nothing(kind, tmp_path):
    host, root = mounted(kind, tmp_path)
    others = not_passed(host._environment.router.backend(root), root)
    if not kind.startswith("posix"):
        assert others.pop("map-file").status == "unsupported"
    assert others == {}
    assert host.fs.ls(root) == []


class Restricted(Layer):
    """A backend with only some slots filled."""

    def __init__(self, inner, slots):
        super().__init__(inner)
        self._slots = frozenset(slots.split())

    @property
    def capabilities(self):
        return self._slots

    def _call(self, operation, method, *arguments):
        assert operation in self._slots, f"{operation} is a null slot"
        return method(*arguments)


BASIC_SLOTS = "open_reader open_writer stat get_children create_dir delete_file delete_dir"


def test_fallbacks_fill_null_slots(host, tmp_path):
    backend = Restricted(host._environment.router.backend(""), BASIC_SLOTS)
    others = not_passed(backend, str(tmp_path))
    assert {name: outcome.status for name, outcome in others.items()} == {
        "append": "unsupported",
        "map-file": "unsupported",
    }


def test_the_fallback_for_deleting_a_tree_does_not_follow_links(host, tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/file").touch()
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/link").symlink_to(tmp_path / "kept")
    (tmp_path / "tree/dangling").symlink_to(tmp_path / "nothing")
    backend = WithFallbacks(Restricted(host._environment.router.backend(""), BASIC_SLOTS))
    backend.delete_recursively(str(tmp_path / "tree"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "kept"]


def test_a_read_only_store_is_checked_on_files_set_up_elsewhere(host, tmp_path):
    disk = host._environment.router.backend("")
    read_only = Restricted(disk, "open_reader stat")
    root = str(tmp_path)
    assert check_rule("read-short", read_only, root).status == "unsupported"
    assert check_rule("read-short", read_only, root, setup=(disk, root)).status == "pass"


def test_a_plugin_that_can_only_read_is_usable(host, tmp_path):
    class OnlyReads(PartialBackend):
        def open_reader(self, uri):
            return host._environment.router.backend("").open_reader(uri.removeprefix("r://"))

    providers = {
        **host._environment.router.providers(),
        "r": SchemeProvider("r", "libr.so", OnlyReads),
    }
    (tmp_path / "f").write_bytes(b"0123456789")
    fs = HostFileSystem(Router(providers.copy), None)
    assert fs.cat_file(f"r://{tmp_path}/f", -3) == b"789"
    assert (fs.exists(f"r://{tmp_path}/f"), fs.exists(f"r://{tmp_path}/g")) == (True, False)
    fs._router.copy(f"r://{tmp_path}/f", f"{tmp_path}/g")
    assert fs.cat(f"r://{tmp_path}/g") == b"0123456789"
    with pytest.raises(NotImplementedError, match="open_writer"):
        fs.pipe_file(f"r://{tmp_path}/f", b"")


class RenamesByPrefix(RamBackend):
    def rename_file(self, source, target):
        parent, _, name = source.rpartition("/")
        for child in self.get_children(parent):
            if child.startswith(name):
                super().rename_file(f"{parent}/{child}", target + child.removeprefix(name))


class AppendTruncates(RamBackend):
    def open_appender(self, uri):
        return self.open_writer(uri)


class LeaksDescriptors(RamBackend):
    def __init__(self):
        super().__init__()
        self.leaked = []

    def open_reader(self, uri):
        self.leaked.append(open(__file__))  # noqa: SIM115
        return super().open_reader(uri)

    def close(self):
        for file in self.leaked:
            file.close()


def test_the_rules_find_defects():
    renamed = check_rule("rename-siblings", RenamesByPrefix(), "ram://")
    assert renamed[1:] == ("fail", "f2 untouched", "f2 is gone (NOT_FOUND)")
    assert check_rule("append", AppendTruncates(), "ram://")[1:] == ("fail", "size of old: 7", "3")
    with closing(LeaksDescriptors()) as leaky:
        assert check_rule("no-leaked-descriptors", leaky, "ram://").status == "fail"


class TestFsspecSuite(FsspecSuite):
    @pytest.fixture(params=["posix", "memory", "object-store"])
    def mount(self, request, tmp_path):
        return mounted(request.param, tmp_path)

    @pytest.fixture
    def fs(self, mount):
        return mount[0].fs

    @pytest.fixture
    def fs_path(self, mount):
        return mount[1]
