"""What local paths have and the plugin ABI cannot express: links, devices and permissions."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfhost import errors
from tfhost.fs import uri as uris
from tfhost.fs.backend import FileStat
from tfhost.fs.backends import durable
from tfhost.fs.failures import IsDirectoryError, NotDirectoryError, NotEmptyError, as_os_error

_ERRORS: dict[int | None, type[errors.OpError]] = {
    errno.ENOENT: errors.NotFoundError,
    errno.EEXIST: errors.AlreadyExistsError,
    errno.EISDIR: IsDirectoryError,
    errno.ENOTDIR: NotDirectoryError,
    errno.ENOTEMPTY: NotEmptyError,
    errno.EFBIG: errors.OutOfRangeError,
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], errors.PermissionDeniedError),
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EMFILE], errors.ResourceExhaustedError),
    **dict.fromkeys([errno.EINVAL, errno.ENAMETOOLONG], errors.InvalidArgumentError),
    **dict.fromkeys([errno.EBUSY, errno.ELOOP], errors.FailedPreconditionError),
}


def path_of(uri: str) -> str | None:
    """The path on this machine, or None for a URI of another scheme."""
    scheme, _host, path = uris.parse(uri)
    return path if scheme in ("", "file") else None


def is_link(uri: str) -> bool:
    path = path_of(uri)
    return path is not None and os.path.islink(path)


def leads_elsewhere(uri: str, found: FileStat) -> bool:
    """Whether `found` is a directory reached by a link, which a walk must think twice about.

    A plugin may serve this machine's files under any scheme; a matching time shows that it does.
    """
    path = uris.parse(uris.trim(uri))[2]
    if not (found.is_directory and os.path.islink(path)):
        return False
    with suppress(OSError):
        return path_of(uri) is not None or os.stat(path).st_mtime_ns == found.mtime_ns
    return False


def resolve(uri: str) -> str:
    """One spelling for each local file, with links followed."""
    path = path_of(uri)
    return os.path.realpath(path) if path else uris.trim(uri)


def is_stream(uri: str) -> bool:
    """Whether this is a device or a pipe, which can be written but must not be replaced."""
    _scheme, host, path = uris.parse(uri)
    if host or not os.path.exists(path):
        return False
    return path.startswith(("/dev/std", "/dev/fd/")) or not (
        os.path.isfile(path) or os.path.isdir(path)
    )


def is_pipe(uri: str) -> bool:
    """Whether this is a local stream, which a plugin cannot read since it reads at offsets."""
    return path_of(uri) is not None and is_stream(uri)


def drain(uri: str) -> Iterator[bytes]:
    """A local stream's bytes, as they arrive."""
    try:
        with open(uris.parse(uri)[2], "rb", buffering=0) as stream:
            while chunk := stream.read(1 << 20):
                yield chunk
    except OSError as error:
        raise as_os_error(errors.FailedPreconditionError(f"{uri}: {error.strerror}")) from None


def is_read_only(uri: str) -> bool:
    path = path_of(uri)
    return path is not None and os.path.exists(path) and not os.access(path, os.W_OK)


def copy_permissions(source: str, target: str) -> None:
    """Best effort: `source` may not exist, and not every disk has permissions."""
    source_path, target_path = path_of(source), path_of(target)
    if source_path and target_path:
        with suppress(OSError):
            os.chmod(target_path, stat.S_IMODE(os.stat(source_path).st_mode) & 0o777)


def failure(error: OSError, uri: str) -> errors.OpError:
    """A system call's error, with a status code."""
    if isinstance(error, errors.OpError):
        return error
    kind = _ERRORS.get(error.errno, errors.UnknownError)
    return as_os_error(kind(f"{uri}: {(error.strerror or str(error)).lower()}"))


@contextmanager
def reporting(uri: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failure(error, uri) from error.__cause__


def sync(uri: str) -> None:
    """Returns once a local file, or a directory and all in it, is on the disk."""
    if path := path_of(uri):
        with reporting(uri):
            if os.path.isdir(path):
                durable.sync_tree(path)
            else:
                durable.sync([path])


def sync_files(files: list[str]) -> None:
    if paths := [path for uri in files if (path := path_of(uri))]:
        with reporting(files[0]):
            durable.sync(paths)


def sync_parents(*changed: str) -> None:
    """Returns once the renaming of local files, from or to these names, is on the disk."""
    if parents := {durable.parent(path) for uri in changed if (path := path_of(uri))}:
        with reporting(changed[0]):
            durable.sync([parent for parent in parents if os.path.isdir(parent)])
