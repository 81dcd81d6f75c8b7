"""Finds and builds the fsspec filesystem for a scheme."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import fsspec
from fsspec.registry import known_implementations

from tfhost.errors import InvalidArgumentError
from tfhost.fs.backend import Backend
from tfhost.fs.backends.fsspec.backend import FsspecBackend
from tfhost.fs.settings import decoded


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def installed(scheme: str) -> type | None:
    try:
        kind: type = fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError):
        return None
    # A scheme that tfhost itself gave to fsspec would only lead back here.
    return None if hasattr(kind, "routes_through_tfhost") else kind


def check_instance(filesystem: object, router: object) -> None:
    if not isinstance(filesystem, fsspec.AbstractFileSystem):
        hint = ": call the class to make one" if isinstance(filesystem, type) else ""
        raise InvalidArgumentError(f"{filesystem!r} is not an fsspec filesystem{hint}")
    if getattr(filesystem, "_router", None) is router:
        raise InvalidArgumentError("a host's own filesystem cannot serve one of its schemes")


def advice(scheme: str) -> str | None:
    """What fsspec says to install."""
    text = known_implementations.get(scheme, {}).get("err")
    return text and str(text[0].lower() + text[1:]).rstrip(".")


def create(scheme: str, kind: Any, options: Mapping[str, object]) -> Backend:
    """A backend on an installed class. A URI can add options, such as the host of `sftp://`."""
    given = {key: decoded(key, value) for key, value in options.items()}

    def connect(origin: str) -> Any:
        return _construct(scheme, kind, (), kind._get_kwargs_from_urls(origin) | given)

    return FsspecBackend(kind, connect)


def adopt(scheme: str, filesystem: Any, options: Mapping[str, object]) -> Backend:
    """A backend on the user's own instance, or on a copy of it if there are options to add."""
    if options:
        given = {key: decoded(key, value) for key, value in options.items()}
        arguments = filesystem.storage_args
        filesystem = _construct(
            scheme, type(filesystem), arguments, filesystem.storage_options | given
        )
    return FsspecBackend.around(filesystem)


def _construct(scheme: str, kind: type, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    try:
        return kind(*arguments, **options)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(
            f"cannot set up {class_name(kind)} for {scheme}://: {error}"
        ) from error
