"""Replacing a whole directory, such as a SavedModel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tfhost.errors import InvalidArgumentError
from tfhost.fs import uri as uris
from tfhost.fs.backends import durable, local
from tfhost.fs.failures import NotDirectoryError
from tfhost.fs.transfer import staging
from tfhost.fs.transfer.moving import move

if TYPE_CHECKING:
    from tfhost.fs.router import Router


@contextmanager
def replacing_directory(router: Router, uri: str) -> Iterator[str]:
    uri = local.resolve(uri)
    if router.exists(uri) and not router.is_directory(uri):
        raise NotDirectoryError.at(uri)
    if not uris.basename(uri) or (router.mount(uri).is_object_store and not uris.parse(uri)[2]):
        raise InvalidArgumentError(f"{uri}: a root cannot be replaced; name a directory below it")
    staged = staging.sibling(uri)
    with staging.removed_on_failure(router, staged), staging.reported_as(uri, staged):
        router.make_dirs(staged)
        yield staged
        local.copy_permissions(uri, staged)
        local.sync(staged)
        if not router.exists(uri):
            move(router, staged, uri)
        elif _exchanged(staged, uri):
            local.sync_parents(uri)
            staging.remove_quietly(router, staged)
        else:
            _swap_in_two_steps(router, staged, uri)


def _exchanged(staged: str, uri: str) -> bool:
    first, second = local.path_of(staged), local.path_of(uri)
    with local.reporting(uri):
        return bool(first and second and durable.exchange(first, second))


def _swap_in_two_steps(router: Router, staged: str, uri: str) -> None:
    """The old content leaves before the new arrives, so that the two are never mixed."""
    backup = staging.backup_name(uri)
    set_aside = False

    def put_back() -> None:
        if router.exists(backup):
            if set_aside and router.exists(uri):
                router.backend(uri).delete_recursively(uri)
            move(router, backup, uri, merge=True)

    try:
        move(router, uri, backup)
        set_aside = True
        move(router, staged, uri)
    except BaseException:
        staging.restore(put_back, backup, uri)
        raise
    staging.remove_quietly(router, backup)
