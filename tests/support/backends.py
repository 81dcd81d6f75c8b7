"""Every back end that tfhost offers, each with a second client that tfhost knows nothing of."""

import contextlib
import os

import pytest

import tfhost
from support import needs
from support.public_plugins import isolated_host

STORE_OF = {
    "s3fs": "s3",
    "gcsfs": "gs",
    "adlfs": "az",
    "http": "http",
    "s3-plugin": "s3",
    "gs-plugin": "gs",
    "az-plugin": "az",
    "http-plugin": "http",
    "posix": "disk",
}
CLIENTS = ["s3fs", "gcsfs", "adlfs"]
BUCKETS = [*CLIENTS, "s3-plugin", "gs-plugin", "az-plugin"]
WEB = ["http", "http-plugin"]
WRITABLE = [*BUCKETS, "posix"]
ALL = [*WRITABLE, *WEB]


def on(*names):
    """Runs a test once for each back end, with the fixture `place`."""
    return pytest.mark.parametrize("place", names, indirect=True)


@contextlib.contextmanager
def host_on(name, store, **options):
    if name == "posix":
        yield tfhost.Host()
    elif name.endswith("-plugin"):
        with isolated_host(store) as host:
            # This also starts the plugin in its worker, while the variables are set.
            host.fs.set_options(store.scheme, **options)
        yield host
    else:
        needs.module("aiohttp" if name == "http" else name)
        yield tfhost.Host(fs_options={store.scheme: store.options | options})


class Disk:
    """A local folder, with the methods of a store."""

    scheme = "file"

    def __init__(self, folder):
        self.folder = folder
        self.root = self.fsspec_root = str(folder)

    def put(self, key, data):
        (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
        (new := self.folder / "new").write_bytes(data)
        new.replace(self.folder / key)

    def get(self, key):
        return (self.folder / key).read_bytes()

    def delete(self, key):
        (self.folder / key).unlink()

    def keys(self, prefix=""):
        paths = filter(os.path.isfile, self.folder.rglob("*"))
        keys = (str(path.relative_to(self.folder)) for path in paths)
        return sorted(key for key in keys if key.startswith(prefix))


class Place:
    """A folder of its own. `fs` is tfhost; `put`, `get`, `delete` and `keys` are another client."""

    def __init__(self, name, host, store):
        self.name, self.host, self.store = name, host, store
        self.fs = host.fs
        self.router = host._environment.router
        self.folder = os.urandom(4).hex()
        self.bucket = store.root if name.endswith("-plugin") else store.fsspec_root
        self.root = f"{self.bucket}/{self.folder}"

    def uri(self, key):
        return f"{self.root}/{key}"

    def put(self, key, data, **metadata):
        self.store.put(f"{self.folder}/{key}", data, **metadata)
        return self.uri(key)

    def get(self, key):
        return self.store.get(f"{self.folder}/{key}")

    def delete(self, key):
        self.store.delete(f"{self.folder}/{key}")

    def keys(self):
        return [key[len(self.folder) + 1 :] for key in self.store.keys(f"{self.folder}/")]
