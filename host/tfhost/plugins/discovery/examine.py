"""Learns what a file registers, by the cheapest means that is safe."""

from __future__ import annotations

import os

from tfhost.abi.elf import SharedLibrary
from tfhost.errors import PluginError
from tfhost.plugins.discovery import cache
from tfhost.plugins.discovery.record import Findings, Fingerprint
from tfhost.plugins.discovery.unhosted import cxx_op_library, unhosted_parts
from tfhost.plugins.kinds import KINDS
from tfhost.plugins.limits import LOAD_LIMIT

NO_ENTRY_POINT = (
    f"it has no entry point; export one of {', '.join(kind.entry_point for kind in KINDS)} "
    'with default visibility (and as extern "C" from C++)'
)


def examine(path: str, *, kind: str | None = None, retry: bool = False) -> Findings | None:
    """None if the library is sound so far, but lacks the entry point of `kind` and was not tried.

    With `retry`, a library that was refused before gets another chance.
    """
    try:
        fingerprint = Fingerprint.of(path)
        known = cache.look_up(fingerprint)
        if known and not (known.refusal and (retry or 0 < known.hung_for < LOAD_LIMIT.seconds)):
            return known
        if not os.path.isfile(path):
            raise PluginError("not a shared library, nor a regular file; name the .so file")
        library = SharedLibrary.at(path)
    except PluginError as error:
        return Findings({}, [], refusal=str(error))
    except OSError as error:
        return Findings({}, [], refusal=f"cannot read it: {error.strerror}")

    kinds = [each.name for each in KINDS if library.exports(each.entry_point)]
    unhosted = unhosted_parts(library)
    if not kinds:
        return Findings({}, [], refusal=unhosted or cxx_op_library(library) or NO_ENTRY_POINT)
    if kind and kind not in kinds:
        return None

    from tfhost.plugins.discovery.probe import probe  # Slow to import, and rarely needed.

    findings, lasting = probe(path, library)
    if findings.refusal and unhosted:
        findings = findings._replace(refusal=f"{unhosted}; the rest failed: {findings.refusal}")
    elif unhosted:
        findings = findings._replace(warnings=[f"{unhosted}; the rest is used", *findings.warnings])
    elif "what the host lacks" in findings.refusal and (cxx := cxx_op_library(library)):
        findings = findings._replace(refusal=f"{cxx}\n{findings.refusal}")
    cache.remember(fingerprint, findings, between_runs=lasting)
    return findings
