"""Transfers on local disks, with the system calls that the plugin ABI has no place for."""

from __future__ import annotations

import errno
import os
import stat
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from tfhost.errors import FailedPreconditionError, OpError, PermissionDeniedError
from tfhost.fs import uri as uris
from tfhost.fs.backends import durable, local
from tfhost.fs.backends.objects import PART_SIZE
from tfhost.fs.failures import IsDirectoryError, NotDirectoryError
from tfhost.fs.transfer.entries import Entry, Kind, Source, Tree, changed, kept
from tfhost.fs.transfer.job import Job
from tfhost.fs.transfer.place import Place, Purpose

_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}
# Files wait under temporary names for up to this many seconds, so that they share one sync.
_COMMIT_INTERVAL = 2.0
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def _entry(found: os.stat_result) -> Entry:
    kind = _KINDS.get(stat.S_IFMT(found.st_mode), "special")
    size, mtime_ns = found.st_size, found.st_mtime_ns
    return Entry(
        kind, size if kind == "file" else 0, mtime_ns, (found.st_ino, size, mtime_ns), found
    )


def _path(uri: str) -> str:
    return uris.parse(uri)[2] if "://" in uri else uri


class Disk(Place):
    def __init__(self, job: Job, uri: str, purpose: Purpose = "copy") -> None:
        super().__init__(job, uri, purpose)
        self._lock = threading.Lock()
        # Complete files, as (temporary path, path), and the directories whose entries changed.
        self._waiting: list[tuple[str, str]] = []
        self._touched: set[str] = set()
        self._committed_at = time.monotonic()
        self._failure: OpError | None = None
        # A new tree's URI, and the temporary directory in which it is built.
        self._hidden: tuple[str, str] | None = None
        # Modes that the umask leaves alone, so that a new file has them without another call.
        self._unmasked_modes: set[int] = set()
        # Where each file with several names now is, by its old device and inode.
        self._hard_links: dict[tuple[int, int], str] = {}

    # Looking.

    def entry(self, uri: str, *, follow_links: bool = True) -> Entry:
        with local.reporting(uri):
            return _entry(os.stat(_path(uri), follow_symlinks=follow_links))

    def _scan(self, directory: str, tree: Tree, follow_links: bool) -> dict[str, Entry]:
        entries = {}
        with local.reporting(directory), os.scandir(_path(directory)) as children:
            for child in children:
                try:
                    entries[child.name] = _entry(child.stat(follow_symlinks=follow_links))
                except OSError:  # It is a link to nothing, or has just been deleted.
                    with suppress(FileNotFoundError):
                        entries[child.name] = _entry(child.stat(follow_symlinks=False))
        return entries

    # Reading.

    @contextmanager
    def open(self, uri: str, entry: Entry) -> Iterator[Source]:
        descriptor, entry = _open(uri)
        try:
            yield Source(uri, entry, _chunks(uri, descriptor, entry), descriptor)
        finally:
            os.close(descriptor)

    # Writing.

    def receive(self, origin: Place, source: str, entry: Entry, target: str) -> Entry:
        is_local = isinstance(origin, Disk)
        try:
            path, final, old_mode = self._stage(target)
            try:
                if is_local and self.purpose == "move" and self._recreate(source, entry, path):
                    self.job.advance(entry.size)
                else:
                    with origin.open(source, entry) as opened:
                        entry = opened.entry
                        self._write(opened, path, old_mode)
                if is_local and self.purpose == "move":
                    _copy_metadata(_path(source), entry.details, path)
                    if entry.details.st_nlink > 1:
                        self._hard_links[entry.details.st_dev, entry.details.st_ino] = path
                if final:
                    self._waiting.append((path, final))
            except BaseException:
                durable.discard(path)
                raise
        except OSError as error:
            raise local.failure(error, target) from error.__cause__
        # A hard link is made from a temporary name, which must then stay until the end.
        is_due = final and time.monotonic() > self._committed_at + _COMMIT_INTERVAL
        if is_due and not self._hard_links:
            self._commit()
        return entry

    def _stage(self, target: str) -> tuple[str, str | None, int | None]:
        """Where to write, the path to rename that to, and the mode to keep of an old file."""
        if self._hidden:
            return self._hidden[1] + target[len(self._hidden[0]) :], None, None
        path, mode = _path(target), None
        if path.endswith("/"):
            raise IsDirectoryError.at(target)
        with suppress(FileNotFoundError):
            old = os.lstat(path)
            if stat.S_ISLNK(old.st_mode) and self.purpose == "copy":
                path = os.path.realpath(path)
                old = os.stat(path)
            if stat.S_ISDIR(old.st_mode):
                raise IsDirectoryError.at(target)
            if self.purpose == "copy":
                if not stat.S_ISREG(old.st_mode):
                    raise FailedPreconditionError(f"{target}: is a pipe, socket or device")
                if not os.access(path, os.W_OK):
                    raise PermissionDeniedError(f"{target}: permission denied")
            if stat.S_ISREG(old.st_mode):
                mode = old.st_mode & 0o777
        directory = durable.parent(path)
        durable.sweep(directory)
        return f"{directory}/{durable.temporary_name()}", path, mode

    def _write(self, source: Source, path: str, mode: int | None) -> None:
        entry = source.entry
        if source.descriptor is not None and (mode is None or self.purpose != "copy"):
            mode = entry.details.st_mode & 0o777
        descriptor = os.open(path, _CREATE, 0o666 if mode is None else mode)
        try:
            if mode is not None and mode not in self._unmasked_modes:
                self._set_mode(descriptor, mode)
            if not self._copy_in_the_kernel(source, descriptor):
                offset = 0
                for chunk in source.chunks:
                    written = os.write(descriptor, chunk)
                    while written < len(chunk):
                        written += os.write(descriptor, memoryview(chunk)[written:])
                    self._wrote(descriptor, offset, written)
                    offset += written
            if self.purpose != "copy" and entry.mtime_ns > 0:
                with suppress(PermissionError):
                    os.utime(descriptor, ns=(time.time_ns(), entry.mtime_ns))
        finally:
            os.close(descriptor)

    def _set_mode(self, descriptor: int, mode: int) -> None:
        if os.fstat(descriptor).st_mode & 0o777 == mode:
            self._unmasked_modes.add(mode)
        else:
            with suppress(OSError):  # Not every disk has modes.
                os.fchmod(descriptor, mode)

    def _copy_in_the_kernel(self, source: Source, descriptor: int) -> bool:
        """Shares blocks where the disk can. False if the kernel declines, as between disks."""
        if source.descriptor is None or source.entry.size < PART_SIZE:
            return False
        offset = 0
        try:
            while count := os.copy_file_range(source.descriptor, descriptor, PART_SIZE):
                self._wrote(descriptor, offset, count)
                offset += count
        except OSError as error:
            if offset or error.errno not in (errno.EXDEV, errno.EPERM, *durable.UNSUPPORTED):
                raise
        if offset:
            _require_unchanged(source.uri, source.descriptor, source.entry)
        return offset > 0

    def _wrote(self, descriptor: int, offset: int, count: int) -> None:
        if count >= 1 << 20:
            # This starts the disk writing, so that little is left for the sync at the end.
            os.posix_fadvise(descriptor, offset, count, os.POSIX_FADV_DONTNEED)
        self.job.advance(count)

    def _recreate(self, source: str, entry: Entry, path: str) -> bool:
        """Makes a link, a pipe, a socket or a device anew. False for a file to be copied."""
        found = entry.details
        if entry.kind == "link":
            os.symlink(os.readlink(_path(source)), path)
        elif entry.kind == "special":
            os.mknod(path, found.st_mode, found.st_rdev)
        elif first := self._hard_links.get((found.st_dev, found.st_ino)):
            try:
                os.link(first, path)
            except OSError:  # Not every disk has hard links.
                return False
        else:
            return False
        return True

    @contextmanager
    def receiving_tree(self, top: str, tree: Tree, old: Tree | None = None) -> Iterator[None]:
        """A new tree appears in one step, unless it is for a sync, which must be able to resume."""
        path = root = _path(uris.trim(top))
        with local.reporting(top):
            self._make_parents(durable.parent(path))
            durable.sweep(durable.parent(path))
        if self.purpose != "sync" and not os.path.lexists(path):
            root = f"{durable.parent(path)}/{durable.temporary_name()}"
            self._hidden = uris.trim(top), root
        directories = [("", tree.top), *(p for p in tree.items() if p[1].kind == "directory")]
        try:
            for name, entry in directories:
                with local.reporting(uris.join(top, name)):
                    self._make_directory(uris.join(root, name), entry, follow=not name)
            yield
            with local.reporting(top):
                if self.purpose == "move":
                    for name, entry in reversed(directories):
                        if isinstance(entry.details, os.stat_result):
                            source = _path(uris.join(tree.uri, name))
                            _copy_metadata(source, entry.details, uris.join(root, name))
                            if not self._hidden:
                                self._touched.add(uris.join(root, name))
                if self._hidden and not (self.purpose == "move" and self.job.failures):
                    durable.sync_tree(root, len(tree))
                    os.rename(root, path)
                    self._touched.add(durable.parent(path))
            self._hidden = None
            self._commit()
        finally:
            self._hidden = None
            if root != path:
                durable.discard(root)

    def _make_parents(self, path: str) -> None:
        if not os.path.isdir(path):
            self._make_parents(durable.parent(path))
            self._make_directory(path, Entry("directory"), follow=True)

    def _make_directory(self, path: str, entry: Entry, *, follow: bool) -> None:
        is_local = isinstance(entry.details, os.stat_result)
        try:
            os.mkdir(path, (entry.details.st_mode & 0o777 | 0o700) if is_local else 0o777)
        except FileExistsError:
            may_be_link = follow or self.purpose == "copy"
            if not os.path.isdir(path) or (os.path.islink(path) and not may_be_link):
                raise NotDirectoryError.at(path) from None
        else:
            if not self._hidden:
                self._touched |= {path, durable.parent(path)}

    def _commit(self) -> None:
        with self._lock:
            # A disk reports a lost write once, and the next sync would seem to succeed.
            if self._failure:
                raise self._failure
            try:
                self._sync_and_rename()
            except OpError as error:
                self._failure = error
                raise

    def _sync_and_rename(self) -> None:
        self._committed_at = time.monotonic()
        # Other threads add to the list meanwhile.
        batch = self._waiting[:]
        directories = {durable.parent(path) for _temporary, path in batch}
        with local.reporting(min(directories | self._touched, default="")):
            durable.sync([temporary for temporary, _path in batch], directories)
            for temporary, path in batch:
                try:
                    os.rename(temporary, path)
                except OSError as error:
                    raise local.failure(error, path) from None
            del self._waiting[: len(batch)]
            if not self._hidden:
                durable.sync(directories | self._touched)
                self._touched.clear()
        self._committed_at = time.monotonic()

    @contextmanager
    def changing(self, paths: Sequence[str]) -> Iterator[None]:
        try:
            yield
            self._commit()
        finally:
            while self._waiting:
                durable.discard(self._waiting.pop()[0])

    # Deleting.

    def delete(self, entries: Sequence[tuple[str, Entry]], top: str | None = None) -> None:
        self.job.each(lambda pair: _delete(*pair), entries[::-1], 1)


def _open(uri: str) -> tuple[int, Entry]:
    try:
        # Without O_NONBLOCK, a pipe that has taken the file's name would wait for a writer.
        descriptor = os.open(_path(uri), os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise local.failure(error, uri) from None
    entry = _entry(os.fstat(descriptor))
    if entry.kind != "file":
        os.close(descriptor)
        raise changed(uri)
    return descriptor, entry


def _chunks(uri: str, descriptor: int, entry: Entry) -> Iterator[bytes]:
    # The size may be a fiction, as in /proc. Asking for a byte more finds a true end in one call.
    wanted, total = min(entry.size + 1, PART_SIZE), 0
    try:
        while chunk := os.read(descriptor, wanted):
            yield chunk
            total += len(chunk)
            if total == entry.size and len(chunk) < wanted:
                break
            wanted = PART_SIZE
        _require_unchanged(uri, descriptor, entry)
    except OSError as error:
        raise local.failure(error, uri) from None


def _require_unchanged(uri: str, descriptor: int, entry: Entry) -> None:
    now = os.fstat(descriptor)
    if (now.st_size, now.st_mtime_ns) != (entry.size, entry.mtime_ns):
        raise changed(uri)


def _copy_metadata(source: str, found: os.stat_result, target: str) -> None:
    """The owner, mode, times and extended attributes, as far as the user and the disk allow."""
    mode = stat.S_IMODE(found.st_mode)
    try:
        os.chown(target, found.st_uid, found.st_gid, follow_symlinks=False)
    except OSError:
        mode &= ~(stat.S_ISUID | stat.S_ISGID)
    with suppress(OSError):
        for name in os.listxattr(source, follow_symlinks=False):
            with suppress(OSError):
                value = os.getxattr(source, name, follow_symlinks=False)
                os.setxattr(target, name, value, follow_symlinks=False)
    if not stat.S_ISLNK(found.st_mode):
        with suppress(OSError):
            os.chmod(target, mode)
    with suppress(OSError):
        os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns), follow_symlinks=False)


def _delete(uri: str, entry: Entry) -> None:
    path = _path(uri)
    with local.reporting(uri), suppress(FileNotFoundError):
        if entry.kind == "directory":
            os.rmdir(path)
            return
        now = _entry(os.lstat(path))
        # A link that was followed goes as itself, and what it leads to stays.
        if now.kind != "link" and now.version != entry.version:
            raise kept(uri)
        os.unlink(path)
