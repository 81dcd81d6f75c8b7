"""Describes a host's libraries for people and for programs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypedDict

from tfhost.plugins.discovery.record import Library

_OPS_SHOWN = 6


class Entry(TypedDict):
    path: str
    state: str
    reason: str | None
    worker: bool
    schemes: list[str]
    shadowed: dict[str, str]  # Its schemes that an earlier library serves, with that library.
    shadows: dict[str, list[str]]  # The schemes that it serves in place of later libraries.
    graph_devices: list[str]
    kernel_ops: list[str]


def entries(libraries: Iterable[Library]) -> list[Entry]:
    """`libraries` are in order of precedence."""
    owners: dict[str, Entry] = {}
    listed = []
    for library in libraries:
        entry = Entry(
            path=library.path,
            state=library.state,
            reason=library.reason or None,
            worker=library.needs_worker,
            schemes=library.provides.get("filesystem", []),
            shadowed={},
            shadows={},
            graph_devices=library.provides.get("graph", []),
            kernel_ops=library.provides.get("kernel", []),
        )
        for scheme in entry["schemes"]:
            owner = owners.setdefault(scheme, entry)
            if owner is not entry:
                entry["shadowed"][scheme] = owner["path"]
                owner["shadows"].setdefault(scheme, []).append(library.path)
        listed.append(entry)
    return listed


def describe(entry: Entry) -> Iterator[str]:
    """The lines that follow an entry's path."""
    if entry["reason"]:
        yield from entry["reason"].splitlines()
    if entry["schemes"]:
        yield f"filesystem: {', '.join(map(_scheme_name, entry['schemes']))}"
    for scheme, others in entry["shadows"].items():
        yield f"{_scheme_name(scheme)} shadows {', '.join(others)}"
    for scheme, owner in entry["shadowed"].items():
        yield f"{_scheme_name(scheme)} is shadowed by {owner}"
    for device in entry["graph_devices"]:
        yield f"graph pass: {device}"
    if ops := entry["kernel_ops"]:
        more = f" and {len(ops) - _OPS_SHOWN} more" if len(ops) > _OPS_SHOWN else ""
        yield f"kernels: {', '.join(ops[:_OPS_SHOWN])}{more}"
    if entry["worker"]:
        yield "runs in a worker: it is made of several libraries"


def _scheme_name(scheme: str) -> str:
    return f"{scheme}://" if scheme else "bare paths"
