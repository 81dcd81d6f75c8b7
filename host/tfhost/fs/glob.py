"""Pattern matching that lists only the directories a pattern needs."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from tfhost.errors import PermissionDeniedError
from tfhost.fs import uri as uris
from tfhost.fs.backends import local
from tfhost.fs.failures import ABSENT
from tfhost.fs.layers.base import Listing, Store

_SKIPPED = (*ABSENT, PermissionDeniedError)
_TENSORFLOW_TERM = re.compile(r"\\(.)|\[([!^]?+)((?:\\.|[^\\])(?:\\.|[^\]\\])*)\]|(.)", re.DOTALL)
_CLASS_MEMBER = re.compile(r"\\?(.)(?:-\\?(.))?", re.DOTALL)


def has_wildcard(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def tensorflow_glob(store: Store, pattern: str) -> list[str]:
    """TensorFlow's rules: `**` is one level, `[^a]` negates and a backslash escapes."""
    if not pattern:
        return []
    root, names = _split(pattern, lambda name: has_wildcard(name) or "\\" in name)
    if not names:
        return [pattern] if store.path_exists(pattern) else []
    paths = [root]
    for name in names:
        if has_wildcard(name) or "\\" in name:
            paths = _matching_children(store, paths, _tensorflow_regex(name), {})
        else:
            paths = _named_children(store, paths, name)
    return sorted(paths)


def fsspec_glob(
    store: Store,
    pattern: str,
    max_depth: int | None = None,
    list_tree: Callable[[str], Listing] | None = None,
) -> list[str]:
    """fsspec's rules: `**` spans up to `max_depth` levels, and a final slash means directories.

    `list_tree` is for a store that can list all levels at once.
    """
    root, names = split_pattern(store, pattern)
    if not names:
        return [uris.trim(pattern)] if store.path_exists(pattern) else []
    paths = [root]
    # The directories below a `**`, which the names after it are matched in.
    listed: dict[str, Listing] = {}
    for position, name in enumerate(names):
        if name == "**":
            after = len(names) - position - 1
            depth = None if max_depth is None else max_depth - after
            found: list[str] = []
            for top in paths:
                if (depth is None or depth >= 0) and _is_directory(store, top):
                    if list_tree and depth is None and top not in listed:
                        listed |= _by_directory(top, list_tree(top))
                    found += _subtree(store, top, depth, not after, listed)
            paths = list(dict.fromkeys(found))
        elif has_wildcard(name) or listed:
            paths = _matching_children(store, paths, fnmatch.translate(name), listed)
        else:
            paths = _named_children(store, paths, name)
    if pattern.endswith("/"):
        paths = [path for path in paths if _is_directory(store, path)]
    return sorted(paths)


def split_pattern(store: Store, pattern: str) -> tuple[str, list[str]]:
    """The directory where matching starts, and the names from there on.

    A directory that exists is never a pattern: the working directory may be called `run[1]`.
    """
    root, names = _split(pattern, has_wildcard)
    while names[1:] and names[0] not in ("*", "**"):
        if has_wildcard(names[0]) and not _is_directory(store, _prefix(root) + names[0]):
            break
        root, names = _prefix(root) + names[0], names[1:]
    if names and not any(map(has_wildcard, names)):
        return _prefix(root) + names[0], []
    return root, names


def _split(pattern: str, is_pattern: Callable[[str], bool]) -> tuple[str, list[str]]:
    """The directory before the first wildcard, and the names from there on."""
    scheme, host, path = uris.parse(pattern)
    origin = f"{scheme}://" if scheme else ""
    names = (host + path).split("/")
    first = next((index for index, name in enumerate(names) if is_pattern(name)), len(names))
    root = origin + "".join(f"{name}/" for name in names[:first])
    return uris.trim(root), [name for name in names[first:] if name]


def _matching_children(
    store: Store, directories: list[str], regex: str, listed: dict[str, Listing]
) -> list[str]:
    matches = re.compile(regex, re.DOTALL).fullmatch
    found = []
    for directory in directories:
        # Listing a file fails, which is cheaper than asking first what each candidate is.
        with suppress(*_skipped(directories)):
            prefix = _prefix(directory)
            is_known = directory in listed
            names = listed[directory] if is_known else store.get_children(directory or ".")
            found += [prefix + name for name in filter(matches, names)]
    return found


def _skipped(directories: list[str]) -> tuple[type[Exception], ...]:
    """One unreadable directory among many is passed over; alone, it is the answer."""
    return _SKIPPED if len(directories) > 1 else ABSENT


def _named_children(store: Store, directories: list[str], name: str) -> list[str]:
    found = []
    for directory in directories:
        with suppress(*_skipped(directories)):
            if store.path_exists(path := _prefix(directory) + name):
                found.append(path)
    return found


def _by_directory(top: str, tree: Listing) -> dict[str, Listing]:
    listed = {top: Listing()}
    for name, stat in tree.items():
        parent, _slash, last = name.rpartition("/")
        listed[uris.join(top, parent)][last] = stat
        if stat.is_directory:
            listed[uris.join(top, name)] = Listing()
    return listed


def _subtree(
    store: Store, top: str, depth: int | None, with_files: bool, listed: dict[str, Listing]
) -> Iterator[str]:
    yield top
    pending = [(top, 0)]
    while pending:
        directory, level = pending.pop()
        if level == depth:
            continue
        with suppress(*(ABSENT if directory == top else _SKIPPED)):
            prefix = _prefix(directory)
            if directory not in listed:
                listed[directory] = store.scan(directory or ".")
            for name, stat in listed[directory].items():
                descends = stat.is_directory and not local.leads_elsewhere(prefix + name, stat)
                if descends:
                    pending.append((prefix + name, level + 1))
                if descends or with_files:
                    yield prefix + name


def _is_directory(store: Store, uri: str) -> bool:
    try:
        return store.is_directory(uri or ".")
    except ABSENT:
        return False


def _prefix(directory: str) -> str:
    return directory if directory.endswith("/") or not directory else directory + "/"


def _tensorflow_regex(name: str) -> str:
    pieces = [""]
    for escaped, negation, members, plain in _TENSORFLOW_TERM.findall(name):
        if plain == "*":
            pieces.append("")
        elif members:
            pieces[-1] += _character_class(members, negated=bool(negation))
        else:
            pieces[-1] += "." if plain == "?" else re.escape(escaped or plain)
    if len(pieces) == 1:
        return pieces[0]
    # Atomic groups keep a pattern with many stars from backtracking exponentially.
    first, *middle, last = pieces
    return first + "".join(f"(?>.*?{piece})" for piece in middle) + ".*" + last


def _character_class(members: str, *, negated: bool) -> str:
    ranges = "".join(
        f"{re.escape(low)}-{re.escape(high or low)}"
        for low, high in _CLASS_MEMBER.findall(members)
        if low <= (high or low)
    )
    if not ranges:
        return "." if negated else "(?!)"
    return f"[^{ranges}]" if negated else f"[{ranges}]"
