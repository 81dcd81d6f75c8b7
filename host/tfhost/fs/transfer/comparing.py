"""Telling whether two files are the same, with as little reading as is safe."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from tfhost.fs import uri as uris
from tfhost.fs.backends import local
from tfhost.fs.backends.upload import part_size
from tfhost.fs.transfer.disk import Disk
from tfhost.fs.transfer.entries import Entry
from tfhost.fs.transfer.place import Place

File = tuple[Place, str, Entry]

# Two times this close say nothing of their order: some stores count in whole seconds.
TIME_SLACK_NS = 2 * 10**9


def is_up_to_date(source: File, target: File, *, trust_times: bool, dry_run: bool) -> bool:
    """Whether `sync` may skip a file."""
    (origin, _, new), (place, uri, old) = source, target
    if (old.kind, old.size) != (new.kind, new.size):
        return False
    changed_at = new.details.st_ctime_ns if isinstance(origin, Disk) else new.mtime_ns
    trust_times = trust_times and new.mtime_ns > 0 and old.mtime_ns > 0
    if not isinstance(place, Disk):
        if (verdict := _compare_checksums(source, target)) is not None:
            return verdict
        if trust_times and abs(old.mtime_ns - changed_at) > TIME_SLACK_NS:
            return old.mtime_ns > changed_at
        return _digest(source) == _digest(target)
    # A sync gives a local file its source's time.
    was_copied_since = old.details.st_ctime_ns > changed_at + TIME_SLACK_NS
    if trust_times and old.mtime_ns == new.mtime_ns and was_copied_since:
        return True
    if not have_same_content(source, target):
        return False
    if trust_times and not dry_run:
        with suppress(OSError):  # So that the next sync need not read them.
            os.utime(uris.parse(uri)[2], ns=(old.details.st_atime_ns, new.mtime_ns))
    return True


def have_same_content(first: File, second: File) -> bool:
    if first[2].size != second[2].size:
        return False
    if first[2].kind == "link":
        with local.reporting(first[1]):
            return os.readlink(uris.parse(first[1])[2]) == os.readlink(uris.parse(second[1])[2])
    if first[2].kind == "special":
        return True
    return bool(_compare_checksums(first, second, sure=False)) or _digest(first) == _digest(second)


def _compare_checksums(first: File, second: File, *, sure: bool = True) -> bool | None:
    """By the MD5s that stores list, and by reading a local file. None if they cannot tell."""
    files = first, second
    sums = [place.md5(uri, entry) for place, uri, entry in files]
    if not (known := sums[0] or sums[1]):
        return None
    parts = known.partition("-")[2]
    for index, file in enumerate(files):
        if isinstance(file[0], Disk):
            sums[index] = _digest(file, in_parts=bool(parts))
    if not all(each and each.partition("-")[2] == parts for each in sums):
        return None
    if sums[0] == sums[1]:
        return True
    remote = [file for file in files if not isinstance(file[0], Disk)]
    if sure and all(place.md5(uri, entry, verified=True) for place, uri, entry in remote):
        return False
    return None


def _digest(file: File, *, in_parts: bool = False) -> str:
    """An MD5, or with `in_parts` the ETag that S3 gives to our own upload of the file."""
    place, uri, entry = file
    with place.open(uri, entry) as source:
        return _etag(source.chunks, part_size(entry.size, 0) if in_parts else None)


def _etag(chunks: Iterable[bytes | memoryview], size: int | None) -> str:
    from hashlib import md5

    parts, filled = [md5(usedforsecurity=False)], 0
    for chunk in chunks:
        rest = memoryview(chunk)
        while size and filled + len(rest) > size:
            parts[-1].update(rest[: size - filled])
            parts.append(md5(usedforsecurity=False))
            rest, filled = rest[size - filled :], 0
        parts[-1].update(rest)
        filled += len(rest)
    if size is None:
        return parts[0].hexdigest()
    whole = md5(b"".join(part.digest() for part in parts), usedforsecurity=False)
    return f"{whole.hexdigest()}-{len(parts)}"
