"""Decides what serves a scheme.

In order: a filesystem that the user registered, a plugin, `ram://`, an installed fsspec back end,
and a fall-back plugin such as TensorFlow I/O's. The user's choice skips the other kind.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

from tfhost.errors import InvalidArgumentError, TfhostWarning, UnimplementedError
from tfhost.fs.backend import Backend, SchemeProvider
from tfhost.fs.config import fsspec_options
from tfhost.fs.layers.fallbacks import WithFallbacks
from tfhost.fs.settings import Settings, like

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "azure", "abfs": "azure"}
_PLUGIN_WHEELS = {
    "gs": "tensorflow-io-gcs-filesystem",
    **dict.fromkeys(["s3", "az", "http", "https", "hdfs", "viewfs", "har", "oss"], "tensorflow-io"),
}
WELL_KNOWN = frozenset(_EXTRAS.keys() | _PLUGIN_WHEELS.keys())


class Server(NamedTuple):
    """Something that could serve a scheme."""

    kind: Literal["plugin", "fsspec", "built-in"]
    source: str
    open: Callable[[], Backend]


def candidates(
    scheme: str, providers: Mapping[str, SchemeProvider], settings: Settings
) -> Iterator[Server]:
    """Best first. Each is found only when asked for, since looking in fsspec is slow."""
    name = scheme or "file"
    choice = settings.choices.get(name)
    provider = providers.get(scheme) or providers.get(name)
    plugin = None
    if provider and choice != "fsspec":
        plugin = Server("plugin", provider.library, lambda: _open_plugin(provider, name, settings))

    if name in settings.filesystems:
        from tfhost.fs.backends.fsspec import registry as fsspec_registry

        filesystem = settings.filesystems[name]
        opener = functools.partial(fsspec_registry.adopt, name, filesystem, settings)
        yield Server("fsspec", fsspec_registry.class_name(type(filesystem)), opener)
    if plugin and provider and provider.rank == "plugin":
        yield plugin
    if name == "ram":
        from tfhost.fs.backends.ram import RAM

        yield Server("built-in", "memory of this process", lambda: RAM)
    if choice != "plugin":
        from tfhost.fs.backends.fsspec import registry as fsspec_registry

        if kind := fsspec_registry.installed(name):
            opener = functools.partial(fsspec_registry.create, name, kind, settings)
            yield Server("fsspec", fsspec_registry.class_name(kind), opener)
    if plugin and provider and provider.rank == "fallback":
        yield plugin


def own_schemes(providers: Mapping[str, SchemeProvider], settings: Settings) -> list[str]:
    """The schemes that are served here and not from fsspec's registry, local files aside."""
    plugins = [
        scheme
        for scheme in providers
        if (server := next(candidates(scheme, providers, settings), None))
        and server.kind == "plugin"
    ]
    return sorted({*plugins, *settings.filesystems, "ram"} - {"", "file"})


def served_schemes(providers: Mapping[str, SchemeProvider], settings: Settings) -> list[str]:
    """Every scheme that works, local files aside. No back end is imported to find out."""
    from tfhost.fs.backends.fsspec import registry as fsspec_registry

    choices = settings.choices
    plugins = {scheme for scheme in providers if choices.get(scheme) != "fsspec"}
    others = {scheme for scheme in fsspec_registry.available() if choices.get(scheme) != "plugin"}
    return sorted({*plugins, *others, *settings.filesystems, "ram"} - {"", "file"})


def warn_of_unknown(
    providers: Mapping[str, SchemeProvider], settings: Settings, in_use: str
) -> None:
    """Settings for a misspelled scheme would be ignored. The one `in_use` gets an error instead."""
    known = {*providers, *settings.filesystems, *WELL_KNOWN, "file", "ram"}
    for scheme in sorted({*settings.options, *settings.choices} - known - {in_use}):
        from tfhost.fs.backends.fsspec import registry as fsspec_registry

        if not (fsspec_registry.advice(scheme) or fsspec_registry.installed(scheme)):
            message = f"nothing serves the scheme '{scheme}', so its settings are not used"
            warnings.warn(message + _suggestion(scheme, known), TfhostWarning, stacklevel=2)


def _suggestion(scheme: str, known: set[str]) -> str:
    from difflib import get_close_matches

    close = scheme not in known and get_close_matches(scheme.lower(), known, 1, 0.7)
    return f" (did you mean {close[0]}://?)" if close else ""


def _open_plugin(provider: SchemeProvider, scheme: str, settings: Settings) -> Backend:
    open_backend = provider.open_private if scheme in settings.private else None
    backend = (open_backend or provider.open)()
    options = settings.store_options(scheme)
    # fsspec's configuration may be meant for another back end of this scheme.
    if "get_options" in backend.capabilities and (shared := fsspec_options(scheme)):
        options = {key: shared[key] for key in shared.keys() & backend.get_options()} | options
    set_plugin_options(backend, scheme, options)
    return backend


def set_plugin_options(backend: Backend, scheme: str, options: Mapping[str, object]) -> None:
    if not options:
        return
    current = WithFallbacks(backend).get_options()
    for key in options:
        if key not in current:
            known = f"its options are {', '.join(sorted(current))}" if current else "it has none"
            raise InvalidArgumentError(f"{scheme}:// has no option {key!r}: {known}")
    values = {key: like(current[key], f"{scheme}.{key}", options[key]) for key in options}
    for key, value in values.items():
        backend.set_option(key, value)


def unserved(
    scheme: str, providers: Mapping[str, SchemeProvider], settings: Settings
) -> UnimplementedError:
    """The error for a scheme with no candidates, which says what to install."""
    from tfhost.fs.backends.fsspec import registry as fsspec_registry

    scheme = scheme or "file"
    choice = settings.choices.get(scheme)
    remedies = []
    if choice != "plugin":
        if scheme in _EXTRAS:
            remedies.append(f"pip install 'tfhost[{_EXTRAS[scheme]}]'")
        elif advice := fsspec_registry.advice(scheme):
            remedies.append(advice)
    if choice != "fsspec":
        if scheme in _PLUGIN_WHEELS:
            remedies.append(f"pip install --no-deps {_PLUGIN_WHEELS[scheme]}")
        remedies.append("put its plugin in a directory named by --plugin-dir or TFHOST_PLUGIN_PATH")
    if choice != "plugin" and scheme not in WELL_KNOWN:
        remedies.append("install an fsspec back end for it, or call host.register_filesystem")

    what = {None: "filesystem", "plugin": "plugin", "fsspec": "fsspec back end"}[choice]
    message = f"no {what} serves the scheme '{scheme}': {'; or '.join(remedies)}"
    known = {*providers, *settings.filesystems, *WELL_KNOWN, "ram"}
    return UnimplementedError(message + _suggestion(scheme, known))
