"""Loads libraries into this process. Each is initialised once, whichever host asks, and stays."""

from __future__ import annotations

import importlib
import os
import threading

from tfhost import lifecycle
from tfhost.abi import binding
from tfhost.abi.calls import Call, Gate, watched
from tfhost.abi.elf import SharedLibrary
from tfhost.errors import Error, PluginError
from tfhost.plugins import requests
from tfhost.plugins.discovery.record import Fingerprint
from tfhost.plugins.in_place import open_in_place
from tfhost.plugins.kinds import KINDS, Registration

_lock = threading.RLock()
lifecycle.hold_during_fork(_lock)

# A refusal is kept too: some plugins abort when they are initialised a second time.
_outcomes: dict[Fingerprint, dict[str, Registration] | str] = {}


def loaded(version: Fingerprint | None) -> dict[str, Registration] | None:
    """The registrations of a library that is here already, whatever became of its file since."""
    outcome = _outcomes.get(version) if version else None
    return outcome if isinstance(outcome, dict) else None


def load(path: str, *, in_place: bool = False) -> dict[str, Registration]:
    """A library's registrations by kind: all of them, or a `PluginError` and none."""
    with _lock:
        try:
            key = Fingerprint.of(path)
            if key not in _outcomes:
                _outcomes[key] = _open_and_register(path, in_place)
            outcome = _outcomes[key]
        except OSError as error:
            outcome = f"cannot load it: {error.strerror}"
        except PluginError as error:
            outcome = str(error)
    if isinstance(outcome, str):
        raise PluginError(f"{path}: {outcome.removeprefix(f'{path}: ')}")
    return outcome


def _open_and_register(path: str, in_place: bool) -> dict[str, Registration] | str:
    real_path = os.path.realpath(path)
    library = SharedLibrary.at(real_path)
    requests.install()
    with watched(Call(path, "dlopen", "")):
        handle = open_in_place(real_path, library) if in_place else binding.open_copy(real_path)
    registrations = {}
    for kind in KINDS:
        if library.exports(kind.entry_point):
            entry = binding.find_symbol(handle, kind.entry_point)
            register = importlib.import_module(kind.module).register
            try:
                registrations[kind.name] = register(Gate(path), entry)
            except PluginError as error:
                return str(error)
            except Error as error:
                return f"{kind.entry_point} failed with {error.code.name}: {error}"
    return registrations
