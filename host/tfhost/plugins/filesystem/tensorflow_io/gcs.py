"""The gs:// plugin. Its worst defects are mended by the variables that it starts with."""

from __future__ import annotations

import os

from tfhost.fs.backend import Reader
from tfhost.plugins.filesystem.backend import PluginBackend
from tfhost.plugins.filesystem.tensorflow_io.buckets import Bucket

# Whatever of a packet lies beyond this goes into a buffer of 16 KiB. Over TLS a packet is no
# larger than that, but over plain HTTP it can be 64 KiB.
_LONGEST_PLAIN_READ = 128 << 10
_ENDPOINT_VARIABLES = ("CLOUD_STORAGE_EMULATOR_ENDPOINT", "CLOUD_STORAGE_TESTBENCH_ENDPOINT")


class GcsBucket(Bucket):
    def __init__(self, plugin: PluginBackend) -> None:
        super().__init__(plugin)
        endpoints = filter(None, map(os.environ.get, _ENDPOINT_VARIABLES))
        self._uses_tls = all(endpoint.startswith("https:") for endpoint in endpoints)

    def fetch(self, reader: Reader, offset: int, buffer: memoryview) -> int:
        if self._uses_tls:
            return reader.read_into(offset, buffer)
        for start in range(0, len(buffer), _LONGEST_PLAIN_READ):
            piece = buffer[start : start + _LONGEST_PLAIN_READ]
            if (count := reader.read_into(offset + start, piece)) < len(piece):
                return start + count
        return len(buffer)

    def put_marker(self, path: str) -> None:
        self.plugin.create_dir(path)


mend = GcsBucket
