"""Queues, batches, deadlines, crashes and the way out."""

import asyncio
import contextlib
import json
import math
import resource
import select
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from types import SimpleNamespace

import numpy as np
import pytest

from support import needs
from support.builder import Builder
from support.faulty import faulty_kernel, faulty_pass
from support.servers import port_of_our_own
from support.serving import answer_on, model_list, save, save_adder, serving, until

WAIT, CRASH = 7, 13


@pytest.fixture
def gated(tmp_path):
    """Flags for a model whose kernel, given WAIT, makes the file `entered` and waits for `open`."""
    (tmp_path / "plugins").mkdir()
    wait = f'fclose(fopen("{tmp_path}/entered", "w"));'
    wait += f'while (access("{tmp_path}/open", F_OK)) usleep(999);'
    fault = f"if (x[0] == {WAIT}) {{ {wait} }} if (x[0] == {CRASH}) abort()"
    faulty_kernel(tmp_path / "plugins/libgate.so", fault)
    b = Builder()
    x = b.input("x", [None])
    save(tmp_path / "m", b, serving_default=({"x": x}, {"y": b.Relu(x)}))
    return tmp_path / "m", ["--plugin-dir", tmp_path / "plugins"]


def predict(server, x):
    return server.request("POST", "/v1/models/m:predict", {"inputs": [x]})


def in_flight(server, count):
    until(lambda: server.metric("tfhost_requests_in_flight") == count)


def test_a_full_queue_refuses_and_sigterm_drains(gated, tmp_path):
    model, before = gated
    config = tmp_path / "batching"
    sizes = {"max_batch_size": 2, "max_enqueued_batches": 1, "num_batch_threads": 1}
    config.write_text("".join(f"{name} {{ value: {n} }}\n" for name, n in sizes.items()))
    flags = ["--enable_batching", model, f"--batching_parameters_file={config}"]
    with (
        serving(*flags, "--rest_api_timeout_in_ms=0", before=before) as server,
        ThreadPoolExecutor(3) as pool,
    ):
        answers = [pool.submit(predict, server, WAIT)]
        until((tmp_path / "entered").exists)
        answers += [pool.submit(predict, server, x) for x in (1, 2)]
        in_flight(server, 3)
        until(lambda: (answer := predict(server, 3))[0] == 503 and "is full" in answer[1]["error"])

        body, uploading = b'{"inputs": [4]}', server.connect()
        uploading.putrequest("POST", "/v1/models/m:predict")
        uploading.putheader("Content-Length", len(body))
        uploading.endheaders(body[:5])
        in_flight(server, 4)
        server.process.terminate()
        until(lambda: not accepts(server.rest_port))
        (tmp_path / "open").touch()
        assert [each.result() for each in answers] == [
            (200, {"outputs": [x]}) for x in (WAIT, 1, 2)
        ]
        uploading.send(body[5:])
        assert answer_on(uploading) == (200, {"outputs": [4]})
        assert server.process.wait(120) == 0


def test_draining_waits_for_the_next_request_on_an_open_connection(monkeypatch):
    listeners, web = needs.module("tfhost.serve.listeners"), needs.module("aiohttp.web")
    monkeypatch.setattr(listeners, "QUIET_SECONDS", 120)
    monkeypatch.setattr(listeners, "DRAIN_SECONDS", 120)

    async def handle(_):
        return web.Response(text=f"draining: {api.is_draining}")

    def client():
        with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request("GET", "/")
            answer_on(connection)
            answered.set()
            until(lambda: not accepts(port))
            time.sleep(0.1)
            connection.request("GET", "/")
            return answer_on(connection)

    async def run():
        async with listeners.rest_port(api, "127.0.0.1", port, None):
            answer = asyncio.create_task(asyncio.to_thread(client))
            await asyncio.to_thread(answered.wait, 120)
        return await answer

    api = SimpleNamespace(handle=handle, admission=SimpleNamespace(in_flight=0), is_draining=False)
    answered = threading.Event()
    with port_of_our_own() as port:
        assert asyncio.run(run()) == (200, "draining: True")


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_with_isolate_a_crash_fails_only_its_request(gated):
    model, before = gated
    with serving(model, before=[*before, "--isolate"]) as server:
        status, body = predict(server, CRASH)
        assert status == 500
        assert "libgate.so: crashed" in body["error"]
        assert predict(server, 1) == (200, {"outputs": [1]})


def test_a_graph_plugins_pass_runs_before_the_first_request(tmp_path):
    (tmp_path / "plugins").mkdir()
    faulty_pass(tmp_path / "plugins/libpass.so", edit=f'(void)!symlink(".", "{tmp_path}/ran")')
    model = save_adder(tmp_path / "m", 1)
    with serving(model, before=["--plugin-dir", tmp_path / "plugins"]) as server:
        assert (tmp_path / "ran").exists()
        assert predict(server, 1) == (200, {"outputs": [2]})


def test_a_second_signal_of_either_kind_ends_the_drain(gated, tmp_path):
    model, before = gated
    with serving(model, before=before, status=-signal.SIGTERM) as server:
        connection = server.connect()
        connection.request("POST", "/v1/models/m:predict", json.dumps({"inputs": [WAIT]}))
        until((tmp_path / "entered").exists)
        server.process.send_signal(signal.SIGINT)
        until(lambda: "stopping" in server.output)
    connection.close()


def test_a_late_answer_is_504(gated, tmp_path):
    model, before = gated
    with serving(model, "--rest_api_timeout_in_ms", "200", before=before) as server:
        assert predict(server, WAIT)[0] == 504
        (tmp_path / "open").touch()


def batching(root, timeout_micros):
    b = Builder()
    ids = b.input("ids", [None, None], "int32")
    rows = b.Add(b.ZerosLike(ids), b.GatherV2(b.Shape(ids), 0, 0))
    counter = b.variable("counter")
    assign = b.AssignVariableOp(counter, 0.0, name="assign")
    lookup = {"y": b.GatherV2(np.float32([5, 6, 7]), ids, 0), "rows": rows}
    save(
        root / "m",
        b,
        serving_default=({"ids": ids}, lookup),
        labels=({"ids": ids}, {"rows": rows, "labels": b.Identity(np.int32([1, 2, 3, 4]))}),
        effect=({"ids": ids}, {"rows": b.Identity(rows, controls=[assign])}),
    )
    (root / "batching").write_text(
        f"max_batch_size {{ value: 4 }} batch_timeout_micros {{ value: {timeout_micros} }}\n"
        "allowed_batch_sizes: 2 allowed_batch_sizes: 4 pad_variable_length_inputs: true"
    )
    flags = ["--enable_batching=true", f"--batching_parameters_file={root}/batching"]
    return serving(root / "m", *flags)


@pytest.fixture(scope="module")
def batcher(tmp_path_factory):
    """Nothing runs until four rows wait."""
    with batching(tmp_path_factory.mktemp("batcher"), timeout_micros=10**9) as server:
        yield server


def together(server, *requests, signature=""):
    """Sends them all before it reads any answer."""
    connections = [server.connect() for _ in requests]
    for connection, ids in zip(connections, requests, strict=True):
        body = json.dumps({"inputs": ids, "signature_name": signature})
        connection.request("POST", "/v1/models/m:predict", body)
    answers = [answer_on(connection)[1] for connection in connections]
    for connection in connections:
        connection.close()
    return [answer.get("outputs") or answer["error"] for answer in answers]


def test_requests_run_as_one_batch(batcher):
    assert together(batcher, [[0]], [[1], [2]], [[1]]) == [
        {"y": [[5]], "rows": [[4]]},
        {"y": [[6], [7]], "rows": [[4], [4]]},
        {"y": [[6]], "rows": [[4]]},
    ]


def test_a_bad_request_fails_alone(batcher):
    first, bad, last = together(batcher, [[0]], [[1], [99]], [[2]])
    assert (first["y"], last["y"]) == ([[5]], [[7]])
    assert "99" in bad


def test_a_request_without_a_deadline_cannot_use_up_its_neighbours_time():
    module, config = needs.module("tfhost.serve.scheduler"), needs.module("tfhost.serve.config")
    deadlines, soon = [], time.monotonic() + 10_000

    def run_together(requests, _, deadline):
        deadlines.append(deadline)
        return requests

    async def run():
        endpoint = SimpleNamespace(rows_of=lambda _: 1, run_together=run_together)
        scheduler = module.Scheduler(config.Queueing(2, batch_timeout=120), lambda _: None)
        with contextlib.closing(scheduler):
            feeds = {"x": np.zeros(1)}
            await asyncio.gather(*[scheduler.submit(endpoint, feeds, t) for t in (math.inf, soon)])

    asyncio.run(run())
    assert deadlines == [pytest.approx(soon - 5000, abs=500)]


def test_other_shapes_wait_apart(batcher):
    requests = [[0]], [[0, 1]] * 3, [[0]] * 5, [[0]] * 3, [[0, 1]]
    rows = [answer["rows"] for answer in together(batcher, *requests)]
    assert rows == [[[4]], [[4, 4]] * 3, [[5]] * 5, [[4]] * 3, [[4, 4]]]


def test_a_batch_that_times_out_is_padded_to_an_allowed_size(tmp_path):
    with batching(tmp_path, timeout_micros=1000) as server:
        assert together(server, [[0]])[0]["rows"] == [[2]]
        assert together(server, [[0, 1]] * 3)[0]["rows"] == [[4, 4]] * 3


def test_an_output_without_rows_is_not_split(batcher):
    """The first batch has as many rows as there are labels."""
    for answer in together(batcher, [[0]] * 2, [[0]] * 2, signature="labels"):
        assert answer == {"rows": [[2], [2]], "labels": [1, 2, 3, 4]}


def test_a_signature_with_effects_is_not_batched(batcher):
    assert together(batcher, [[0]], [[0]], signature="effect") == [[[1]], [[1]]]


def test_bodies_of_the_worst_kinds_are_refused_under_a_memory_cap(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    limit = 64 << 20
    (tmp_path / "config").write_text(model_list(("m", save_adder(tmp_path / "m", 1))))
    one_thread = {"OPENBLAS_NUM_THREADS": "1"}
    flags = [f"--model_config_file={tmp_path}/config", "--rest_api_timeout_in_ms=0"]
    with serving(*flags, env=one_thread, preexec_fn=cap) as server:
        for piece, status in (b"[", 400), (b"[],", 413), (b"0,", 413), (b"x", 400):
            server.post("m:predict", b"[" + piece * ((limit - 1) // len(piece)), status)
        # As an array of NumPy's strings, these would take 100 GB.
        strings = {"instances": ["a" * 10**6] + [0] * 25_000}
        assert "input 'x': it needs float32" in server.post("m:predict", strings, 400)
        server.post("m:predict", None, 413, {"Content-Length": str(1 << 40)})

        # Uploads that never finish may hold only so much.
        uploads = [server.connect() for _ in range(5)]
        for upload in uploads:
            upload.putrequest("POST", "/v1/models/m:predict")
            upload.putheader("Content-Length", limit)
            upload.endheaders(bytes(limit - 1))
        # The last two arrive at the same time, so either may be the one that is refused.
        answered = select.select([upload.sock for upload in uploads], [], [], 120)[0]
        assert next(answer_on(each) for each in uploads if each.sock in answered)[0] == 429
        for upload in uploads:
            upload.close()
        in_flight(server, 0)
        assert predict(server, 0) == (200, {"outputs": [1]})
