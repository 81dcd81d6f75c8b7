"""`tfhost serve` as a process on loopback, and small models for it."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tfhost
from support import needs
from support.builder import Builder
from support.servers import port_of_our_own
from tfhost.graph.model import ModelDef, SignatureDef, TensorInfo


class Server:
    def __init__(self, process, rest_port, grpc_port, log):
        self.process, self.rest_port, self.grpc_port, self._log = process, rest_port, grpc_port, log
        self.grpc_target = f"127.0.0.1:{grpc_port}"

    @property
    def output(self):
        return self._log.read_text()

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.rest_port, timeout=120)

    def request(self, method, path, body=None, headers=()):
        """The status and the body, which is parsed if it is JSON."""
        with contextlib.closing(self.connect()) as connection:
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, data, dict(headers))
            return answer_on(connection)

    def get(self, path, status=200):
        return _expect(status, *self.request("GET", path))

    def post(self, path, body, status=200, headers=()):
        return _expect(status, *self.request("POST", f"/v1/models/{path}", body, headers))

    def states(self, model):
        _, body = self.request("GET", f"/v1/models/{model}")
        return {int(v["version"]): v["state"] for v in body.get("model_version_status", ())}

    def metric(self, series):
        lines = self.get("/monitoring/prometheus/metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))


def answer_on(connection):
    response = connection.getresponse()
    text = response.read().decode()
    is_json = response.headers.get_content_type() == "application/json"
    return response.status, json.loads(text) if is_json else text


def _expect(wanted, status, body):
    assert status == wanted, body
    return body if status == 200 else body.get("error", body)


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


@contextlib.contextmanager
def serving(*flags, before=(), env=(), status=0, **options):
    """At the end it is stopped with SIGTERM, and must exit with `status` and no traceback."""
    for name in ("aiohttp", "grpc_health", "orjson", "prometheus_client"):
        needs.module(name)
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(port_of_our_own()) for _ in range(2)]
        log = Path(stack.enter_context(tempfile.NamedTemporaryFile()).name)
        command = [*before, "serve", f"--rest_api_port={ports[0]}", f"--port={ports[1]}", *flags]
        process = subprocess.Popen(
            [sys.executable, "-m", "tfhost", *map(str, command)],
            env={**os.environ, **dict(env)},
            stdout=stack.enter_context(log.open("a")),
            stderr=subprocess.STDOUT,
            **options,
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        server = Server(process, *ports, log)
        until(lambda: "REST: " in server.output or process.poll() is not None)
        assert process.poll() is None, server.output
        yield server
        process.terminate()
        assert process.wait(120) == status, server.output
        assert "Traceback" not in server.output, server.output


def save(path, builder, **signatures):
    """Each signature is a pair of dicts from keys to tensors: the inputs, and the outputs."""

    def infos(tensors):
        return {key: TensorInfo(ref, builder.types[ref]) for key, ref in tensors.items()}

    defined = {name: SignatureDef(*map(infos, pair)) for name, pair in signatures.items()}
    tfhost.default_host().save_graph(ModelDef(builder.graph(), defined).as_graph(), path)
    return path


def save_adder(path, number, table_rows=1):
    """y = x + number, which is kept in a table of any size."""
    b = Builder()
    x = b.input("x", [None])
    table = np.arange(table_rows, dtype=np.float32) + number
    y = b.AddV2(x, b.GatherV2(table, b.Cast(b.Mul(x, 0.0), DstT="int32"), 0))
    return save(path, b, serving_default=({"x": x}, {"y": y}))


def model_list(*models):
    """The text of a config file. Each model is its name, its path and any other fields."""
    entries = [
        f"config {{ name: '{n}' base_path: '{p}' {' '.join(rest)} }}" for n, p, *rest in models
    ]
    return "model_config_list {\n" + "\n".join(entries) + "\n}\n"
