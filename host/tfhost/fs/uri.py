"""URIs as text. Nothing is decoded or tidied unasked: to an object store, `a//b` is not `a/b`."""

from __future__ import annotations

import posixpath
import re

_ORIGIN = re.compile(r"([A-Za-z][A-Za-z0-9+._-]*)://([^/]*)")


def parse(uri: str) -> tuple[str, str, str]:
    """The scheme, host and path. A bare path has neither scheme nor host."""
    origin = _ORIGIN.match(uri)
    return (origin[1], origin[2], uri[origin.end() :]) if origin else ("", "", uri)


def _split_scheme(uri: str) -> tuple[str, str]:
    """`scheme://`, and the rest. The host counts as a name, for `ram://file` has no other."""
    scheme = parse(uri)[0]
    cut = len(scheme) + 3 if scheme else 0
    return uri[:cut], uri[cut:]


def join(base: str, *names: str) -> str:
    """`names` below `base`, with one slash at each joint."""
    for name in filter(None, names):
        joint = "" if base.endswith("/") else "/"
        base = base + joint + name.lstrip("/") if base else name
    return base


def trim(uri: str) -> str:
    """Without trailing slashes, but for the one that is a root's whole path."""
    prefix, path = _split_scheme(uri)
    return prefix + (path.rstrip("/") or path[:1])


def dirname(uri: str) -> str:
    """The parent. A root is its own parent, and a lone relative name has the parent ""."""
    prefix, path = _split_scheme(trim(uri))
    return trim(prefix + path[: path.rfind("/") + 1])


def basename(uri: str) -> str:
    """The last name, or "" for a root."""
    return _split_scheme(trim(uri))[1].rpartition("/")[2]


def is_web(uri: str) -> bool:
    return parse(uri)[0] in ("http", "https")


def without_query(uri: str) -> str:
    """A web address's query is no part of the file's name, and may be a secret."""
    return re.split("[?#]", uri)[0] if is_web(uri) else uri


def file_name(uri: str) -> str:
    """The name for a copy."""
    return basename(without_query(uri))


def is_within(uri: str, directory: str) -> bool:
    """Whether `uri` is spelled as `directory` or as something below it."""
    directory = directory.rstrip("/")
    return uri == directory or uri.startswith(directory + "/")


def clean(uri: str) -> str:
    """With `.`, `..` and doubled slashes resolved. For comparing, not for handing to a store."""
    prefix, path = _split_scheme(uri)
    return prefix + posixpath.normpath(path) if path else prefix
