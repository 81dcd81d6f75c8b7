"""Whose options are whose, where they come from, and a scheme that is registered with fsspec."""

import importlib
import pickle

import fsspec
import pytest

import tfhost
from support import compile, needs
from support.faulty import options_fs
from tfhost import errors, gfile


@pytest.fixture(autouse=True)
def registry():
    registry = importlib.import_module("fsspec.registry")._registry
    before = dict(registry)
    yield
    registry.clear()
    registry.update(before)


@pytest.fixture
def folder(tmp_path):
    """With a plugin that keeps its options in global variables."""
    return options_fs(tmp_path / "plugins/liboptions.so").parent


def region(fs):
    return fs.get_options("options")["region"]


def test_an_objects_options_reach_no_other_user_of_the_plugin(folder):
    host = tfhost.Host([folder], fs_options={"options": {"retries": 9}})
    host.fs.register_with_fsspec("options")
    east, west = (fsspec.filesystem("options", region=name) for name in ("east", "west"))
    given = {"options": {"region": "south"}}
    south = fsspec.filesystem("tfhost", plugin_dirs=[folder], fs_options=given)
    plain = fsspec.filesystem("options")
    everyone = [south, east, west, plain, host.fs]
    assert list(map(region, everyone)) == ["south", "east", "west", "north", "north"]
    assert east.get_options("options")["retries"] == 9

    plain.set_options("options", region="up")
    copy = pickle.loads(pickle.dumps(east))
    assert list(map(region, [plain, copy, host.fs])) == ["up", "east", "north"]
    assert copy == east == fsspec.filesystem("options", region="east") != west


def test_a_hosts_options_for_a_plugin_are_the_processs(folder):
    tfhost.Host([folder]).fs.set_options("options", region="east")
    assert region(tfhost.Host([folder]).fs) == "east"


def test_two_objects_on_an_fsspec_back_end_reach_two_stores(tmp_path):
    options = {"dir": {"path": str(tmp_path), "target_protocol": "file"}}
    host = tfhost.Host(fs_options=options)
    for name in "ab":
        (tmp_path / name).mkdir()
    a, b = (host.fs._with_own_options({"dir": {"path": f"{tmp_path}/{name}"}}) for name in "ab")
    for fs, data in [(a, b"a"), (b, b"b"), (host.fs, b"host")]:
        fs.pipe_file("dir://f", data)
    assert [(tmp_path / name).read_bytes() for name in ("a/f", "b/f", "f")] == [b"a", b"b", b"host"]


def test_options_come_from_fsspecs_file_then_ours_then_the_environment(folder, monkeypatch):
    theirs = {"region": "fsspec", "ratio": "0.25", "retries": 1, "for_another_back_end": 1}
    monkeypatch.setitem(fsspec.config.conf, "options", theirs)
    (path := folder / "config.toml").write_bytes(
        '\ufeff[options]\r\nregion = "süd"\r\nretries = 2\r\n'.encode()
    )
    monkeypatch.setenv("TFHOST_FS_CONFIG", str(path))
    monkeypatch.setenv("TFHOST_FS_OPTIONS", "options.retries=3")
    fs = tfhost.Host([folder]).fs
    assert fs.get_options("options") == {"region": "süd", "ratio": 0.25, "retries": 3}
    fs.register_with_fsspec("options")
    assert region(fsspec.filesystem("options")) == "süd"


@pytest.mark.parametrize("text", [None, b"[s3", b"anon = true", b"\xff\xfe["])
def test_a_bad_file_is_named(tmp_path, monkeypatch, text):
    monkeypatch.setenv("TFHOST_FS_CONFIG", str(path := tmp_path / "config.toml"))
    if text:
        path.write_bytes(text)
    with pytest.raises(errors.InvalidArgumentError, match=str(path)):
        tfhost.Host().fs.exists("/")


def test_options_for_a_scheme_that_nothing_knows_earn_a_warning():
    options = {name: {"block_cache": False} for name in ("s33", "gs", "mine", "sftp", "memory")}
    host = tfhost.Host(fs_options=options)
    host.register_filesystem("mine", fsspec.filesystem("memory"))
    with pytest.warns(errors.TfhostWarning, match="'s33'.*did you mean s3://") as caught:
        host.fs.exists("/")
    assert len(caught) == 1


@pytest.mark.parametrize("value", [0, -1, "soon", "nan"])
def test_a_senseless_time_limit_is_refused(value):
    needs.module("aiohttp")
    with pytest.raises(errors.InvalidArgumentError, match="stall_timeout"):
        tfhost.Host().fs.set_options("http", stall_timeout=value)


def test_the_registered_schemes_are_those_that_work():
    for name in ("s3fs", "gcsfs", "adlfs"):
        needs.module(name)
    listed = set(gfile.get_registered_schemes())
    assert {"", "file", "ram", "s3", "gs", "az", "https", "memory"} <= listed
    assert not {"dropbox", "zip", "tfhost"} & listed


@pytest.fixture
def s3_in_memory():
    host = tfhost.Host()
    host.register_filesystem("s3", fsspec.filesystem("memory"))
    host.fs.register_with_fsspec("s3")
    host.fs.pipe({"s3://b/d/one": b"1", "s3://b/d/two": b"2"})
    yield fsspec.filesystem("s3")
    host.fs.rm("s3://b", recursive=True)


def test_results_are_spelled_as_the_argument_was(s3_in_memory, tmp_path):
    fs = s3_in_memory
    for top in ("s3://b/d", "b/d"):
        names = [f"{top}/one", f"{top}/two"]
        assert fs.ls(top, detail=False) == fs.find(top) == fs.glob(f"{top}/*") == names
        assert [info["name"] for info in fs.ls(top)] == list(fs.cat(f"{top}/*")) == names
        assert list(fs.walk(top)) == [(top, [], ["one", "two"])]
        assert pickle.loads(pickle.dumps(fs)).cat_file(names[0]) == b"1"
    fs.get("b/d", str(tmp_path / "got"), recursive=True)
    fs.put(str(tmp_path / "got"), "b/put", recursive=True)
    assert dict(fs.get_mapper("b/put")) == {"one": b"1", "two": b"2"}
    with fs.transaction:
        fs.pipe_file("b/late", b"x")
        assert not fs.exists("b/late")
    assert fs.cat("b/late") == b"x"


@pytest.mark.usefixtures("s3_in_memory")
def test_etils_glob(monkeypatch):
    monkeypatch.setenv("EPATH_USE_TF", "0")
    found = list(needs.module("etils.epath").Path("s3://b/d").glob("t*"))
    assert [(str(path), path.read_bytes()) for path in found] == [("s3://b/d/two", b"2")]


def test_dasks_to_csv_returns_paths_that_open(tmp_path):
    frame = needs.module("pandas").DataFrame({"x": range(4)})
    parts = needs.module("dask.dataframe").from_pandas(frame, npartitions=2)
    tfhost.Host([compile.posix_fs(tmp_path / "libdemo.so").parent]).fs.register_with_fsspec()
    paths = parts.to_csv(f"demo://{tmp_path}/*.csv", index=False)
    assert paths == [f"{tmp_path}/0.csv", f"{tmp_path}/1.csv"]
    assert fsspec.filesystem("demo").cat_file(paths[1]) == b"x\n2\n3\n"
