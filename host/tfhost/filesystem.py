"""The `tfhost` protocol of fsspec: `tfhost://demo://a/b` is `demo://a/b` on the default host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfhost.fs.view.filesystem import HostFileSystem
from tfhost.host import Host, default_host


class DefaultHostFileSystem(HostFileSystem):
    """The default host's filesystem or, given any of `Host`'s arguments, that of a new host."""

    def __init__(
        self,
        plugin_dirs: Sequence[str] = (),
        fs_choices: Mapping[str, str] | None = None,
        fs_options: Mapping[str, Mapping[str, object]] | None = None,
    ) -> None:
        if plugin_dirs or fs_choices or fs_options:
            host = Host(plugin_dirs, fs_choices=fs_choices, fs_options=fs_options)
        else:
            host = default_host()
        super().__init__(host.fs._router, host.fs._rebuild)
