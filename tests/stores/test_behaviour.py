"""TensorFlow I/O's plugins with their work-arounds, against the behaviour suite and fsspec's."""

import os
from random import Random

import pytest

from support.backends import BUCKETS, CLIENTS, on
from support.fsspec_suite import FsspecSuite
from support.public_plugins import isolated_host
from tfhost.conformance.filesystem import RULES, check_rule

DATA = Random(0).randbytes(3_000_000)


@pytest.fixture
def bucket_host(bucket, host_for):
    return host_for(f"{bucket.scheme}-plugin")[0]


@pytest.fixture
def folder():
    return os.urandom(4).hex()


def worker_of(host, store):
    plugins = host._environment.plugins
    library = plugins.vetted(str(store.library))
    return lambda: plugins._place(library).worker_for(library).process().pid


@pytest.mark.parametrize("rule", sorted(RULES.keys() - {"map-file"}))
def test_rule(bucket, bucket_host, rule):
    backend = bucket_host._environment.router.backend(bucket.root)
    outcome = check_rule(rule, backend, bucket.root, process=worker_of(bucket_host, bucket))
    assert outcome.status == "pass", outcome
    assert bucket.keys("tfhost-check") == []


def test_the_rules_for_reading_over_http(http):
    with isolated_host(http) as host:
        backend, disk = (
            host._environment.router.backend(http.root),
            host._environment.router.backend(""),
        )
        for root in (http.root, http.uri("moved"), http.uri("no-ranges")):
            options = {"setup": (disk, str(http.folder)), "process": worker_of(host, http)}
            outcomes = [check_rule(rule, backend, root, **options) for rule in RULES]
            assert [each for each in outcomes if each.status == "fail"] == []
            passed = {each.rule for each in outcomes if each.status == "pass"}
            assert {"read-anywhere", "read-threads", "stat-file", "no-leaked-descriptors"} <= passed


def test_a_large_file_goes_both_ways(bucket, bucket_host, folder):
    bucket_host.fs.pipe_file(bucket.uri(f"{folder}/up"), DATA)
    assert bucket.get(f"{folder}/up") == DATA
    bucket.put(f"{folder}/down", DATA[::-1])
    assert bucket_host.fs.cat_file(bucket.uri(f"{folder}/down")) == DATA[::-1]


def test_directories(bucket, bucket_host, folder):
    fs, top = bucket_host.fs, bucket.uri(folder)
    for key in ("d/f", "d2"):
        bucket.put(f"{folder}/{key}", b"x")
    fs.touch(f"{top}/d/sub/empty-file")
    assert top in fs.ls(bucket.root, detail=False)
    assert fs.isdir(bucket.root)
    fs.mkdir(f"{top}/d/made")
    assert fs.isdir(f"{top}/d/made")

    fs.mv(f"{top}/d", f"{top}/e", recursive=True)
    names = [key.removeprefix(f"{folder}/") for key in bucket.keys(folder)]
    assert names == ["d2", "e/", "e/f", "e/made/", "e/sub/", "e/sub/empty-file"]
    fs.rm(top, recursive=True)
    assert bucket.keys(folder) == []


def test_a_glob_ends_on_a_doubled_slash_and_deleting_does_not_hide_it(bucket, bucket_host, folder):
    bucket.put(f"{folder}/a//b", b"odd")
    assert bucket.uri(f"{folder}/a") in bucket_host.fs.glob(bucket.uri(f"{folder}/**"))
    with pytest.raises(OSError, match="not empty"):
        bucket_host.fs.rm(bucket.uri(folder), recursive=True)


@pytest.mark.parametrize("odd", ["/x", "plain/x"])
def test_a_copy_reports_keys_that_it_cannot_take(bucket, bucket_host, folder, tmp_path, odd):
    for key in ("plain", odd):
        bucket.put(f"{folder}/{key}", b"x")
    with pytest.raises(OSError, match="cannot go with its directory"):
        bucket_host.fs.get(bucket.uri(folder), str(tmp_path), recursive=True)


def test_a_missing_bucket_is_not_found(bucket, bucket_host):
    for use in (bucket_host.fs.ls, bucket_host.fs.cat_file):
        with pytest.raises(FileNotFoundError):
            use(f"{bucket.root}-none/a")
    assert not bucket_host.fs.exists(f"{bucket.root}-none")


def test_a_path_without_a_bucket_says_what_is_missing(bucket, bucket_host):
    with pytest.raises(ValueError, match=r"a path here is .*(BUCKET|CONTAINER)"):
        bucket_host.fs.ls(bucket.root.removesuffix("bucket"))


def test_a_file_cannot_hide_behind_a_directory(bucket, bucket_host, folder):
    bucket.put(f"{folder}/f", b"x")
    with pytest.raises(IsADirectoryError):
        bucket_host.fs.open(bucket.uri(folder), "wb")


def test_an_open_file_follows_another_clients_changes(bucket, bucket_host, folder):
    bucket.put(f"{folder}/f", b"0123456789")
    mended = bucket_host._environment.plugins.schemes()[bucket.scheme].open()
    reader = mended.open_reader(bucket.uri(f"{folder}/f"))
    assert reader.read(8, 2) == b"89"
    bucket.put(f"{folder}/f", b"abc")
    assert reader.read(8, 2) == b""
    bucket.put(f"{folder}/f", b"abcdefghijkl")
    assert reader.read(8, 20) == b"ijkl"


@on(*BUCKETS)
class TestFsspecSuite(FsspecSuite):
    """conftest.py thins these out."""

    @pytest.fixture
    def fs(self, place):
        return place.fs

    @pytest.fixture
    def fs_path(self, place):
        return place.root

    @pytest.fixture
    def supports_empty_directories(self, place, request):
        """Through the clients, `mkdir` marks a directory, and an upload only an empty one."""
        return place.name not in CLIENTS or "directory_to_new_directory" in request.node.name
