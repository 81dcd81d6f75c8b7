"""A name means itself on every back end, and directories are read however they were marked."""

import pytest

from support import servers
from support.backends import BUCKETS, CLIENTS, WRITABLE, on
from tfhost import errors

ODD = ["a#b", "a?b=c", "a%20b", "a b", "a*", "a[1]", "a+b&c", "a;b", "a::b", "{a}"]


@on(*WRITABLE)
def test_odd_names_are_their_own(place):
    fs = place.fs
    for name in ["a", "a1", *ODD]:
        fs.pipe_file(place.uri(f"d[1]/{name}"), name.encode())
    assert fs.ls(place.uri("d[1]"), detail=False) == sorted(
        place.uri(f"d[1]/{name}") for name in ["a", "a1", *ODD]
    )
    assert fs.glob(place.uri("d[1]/*1")) == [place.uri("d[1]/a1")]
    for name in ODD:
        assert place.get(f"d[1]/{name}") == name.encode()
        fs.mv(place.uri(f"d[1]/{name}"), place.uri(f"d[1]/{name}#"))
        assert fs.cat(place.uri(f"d[1]/{name}#")) == name.encode()
        fs.rm(place.uri(f"d[1]/{name}#"))
    assert place.keys() == ["d[1]/a", "d[1]/a1"]


@on(*BUCKETS)
@pytest.mark.parametrize("suffix", ["?versionId=17", "?versionid=17", "?generation=17"])
def test_a_version_is_never_taken_for_the_latest(place, suffix):
    uri = place.put("f", b"latest") + suffix
    for use in (place.fs.cat_file, place.fs.rm, lambda uri: place.fs.pipe_file(uri, b"x")):
        with pytest.raises((errors.NotFoundError, errors.InvalidArgumentError)):
            use(uri)
    assert (place.keys(), place.get("f")) == (["f"], b"latest")
    assert place.fs.cat_file(place.put(f"f{suffix}", b"a name")) == b"a name"


@on("s3fs")
def test_an_old_version_is_read_and_copied_but_not_moved(place, tmp_path):
    store = servers.S3(place.store.port, place.folder)
    store.create_bucket()
    s3fs = place.router.mount(store.root).client.filesystem(store.root)
    enabled = {"Status": "Enabled"}
    s3fs.call_s3("put_bucket_versioning", Bucket=store.bucket, VersioningConfiguration=enabled)
    version = s3fs.call_s3("put_object", Bucket=store.bucket, Key="f", Body=b"old")["VersionId"]
    store.put("f", b"newer")
    uri = store.uri(f"f?versionId={version}")
    assert (place.fs.size(uri), place.fs.cat_file(uri)) == (3, b"old")
    place.fs.cp(uri, store.uri("g"))
    place.fs.get(uri, str(tmp_path / "h"))
    for target in (store.uri("i"), str(tmp_path / "i")):
        with pytest.raises(errors.InvalidArgumentError, match="version"):
            place.fs.mv(uri, target)
    assert (store.get("f"), store.get("g")) == (b"newer", b"old")
    assert (tmp_path / "h").read_bytes() == b"old"


@on(*BUCKETS)
@pytest.mark.parametrize("marker", ["d/", "d/.tfhost-directory"])
def test_each_marker_that_a_release_wrote_is_an_empty_directory(place, marker):
    place.put(marker, b"")
    assert place.fs.isdir(place.uri("d"))
    assert place.fs.ls(place.uri("d")) == place.fs.ls(place.uri("d"), detail=False) == []
    place.fs.mv(place.uri("d"), place.uri("e"), recursive=True)
    assert place.keys() == ["e/"]
    place.put(marker, b"")
    for name in "de":
        place.fs.rmdir(place.uri(name))
    assert place.keys() == []


@on("adlfs", "az-plugin")
@pytest.mark.parametrize("moves", [False, True])
def test_folder_blobs_are_directories(place, moves):
    for name in ("top", "top/sub"):
        place.put(name, b"", hdi_isfolder="true")
    place.put("top/sub/file", b"x")
    assert place.fs.find(place.root) == [place.uri("top/sub/file")]
    if moves:
        place.fs.mv(place.uri("top"), place.uri("new"), recursive=True)
    else:
        place.fs.rm(place.uri("top"), recursive=True)
    keys = place.keys()
    assert [key for key in keys if key[-1] != "/"] == ["new/sub/file"] * moves


@on(*BUCKETS)
def test_the_root_of_a_bucket_is_a_directory(place):
    place.put("f", b"x")
    for root in (place.bucket, f"{place.bucket}/"):
        assert place.fs.isdir(root)
        assert place.root in place.fs.ls(root, detail=False)
        place.fs.makedirs(root, exist_ok=True)
        with pytest.raises(IsADirectoryError):
            place.fs.cat_file(root)
    assert not place.fs.exists(f"{place.bucket}-none")


@on(*CLIENTS)
def test_a_bucket_is_made_listed_and_deleted(place):
    bucket = f"{place.store.scheme}://{place.folder}"
    place.fs.mkdir(bucket)
    assert place.fs.ls(bucket) == []
    assert bucket in place.fs.ls(f"{place.store.scheme}://", detail=False)
    place.fs.pipe_file(f"{bucket}/d/f", b"x")
    place.fs.rm(bucket, recursive=True)
    assert not place.fs.exists(bucket)


@on(*CLIENTS)
def test_a_registered_subdirectory_of_a_bucket(place):
    from fsspec.implementations.dirfs import DirFileSystem

    filesystem = place.router.mount(place.root).client.filesystem(place.root)
    place.host.register_filesystem("sub", DirFileSystem(place.root.partition("://")[2], filesystem))
    place.fs.pipe_file("sub://d/a#b", b"x")
    assert (place.keys(), place.fs.find("sub://")) == (["d/a#b"], ["sub://d/a#b"])
