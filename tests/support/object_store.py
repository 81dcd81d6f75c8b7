"""A remote-looking fsspec filesystem in memory, which records requests and can be made to fail."""

import threading
import time
from collections import Counter

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile


class ObjectStore(AbstractFileSystem):
    """Flat keys, no directories and no rename. `before_request(kind, key)` may block or raise."""

    protocol = "store"
    cachable = False

    def __init__(self, latency=0.0, bytes_per_second=None):
        super().__init__()
        self.objects = {}
        self.times = {}
        self.requests = Counter()
        self.ranges = []
        self.before_request = lambda kind, key: None
        self._latency = latency
        self._rate = bytes_per_second
        self._lock = threading.Lock()

    def put_object(self, key, data, mtime=None):
        with self._lock:
            self.objects[key] = data
            self.times[key] = mtime or time.time()

    def _request(self, kind, key, size=0):
        with self._lock:
            self.requests[kind] += 1
        self.before_request(kind, key)
        if self._latency:
            time.sleep(self._latency + (size / self._rate if self._rate else 0))

    def _entries(self, path):
        prefix = f"{path}/" if path else ""
        with self._lock:
            below = [key.removeprefix(prefix) for key in self.objects if key.startswith(prefix)]
            files = [self._file_info(prefix + name) for name in below if "/" not in name]
        folders = {name.partition("/")[0] for name in below if "/" in name}
        return files + [{"name": prefix + name, "type": "directory", "size": 0} for name in folders]

    def _file_info(self, key):
        return {
            "name": key,
            "type": "file",
            "size": len(self.objects[key]),
            "mtime": self.times[key],
        }

    def info(self, path, **_):
        path = self._strip_protocol(path)
        self._request("info", path)
        with self._lock:
            if path in self.objects:
                return self._file_info(path)
        if self._entries(path):
            return {"name": path, "type": "directory", "size": 0}
        raise FileNotFoundError(path)

    def ls(self, path, detail=True, **_):
        path = self._strip_protocol(path)
        self._request("ls", path)
        entries = self._entries(path)
        return entries if detail else [entry["name"] for entry in entries]

    def get_range(self, key, start, end):
        self._request("get", key, end - start)
        self.ranges.append((start, end))
        if (data := self.objects.get(key)) is None:
            raise FileNotFoundError(key)
        return data[start:end]

    def cp_file(self, source, target, **_):
        self._request("copy", target)
        self.put_object(target, self.objects[source])

    def rm_file(self, path):
        self._request("delete", path)
        with self._lock:
            if self.objects.pop(path, None) is None:
                raise FileNotFoundError(path)

    def _open(self, path, mode="rb", **options):
        return _Object(self, path, mode, **options)


class _Object(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        return self.fs.get_range(self.path, start, min(end, self.size))

    def _initiate_upload(self):
        self._parts = [self.fs.objects.get(self.path, b"") if self.mode == "ab" else b""]

    def _upload_chunk(self, final=False):
        self._parts.append(self.buffer.getvalue())
        if final:
            self.fs._request("put", self.path)
            self.fs.put_object(self.path, b"".join(self._parts))
