import gzip
import json
import math
import socket
import subprocess

import pytest

ADDER = "a%20d%2F%C3%A9"
OK = {"error_code": "OK", "error_message": ""}


@pytest.mark.parametrize("model", ["half", "half/versions/123", "half2"])
def test_rows_and_columns(server, model):
    rows = {"instances": [1.0, 2.0, 5.0]}
    assert server.post(f"{model}:predict", rows) == {"predictions": [2.5, 3.0, 4.5]}
    assert server.post(f"{model}:predict", {"instances": [{"x": 2}]}) == {"predictions": [3.0]}
    assert server.post(f"{model}:PREDICT", {"inputs": [4]}) == {"outputs": [4.0]}
    assert server.post(f"{model}:predict", {"inputs": {"x": [0]}}) == {"outputs": [2.0]}


def test_several_inputs_and_outputs(server):
    rows = [{"x": [0.1, 2], "count": 3}, {"x": [3, 4], "count": 2**31}]
    assert server.post("assorted:predict", {"instances": rows})["predictions"] == [
        {"y": [-0.1, -2], "total": 9},
        {"y": [-3, -4], "total": 2**62},
    ]
    columns = {"inputs": {"x": [[1, 2]], "count": [1, 2]}}
    assert server.post("assorted:predict", columns)["outputs"] == {"y": [[-1, -2]], "total": [1, 4]}


def call(server, signature, form, value, status=200):
    return server.post("assorted:predict", {"signature_name": signature, form: value}, status)


def test_strings_and_base64(server):
    text = '<é> "' + "[" * 300
    rows = call(server, "echo", "instances", [text, {"b64": "/wA="}])["predictions"]
    assert rows[0]["plain"] == text
    assert rows[1] == {"plain": {"b64": "/wA="}, "raw_bytes": {"b64": "/wA="}}
    scalar = call(server, "echo", "inputs", "a")["outputs"]
    assert scalar == {"plain": "a", "raw_bytes": {"b64": "YQ=="}}


def test_nan_and_infinity_are_bare_tokens(server):
    rows = call(server, "inverse", "instances", [[math.nan, 0], [-math.inf, -0.0]])["predictions"]
    assert json.dumps(rows) == "[[NaN, Infinity], [-0.0, -Infinity]]"


def test_narrow_floats(server):
    assert call(server, "halves", "inputs", 1.5)["outputs"] == {"y": 1.5, "same": 1.5}
    assert call(server, "halves", "instances", [2])["predictions"] == [{"y": 2, "same": 2}]


def test_classify_and_regress(server):
    body = {"signature_name": "classify_x_to_y", "examples": [{"x": 20.0}, {"x": 2}]}
    assert server.post("half:classify", body) == {"results": [[["", 12]], [["", 3]]]}
    body = {"signature_name": "regress_x_to_y", "context": {"x": 4}, "examples": [{"x": 80}, {}]}
    assert server.post("half:regress", body) == {"results": [42, 4]}
    assert "no output 'classes' or 'scores'" in server.post("half:classify", body, 400)


def test_a_context_counts_once_for_each_example(server):
    body = {"signature_name": "regress_x_to_y", "examples": [{"x": 1}] * 1000}
    error = server.post("half:regress", {**body, "context": {"unused": "a" * 10_000}}, 413)
    assert "the limit is 2,000,000" in error


def test_versions_and_labels(server):
    def added(version, status=200):
        return server.post(f"{ADDER}{version}:predict", {"inputs": [0]}, status)

    assert added("") == added("/versions/3") == {"outputs": [3]}
    assert added("/versions/2") == added("/labels/st%20able") == {"outputs": [2]}
    assert "no version 1 loaded; it has: 2, 3" in added("/versions/1", 404)
    assert "no version label 'canary'" in added("/labels/canary", 400)


def test_status(server):
    three, two = ({"version": v, "state": "AVAILABLE", "status": OK} for v in "32")
    assert server.get(f"/v1/models/{ADDER}") == {"model_version_status": [three, two]}
    assert server.get(f"/V1/Models/{ADDER}/labels/st%20able") == {"model_version_status": [two]}
    assert "no version 9" in server.get(f"/v1/models/{ADDER}/versions/9", 404)
    listed = server.get("/v1/models")["models"]
    assert listed[3] == {"name": "a d/é", "model_version_status": [three, two]}


def test_metadata(server):
    body = server.get("/v1/models/half2/metadata")
    assert body["model_spec"] == {"name": "half2", "signature_name": "", "version": "1"}
    signature = body["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert signature["method_name"] == "tensorflow/serving/predict"
    assert signature["inputs"]["x"] == {
        "dtype": "DT_FLOAT",
        "tensor_shape": {"dim": [{"size": "1", "name": ""}], "unknown_rank": False},
        "name": "serving_default_x:0",
    }


def test_health_and_metrics(server):
    assert server.get("/health/live") == {"live": True}
    assert server.get("/health/ready") == {"ready": True}
    series = 'tfhost_requests_total{method="predict",model="half",protocol="rest",status="OK"}'
    before = server.metric(series)
    server.post("half:predict", {"inputs": [1]})
    server.post("made-up:predict", {"inputs": [1]}, 404)
    assert server.metric(series) == before + 1
    assert server.metric('tfhost_model_version{model="half",version="123"}') == 1
    assert "made-up" not in server.get("/monitoring/prometheus/metrics")


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v1/foo", 400),
        ("POST", "/v1/models", 400),
        ("GET", "/v1/models/half:predict", 400),
        ("POST", "/v1/models/half/metadata", 400),
        ("POST", "/v1/models/half/versions/x:predict", 400),
        ("POST", f"/v1/models/half/versions/{2**64}:predict", 400),
        ("POST", "/v1/models/half/versions/1/labels/a:predict", 400),
        ("DELETE", "/v1/models/half", 400),
        ("GET", "/v1/models/%FF%00", 404),
        ("GET", "/index", 404),
    ],
)
def test_wrong_routes(server, method, path, status):
    found, body = server.request(method, path)
    assert (found, list(body)) == (status, ["error"])


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("", 400, "not valid JSON"),
        (b"\xff\xfe\xfd", 400, "not valid JSON"),
        ("[1]", 400, "must be a JSON object"),
        ({}, 400, "exactly one of"),
        ({"instances": [1], "inputs": [1]}, 400, "exactly one of"),
        ({"examples": [{}]}, 400, "needs 'instances' or 'inputs'"),
        ({"instances": []}, 400, "at least one"),
        ({"inputs": {"x": [[1, 2]]}}, 400, "input 'count'"),
        ({"inputs": {"x": [[1]], "count": [1]}}, 400, "input 'x' needs shape [?, 2]"),
        ({"inputs": {"x": [["a", "b"]], "count": [1]}}, 400, "input 'x'"),
        ({"inputs": {"x": [[1, 2]], "count": [1.5]}}, 400, "input 'count'"),
        ({"inputs": {"x": [[1, 2]], "count": [10**400]}}, 400, "input 'count'"),
        ({"inputs": {"x": [[1, None]], "count": [1]}}, 400, "input 'x'"),
        ({"inputs": {"\ud800" * 9999: 1}}, 400, "no input"),
        ({"inputs": 1, "signature_name": 1}, 400, "must be a string"),
        ({"inputs": 1, "signature_name": "none"}, 400, "no signature 'none'; it has: 'complex'"),
        ({"instances": [[[[0] * 3] * 20] * 20], "signature_name": "total"}, 400, "send 'inputs'"),
        ({"inputs": [[1, 2]], "signature_name": "complex"}, 501, "use gRPC"),
        ('{"inputs": ' + "[" * 1_000_000, 400, "nested more than 100 deep"),
        ('{"inputs": ' + '{"a":' * 101 + "1" + "}" * 102, 400, "nested more than 100 deep"),
        ('{"inputs": ["' + '\\"[' * 600_000, 400, "not valid JSON"),
        ('{"inputs": [' + "[]," * 600_000 + "[]]}", 413, "more than 125,000 values"),
        ('{"inputs": "' + "a" * 3_000_000 + '"}', 413, "larger than 2,000,000 bytes"),
    ],
    ids=lambda value: ascii(str(value)[:40]),
)
def test_bad_bodies(server, body, status, message):
    error = server.post("assorted:predict", body, status)
    assert message in error
    assert len(error) < 3000


def test_compressed_and_chunked_bodies(server):
    zipped = {"Content-Encoding": "gzip"}
    body = b'{"inputs": [2]}'
    assert server.post("half:predict", gzip.compress(body), headers=zipped) == {"outputs": [3]}
    assert server.post("half:predict", iter([body[:5], body[5:]])) == {"outputs": [3]}
    assert "larger than" in server.post("half:predict", gzip.compress(b" " * 10**7), 413, zipped)
    assert "larger than" in server.post("half:predict", iter([b" " * 10**6] * 3), 413)
    assert server.request("POST", "/v1/models/half:predict", body, zipped)[0] == 400


def test_what_is_not_http_is_refused(server):
    with socket.create_connection(("127.0.0.1", server.rest_port)) as connection:
        connection.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert b" 400 " in connection.recv(100)


def test_cors(server):
    connection = server.connect()
    connection.request("OPTIONS", "/v1/models/half:predict")
    response = connection.getresponse()
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, "*")
    connection.close()


def test_the_commands_that_it_prints_work(server):
    commands = [line for line in server.output.splitlines() if "curl " in line]
    assert sum("/assorted:" in command for command in commands) == 12
    assert any(command.startswith("python3") for command in commands)
    for command in commands:
        if '"spin"' not in command and '"complex"' not in command:
            done = subprocess.run(f"{command} --noproxy '*'", shell=True, capture_output=True)
            assert list(json.loads(done.stdout)) == ["outputs"], (command, done.stdout)


def test_a_flag_that_does_not_apply_earns_a_notice(server):
    assert "--per_process_gpu_memory_fraction does not apply" in server.output
