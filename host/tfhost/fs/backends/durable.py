"""Making changes to local disks outlast a power cut, and tidying up after a killed process."""

from __future__ import annotations

import errno
import functools
import itertools
import os
import re
import stat
import zlib
from collections.abc import Collection
from contextlib import suppress

from tfhost import lifecycle

# Beyond this many paths, one sync of the whole disk is quicker than one for each.
_MOST_SINGLE_SYNCS = 16
_LONGEST_SWEEP = 20_000
_TEMPORARY = re.compile(r"\.tfhost-([0-9a-f]{8})-([0-9]{1,7})-[0-9a-f]{12}\.tmp")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


def sync(paths: Collection[str], directories: Collection[str] = ()) -> None:
    """Returns once these files and directories are on the disk.

    `directories` may name where many paths lie, which saves asking each for its disk.
    """
    if len(paths) > _MOST_SINGLE_SYNCS:
        disks = {os.stat(path).st_dev: path for path in directories or paths}
        if all(map(_sync_disk, disks.values())):
            return
    for path in paths:
        # A link, a pipe or a device is no more than an entry of its directory.
        if not (os.path.isdir(path) or stat.S_ISREG(os.lstat(path).st_mode)):
            continue
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except PermissionError:  # It may be written but not read.
            os.sync()
            return
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
        finally:
            os.close(descriptor)


def sync_tree(top: str, count: int = 0) -> None:
    """Syncs a directory and all in it. `count` is how many entries it has, if that is known."""
    if count > _MOST_SINGLE_SYNCS and _sync_disk(top):
        return
    paths = []
    for directory, _subdirectories, names in os.walk(top):
        paths += [directory, *(f"{directory}/{name}" for name in names)]
    sync(paths, [top])


def parent(path: str) -> str:
    return os.path.dirname(path.rstrip("/") or "/") or "."


def exchange(first: str, second: str) -> bool:
    """Swaps two names in one step. False where the kernel or the disk cannot."""
    first_name, second_name = os.fsencode(first), os.fsencode(second)
    return _libc("renameat2", _AT_FDCWD, first_name, _AT_FDCWD, second_name, _RENAME_EXCHANGE)


def _sync_disk(path: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:
        return False
    try:
        return _libc("syncfs", descriptor)
    finally:
        os.close(descriptor)


def _libc(name: str, *arguments: int | bytes) -> bool:
    """Makes a system call that `os` lacks. False if this system does not support it."""
    import ctypes

    function = getattr(ctypes.CDLL(None, use_errno=True), name, None)
    if function is None:
        return False
    if function(*arguments) == 0:
        return True
    if (number := ctypes.get_errno()) in UNSUPPORTED:
        return False
    raise OSError(number, os.strerror(number))


def temporary_name() -> str:
    """A hidden name that says which process made it, so that `sweep` can tell if it is in use."""
    return f".tfhost-{_process_table()}-{os.getpid()}-{os.urandom(6).hex()}.tmp"


def is_temporary(path: str) -> bool:
    return bool(_TEMPORARY.search(path))


@functools.cache
def _process_table() -> str:
    """The same in all processes that can see each other: those of one boot and one container."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as file:
            return f"{zlib.crc32(file.read() + os.readlink(b'/proc/self/ns/pid')):08x}"
    except OSError:
        return os.urandom(4).hex()


@functools.lru_cache(maxsize=256)
def sweep(directory: str) -> None:
    """Deletes the temporary files of processes that have died. Looks once in each directory."""
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in itertools.islice(entries, _LONGEST_SWEEP):
            owner = _TEMPORARY.fullmatch(entry.name)
            if owner and owner[1] == _process_table() and _has_ended(int(owner[2])):
                discard(entry.path)


lifecycle.after_fork(sweep.cache_clear)


def _has_ended(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError as error:
        return error.errno == errno.ESRCH
    return False


def discard(path: str) -> None:
    """Deletes a temporary file or directory, as far as it can."""
    try:
        os.unlink(path)
    except IsADirectoryError:
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    except OSError:
        pass
