"""One scheme of a host, as the class that fsspec's registry holds for it."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import fsspec

from tfhost.fs import uri as uris
from tfhost.fs.view.operations import RoutedFileSystem

if TYPE_CHECKING:
    from tfhost.fs.view.filesystem import HostFileSystem

# Libraries pass these to any fsspec filesystem. They mean nothing to a plugin.
_FOR_EVERY_FILESYSTEM = {"asynchronous", "listings_expiry_time", "max_paths", "use_listings_cache"}
_PATH_PARAMETERS = ("path", "path1", "path2", "rpath")


class _Uri(str):
    """Takes its scheme only once. etils.epath puts one in front of whatever `glob` returns."""

    __slots__ = ()

    def __radd__(self, prefix: str) -> str:
        return str(self) if prefix == f"{uris.parse(self)[0]}://" else f"{prefix}{self!s}"


def _forwarded(name: str, *, returns_paths: bool = False) -> Callable[..., Any]:
    """The method of `host.fs`, on paths that may lack the scheme."""
    method = getattr(RoutedFileSystem, name)
    signature = inspect.signature(method)

    @functools.wraps(method)
    def forward(self: SchemeFileSystem, *arguments: Any, **options: Any) -> Any:
        call = signature.bind(self._view, *arguments, **options)
        given = call.arguments.get("path")
        for parameter in call.arguments.keys() & _PATH_PARAMETERS:
            call.arguments[parameter] = self._uri(call.arguments[parameter])
        result = method(*call.args, **call.kwargs)
        if not returns_paths:
            return result
        is_whole = given == call.arguments["path"] or isinstance(given, os.PathLike)
        return _respelled(result, _Uri if is_whole else self._strip_protocol)

    return forward


def _respelled(result: Any, spell: Callable[[str], str]) -> Any:
    if isinstance(result, str):
        return spell(result)
    if isinstance(result, list):
        return [_respelled(each, spell) for each in result]
    if isinstance(result, Iterator):  # A walk.
        return ((spell(top), *(_entries(each, spell) for each in rest)) for top, *rest in result)
    if isinstance(result, dict) and "type" in result:
        return result | {"name": spell(result["name"])}
    if isinstance(result, dict):
        return {spell(path): _respelled(each, spell) for path, each in result.items()}
    return result


def _entries(entries: Any, spell: Callable[[str], str]) -> Any:
    if isinstance(entries, dict):
        return {name: _respelled(info, spell) for name, info in entries.items()}
    return entries


class SchemeFileSystem(fsspec.AbstractFileSystem):  # type: ignore[misc]  # fsspec is untyped
    """Libraries strip the scheme from a path, and treat the rest as they would a local one. So a
    path here may come with or without it, and results are spelled as the argument was.
    """

    cachable = False
    routes_through_tfhost = True
    protocol: ClassVar[str]
    _host_view: ClassVar[HostFileSystem]

    def __init__(self, **options: object) -> None:
        super().__init__()
        # The host has read fsspec's configuration already.
        configured = fsspec.config.conf.get(self.protocol, {})
        own = {
            key: value
            for key, value in options.items()
            if key not in _FOR_EVERY_FILESYSTEM and (key, value) not in configured.items()
        }
        self._view = self._host_view._with_own_options({self.protocol: own} if own else {})

    @classmethod
    def _uri(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._uri(each) for each in path]
        if isinstance(path, str) and path and not uris.parse(path)[0]:
            return f"{cls.protocol}://{path}"
        return path

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        uri = RoutedFileSystem._strip_protocol(cls._uri(path or f"{cls.protocol}://"))
        if cls.protocol in ("http", "https", "file"):
            return uri
        # A path of another scheme keeps it, and so does a local one.
        return uri.removeprefix(f"{cls.protocol}://") if uris.parse(uri)[0] else f"file://{uri}"

    @classmethod
    def _parent(cls, path: Any) -> Any:
        return cls._strip_protocol(uris.dirname(cls._uri(cls._strip_protocol(path))))

    def unstrip_protocol(self, name: str) -> str:
        return str(self._uri(name))

    info = _forwarded("info", returns_paths=True)
    ls = _forwarded("ls", returns_paths=True)
    walk = _forwarded("walk", returns_paths=True)
    find = _forwarded("find", returns_paths=True)
    glob = _forwarded("glob", returns_paths=True)
    expand_path = _forwarded("expand_path", returns_paths=True)
    cat = _forwarded("cat", returns_paths=True)
    du = _forwarded("du", returns_paths=True)

    exists = _forwarded("exists")
    isdir = _forwarded("isdir")
    isfile = _forwarded("isfile")
    modified = _forwarded("modified")
    invalidate_cache = _forwarded("invalidate_cache")
    _open = _forwarded("_open")
    cat_file = _forwarded("cat_file")
    _pipe_now = _forwarded("pipe_file")
    touch = _forwarded("touch")
    mkdir = _forwarded("mkdir")
    makedirs = _forwarded("makedirs")
    rmdir = _forwarded("rmdir")
    rm_file = _forwarded("rm_file")
    rm = _forwarded("rm")
    copy = _forwarded("copy")
    cp_file = _forwarded("cp_file")
    get = _forwarded("get")
    get_file = _forwarded("get_file")
    put = _forwarded("put")
    put_file = _forwarded("put_file")
    mv = _forwarded("mv")

    def pipe_file(self, path: Any, value: bytes, mode: str = "overwrite", **_: Any) -> None:
        if self._intrans:
            self.makedirs(self._parent(path), exist_ok=True)
            super().pipe_file(path, value, mode)
        else:
            self._pipe_now(path, value, mode)

    def set_options(self, scheme: str, /, **options: object) -> None:
        self._view = self._view._with_own_options({scheme: options})

    def __getattr__(self, name: str) -> Any:
        """What only `host.fs` has, such as `cache_stats`."""
        if name == "_view":
            raise AttributeError(name)
        return getattr(self._view, name)

    @property
    def _fs_token(self) -> str:
        return self._view._fs_token

    def __hash__(self) -> int:
        return hash(self.protocol)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SchemeFileSystem) and self.__reduce__() == other.__reduce__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._view, self.protocol)


def scheme_class(view: HostFileSystem, scheme: str) -> type[SchemeFileSystem]:
    """fsspec's registry holds classes, and calls them with nothing but storage options."""
    return type("SchemeFileSystem", (SchemeFileSystem,), {"protocol": scheme, "_host_view": view})


def _restore(view: HostFileSystem, scheme: str) -> SchemeFileSystem:
    return scheme_class(view, scheme)()
