"""Patterns in the arguments of commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfhost.errors import InvalidArgumentError, NotFoundError
from tfhost.fs import uri as uris
from tfhost.fs.failures import as_os_error
from tfhost.fs.glob import has_wildcard

if TYPE_CHECKING:
    from tfhost.fs.router import Router


def expand(router: Router, uri: str, *, may_be_empty: bool = False) -> list[str]:
    """A pattern's matches. A name that exists is never a pattern, and neither is a query."""
    if not uri:
        raise InvalidArgumentError("a path is empty")
    if not has_wildcard(uri) or uris.is_web(uri) or router.exists(uri):
        return [uri]
    if (matches := router.glob(uri)) or may_be_empty:
        return matches
    raise as_os_error(NotFoundError(f"{uri}: nothing matches"))
