"""The `tfhost` protocol of fsspec: `tfhost://demo://a/b` is `demo://a/b` on the default host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfhost.fs.settings import OWN_OPTIONS
from tfhost.fs.view.filesystem import HostFileSystem
from tfhost.host import Host, default_host, environment_of


class DefaultHostFileSystem(HostFileSystem):
    """The default host's filesystem or, given any of `Host`'s arguments, that of a new host."""

    def __init__(
        self,
        plugin_dirs: Sequence[str] = (),
        fs_choices: Mapping[str, str] | None = None,
        fs_options: Mapping[str, Mapping[str, object]] | None = None,
    ) -> None:
        host = default_host()
        if plugin_dirs or fs_choices or fs_options:
            host = Host(plugin_dirs, fs_choices=fs_choices, fs_options=fs_options)
            router = environment_of(host).router
            # Unlike a `Host`'s, these options must not reach the plugins that the process shares.
            router.settings.private.update(
                scheme for scheme, own in (fs_options or {}).items() if own.keys() - OWN_OPTIONS
            )
        view = host.fs
        super().__init__(view._router, view._rebuild)
