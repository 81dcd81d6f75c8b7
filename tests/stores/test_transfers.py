"""cp, mv, sync, rm and du of trees on every back end, as a second client sees them."""

import os
import random

import pytest

from support.backends import CLIENTS, WEB, WRITABLE, on
from tfhost import errors, tfrecord
from tfhost.fs import transfer
from tfhost.fs.backends.objects import PART_SIZE

FILES = {"a": b"aa", "empty": b"", "d/b": b"bbb", "d/e/c": b"c"}
ODD_NAMES = ["a#b", "a?b", "a%20b", "a b", "a+b", "*", "[1]", "é", "a&<b>", "x?versionId=1", "~{}"]
LARGE = random.Random(0).randbytes(1 << 20) * 16 + b"and a short last part"


def make(top, files):
    for name, data in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(data)
    return str(top)


def local_files(top):
    return {str(p.relative_to(top)): p.read_bytes() for p in top.rglob("*") if p.is_file()}


def stored(place, folder):
    keys = [key for key in place.keys() if key.startswith(f"{folder}/")]  # noqa: SIM118
    keys = [key for key in keys if not key.endswith(("/", ".tfhost-directory"))]
    return {key[len(folder) + 1 :]: place.get(key) for key in keys}


def sync(place, source, target, **options):
    """The changes, by the last names of their paths."""
    changes = set()
    with transfer.Job(place.router) as job:

        def report(action, uri):
            changes.add(f"{action} {uri.removeprefix(str(target))[1:]}")

        transfer.sync(job, str(source), str(target), report=report, **options)
    return changes


@on(*WRITABLE)
def test_a_tree_goes_up_across_and_down(place, tmp_path):
    source = make(tmp_path / "in", FILES)
    os.makedirs(f"{source}/d/hollow")
    transfer.copy(place.router, source, place.uri("up"))
    assert stored(place, "up") == FILES
    transfer.move(place.router, place.uri("up"), place.uri("moved"))
    with transfer.Job(place.router) as job:
        assert transfer.usage(job, place.root) == (6, 4)
    transfer.move(place.router, place.uri("moved"), str(tmp_path / "out"))
    assert local_files(tmp_path / "out") == FILES
    assert (tmp_path / "out/d/hollow").is_dir()
    # A plugin makes a directory's parents too, and this is the marker of one.
    assert set(place.keys()) <= {""}


@on(*CLIENTS, "posix")
def test_names_mean_themselves_in_a_tree(place, tmp_path):
    files = {f"d/{name}": name.encode() for name in ODD_NAMES}
    source = make(tmp_path / "in", files)
    # Twice, since S3's first requests take another way than the rest.
    for folder in ("first", "second"):
        transfer.copy(place.router, source, place.uri(folder))
        assert stored(place, folder) == files
        transfer.move(place.router, place.uri(folder), str(tmp_path / folder))
        assert local_files(tmp_path / folder) == files
    assert place.keys() == []


@on(*CLIENTS, "posix")
def test_a_large_file_moves_in_parts(place, tmp_path):
    assert len(LARGE) > 2 * PART_SIZE
    source = make(tmp_path / "in", {"large": LARGE})
    assert sync(place, source, place.uri("up")) == {"copy large"}
    assert place.get("up/large") == LARGE
    assert sync(place, source, place.uri("up")) == set()
    transfer.move(place.router, place.uri("up/large"), str(tmp_path / "back"))
    assert (tmp_path / "back").read_bytes() == LARGE


@on(*WRITABLE)
def test_sync_copies_what_differs_and_deletes_when_asked(place, tmp_path):
    source, target = make(tmp_path / "in", FILES), place.uri("t")
    assert sync(place, source, target) == {f"copy {name}" for name in FILES}
    assert sync(place, source, target) == set()
    # The same size, and for some stores the same second.
    make(tmp_path / "in", {"a": b"AA"})
    place.put("t/extra/x", b"x")
    changes = {"copy a", "delete extra/", "delete extra/x"}
    assert sync(place, source, target, delete=True, dry_run=True) == changes
    assert stored(place, "t") == FILES | {"extra/x": b"x"}
    assert sync(place, source, target, delete=True) == changes
    assert stored(place, "t") == FILES | {"a": b"AA"}

    sync(place, target, tmp_path / "out")
    place.put("t/d/b", b"BBB")
    assert sync(place, target, tmp_path / "out") == {"copy d/b"}
    assert local_files(tmp_path / "out") == stored(place, "t")


@on(*CLIENTS, "posix")
def test_sync_sees_through_old_times(place, tmp_path):
    for version in (b"1", b"2"):
        make(tmp_path / version.decode(), {"weights": version})
        os.utime(tmp_path / version.decode() / "weights", (1e9, 1e9))
    for version in "12":
        assert sync(place, tmp_path / version, place.uri("t")) == {"copy weights"}
    assert stored(place, "t") == {"weights": b"2"}


@on(*CLIENTS, "posix")
def test_a_file_and_a_directory_replace_each_other_only_with_delete(place, tmp_path):
    old, files = {"a/x": b"x", "d": b"d"}, {"a": b"a", "d/x": b"x"}
    for name, data in old.items():
        place.put(f"t/{name}", data)
    source = make(tmp_path, files)
    with pytest.raises(OSError, match="--delete would replace it"):
        sync(place, source, place.uri("t"))
    with pytest.raises(OSError, match="directory"):
        transfer.copy(place.router, source, place.uri("t"))
    assert stored(place, "t") == old
    sync(place, source, place.uri("t"), delete=True)
    assert stored(place, "t") == files


@on(*CLIENTS, "s3-plugin", "posix")
def test_sync_from_nowhere_deletes_nothing(place, tmp_path):
    make(tmp_path, FILES)
    with pytest.raises(FileNotFoundError):
        sync(place, place.uri("missing"), tmp_path, delete=True)
    assert local_files(tmp_path) == FILES


@on(*WRITABLE)
def test_a_source_that_changes_after_its_copy_is_kept(place, tmp_path):
    place.put("s/same", b"same")
    place.put("s/changes", b"old")

    def interfere(task):
        if task.source.endswith("changes"):
            place.put("s/changes", b"new")
            place.put("s/late", b"late")

    target = f"ram://{place.folder}"
    with (
        pytest.raises(errors.DataLossError, match=r"s/changes: .* was not deleted"),
        transfer.Job(place.router, on_copied=interfere) as job,
    ):
        transfer.move_all(job, [(place.uri("s"), target)], "refuse")
    assert stored(place, "s") == {"changes": b"new", "late": b"late"}
    assert place.router.read_bytes(f"{target}/same") == b"same"


@on(*CLIENTS, "s3-plugin")
def test_a_move_that_fails_takes_back_only_its_own_files(place, tmp_path):
    def interfere(_task):
        place.put("t/d/theirs", b"theirs")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), transfer.Job(place.router, on_copied=interfere) as job:
        transfer.move_all(job, [(make(tmp_path, FILES), place.uri("t"))], "refuse")
    assert (local_files(tmp_path), stored(place, "t")) == (FILES, {"d/theirs": b"theirs"})


@on(*CLIENTS, "s3-plugin", *WEB)
def test_a_copy_is_of_one_version_or_fails(place, tmp_path):
    uri, others = place.put("f", LARGE), [bytes(len(LARGE) + 1)]
    (target := tmp_path / "f").write_bytes(b"old")
    with (
        pytest.raises(errors.DataLossError, match="changed"),
        transfer.Job(place.router, lambda _: others and place.put("f", others.pop())) as job,
    ):
        job.connections = 1
        transfer.copy_all(job, [(uri, str(target))])
    assert local_files(tmp_path) == {"f": b"old"}


@on(*CLIENTS, "posix")
def test_a_local_file_that_changes_as_it_is_read_does_not_arrive(place, tmp_path):
    (source := tmp_path / "f").write_bytes(LARGE)
    target = place.put("f", b"old")

    def rewrite(_count):
        with open(source, "r+b") as file:
            file.write(b"new")
        os.utime(source, (1, 1))

    with pytest.raises(errors.DataLossError, match="changed"):
        transfer.copy(place.router, str(source), target, rewrite)
    assert (place.keys(), place.get("f")) == (["f"], b"old")


@on(*CLIENTS, "s3-plugin")
def test_records_and_a_save_that_fails(place):
    with tfrecord.Writer(place.uri("part-0"), "gzip", host=place.host) as writer:
        writer.write(b"record")
    with pytest.raises(KeyError), place.router.replacing_file(place.uri("part-0")) as file:
        file.write(LARGE if place.name in CLIENTS else b"half")
        file.flush()
        raise KeyError
    assert list(tfrecord.read(place.uri("part-*"), host=place.host)) == [b"record"]
    assert place.keys() == ["part-0"]


@on(*CLIENTS)
def test_a_transfer_is_not_hidden_by_the_cache(place, tmp_path):
    with place.fs.open(place.put("t/a", b"old")) as file:
        assert file.read(1) == b"o"
    place.fs.put(make(tmp_path, FILES) + "/", place.uri("t"), recursive=True)
    assert place.fs.cat_file(place.uri("t/a")) == FILES["a"]


@on(*WRITABLE)
def test_rm_goes_on_past_a_missing_path(place):
    paths = [place.uri("missing"), place.put("a", b"a"), place.put("d/b", b"b")[:-2]]
    place.put("kept", b"k")
    with pytest.raises(FileNotFoundError, match="missing"), transfer.Job(place.router) as job:
        transfer.remove_all(job, paths)
    assert place.keys() == ["kept"]
