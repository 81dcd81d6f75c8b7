"""`host.fs` as a user of fsspec meets it."""

import errno
import importlib
import os
import pickle
import subprocess
import sys

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

import tfhost
from support import compile, needs
from support.object_store import ObjectStore
from tfhost import errors
from tfhost.errors import Code


@pytest.fixture(scope="module")
def plugin_dir(tmp_path_factory):
    return compile.posix_fs(tmp_path_factory.mktemp("plugins") / "libdemo.so").parent


@pytest.fixture
def fs(plugin_dir):
    return tfhost.Host([plugin_dir]).fs


@pytest.fixture
def root(tmp_path):
    for name in ("a.txt", "b.csv", ".hidden", "d/a.txt", "d/e/a.txt", "d/e/f/g.csv", "d2/a.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"0123456789")
    return f"demo://{tmp_path}"


@pytest.fixture
def registered(fs):
    registry = importlib.import_module("fsspec.registry")._registry
    before = dict(registry)
    assert fs.register_with_fsspec() == ["demo", "ram"]
    yield
    registry.clear()
    registry.update(before)


@pytest.mark.parametrize(
    ("operation", "name", "kind", "code"),
    [
        ("cat_file", "missing", FileNotFoundError, Code.NOT_FOUND),
        ("ls", "missing", FileNotFoundError, Code.NOT_FOUND),
        ("rm", "missing*", FileNotFoundError, Code.NOT_FOUND),
        ("cat_file", "d", IsADirectoryError, Code.FAILED_PRECONDITION),
        ("rm", "d", IsADirectoryError, Code.FAILED_PRECONDITION),
        ("touch", "d", IsADirectoryError, Code.FAILED_PRECONDITION),
        ("cat_file", "a.txt/below", NotADirectoryError, Code.FAILED_PRECONDITION),
        ("rmdir", "a.txt", NotADirectoryError, Code.FAILED_PRECONDITION),
        ("rmdir", "d", OSError, Code.FAILED_PRECONDITION),
        ("mkdir", "d", FileExistsError, Code.ALREADY_EXISTS),
    ],
)
def test_errors_are_pythons_own_and_carry_the_code(fs, root, operation, name, kind, code):
    with pytest.raises(kind) as caught:
        getattr(fs, operation)(f"{root}/{name}")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, kind)
        assert error.code is code
        assert f"{root}/{name}" in str(error)
    assert type(OSError(caught.value.errno, "")) is kind


def test_a_full_disk_is_an_os_error(fs):
    with pytest.raises(OSError, match="/dev/full") as caught, fs.open("/dev/full", "wb") as file:
        file.write(b"x")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), errors.ResourceExhaustedError)


def test_a_null_character_does_not_cut_a_path_short(fs, root):
    with pytest.raises(ValueError, match="null character"):
        fs.rm(f"{root}/a.txt\0.bak")


PATTERNS = "* *.txt */a.txt ** **/a.txt d/** d/**/*.csv **/e/* */ **/ [!a]* ?.[ct]* d a.txt x* d/e/"


@pytest.mark.parametrize("pattern", PATTERNS.split())
@pytest.mark.parametrize("maxdepth", [None, 1, 2])
def test_glob_follows_fsspec(fs, root, tmp_path, pattern, maxdepth):
    expected = LocalFileSystem().glob(f"{tmp_path}/{pattern}", maxdepth=maxdepth)
    assert fs.glob(f"{root}/{pattern}", maxdepth=maxdepth) == [f"demo://{p}" for p in expected]


def test_glob_lists_only_what_it_needs_and_ends_on_doubled_slashes():
    host, store, listed = tfhost.Host(), ObjectStore(), []
    host.register_filesystem("store", store)
    for key in ("b/2025/x/deep/f", "b/2026/x/f", "b/2026/y/f", "b/other/x/f", "b/a//b"):
        store.put_object(key, b"")
    store.before_request = lambda kind, key: kind == "ls" and listed.append(key)
    assert host.fs.glob("store://b/202?/x/*") == ["store://b/2025/x/deep", "store://b/2026/x/f"]
    assert sorted(listed) == ["b", "b/2025/x", "b/2026/x"]
    assert "store://b/a" in host.fs.glob("store://b/**")


@pytest.mark.parametrize("scheme", ["", "demo://"])
def test_walks_do_not_follow_links(fs, tmp_path, scheme):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/up").symlink_to(tmp_path)
    (tmp_path / "kept").touch()
    top = f"{scheme}{tmp_path}/d"
    assert fs.glob(f"{top}/**") == [top, f"{top}/up"]
    assert fs.find(top) == [f"{top}/up"]
    fs.rm(top, recursive=True)
    assert os.listdir(tmp_path) == ["kept"]


@pytest.mark.parametrize("scheme", ["", "demo://"])
def test_a_move_across_schemes_deletes_nothing_through_a_link(fs, root, tmp_path, scheme):
    (tmp_path / "d2/link").symlink_to(tmp_path / "d")
    fs.mv(f"{scheme}{tmp_path}/d2", f"ram://{tmp_path.name}")
    assert fs.exists(f"ram://{tmp_path.name}/link/a.txt")
    assert fs.exists(f"{root}/d/a.txt")
    assert not fs.exists(f"{root}/d2")


@pytest.mark.parametrize("scheme", ["", "demo://"])
def test_a_pipe_is_written_to_and_not_replaced(fs, root, tmp_path, scheme):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reading:
        fs.cp(f"{root}/a.txt", f"{scheme}{pipe}")
        assert reading.read() == b"0123456789"
    assert pipe.is_fifo()


def test_a_store_that_refuses_is_not_taken_for_an_empty_one():
    def refuse(_kind, _key):
        raise PermissionError("bad credentials")

    host, store = tfhost.Host(), ObjectStore()
    host.register_filesystem("store", store)
    store.before_request = refuse
    for operation in (host.fs.exists, host.fs.find, host.fs.glob):
        with pytest.raises(PermissionError, match="bad credentials"):
            operation("store://bucket/*")


def test_a_name_with_brackets_is_not_its_sibling(fs, root):
    fs.pipe({f"{root}/x[1]": b"brackets", f"{root}/x1": b"digit"})
    assert fs.cat(f"{root}/x[1]") == b"brackets"
    fs.cp(f"{root}/x[1]", f"{root}/copy")
    assert fs.cat(f"{root}/copy") == b"brackets"
    fs.mv(f"{root}/x[1]", f"{root}/y[1]")
    fs.rm(f"{root}/y[1]")
    assert fs.cat(f"{root}/[xy]*") == {f"{root}/x1": b"digit"}


def test_local_names_and_the_working_directory_are_no_patterns(fs, root, tmp_path, monkeypatch):
    (here := tmp_path / "run[1]").mkdir()
    monkeypatch.chdir(here)
    for name in ("a[1].txt", "a1.txt"):
        (here / name).write_text(name)
    assert fs.glob("*1.txt") == [str(here / "a1.txt")]
    fs.put("a[1].txt", f"{root}/one")
    fs.put("a[1].txt", f"{root}/into/")
    fs.put("*.txt", f"{root}/all")
    fs.put(["a[1].txt"], f"{root}/listed/")
    for name in ("one", "into/a[1].txt", "all/a[1].txt", "listed/a[1].txt"):
        assert (tmp_path / name).read_text() == "a[1].txt"
    assert len(os.listdir(tmp_path / "all")) == 2


def test_copies_and_moves_that_depend_on_each_other_keep_their_order(fs, root):
    a, b, c = (f"{root}/{name}" for name in "abc")
    fs.pipe({a: b"a", b: b"b"})
    fs.mv([b, a], [c, b])
    fs.copy([b, c], [a, b])
    assert fs.cat([a, b, c]) == {a: b"a", b: b"b", c: b"b"}


@pytest.mark.parametrize(("source", "sizes"), [("t", [1, 2]), ("t/*", [1, 2]), ("t/b", [2])])
def test_a_callback_counts_files_and_its_branches_bytes(fs, root, tmp_path, source, sizes):
    fs.pipe({f"{root}/t/a": b"a", f"{root}/t/b": b"bb"})
    callback, branches = fsspec.Callback(), []
    callback.branched = lambda *_: branches.append(fsspec.Callback()) or branches[-1]
    fs.get(f"{root}/{source}", f"{tmp_path}/out/", recursive=True, callback=callback)
    assert callback.value == callback.size == len(sizes)
    assert sorted((each.size, each.value) for each in branches) == [(n, n) for n in sizes]
    with pytest.raises(FileExistsError):
        fs.put(f"{tmp_path}/t", root, recursive=True, mode="create")


def test_files_behave_as_pythons_do(fs, root, tmp_path):
    uri = f"{root}/a.txt"
    assert [fs.cat_file(uri, *span) for span in [(2, 4), (-3,), (None, -8), (8, 99), (5, 2)]] == [
        b"23",
        b"789",
        b"01",
        b"89",
        b"",
    ]
    with fs.open(uri) as file:
        assert (file.size, file.seek(-2, os.SEEK_END), file.read()) == (10, 8, b"89")
        with fs.open(uri, "ab") as appending:
            appending.write(b"+\n")
            assert appending.tell() == 12
        (tmp_path / "a.txt").unlink()
        assert (file.read(), file.seek(0, os.SEEK_END)) == (b"+\n", 12)
        with pytest.raises(OSError) as caught:
            file.seek(-1)
        assert caught.value.errno == errno.EINVAL
    with pytest.raises(ValueError, match="closed file"):
        file.read()
    with fs.open(f"{root}/z.gz", "wt", compression="infer") as file:
        file.write("packed")
    assert fs.read_text(f"{root}/z.gz", compression="gzip") == "packed"


def test_a_transaction_shows_all_its_files_or_none(fs, root):
    before = fs.ls(root, detail=False)
    with pytest.raises(KeyError), fs.transaction:
        fs.pipe_file(f"{root}/a.txt", b"new")
        raise KeyError
    assert (fs.cat_file(f"{root}/a.txt"), fs.ls(root, detail=False)) == (b"0123456789", before)
    with fs.transaction:
        fs.write_text(f"{root}/new", "new")
        assert not fs.exists(f"{root}/new")
    assert fs.cat_file(f"{root}/new") == b"new"


def test_a_mapper_works(fs, root):
    mapper = fs.get_mapper(f"{root}/map", create=True)
    mapper["a/b"] = b"value"
    assert dict(mapper) == {"a/b": b"value"}


def test_the_filesystem_and_its_files_can_be_pickled_into_another_process(
    plugin_dir, root, tmp_path
):
    host = tfhost.Host([plugin_dir])
    host.register_filesystem("sub", DirFileSystem(str(tmp_path / "d"), LocalFileSystem()))
    with host.fs.open(f"{root}/a.txt") as file:
        file.read(3)
        pickled = pickle.dumps((host.fs, file))
    script = """if True:
        import pickle, sys
        fs, file = pickle.load(sys.stdin.buffer)
        print(file.read(), fs.cat_file("sub://e/a.txt", 0, 2))
    """
    output = subprocess.check_output([sys.executable, "-c", script], input=pickled)
    assert output == b"b'3456789' b'01'\n"
    assert pickle.loads(pickle.dumps(host.fs)) == host.fs != tfhost.Host().fs
    with host.fs.open(f"{root}/out", "wb") as file, pytest.raises(TypeError, match="for writing"):
        pickle.dumps(file)


def test_the_entry_point(plugin_dir, root, tmp_path):
    with fsspec.open(f"tfhost://{tmp_path}/a.txt") as file:
        assert file.read(2) == b"01"
    with fsspec.open(f"tfhost://{root}/a.txt", plugin_dirs=[plugin_dir]) as file:
        assert file.read(2) == b"01"
    assert fsspec.filesystem("tfhost").info(tmp_path)["type"] == "directory"


@pytest.mark.usefixtures("registered")
class TestRegisteredWithFsspec:
    @pytest.fixture
    def frame(self):
        return needs.module("pandas").DataFrame({"x": range(100), "group": [0, 1] * 50})

    def test_open_files(self, root):
        files = pickle.loads(pickle.dumps(fsspec.open_files(f"{root}/d*/a.txt")))
        with files as opened:
            assert [file.read(1) for file in opened] == [b"0", b"0"]

    def test_a_chain(self, root, tmp_path):
        options = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
        with fsspec.open(f"simplecache::{root}/a.txt", **options) as file:
            assert file.read(2) == b"01"

    def test_storage_options_stay_with_their_instance(self, fs, root):
        cached = fsspec.filesystem("demo", block_cache=True, use_listings_cache=False)
        cached.cat_file(f"{root}/a.txt")
        fs.cat_file(f"{root}/a.txt")
        assert (cached.cache_stats().misses, fs.cache_stats().misses) == (1, 0)

    def test_another_host_does_not_take_it_for_a_back_end(self, root):
        with pytest.raises(errors.UnimplementedError, match="no filesystem serves"):
            tfhost.Host().fs.info(root)

    def test_pandas(self, root, frame):
        pandas = needs.module("pandas")
        needs.module("pyarrow")
        frame.to_csv(f"{root}/new/t.csv.gz", index=False)
        frame.to_parquet(f"{root}/t.parquet")
        assert pandas.read_csv(f"{root}/new/t.csv.gz").equals(frame)
        assert pandas.read_parquet(f"{root}/t.parquet").equals(frame)

    def test_pyarrow(self, fs, root, frame):
        parquet, dataset = needs.module("pyarrow.parquet"), needs.module("pyarrow.dataset")
        table = needs.module("pyarrow").table(frame)
        parquet.write_table(table, f"{root}/t.parquet", filesystem=fs)
        assert parquet.read_table(f"{root}/t.parquet", filesystem=fs).equals(table)
        assert parquet.read_table(f"fsspec+{root}/t.parquet").equals(table)
        parquet.write_to_dataset(table, f"{root}/set", partition_cols=["group"], filesystem=fs)
        found = dataset.dataset(f"{root}/set", filesystem=fs, partitioning="hive")
        assert found.count_rows(filter=dataset.field("group") == 1) == 50

    def test_dask(self, root, frame):
        dask = needs.module("dask.dataframe")
        parts = dask.from_pandas(frame, npartitions=3)
        parts.to_parquet(f"{root}/parquet")
        parts.to_csv(f"{root}/csv/*.csv", index=False)
        assert dask.read_parquet(f"{root}/parquet").x.sum().compute() == 4950
        assert dask.read_csv(f"{root}/csv/*.csv", blocksize=100).x.sum().compute() == 4950
