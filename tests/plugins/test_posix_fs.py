"""What examples/posix_fs must do beyond the behaviour suite."""

import os
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from support.compile import posix_fs
from tfhost import errors
from tfhost.plugins import PluginSet

# Every other call is interrupted, and the rest move at most three bytes.
UNRELIABLE_CALLS = """
#include <errno.h>
#include <unistd.h>
static int calls;
static int interrupted(void) { errno = EINTR; return calls++ % 2 == 0; }
ssize_t __real_write(int, const void*, size_t), __real_pread64(int, void*, size_t, off_t);
ssize_t __wrap_write(int fd, const void* data, size_t n) {
  return interrupted() ? -1 : __real_write(fd, data, n < 3 ? n : 3);
}
ssize_t __wrap_pread64(int fd, void* data, size_t n, off_t at) {
  return interrupted() ? -1 : __real_pread64(fd, data, n < 3 ? n : 3, at);
}
"""


@pytest.fixture(scope="module")
def fs():
    return PluginSet().schemes()["file"].open()


def test_interrupted_and_short_transfers(tmp_path):
    (tmp_path / "unreliable.c").write_text(UNRELIABLE_CALLS)
    flags = [tmp_path / "unreliable.c", "-Wl,--wrap=write,--wrap=pread64"]
    fs = PluginSet().open_filesystem(str(posix_fs(tmp_path / "libdemo.so", flags=flags)), "demo")
    data = bytes(range(100))
    with closing(fs.open_writer(f"demo://{tmp_path}/f")) as writer:
        writer.append(data)
    fs.copy_file(f"demo://{tmp_path}/f", f"demo://{tmp_path}/g")
    with closing(fs.open_reader(f"demo://{tmp_path}/g")) as reader:
        assert reader.read(1, 200) == data[1:]


def test_offsets_beyond_4_gib(fs, tmp_path):
    path, size = str(tmp_path / "sparse"), 5 << 30
    with open(path, "wb") as file:
        file.truncate(size)
    with closing(fs.open_appender(path)) as writer:
        writer.append(b"end")
        writer.sync()
        assert writer.tell() == size + 3
    assert fs.stat(path).size == size + 3
    with closing(fs.open_reader(path)) as reader:
        assert reader.read(size - 1, 10) == b"\0end"
    assert fs.map_file(path)[-3:] == b"end"


def test_names_that_are_not_utf8(fs, tmp_path):
    name = os.fsdecode(b"caf\xe9")
    fs.open_writer(f"{tmp_path}/{name}").close()
    assert os.listdir(os.fsencode(tmp_path)) == [b"caf\xe9"]
    assert fs.get_children(str(tmp_path)) == [name]


@pytest.mark.parametrize(
    ("operation", "name", "error"),
    [
        ("stat", "absent", errors.NotFoundError),
        ("stat", "file/child", errors.FailedPreconditionError),
        ("stat", "x" * 300, errors.InvalidArgumentError),
        ("open_reader", "", errors.FailedPreconditionError),
        ("create_dir", "file", errors.AlreadyExistsError),
        ("recursively_create_dir", "file/a/b", errors.FailedPreconditionError),
        ("delete_dir", "", errors.FailedPreconditionError),
        ("map_file", "file", errors.InvalidArgumentError),
    ],
)
def test_errno_becomes_a_status_code(fs, tmp_path, operation, name, error):
    (tmp_path / "file").touch()
    with pytest.raises(error, match=f"^file://{tmp_path}/"):
        getattr(fs, operation)(f"file://{tmp_path}/{name}")


def test_a_full_disk(fs):
    with (
        closing(fs.open_writer("/dev/full")) as writer,
        pytest.raises(errors.ResourceExhaustedError),
    ):
        writer.append(b"x")


def test_deleting_a_tree_follows_no_link(fs, tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/file").touch()
    (tmp_path / "tree/sub").mkdir(parents=True)
    os.mkfifo(tmp_path / "tree/pipe")
    for link in ("tree/sub/link", "link"):
        (tmp_path / link).symlink_to(tmp_path / "kept")
    fs.delete_recursively(f"{tmp_path}/tree")
    fs.delete_recursively(f"{tmp_path}/link")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "kept"]


def test_copying_keeps_links_modes_and_a_file_copied_onto_itself(fs, tmp_path):
    source, target, link = (tmp_path / name for name in ("source", "target", "link"))
    source.write_bytes(b"new")
    target.write_bytes(b"old content")
    target.chmod(0o640)
    link.symlink_to(target)
    fs.copy_file(str(source), str(link))
    fs.copy_file(str(target), str(link))
    assert link.is_symlink()
    assert target.read_bytes() == b"new"
    assert target.stat().st_mode & 0o777 == 0o640


def test_a_failed_copy_leaves_the_destination_whole(tmp_path):
    (tmp_path / "source").write_bytes(bytes(5000))
    (tmp_path / "target").write_bytes(b"old")
    code = """if True:
        import resource
        from tfhost.plugins import PluginSet
        fs = PluginSet().schemes()["file"].open()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        fs.copy_file("source", "target")
    """
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "File too large" in done.stderr
    assert (tmp_path / "target").read_bytes() == b"old"
    assert sorted(os.listdir(tmp_path)) == ["source", "target"]


def test_closing_while_threads_read(fs, tmp_path):
    (tmp_path / "f").write_bytes(b"x" * 100_000)
    reader = fs.open_reader(str(tmp_path / "f"))
    started, endings = threading.Barrier(4), []

    def read_until_closed():
        started.wait()
        try:
            while reader.read(0, 100_000) == b"x" * 100_000:
                pass
        except errors.FailedPreconditionError as error:
            endings.append(str(error))

    threads = [threading.Thread(target=read_until_closed) for _ in range(3)]
    for thread in threads:
        thread.start()
    started.wait()
    reader.close()
    for thread in threads:
        thread.join()
    assert endings == [f"{tmp_path}/f: the file is closed"] * 3
