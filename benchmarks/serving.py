"""`tfhost serve` against the same model in this process, and against TensorFlow behind aiohttp.

    python benchmarks/serving.py CASE_FOLDER [--clients 16] [--seconds 8] [--rounds 3]

Each request is the first row of the case's inputs. The clients share the machine with the server,
so their own processor time is shown. Every answer is checked. The contenders take turns, and the
best round of each counts.
"""

import argparse
import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import aiohttp
import grpc
import numpy as np

import tfhost
from tfhost.graph.protos import serving_pb2 as pb
from tfhost.graph.tensors import decode_tensor, encode_tensor

Arrays = dict[str, np.ndarray]
Send = Callable[[], Awaitable[Arrays]]

TENSORFLOW_SERVER = """
import asyncio, os, sys
from concurrent.futures import ThreadPoolExecutor
import orjson, tensorflow as tf
from aiohttp import web

model = tf.saved_model.load(sys.argv[1])
signature = model.signatures["serving_default"]
specs = signature.structured_input_signature[1]
threads = ThreadPoolExecutor(len(os.sched_getaffinity(0)))

def run(body):
    inputs = {k: tf.constant(v, specs[k].dtype) for k, v in orjson.loads(body)["inputs"].items()}
    outputs = {key: value.numpy() for key, value in signature(**inputs).items()}
    outputs = outputs if len(outputs) > 1 else outputs.popitem()[1]
    return orjson.dumps({"outputs": outputs}, option=orjson.OPT_SERIALIZE_NUMPY)

async def predict(request):
    body = await asyncio.get_running_loop().run_in_executor(threads, run, await request.read())
    return web.Response(body=body, content_type="application/json")

app = web.Application()
app.router.add_post("/v1/models/m:predict", predict)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]), print=None)
"""


class Result(NamedTuple):
    per_second: float
    p50: float
    p99: float
    client_ms: float


@contextlib.asynccontextmanager
async def rest_client(port: int, inputs: Arrays, keys: list[str]) -> AsyncIterator[Send]:
    body = json.dumps({"inputs": {key: value.tolist() for key, value in inputs.items()}})

    async def send() -> Arrays:
        async with session.post(f"http://127.0.0.1:{port}/v1/models/m:predict", data=body) as reply:
            outputs = (await reply.json())["outputs"]
        return outputs if len(keys) > 1 else {keys[0]: outputs}

    async with aiohttp.ClientSession() as session:
        yield send


@contextlib.asynccontextmanager
async def grpc_client(port: int, inputs: Arrays) -> AsyncIterator[Send]:
    request = pb.PredictRequest(model_spec={"name": "m"})
    for key, value in inputs.items():
        encode_tensor(value, request.inputs[key])

    async def send() -> Arrays:
        response = pb.PredictResponse.FromString(await predict(request.SerializeToString()))
        return {key: decode_tensor(tensor) for key, tensor in response.outputs.items()}

    async with grpc.aio.insecure_channel(
        f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]
    ) as channel:
        predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
        yield send


def check(outputs: Arrays, expected: Arrays) -> None:
    for key, wanted in expected.items():
        assert np.abs(outputs[key] - wanted).max() <= 1e-4 * np.abs(wanted).max(), key


async def load(send: Send, expected: Arrays, clients: int, seconds: float) -> Result:
    async def client(end: float) -> None:
        while (before := time.perf_counter()) < end:
            outputs = await send()
            latencies.append(time.perf_counter() - before)
            check(outputs, expected)

    for duration in 1, seconds:
        latencies: list[float] = []
        start, processor = time.perf_counter(), time.process_time()
        await asyncio.gather(*(client(start + duration) for _ in range(clients)))
    rate = len(latencies) / (time.perf_counter() - start)
    cost = (time.process_time() - processor) / len(latencies)
    return Result(rate, *np.percentile(latencies, [50, 99]) * 1e3, cost * 1e3)


def in_process(model: Path, inputs: Arrays, seconds: float) -> float:
    """The better of one caller on all cores, and a caller for each core."""

    def caller(end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            signature(**inputs)
            count += 1
        return count

    cores, rates = len(os.sched_getaffinity(0)), []
    for callers, threads in (1, cores), (cores, 1):
        signature = tfhost.Host().load_model(model, threads=threads).signatures["serving_default"]
        signature(**inputs)
        start = time.perf_counter()
        with ThreadPoolExecutor(callers) as pool:
            count = sum(pool.map(caller, [start + seconds / 2] * callers))
        rates.append(count / (time.perf_counter() - start))
    return max(rates)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(*command: object) -> Iterator[int]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *map(str, command)], **quiet) as process:
        try:
            yield process.pid
        finally:
            process.kill()


async def first_answer(send: Send, expected: Arrays) -> float:
    start = time.perf_counter()
    while time.perf_counter() < start + 120:
        with contextlib.suppress(aiohttp.ClientConnectionError):
            check(await send(), expected)
            return time.perf_counter() - start
        await asyncio.sleep(0.01)
    raise TimeoutError("the server did not start")


def peak_megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


async def compare(case: Path, clients: int, seconds: float, rounds: int) -> None:
    model = case / json.loads((case / "case.json").read_text())["model"]
    inputs, expected = (
        {key: value[:1] for key, value in np.load(case / name).items()}
        for name in ("inputs.npz", "expected.npz")
    )
    port, grpc_port = free_port(), free_port()
    ours = ["-m", "tfhost", "serve", model, "--model_name=m"]
    ours += [f"--rest_api_port={port}", f"--port={grpc_port}"]
    servers = {
        "TensorFlow": ["-c", TENSORFLOW_SERVER, model, port],
        "tfhost": ours,
        "tfhost, batching": [*ours, "--enable_batching"],
    }
    turns, spent, rates = defaultdict(list), defaultdict(list), []
    for _ in range(rounds):
        for name, command in servers.items():
            with running(*command) as process:
                async with rest_client(port, inputs, list(expected)) as send:
                    start = await first_answer(send, expected)
                    turns[name, "REST"].append(await load(send, expected, clients, seconds))
                if name != "TensorFlow":
                    async with grpc_client(grpc_port, inputs) as send:
                        turns[name, "gRPC"].append(await load(send, expected, clients, seconds))
                spent[name].append([start, peak_megabytes(process)])
        rates.append(in_process(model, inputs, seconds))
    results = {key: max(each) for key, each in turns.items()}
    costs = {name: np.min(each, axis=0) for name, each in spent.items()}
    direct, peer = max(rates), results["TensorFlow", "REST"].per_second

    print(f"in this process: {direct:.1f} requests/s")
    for (name, protocol), each in results.items():
        print(
            f"{name}, {protocol}: {each.per_second:.1f}/s, {each.per_second / direct:.2f}x "
            f"in-process, {each.per_second / peer:.2f}x TensorFlow; p50 {each.p50:.0f} ms, "
            f"p99 {each.p99:.0f} ms; the client takes {each.client_ms:.2f} ms a request"
        )
    for name, cost in costs.items():
        ratio = cost / costs["TensorFlow"]
        print(
            f"{name}: first answer after {cost[0]:.2f} s ({ratio[0]:.2f}x), "
            f"peak memory {cost[1]:.0f} MB ({ratio[1]:.2f}x)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", type=Path)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    asyncio.run(compare(options.case, options.clients, options.seconds, options.rounds))


if __name__ == "__main__":
    main()
