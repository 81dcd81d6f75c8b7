"""Copies, moves and saves that never leave a destination half written.

New content is built under a temporary name beside its destination, and renamed when complete.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import IO, TYPE_CHECKING

from tfhost.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    UnimplementedError,
)
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend
from tfhost.fs.backends import local
from tfhost.fs.failures import IsDirectoryError, NotDirectoryError, NotEmptyError
from tfhost.fs.files import WriteFile
from tfhost.fs.layers.base import Listing
from tfhost.fs.layers.fallbacks import COPY_CHUNK, copy_bytes, delete_emptied

if TYPE_CHECKING:
    from tfhost.fs.router import Router

# Told the number of bytes each time that some have been copied.
Progress = Callable[[int], object]


def no_progress(_count: int) -> None:
    pass


class StagedFile(WriteFile):
    """A file that takes its destination's place on `commit`, or vanishes on `discard`."""

    def __init__(self, router: Router, uri: str) -> None:
        self._router = router
        self._destination = local.resolve(uri) if local.is_link(uri) else uri
        self._staged = _sibling(self._destination)
        with _reported_as(uri, self._staged):
            super().__init__(router.backend(uri), self._staged)
        local.copy_permissions(self._destination, self._staged)

    def commit(self) -> None:
        try:
            with _reported_as(self._destination, self._staged):
                self.close()
                _rename_over(self._router, self._staged, self._destination)
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        with suppress(Error):
            self.close()
        with suppress(Error):
            self._router.backend(self._staged).delete_file(self._staged)


@contextmanager
def replacing_file(router: Router, uri: str) -> Iterator[IO[bytes]]:
    if uri.endswith("/") or router.is_directory(uri):
        raise IsDirectoryError.at(uri)
    if local.is_read_only(uri):
        raise PermissionDeniedError(f"{uri}: permission denied")
    backend = router.backend(uri)
    if local.is_stream(uri):
        with WriteFile(backend, uri) as stream:
            yield stream
    elif "rename_file" not in backend.capabilities:
        yield from _spooled(router, uri)
    else:
        file = StagedFile(router, uri)
        try:
            with _reported_as(uri, file.path):
                yield file
        except BaseException:
            file.discard()
            raise
        file.commit()


def _spooled(router: Router, uri: str) -> Iterator[IO[bytes]]:
    """For a store that cannot rename: it is at least left alone until the content is complete."""
    import shutil
    import tempfile

    with tempfile.TemporaryFile() as spool, open(os.dup(spool.fileno()), "wb") as file:
        yield file
        file.close()
        spool.seek(0)
        with WriteFile(router.backend(uri), uri) as destination:
            shutil.copyfileobj(spool, destination, COPY_CHUNK)


def _rename_over(router: Router, source: str, target: str) -> None:
    mount = router.mount(target)
    backend = mount.backend
    if "rename_file" in mount.native:
        with suppress(UnimplementedError):
            backend.rename_file(source, target)
            return
    if backend.path_exists(target):
        _overwrite_with_backup(router, source, target)
    else:
        with _removed_on_failure(router, target):
            _overwrite(backend, source, target)
    _remove_quietly(router, source)


def _overwrite_with_backup(router: Router, source: str, target: str) -> None:
    backend = router.backend(target)
    backup = _sibling(target)

    def put_back() -> None:
        _overwrite(backend, backup, target)
        _remove_quietly(router, backup)

    with _removed_on_failure(router, backup):
        _overwrite(backend, target, backup)
    try:
        _overwrite(backend, source, target)
    except BaseException:
        _restore(put_back, backup, target)
        raise
    _remove_quietly(router, backup)


def _overwrite(backend: Backend, source: str, target: str) -> None:
    """Many plugins fill the slots that they lack with a function that refuses."""
    try:
        backend.copy_file(source, target)
    except UnimplementedError:
        copy_bytes(backend, source, target)


@contextmanager
def replacing_directory(router: Router, uri: str) -> Iterator[str]:
    uri = local.resolve(uri)
    if router.exists(uri) and not router.is_directory(uri):
        raise NotDirectoryError.at(uri)
    if not uris.basename(uri) or (router.mount(uri).is_object_store and not uris.parse(uri)[2]):
        raise InvalidArgumentError(f"{uri}: a root cannot be replaced; name a directory below it")
    staged = _sibling(uri)
    with _removed_on_failure(router, staged), _reported_as(uri, staged):
        router.make_dirs(staged)
        yield staged
        local.copy_permissions(uri, staged)
        _swap_directory(router, staged, uri)


def _swap_directory(router: Router, staged: str, uri: str) -> None:
    if not router.exists(uri):
        _move_directory(router, staged, uri, no_progress)
        return
    backup = _sibling(uri)
    set_aside = False

    def put_back() -> None:
        if router.exists(backup):
            if set_aside and router.exists(uri):
                router.backend(uri).delete_recursively(uri)
            move(router, backup, uri, merge=True)

    try:
        _move_directory(router, uri, backup, no_progress)
        set_aside = True
        _move_directory(router, staged, uri, no_progress)
    except BaseException:
        _restore(put_back, backup, uri)
        raise
    _remove_quietly(router, backup)


def _restore(put_back: Callable[[], None], backup: str, uri: str) -> None:
    try:
        put_back()
    except Error as error:
        raise error.within(
            f"replacing {uri} failed; look for its old content in {backup}"
        ) from error


def destinations(router: Router, sources: list[str], target: str) -> list[str]:
    """Where `cp` and `mv` put each source: inside `target` if that is or names a directory."""
    if not (target.endswith("/") or router.is_directory(target)):
        if len(sources) > 1:
            raise NotDirectoryError.at(target)
        return [target]
    # `d/.` and `..` stand for their contents, which must not land outside `target`.
    names = ["" if name in (".", "..") else name for name in map(uris.basename, sources)]
    places = [uris.join(target, name) for name in names]
    taken: dict[str, str] = {}
    for source, place in zip(sources, places, strict=True):
        if place != target and taken.setdefault(place, source) != source:
            raise InvalidArgumentError(f"{taken[place]} and {source} would both become {place}")
    return places


def copy(router: Router, source: str, target: str, progress: Progress = no_progress) -> None:
    """Copies a file, or a directory into `target`, which is made if it is missing."""
    if router.is_directory(source):
        _refuse_overlap(source, target)
        entries = tree(router, source)
        _copy_tree(router, source, target, entries, progress)
        entries.require_complete()
    else:
        copy_file(router, source, target, progress)


def copy_file(router: Router, source: str, target: str, progress: Progress = no_progress) -> None:
    _refuse_overlap(source, target)
    if _copies_on_the_server(router, source, target):
        backend = router.backend(source)
        with suppress(UnimplementedError):
            size = backend.get_file_size(source)
            if router.is_directory(target):
                raise IsDirectoryError.at(target)
            backend.copy_file(source, target)
            progress(size)
            return
    with router.chunks(source) as chunks:
        is_new = local.path_of(target) is not None and not router.exists(target)
        with replacing_file(router, target) as file:
            if is_new and not local.is_pipe(source):
                local.copy_permissions(source, str(file.name))
            for chunk in chunks:
                progress(file.write(chunk))


def _copies_on_the_server(router: Router, source: str, target: str) -> bool:
    """Within a bucket, a store's own copy is atomic and moves no bytes through this machine."""
    mount = router.mount(source)
    same_bucket = uris.parse(source)[:2] == uris.parse(target)[:2]
    return same_bucket and mount.is_object_store and "copy_file" in mount.native


def tree(router: Router, top: str) -> Listing:
    """Everything below `top` by relative name, parents first. Links are followed."""
    entries = Listing()
    pending = [""]
    while pending:
        parent = pending.pop()
        directory = uris.join(top, parent)
        if parent and local.leads_elsewhere(directory, entries[parent]):
            _refuse_loop(uris.parse(top)[2], parent)
        listing = router.backend(top).scan(directory)
        entries.omitted += listing.omitted
        for name, stat in sorted(listing.items()):
            entries[relative := uris.join(parent, name)] = stat
            if stat.is_directory:
                pending.append(relative)
    return entries


def _refuse_loop(top: str, link: str) -> None:
    destination = local.resolve(uris.join(top, link))
    above = link
    while above:
        above = uris.dirname(above)
        if uris.is_within(local.resolve(uris.join(top, above)), destination):
            raise FailedPreconditionError(f"{uris.join(top, link)}: links to a directory above it")


def _copy_tree(
    router: Router, source: str, target: str, entries: Listing, progress: Progress
) -> None:
    router.make_dirs(target)
    for name, stat in entries.items():
        if stat.is_directory:
            router.make_dirs(uris.join(target, name))
        else:
            copy_file(router, uris.join(source, name), uris.join(target, name), progress)


def move(
    router: Router,
    source: str,
    target: str,
    progress: Progress = no_progress,
    *,
    merge: bool = False,
) -> None:
    """Gives a file or directory the name `target`. The source goes only once the copy is whole."""
    if uris.clean(source) == uris.clean(target) and router.exists(source):
        return
    # A link moves as itself, whatever it leads to, and may replace another link.
    moves_a_link = local.is_link(source) and (local.is_link(target) or not router.exists(target))
    if moves_a_link and _renamed(router, source, target):
        return
    _refuse_overlap(source, target)
    if not router.is_directory(source):
        if router.is_directory(target):
            raise IsDirectoryError.at(target)
        if not _renamed(router, source, target):
            _refuse_alias(router, source, target)
            copy_file(router, source, target, progress)
            router.backend(source).delete_file(source)
        return
    if router.exists(target):
        if not router.is_directory(target):
            raise NotDirectoryError.at(target)
        if not merge and router.children(target):
            raise NotEmptyError.at(target)
    _move_directory(router, source, target, progress)


def _move_directory(router: Router, source: str, target: str, progress: Progress) -> None:
    # An object store has no directories to rename, and some of its plugins do harm if asked.
    if not router.mount(source).is_object_store and _renamed(router, source, target):
        return
    _refuse_alias(router, source, target)
    entries = tree(router, source)
    entries.require_complete()
    with nullcontext() if router.exists(target) else _removed_on_failure(router, target):
        _copy_tree(router, source, target, entries, progress)
    _delete_copied(router, source, entries)


def _refuse_alias(router: Router, source: str, target: str) -> None:
    """Two URIs can name one place, and deleting the source would then delete the only copy."""
    if uris.basename(source) != uris.basename(target) or not router.exists(target):
        return
    probe = _sibling(target)
    router.open(probe, "wb").close()
    try:
        if router.exists(uris.join(uris.dirname(source), uris.basename(probe))):
            raise InvalidArgumentError(f"{source} and {target} are the same file")
    finally:
        _remove_quietly(router, probe)


def _delete_copied(router: Router, top: str, entries: Listing) -> None:
    """Deletes only what was listed: anything that has appeared since makes this fail instead."""
    backend = router.backend(top)
    paths = {uris.trim(top): backend.stat(top)}
    paths |= {uris.join(top, name): stat for name, stat in entries.items()}
    links = [path for path, stat in paths.items() if local.leads_elsewhere(path, stat)]
    for path, stat in reversed(paths.items()):
        if any(path.startswith(link + "/") for link in links):
            continue
        if stat.is_directory and path not in links:
            delete_emptied(backend, path)
        else:
            backend.delete_file(path)


def _renamed(router: Router, source: str, target: str) -> bool:
    """Tries the store's own rename, which may decline a directory or another device."""
    mount = router.mount(source)
    both_local = local.path_of(source) is not None and local.path_of(target) is not None
    same_place = both_local or uris.parse(source)[:2] == uris.parse(target)[:2]
    if not same_place or "rename_file" not in mount.native or local.is_stream(target):
        return False
    try:
        mount.backend.rename_file(source, target)
    except (FailedPreconditionError, UnimplementedError):
        return False
    return True


def _refuse_overlap(source: str, target: str) -> None:
    real_source, real_target = (uris.clean(local.resolve(uri)) for uri in (source, target))
    if real_source == real_target:
        raise InvalidArgumentError(f"{source} and {target} are the same file")
    if uris.is_within(real_target, real_source):
        raise InvalidArgumentError(f"cannot put {source} inside itself, at {target}")


def _sibling(uri: str) -> str:
    return uris.join(uris.dirname(uri), f".tfhost-{os.urandom(8).hex()}.tmp")


def _remove_quietly(router: Router, uri: str) -> None:
    """For tidying up, where a failure must not hide the outcome of the real work."""
    with suppress(Error):
        backend = router.backend(uri)
        if router.is_directory(uri):
            backend.delete_recursively(uri)
        else:
            backend.delete_file(uri)


@contextmanager
def _removed_on_failure(router: Router, uri: str) -> Iterator[None]:
    try:
        yield
    except BaseException:
        _remove_quietly(router, uri)
        raise


@contextmanager
def _reported_as(uri: str, staged: str) -> Iterator[None]:
    """Errors name the destination: the user has never heard of the temporary name."""
    try:
        yield
    except Error as error:
        message = str(error).replace(staged, uri)
        error.args = (message.replace(uris.basename(staged), uris.basename(uri)),)
        raise
