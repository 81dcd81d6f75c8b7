"""Work-arounds for the defects of TensorFlow I/O's plugins; docs/object-stores.md lists them."""

from __future__ import annotations

import contextlib
import importlib
import mmap
import os
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tfhost.fs.backend import Backend
from tfhost.fs.settings import switch
from tfhost.plugins.filesystem.backend import PluginBackend

SWITCH = "TFHOST_WORKAROUNDS"


class KnownPlugin(NamedTuple):
    """The plugin reads its variables once, so they are set only while it starts.

    TensorFlow's own gs:// reads the same ones, and so would any child process.
    """

    marker: bytes  # Text in the binary, which tells it from others under any file name.
    module: str  # Has `mend(plugin) -> Backend`.
    required: Mapping[str, str] = {}  # It crashes without them, so these are never switched off.
    defaults: Mapping[str, str] = {}
    forced: Mapping[str, str] = {}  # Any other value gives wrong results.


KNOWN = {
    "s3": KnownPlugin(
        b"S3 path doesn't contain a bucket name",
        "s3",
        defaults={"AWS_RETRY_MODE": "standard", "AWS_MAX_ATTEMPTS": "2"},  # tfhost retries too.
        forced={"S3_DISABLE_MULTI_PART_DOWNLOAD": "1"},
    ),
    "gs": KnownPlugin(
        b"GCS path doesn't contain a bucket name",
        "gcs",
        required={
            "GCS_READ_CACHE_BLOCK_SIZE_MB": "64",
            "GCS_READ_CACHE_MAX_SIZE_MB": "0",
            "GCS_READ_CACHE_MAX_STALENESS": "0",
            "GCS_STAT_CACHE_MAX_AGE": "5",
            "GCS_STAT_CACHE_MAX_ENTRIES": "1024",
        },
        forced={"GCS_READ_CACHE_BLOCK_SIZE_MB": "0", "GCS_STAT_CACHE_MAX_AGE": "0"},
    ),
    "az": KnownPlugin(b"Azure Blob Storage path doesn't", "azure"),
    **dict.fromkeys(["http", "https"], KnownPlugin(b"TensorFlowIO/", "web")),
}


def recognizes(library: str, scheme: str) -> bool:
    if scheme not in KNOWN:
        return False
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return content.find(KNOWN[scheme].marker) >= 0


def start(scheme: str, create: Callable[[], PluginBackend], workarounds: bool) -> Backend:
    known = KNOWN[scheme]
    workarounds = workarounds and switch(SWITCH, os.environ.get(SWITCH) or "on")
    defaults = {**known.required, **(known.defaults if workarounds else {})}
    variables = {name: value for name, value in defaults.items() if name not in os.environ}
    with _environment({**variables, **(known.forced if workarounds else {})}):
        plugin = create()
        # It reads the variables as it opens its first file, which takes no request.
        plugin.open_reader(f"{scheme}://bucket/folder/key").close()
        if not workarounds:
            return plugin
        mended: Backend = importlib.import_module(f"{__name__}.{known.module}").mend(plugin)
        return mended


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
