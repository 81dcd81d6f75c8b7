"""What local disks add to a transfer: durability, modes, times, links and special files."""

import errno
import os
import re
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import tfhost
from support import needs
from support.cli import run_tfhost
from tfhost import errors
from tfhost.fs import transfer


@pytest.fixture(scope="module")
def router():
    return tfhost.Host()._environment.router


@pytest.fixture
def other_disk(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        if os.stat(folder).st_dev == tmp_path.stat().st_dev:
            needs.missing("needs /dev/shm and the temporary folder on two disks")
        yield Path(folder)


@pytest.fixture
def odd_tree(tmp_path, monkeypatch):
    (top := tmp_path / "top").mkdir(0o700)
    monkeypatch.chdir(top)
    Path("sub").mkdir(0o750)
    Path("sub/key").write_text("key")
    os.chmod("sub/key", 0o600)
    os.link("sub/key", "twin")
    os.symlink("sub/key", "link")
    os.symlink("sub", "linked-directory")
    os.symlink("nowhere", "dangling")
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    for path in ("sub/key", "link", "sub", "."):
        os.utime(path, ns=(10**18, 10**18 + 1), follow_symlinks=False)
    monkeypatch.chdir(tmp_path)
    return top


def described(top):
    found = {path.relative_to(top): path.lstat() for path in [top, *top.rglob("*")]}
    return {
        name: (info.st_mode, info.st_mtime_ns, stat.S_ISDIR(info.st_mode) or info.st_nlink)
        for name, info in found.items()
    }


def test_a_move_to_another_disk_keeps_all_that_a_rename_would(router, odd_tree, other_disk):
    before = described(odd_tree)
    transfer.move(router, str(odd_tree), str(other_disk / "top"))
    assert described(other_disk / "top") == before
    assert os.readlink(other_disk / "top/dangling") == "nowhere"
    assert (other_disk / "top/link").read_text() == "key"
    assert os.listdir(other_disk) == ["top"]
    assert not odd_tree.exists()


def test_a_pipe_moves_to_another_disk_as_itself(router, odd_tree, other_disk):
    transfer.move(router, str(odd_tree / "pipe"), str(other_disk / "pipe"))
    assert (other_disk / "pipe").is_fifo()


def test_a_failed_sync_to_disk_keeps_every_source(router, tmp_path, other_disk, monkeypatch):
    failures = [OSError(errno.EIO, "Input/output error")]

    def fsync(_descriptor):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr("tfhost.fs.transfer.disk._COMMIT_INTERVAL", -1)
    for name in "ab":
        (tmp_path / name).write_text(name)
    pairs = [(f"{tmp_path}/{name}", f"{other_disk}/{name}") for name in "ab"]
    with pytest.raises(OSError, match="input/output"), transfer.Job(router) as job:
        transfer.move_all(job, pairs, "refuse")
    assert (sorted(os.listdir(tmp_path)), os.listdir(other_disk)) == (["a", "b"], [])


@pytest.mark.parametrize("by_plugin", [False, True])
def test_a_move_to_another_disk_replaces_a_link(router, tmp_path, other_disk, by_plugin):
    (other_disk / "v1").write_text("version 1")
    (target := other_disk / "latest").symlink_to("v1")
    (source := tmp_path / "new").write_text("version 2")
    source.chmod(0o600)
    os.utime(source, (1e9, 1e9))
    if by_plugin:
        router.backend("").rename_file(str(source), str(target))
    else:
        transfer.move(router, str(source), str(target))
    assert ((other_disk / "v1").read_text(), target.read_text()) == ("version 1", "version 2")
    assert (target.lstat().st_mode, target.lstat().st_mtime) == (stat.S_IFREG | 0o600, 1e9)
    assert not source.exists()


def test_a_copy_names_what_it_cannot_take_and_takes_the_rest(router, odd_tree, tmp_path):
    with pytest.raises(errors.FailedPreconditionError, match="3 failures") as caught:
        transfer.copy(router, str(odd_tree), str(tmp_path / "copy"))
    assert re.findall(r"top/(\w+): cannot be", str(caught.value)) == ["dangling", "pipe", "socket"]
    for name in ("sub/key", "twin", "link", "linked-directory/key"):
        assert (tmp_path / "copy" / name).read_text() == "key"
    assert stat.S_IMODE((tmp_path / "copy").stat().st_mode) == 0o700


def test_a_move_that_cannot_take_everything_takes_nothing(router, odd_tree):
    before = described(odd_tree)
    with pytest.raises(errors.FailedPreconditionError, match="pipe"):
        transfer.move(router, str(odd_tree), "ram://odd")
    assert described(odd_tree) == before
    assert not router.exists("ram://odd")


def test_a_move_to_a_store_deletes_links_and_not_what_they_lead_to(router, tmp_path):
    for folder in ("top", "outside"):
        (tmp_path / folder).mkdir()
    (tmp_path / "outside/f").write_text("f")
    (tmp_path / "top/d").symlink_to("../outside")
    (tmp_path / "top/f").symlink_to("../outside/f")
    transfer.move(router, str(tmp_path / "top"), "ram://linked")
    assert router.read_bytes("ram://linked/d/f") == router.read_bytes("ram://linked/f") == b"f"
    assert [path.name for path in tmp_path.rglob("*")] == ["outside", "f"]


def test_sync_neither_writes_nor_deletes_through_a_link(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("in/d", "out", "outside"):
        os.makedirs(folder)
    for name in ("in/f", "in/d/f", "outside/f"):
        Path(name).write_text(name)
    for name, to in {"f": "../outside/f", "d": "../outside", "extra": "../outside"}.items():
        os.symlink(to, f"out/{name}")
    run_tfhost("fs", "sync", "--delete", "in", "out")
    assert [Path(f"{top}/f").read_text() for top in ("outside", "out", "out/d")] == [
        *("outside/f", "in/f", "in/d/f")
    ]
    assert sorted(os.listdir("out")) == ["d", "f"]


def test_sync_deletes_nothing_if_part_of_the_source_cannot_be_listed(router, tmp_path, monkeypatch):
    for name in ("in/locked/f", "out/locked/f", "out/extra"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def scandir(path, scandir=os.scandir):
        if path.endswith("in/locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        with pytest.raises(PermissionError, match="nothing more was"), transfer.Job(router) as job:
            transfer.sync(job, f"{tmp_path}/in", f"{tmp_path}/out", delete=True)
    assert (tmp_path / "out/locked/f").exists()
    assert (tmp_path / "out/extra").exists()


def test_a_file_that_lies_about_its_size(router, tmp_path):
    transfer.copy(router, "/proc/version", str(tmp_path / "f"))
    assert (tmp_path / "f").read_text() == Path("/proc/version").read_text()


def test_data_is_synced_before_its_rename_and_that_before_the_source_goes(tmp_path, other_disk):
    for name in ("file", "few/0", *(f"many/{index}" for index in range(30))):
        (other_disk / name).parent.mkdir(exist_ok=True)
        (other_disk / name).write_text(name)
    script = f"""if True:
        import os, tfhost
        from tfhost.fs import transfer
        router = tfhost.Host()._environment.router
        router.exists("file")
        for name in ("file", "few", "many"):
            os.chdir(".")
            transfer.move(router, "{other_disk}/" + name, name)
        os.chdir(".")
        with router.replacing_file("file") as file:
            file.write(b"new")
        os.chdir(".")
        with router.replacing_directory("few") as staged:
            router.open(staged + "/new", "wb").close()
        os.chdir(".")
        transfer.move(router, "file", "renamed")
    """
    calls = "trace=chdir,fsync,syncfs,unlink,unlinkat,rename,renameat,renameat2"
    strace = [needs.program("strace"), "-z", "-o", other_disk / "log", "-e", calls]
    subprocess.run([*strace, sys.executable, "-B", "-c", script], cwd=tmp_path, check=True)
    words = " ".join(
        re.findall(r"^f?(chdir|sync|unlink|rename)", (other_disk / "log").read_text(), re.M)
    )
    orders = [re.sub(r"( \w+)\1+", r"\1", part).split() for part in words.split("chdir")[1:]]
    saved, moved = ["sync", "rename", "sync"], ["sync", "rename", "sync", "unlink"]
    assert orders == [moved, moved, moved, saved, moved, saved]
    assert "RENAME_EXCHANGE" in (other_disk / "log").read_text()
