"""Finds and builds the fsspec filesystem for a scheme."""

from __future__ import annotations

import functools
import importlib.util
import os
import pkgutil
from collections.abc import Callable
from typing import Any

import fsspec
from fsspec.config import apply_config
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.registry import known_implementations

from tfhost.errors import InvalidArgumentError
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend
from tfhost.fs.backends.fsspec.backend import FsspecBackend
from tfhost.fs.settings import Settings, decoded

# The module and class of the `ObjectClient` for each library.
_CLIENTS = {
    "s3fs": ("s3_fast", "FastS3Client"),
    "gcsfs": ("gcs", "GcsClient"),
    "adlfs": ("azure", "AzureClient"),
}
_FILE_METHODS = {"open", "cat_file", "pipe_file", "info", "ls", "strip_protocol", "split_path"}
_CONNECTIONS = 64
# What fsspec's own back ends import. The others are wrappers, or need more than a URI.
_BUILT_IN_NEEDS = {
    "memory": "fsspec",
    "ftp": "fsspec",
    "http": "aiohttp",
    "https": "aiohttp",
    "sftp": "paramiko",
    "ssh": "paramiko",
    "smb": "smbclient",
    "webhdfs": "requests",
}


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def installed(scheme: str) -> type | None:
    try:
        kind: type = fsspec.get_filesystem_class(scheme)
        # tfhost may have taken the back end's place in fsspec, and would only lead back here.
        if hasattr(kind, "routes_through_tfhost"):
            kind = pkgutil.resolve_name(known_implementations[scheme]["class"])
    except (ImportError, KeyError, ValueError):
        return None
    return None if hasattr(kind, "routes_through_tfhost") else kind


def available() -> set[str]:
    """The schemes of storage back ends whose packages are installed."""
    found = {
        scheme
        for scheme, kind in fsspec.registry.items()
        if not (kind.__module__.startswith("fsspec.") or hasattr(kind, "routes_through_tfhost"))
    }
    for scheme, entry in known_implementations.items():
        package = entry["class"].replace(":", ".").partition(".")[0]
        package = _BUILT_IN_NEEDS.get(scheme) if package == "fsspec" else package
        if package not in (None, "tfhost") and importlib.util.find_spec(package):
            found.add(scheme)
    return found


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


def create(scheme: str, kind: Any, settings: Settings) -> Backend:
    """A backend on an installed class. A URI can add options, such as the host of `sftp://`."""
    given = _options(scheme, settings)
    if _library(kind) == "s3fs":
        configured = apply_config(kind, given).get("config_kwargs", {})
        given["config_kwargs"] = {"max_pool_connections": _CONNECTIONS} | configured

    def connect(origin: str) -> Any:
        return _construct(scheme, kind, (), kind._get_kwargs_from_urls(origin) | given)

    return _backend(scheme, kind, _once_for_each_origin(connect), settings)


def adopt(scheme: str, filesystem: Any, settings: Settings) -> Backend:
    """A backend on the user's own instance, or on a copy of it if there are options to add."""
    if given := _options(scheme, settings):
        arguments = filesystem.storage_args
        filesystem = _construct(
            scheme, type(filesystem), arguments, filesystem.storage_options | given
        )
    prefix = ""
    if type(filesystem) is DirFileSystem and _library(type(filesystem.fs)) in _CLIENTS:
        filesystem, prefix = filesystem.fs, filesystem.path
    kind, process = type(filesystem), os.getpid()

    def connect(_origin: str) -> Any:
        # An asynchronous filesystem's event loop does not survive a fork.
        if filesystem.async_impl and os.getpid() != process:
            return kind(*filesystem.storage_args, **filesystem.storage_options)
        return filesystem

    return _backend(scheme, kind, _once_for_each_origin(connect), settings, filesystem, prefix)


def _options(scheme: str, settings: Settings) -> dict[str, Any]:
    return {key: decoded(key, value) for key, value in settings.store_options(scheme).items()}


def _backend(
    scheme: str,
    kind: type,
    connect: Callable[[str], Any],
    settings: Settings,
    sample: Any = None,
    prefix: str = "",
) -> Backend:
    library = _library(kind)
    if library in _CLIENTS:
        from tfhost.fs.backends.object_store import ObjectStore

        module, name = _CLIENTS[library]
        client = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        timeout = settings.stall_timeout(scheme)
        return ObjectStore(client(connect, timeout, prefix), settings.retries(scheme))
    if library == "fsspec.implementations.http":
        from tfhost.fs.backends.fsspec.http import HttpBackend

        return HttpBackend(connect, settings.stall_timeout(scheme))
    return FsspecBackend(kind, connect, sample)


def _library(kind: type) -> str | None:
    """Which library's I/O a class does. None if a subclass has changed how it reads or writes."""
    for base in kind.__mro__:
        package = base.__module__.partition(".")[0]
        if package in _CLIENTS:
            return package
        if package == "fsspec":
            return base.__module__
        if any(name.lstrip("_") in _FILE_METHODS for name in vars(base)):
            return None
    return None


def _once_for_each_origin(connect: Callable[[str], Any]) -> Callable[[str], Any]:
    @functools.lru_cache(100)
    def connect_in(_process: int, origin: str) -> Any:
        return connect(origin)

    return lambda uri: connect_in(os.getpid(), "{}://{}".format(*uris.parse(uri)))


def _construct(scheme: str, kind: type, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    try:
        return kind(*arguments, **options)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(
            f"cannot set up {class_name(kind)} for {scheme}://: {error}"
        ) from error
