"""What transfers send to S3: how many requests, and with which credentials and headers."""

import importlib
import os

import fsspec
import pytest
from click.testing import CliRunner

from support import needs
from support.proxy import proxy_for
from tfhost import Host, errors
from tfhost.cli import tfhost


@pytest.fixture
def proxy(s3):
    needs.module("obstore")
    with proxy_for(s3) as proxy:
        yield proxy


@pytest.fixture
def fs(proxy):
    def run(*arguments, **options):
        """Returns the requests that the command made."""
        options = {"endpoint_url": proxy.endpoint, "max_retries": 0, **options}
        flags = [f"--fs-option=s3.{key}={value}" for key, value in options.items()]
        proxy.requests.clear()
        command = [*flags, "fs", *map(str, arguments)]
        result = CliRunner().invoke(tfhost, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return list(proxy.requests)

    return run


@pytest.fixture
def top(s3):
    return s3.uri(os.urandom(4).hex())


def make(folder, count):
    for index in range(count):
        (folder / f"{index % 10}").mkdir(parents=True, exist_ok=True)
        (folder / f"{index % 10}/{index}").write_text(str(index))
    return folder


def from_obstore(requests):
    return [each for each in requests if "botocore" not in each[2]["User-Agent"].lower()]


def test_requests_for_300_files_in_10_folders(fs, s3, top, tmp_path, record_property):
    source = make(tmp_path / "in", 300)
    counts = {
        "upload": (len(fs("cp", "-r", source, f"{top}/a")), 1.2 * 300),
        "unchanged sync": (len(fs("sync", source, f"{top}/a")), 10),
        "du": (len(fs("du", f"{top}/a")), 10),
        "move": (len(fs("mv", f"{top}/a", f"{top}/b")), 2.2 * 300),
        "download": (len(fs("sync", f"{top}/b", tmp_path / "out")), 1.2 * 300),
        "unchanged sync down": (len(fs("sync", f"{top}/b", tmp_path / "out")), 10),
        "delete": (len(fs("rm", "-r", f"{top}/b")), 10),
    }
    record_property("requests", counts)
    assert not {what: count for what, (count, most) in counts.items() if count > most}
    assert [(tmp_path / f"out/{i % 10}/{i}").read_text() for i in range(300)] == [
        str(index) for index in range(300)
    ]
    assert s3.keys(top.rpartition("/")[2]) == []


def test_host_fs_lists_flat_and_deletes_in_batches(s3, proxy, top, tmp_path):
    fs = Host(fs_options={"s3": {"endpoint_url": proxy.endpoint}}).fs
    fs.put(str(make(tmp_path, 20)), top, recursive=True)
    files = sorted(f"{top}/{index % 10}/{index}" for index in range(20))
    for look, expected in [
        (lambda: fs.find(top), files),
        (lambda: fs.glob(f"{top}/**/1?"), [uri for uri in files if uri[-3:-1] == "/1"]),
        (lambda: fs.du(top), 30),
    ]:
        proxy.requests.clear()
        assert look() == expected
        assert len(proxy.requests) <= 4
    fs.rm(files)
    assert [method for method, *_ in proxy.requests if method in ("POST", "DELETE")] == ["POST"]
    assert s3.keys(top.rpartition("/")[2]) == []


def test_a_back_end_still_works_once_tfhost_has_its_place_in_fsspec(s3, proxy, monkeypatch):
    monkeypatch.setitem(importlib.import_module("fsspec.registry")._registry, "s3", None)
    fsspec.register_implementation("s3", needs.module("s3fs").S3FileSystem, clobber=True)
    s3.put("registered", b"x")
    Host(fs_options={"s3": s3.options}).fs.register_with_fsspec("s3")
    assert Host(fs_options={"s3": s3.options}).fs.cat_file(s3.uri("registered")) == b"x"
    assert fsspec.filesystem("s3").cat_file("bucket/registered") == b"x"
    assert not proxy.requests
    assert fsspec.filesystem("s3", endpoint_url=proxy.endpoint).cat("bucket/registered") == b"x"
    assert proxy.requests


def test_obstore_signs_as_s3fs_does(fs, top, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "not-this-one")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    options = {"key": "given", "secret": "s", "client_kwargs": '{"region_name": "eu-west-3"}'}
    requests = fs("cp", "-r", "-j1", make(tmp_path / "in", 4), top, **options)
    requests += fs("cp", "-r", "-j1", top, tmp_path / "out", **options)
    assert [method for method, *_ in from_obstore(requests)] == ["PUT"] * 3 + ["GET"] * 3
    for _method, _path, headers in requests:
        assert "Credential=given/" in headers["Authorization"]
        assert "/eu-west-3/s3/" in headers["Authorization"]
        assert "x-amz-security-token" not in headers


@pytest.mark.parametrize(
    ("option", "value", "header"),
    [
        ("s3_additional_kwargs", '{"ServerSideEncryption": "AES256"}', "server-side-encryption"),
        ("requester_pays", "true", "request-payer"),
    ],
)
def test_options_that_add_headers_reach_every_request(fs, top, tmp_path, option, value, header):
    requests = fs("cp", "-r", "-j1", make(tmp_path, 3), top, **{option: value})
    puts = [headers for method, _path, headers in requests if method == "PUT"]
    assert [f"x-amz-{header}" in headers for headers in puts] == [True] * 3


def test_s3fs_takes_over_what_obstore_cannot_do(fs, s3, proxy, top, tmp_path):
    proxy.before = lambda *request: 400 if from_obstore([request]) else None
    assert from_obstore(fs("cp", "-r", "-j1", make(tmp_path, 4), top))
    assert len(s3.keys(top.rpartition("/")[2])) == 4


def test_credentials_that_can_only_write_can_copy_and_move(fs, s3, proxy, top, tmp_path):
    proxy.before = lambda method, *_: None if method == "PUT" else 403
    fs("cp", "-r", make(tmp_path / "d", 2), f"{top}/copied")
    fs("cp", tmp_path / "d/0/0", f"{top}/into/")
    fs("mv", tmp_path / "d", f"{top}/moved")
    keys = [key.partition("/")[2] for key in s3.keys(top.rpartition("/")[2])]
    assert [key for key in keys if not key.endswith("/")] == [
        *("copied/0/0", "copied/1/1", "into/0", "moved/0/0", "moved/1/1")
    ]


def test_sync_deletes_nothing_after_a_failed_listing(fs, proxy, top, tmp_path):
    fs("cp", "-r", make(tmp_path / "in", 2), top)
    kept = make(tmp_path / "out", 3)
    proxy.before = lambda _method, path, _headers: 403 if "max-keys=1000" in path else None
    with pytest.raises(PermissionError):
        fs("sync", "--delete", top, kept)
    assert len(list(kept.glob("*/*"))) == 3


def test_a_move_deletes_nothing_if_one_upload_fails(fs, proxy, top, tmp_path):
    proxy.before = lambda method, path, _: 403 if (method, path[-4:]) == ("PUT", "/2/2") else None
    with pytest.raises(errors.PermissionDeniedError, match="2/2"):
        fs("mv", make(tmp_path / "in", 4), top)
    assert len(list(tmp_path.glob("in/*/*"))) == 4
