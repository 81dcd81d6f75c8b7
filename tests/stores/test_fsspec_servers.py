"""Schemes that fall to fsspec's registry, against real servers."""

import os
from random import Random

import pytest

import tfhost
from support import needs, servers
from tfhost import errors

DATA = Random(0).randbytes(3_000_000)


@pytest.fixture
def s3_host(host_for):
    return host_for("s3fs")[0]


def test_directories_on_s3(s3, s3_host):
    fs = s3_host.fs
    for key in ("dirs/d/f", "dirs/d2", "dirs/odd/a//b"):
        s3.put(key, b"x")
    assert s3.uri("dirs") in fs.ls(s3.root, detail=False)
    fs.mkdir(s3.uri("dirs/d/empty"))
    fs.mv(s3.uri("dirs/d"), s3.uri("dirs/e"))
    assert s3.keys("dirs/d") == ["dirs/d2"]
    assert s3.keys("dirs/e") == ["dirs/e/empty/", "dirs/e/f"]

    assert s3.uri("dirs/odd/a") in fs.glob(s3.uri("dirs/**"))
    with pytest.raises(OSError, match="dirs/odd/a//b: cannot go with its directory"):
        fs.mv(s3.uri("dirs/odd"), s3.uri("dirs/even"))
    assert s3.get("dirs/odd/a//b") == b"x"
    fs.rm(s3.uri("dirs"), recursive=True)
    assert s3.keys("dirs") == []


@pytest.mark.parametrize("odd", ["/x", "./x", "../x", "plain/x"])
def test_a_copy_reports_the_keys_that_it_cannot_take(s3, s3_host, tmp_path, odd):
    for key in ("plain", odd):
        s3.put(f"{tmp_path.name}/{key}", b"x")
    with pytest.raises(OSError, match="cannot go with its directory"):
        s3_host.fs.get(s3.uri(tmp_path.name), str(tmp_path), recursive=True)


def test_a_failed_save_leaves_the_old_object(s3, s3_host):
    s3.put("save/model", b"old")
    with (
        pytest.raises(KeyError),
        s3_host._environment.router.replacing_file(s3.uri("save/model")) as file,
    ):
        file.write(DATA)
        raise KeyError
    assert (s3.keys("save"), s3.get("save/model")) == (["save/model"], b"old")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_reads_on(s3, s3_host):
    s3.put("forked", DATA)
    with s3_host.fs.open(s3.uri("forked")) as file:
        file.read(10)
        if not (child := os.fork()):
            status = 1
            try:
                status = int(file.read() != DATA[10:])
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0


@pytest.fixture(scope="module")
def web(http):
    needs.module("aiohttp")
    http.put("file", DATA)
    return http


@pytest.mark.parametrize("path", ["file", "file?query=1", "moved/file", "no-ranges/file"])
def test_http(web, host, path, tmp_path):
    assert host.fs.cat_file(web.uri(path), 2_000_000, 2_000_100) == DATA[2_000_000:2_000_100]
    host.fs.get(web.uri(path), str(tmp_path / "copy"))
    assert (tmp_path / "copy").read_bytes() == DATA


def test_http_failures_have_their_own_codes(web):
    fs = tfhost.Host(fs_options={"http": {"max_retries": 0}}).fs
    with servers.web() as stopped:
        pass
    for uri, kind in [
        (web.uri("missing"), errors.NotFoundError),
        (web.uri("secret/file"), errors.PermissionDeniedError),
        (stopped.uri("file"), errors.UnavailableError),
    ]:
        with pytest.raises(kind):
            fs.cat_file(uri)
    with pytest.raises(errors.UnimplementedError):
        fs.pipe_file(web.uri("new"), b"x")
