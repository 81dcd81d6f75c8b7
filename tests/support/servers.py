"""Object stores and a web server on loopback, for as long as a `with` block lasts.

    with servers.s3() as store:
        store.put("key", b"data")
        run_tfhost("fs", "cat", store.uri("key"), env=store.plugin_environment)

A store's own `put`, `get` and `keys` speak HTTP, so that they are independent of what is tested.
"""

import base64
import contextlib
import email.utils
import fcntl
import hashlib
import hmac
import http.server
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
import urllib.parse
import urllib.request
from pathlib import Path
from xml.etree import ElementTree

from support import needs

BUCKET = "bucket"
S3_PLUGIN = "tensorflow-io/tensorflow_io/python/ops/libtensorflow_io_plugins.so"
GCS_PLUGIN = (
    "tensorflow-io/tensorflow_io_gcs_filesystem/core/python/ops/libtensorflow_io_gcs_filesystem.so"
)

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _request(method, url, data=None, headers=()):
    headers = {"Content-Type": "application/octet-stream", **dict(headers)}
    request = urllib.request.Request(url, data, headers, method=method)
    with _direct.open(request, timeout=60) as response:
        return response.read()


def _texts(document, tag):
    return sorted(element.text for element in ElementTree.fromstring(document).iter(tag))


def _quote(key):
    return urllib.parse.quote(key)


class Store:
    """`root` is the bucket's URI, and `environment` points the SDKs at this server."""

    library_name = S3_PLUGIN

    def __init__(self, port, root, **environment):
        self.port = port
        self.endpoint = f"http://127.0.0.1:{port}"
        self.root = root
        self.scheme = root.partition(":")[0]
        self.environment = {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1", **environment}

    def uri(self, key=""):
        return f"{self.root}/{key}"

    @property
    def options(self):
        """For the store's fsspec back end."""
        return {}

    @property
    def fsspec_root(self):
        return self.root

    @property
    def library(self):
        """The public plugin for this store."""
        return needs.dependency(self.library_name)

    @property
    def plugin_environment(self):
        """For a process in which the TensorFlow I/O wheels are installed, and serve this store."""
        path = [str(needs.dependency("tensorflow-io")), str(needs.ROOT / "tests")]
        chosen = {"PYTHONPATH": os.pathsep.join(path), "TFHOST_FS": f"{self.scheme}=plugin"}
        return {**os.environ, **self.environment, **chosen}


class S3(Store):
    # moto checks no signature, but takes a request without one for a stranger's.
    _SIGNED = (
        ("Authorization", "AWS4-HMAC-SHA256 Credential=testing/0/us-east-1/s3/aws4_request"),
    )

    def __init__(self, port, bucket=BUCKET):
        self.bucket = bucket
        super().__init__(
            port,
            f"s3://{bucket}",
            S3_ENDPOINT=f"http://127.0.0.1:{port}",
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
            AWS_ACCESS_KEY_ID="testing",
            AWS_SECRET_ACCESS_KEY="testing",
            AWS_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        )

    def create_bucket(self):
        _request("PUT", f"{self.endpoint}/{self.bucket}", b"", self._SIGNED)

    def put(self, key, data):
        _request("PUT", f"{self.endpoint}/{self.bucket}/{_quote(key)}", data, self._SIGNED)

    def get(self, key):
        return _request("GET", f"{self.endpoint}/{self.bucket}/{_quote(key)}", None, self._SIGNED)

    def delete(self, key):
        _request("DELETE", f"{self.endpoint}/{self.bucket}/{_quote(key)}", None, self._SIGNED)

    @property
    def options(self):
        return {"endpoint_url": self.endpoint}

    def keys(self, prefix=""):
        url = f"{self.endpoint}/{self.bucket}?list-type=2&prefix={_quote(prefix)}"
        return _texts(
            _request("GET", url, None, self._SIGNED), "{http://s3.amazonaws.com/doc/2006-03-01/}Key"
        )


class Gcs(Store):
    library_name = GCS_PLUGIN

    def __init__(self, port):
        super().__init__(
            port,
            f"gs://{BUCKET}",
            CLOUD_STORAGE_EMULATOR_ENDPOINT=f"http://127.0.0.1:{port}",
            STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{port}",
            GOOGLE_CLOUD_CPP_STORAGE_REST_CONFIG="disable-xml",
            GOOGLE_RUNNING_ON_GCE_CHECK_OVERRIDE="0",
        )

    def create_bucket(self, name=BUCKET):
        # The emulator rewrites its record of all objects at each change, deleted ones included.
        bucket = {"name": name, "softDeletePolicy": {"retentionDurationSeconds": "0"}}
        url, kind = f"{self.endpoint}/storage/v1/b", {"Content-Type": "application/json"}
        _request("POST", url, json.dumps({"name": name}).encode(), kind)
        _request("PATCH", f"{url}/{name}", json.dumps(bucket).encode(), kind)

    def put(self, key, data):
        # The emulator fails on a plain upload that is empty.
        head = f"--=cut=\nContent-Type: application/json\n\n{json.dumps({'name': key})}\n"
        head += "--=cut=\nContent-Type: application/octet-stream\n\n"
        url = f"{self.endpoint}/upload/storage/v1/b/{BUCKET}/o?uploadType="
        if data:
            _request("POST", f"{url}media&{urllib.parse.urlencode({'name': key})}", data)
        else:
            kind = {"Content-Type": 'multipart/related; boundary="=cut="'}
            _request("POST", f"{url}multipart", f"{head}\n--=cut=--".encode(), kind)

    def get(self, key):
        name = urllib.parse.quote(key, safe="")
        return _request("GET", f"{self.endpoint}/download/storage/v1/b/{BUCKET}/o/{name}?alt=media")

    def delete(self, key):
        name = urllib.parse.quote(key, safe="")
        _request("DELETE", f"{self.endpoint}/storage/v1/b/{BUCKET}/o/{name}")

    @property
    def options(self):
        return {"endpoint_url": self.endpoint, "token": "anon", "project": "testing"}

    def keys(self, prefix=""):
        url = f"{self.endpoint}/storage/v1/b/{BUCKET}/o?prefix={_quote(prefix)}"
        return sorted(item["name"] for item in json.loads(_request("GET", url)).get("items", ()))


class Azure(Store):
    _ACCOUNT = "devstoreaccount1"
    _KEY = base64.b64encode(b"testing").decode()

    def __init__(self, port):
        super().__init__(
            port,
            f"az://{self._ACCOUNT}/{BUCKET}",
            TF_AZURE_STORAGE_BLOB_ENDPOINT=f"http://127.0.0.1:{port}/{self._ACCOUNT}",
            TF_AZURE_STORAGE_USE_HTTP="1",
            TF_AZURE_STORAGE_KEY=self._KEY,
        )
        self.accounts = f"{self._ACCOUNT}:{self._KEY}"

    def _signed(self, method, path, data=None, headers=(), **query):
        path = f"/{self._ACCOUNT}/{_quote(path)}"
        headers = {
            "x-ms-blob-type": "BlockBlob",
            "x-ms-date": email.utils.formatdate(usegmt=True),
            "x-ms-version": "2020-10-02",
            **dict(headers),
        }
        lines = [
            *(method, "", "", str(len(data or b"") or ""), "", "application/octet-stream"),
            *[""] * 6,
            *(f"{name}:{value}" for name, value in sorted(headers.items())),
            f"/{self._ACCOUNT}{path}",
            *(f"{name}:{value}" for name, value in sorted(query.items())),
        ]
        digest = hmac.digest(base64.b64decode(self._KEY), "\n".join(lines).encode(), hashlib.sha256)
        headers["Authorization"] = f"SharedKey {self._ACCOUNT}:{base64.b64encode(digest).decode()}"
        url = f"{self.endpoint}{path}?{urllib.parse.urlencode(query)}"
        return _request(method, url, data, headers)

    def create_bucket(self, name=BUCKET):
        self._signed("PUT", name, b"", restype="container")

    def put(self, key, data, **metadata):
        headers = {f"x-ms-meta-{name}": value for name, value in metadata.items()}
        self._signed("PUT", f"{BUCKET}/{key}", data, headers)

    def delete(self, key):
        self._signed("DELETE", f"{BUCKET}/{key}")

    @property
    def options(self):
        account = f"AccountName={self._ACCOUNT};AccountKey={self._KEY}"
        endpoint = f"BlobEndpoint={self.endpoint}/{self._ACCOUNT}"
        return {"connection_string": f"DefaultEndpointsProtocol=http;{account};{endpoint};"}

    @property
    def fsspec_root(self):
        return f"az://{BUCKET}"

    def get(self, key):
        return self._signed("GET", f"{BUCKET}/{key}")

    def keys(self, prefix=""):
        query = {"comp": "list", "restype": "container"} | ({"prefix": prefix} if prefix else {})
        return _texts(self._signed("GET", BUCKET, **query), "Name")


class Web(Store):
    """Serves `folder`. Below /no-ranges/ it ignores Range, /moved/ redirects, /secret/ is 403."""

    def __init__(self, port, folder):
        super().__init__(port, f"http://127.0.0.1:{port}")
        self.folder = folder / "www"
        self.access_log = folder / "access.log"

    def put(self, key, data):
        (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
        (new := self.folder.parent / "new").write_bytes(data)
        new.replace(self.folder / key)

    def delete(self, key):
        (self.folder / key).unlink()

    def get(self, key):
        return _request("GET", self.uri(_quote(key)))


_NGINX_CONFIGURATION = """
daemon off;
master_process off;
pid {folder}/nginx.pid;
events {{}}
http {{
  log_format sizes '$request_method $uri $status $body_bytes_sent';
  access_log {folder}/access.log sizes;
  client_body_temp_path {folder}/tmp;
  proxy_temp_path {folder}/tmp;
  fastcgi_temp_path {folder}/tmp;
  scgi_temp_path {folder}/tmp;
  uwsgi_temp_path {folder}/tmp;
  server {{
    listen 127.0.0.1:{port};
    root {folder}/www;
    location /no-ranges/ {{ alias {folder}/www/; max_ranges 0; }}
    location /moved/ {{ rewrite ^/moved(.*) $1 redirect; }}
    location /secret/ {{ return 403; }}
  }}
}}
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def _running(command, port, environment=()):
    # A preloaded sanitizer, and the plugins' folder, are not meant for a server.
    inherited = {n: v for n, v in os.environ.items() if n not in ("LD_PRELOAD", "PYTHONPATH")}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=inherited | dict(environment),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        try:
            deadline = time.monotonic() + 120
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(0.05)
            yield
        finally:
            process.kill()
            process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def port_of_our_own():
    """A free port, which no other test process takes while the server starts."""
    while True:
        port = free_port()
        path = Path(tempfile.gettempdir(), f"tfhost-test-port-{port}")
        with path.open("w") as claim:
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            try:
                yield port
            finally:
                path.unlink()
            return


@contextlib.contextmanager
def s3():
    """moto."""
    program = needs.dependency("servers/bin/moto_server")
    with port_of_our_own() as port, _running([program, "-H", "127.0.0.1", "-p", port], port):
        store = S3(port)
        store.create_bucket()
        yield store


@contextlib.contextmanager
def gcs():
    """gcp-storage-emulator."""
    program = needs.dependency("servers/bin/gcp-storage-emulator")
    with port_of_our_own() as port:
        options = ["--host", "127.0.0.1", "--port", port, "--in-memory"]
        with _running([program, "start", *options], port):
            store = Gcs(port)
            store.create_bucket()
            yield store


@contextlib.contextmanager
def azure():
    """Azurite."""
    program = needs.dependency("azurite/node_modules/.bin/azurite-blob")
    needs.program("node")
    with port_of_our_own() as port:
        store = Azure(port)
        options = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "-s"]
        command = [program, "--blobHost", "127.0.0.1", "--blobPort", port, *options]
        with _running(command, port, {"AZURITE_ACCOUNTS": store.accounts}):
            store.create_bucket()
            yield store


@contextlib.contextmanager
def web():
    """nginx."""
    program = needs.program("nginx")
    with port_of_our_own() as port, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "www").mkdir()
        (folder / "nginx.conf").write_text(_NGINX_CONFIGURATION.format(folder=folder, port=port))
        with _running([program, "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf"], port):
            yield Web(port, folder)


class _Scripted(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.answer(self)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


@contextlib.contextmanager
def scripted(scheme, answer):
    """A store of that scheme, where `answer(request)` calls `request.reply(status, ...)`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Scripted) as server:
        server.answer, server.handle_error = answer, lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        port = server.server_address[1]
        try:
            if scheme == "http":
                yield Store(port, f"http://127.0.0.1:{port}")
            else:
                yield {"s3": S3, "gs": Gcs, "az": Azure}[scheme](port)
        finally:
            server.shutdown()


BY_SCHEME = {"s3": s3, "gs": gcs, "az": azure, "http": web}
