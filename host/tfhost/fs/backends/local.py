"""What local paths have and the plugin ABI cannot express: links, devices and permissions."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from tfhost.errors import FailedPreconditionError
from tfhost.fs import uri as uris
from tfhost.fs.backend import FileStat
from tfhost.fs.failures import as_os_error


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
        raise as_os_error(FailedPreconditionError(f"{uri}: {error.strerror}")) from None


def is_read_only(uri: str) -> bool:
    path = path_of(uri)
    return path is not None and os.path.exists(path) and not os.access(path, os.W_OK)


def copy_permissions(source: str, target: str) -> None:
    """Best effort: `source` may not exist, and not every disk has permissions."""
    source_path, target_path = path_of(source), path_of(target)
    if source_path and target_path:
        with suppress(OSError):
            os.chmod(target_path, stat.S_IMODE(os.stat(source_path).st_mode) & 0o777)
