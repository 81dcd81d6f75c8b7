"""Where plugins are looked for, and which files there may be trusted."""

from __future__ import annotations

import os
import re
import site
import stat
import sys
from collections.abc import Iterator, Sequence

from tfhost.abi import installed

_LIBRARY_NAME = re.compile(r"[^.].*\.so(\.\d+)*")


def user_directory(variable: str, default: str) -> str | None:
    """tfhost's folder in an XDG base directory. A relative one would mean the working directory."""
    for base in (os.environ.get(variable, ""), os.path.expanduser(f"~/{default}")):
        if os.path.isabs(base):
            return os.path.join(base, "tfhost")
    return None


def places(given: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Each directory in order of precedence, and whether the user chose it."""
    listed = os.environ.get("TFHOST_PLUGIN_PATH", "").split(os.pathsep)
    for folder in (*given, *filter(None, listed)):
        yield os.path.abspath(folder), True
    if data := user_directory("XDG_DATA_HOME", ".local/share"):
        yield f"{data}/plugins", False
    for packages in (*site.getsitepackages(), site.getusersitepackages()):
        if packages in sys.path:
            yield f"{packages}/tensorflow-plugins", False
    yield installed.PLUGIN_DIR, False


def locate(library: str, given: Sequence[str]) -> str:
    """The path of a library. A bare name that is not in this directory is searched for."""
    if "/" in library or os.path.lexists(library):
        return os.path.abspath(library)
    candidates = (os.path.join(folder, library) for folder, _ in places(given))
    return next(filter(os.path.isfile, candidates), os.path.abspath(library))


def libraries_in(folder: str) -> list[str]:
    names = sorted(filter(_LIBRARY_NAME.fullmatch, os.listdir(folder)))
    return [path for name in names if not os.path.isdir(path := os.path.join(folder, name))]


def exposure(path: str) -> str | None:
    """How another user could put their code in this library, if one could."""
    if os.path.dirname(path) == installed.PLUGIN_DIR:
        return None  # Whoever can write there can rewrite tfhost itself.
    real_path = os.path.realpath(path)
    found = os.stat(real_path)
    if found.st_uid not in (0, os.geteuid(), os.stat(installed.PREFIX).st_uid):
        return f"other users can write to it (user {found.st_uid} owns it); copy or chown it"
    if _others_can_write(found):
        return f"other users can write to it; run chmod go-w {real_path}"
    for folder in {os.path.dirname(path), os.path.dirname(real_path)}:
        found = os.stat(folder)
        if found.st_mode & stat.S_IWOTH and not found.st_mode & stat.S_ISVTX:
            return f"other users can write to its directory; run chmod o-w {folder}"
    return None


def _others_can_write(found: os.stat_result) -> bool:
    if found.st_mode & stat.S_IWOTH:
        return True
    return bool(found.st_mode & stat.S_IWGRP) and not _is_own_group(found.st_gid, found.st_uid)


def _is_own_group(group_id: int, user_id: int) -> bool:
    """Many systems give each user a group of one, and make new files writable by it."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(group_id), pwd.getpwuid(user_id)
    except KeyError:
        return False
    return group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}
