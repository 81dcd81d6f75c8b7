import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfhost
from support import needs, servers
from support.builder import Builder
from support.processes import resident_bytes
from support.serving import answer_on, model_list, save, save_adder, serving, until
from tfhost.errors import NotFoundError
from tfhost.graph import dtypes, make_node
from tfhost.graph.meta_graph import encode_meta_graph
from tfhost.graph.model import ModelDef, Restore, SignatureDef, TensorInfo
from tfhost.graph.protos.model_pb2 import SavedModel

POLL = "--file_system_poll_wait_seconds=0.05"


def added(server, model="m"):
    return server.post(f"{model}:predict", {"inputs": [0]})["outputs"][0]


def test_fifty_swaps_under_sixteen_clients_lose_no_request_and_no_memory(tmp_path):
    weights = 8 << 20
    save_adder(tmp_path / "m/1", 1, weights // 4)
    done = threading.Event()

    def client():
        connection, seen = server.connect(), []
        while not done.wait(0.05):
            connection.request("POST", "/v1/models/m:predict", json.dumps({"inputs": [0]}))
            status, body = answer_on(connection)
            assert status == 200, body
            seen += body["outputs"]
        connection.close()
        return seen

    with serving(tmp_path / "m", POLL) as server, ThreadPoolExecutor(16) as pool:
        clients, memory = [pool.submit(client) for _ in range(16)], []
        try:
            for version in range(2, 52):
                save_adder(tmp_path / "staged", version, weights // 4).rename(
                    tmp_path / f"m/{version}"
                )
                until(lambda v=version: server.states("m")[v - 1] == "END")
                memory.append(resident_bytes(server.process.pid))
                shutil.rmtree(tmp_path / f"m/{version - 1}")
        finally:
            done.set()
        for each in clients:
            assert each.result() == sorted(each.result())
            assert len(set(each.result())) > 1
        assert added(server) == 51
        assert min(memory[-5:]) < min(memory[5:10]) + weights
        assert len(server.states("m")) == 11


def test_a_broken_or_half_uploaded_version_waits_while_the_old_one_serves(tmp_path):
    def failure(version):
        until(lambda: server.states("m").get(version) == "END")
        status = server.get(f"/v1/models/m/versions/{version}")["model_version_status"][0]["status"]
        assert added(server) == 1
        return status["error_code"], status["error_message"]

    base = tmp_path / "m"
    save_adder(base / "1", 1)
    (base / "2").mkdir()
    (base / "2/saved_model.pb").write_bytes(b"\x08\x01\x12\xff")
    with serving("--model_name=m", f"--model_base_path={base}", POLL) as server:
        assert failure(2)[0] == "DATA_LOSS"

        b = Builder()
        x = b.input("x", [None])
        y = b.Identity(x, name="y")
        b.nodes["y"] = make_node("NoSuchOp", "y", [x])
        save(tmp_path / "staged", b, serving_default=({"x": x}, {"y": y})).rename(base / "3")
        assert failure(3)[0] == "UNIMPLEMENTED"

        whole = needs.cases() / "models/half-plus-two-tf2/saved_model"
        shutil.copytree(whole, tmp_path / "part", ignore=shutil.ignore_patterns("*.data-*"))
        (tmp_path / "part").rename(base / "4")
        assert "variables" in failure(4)[1]
        shutil.copytree(whole / "variables", base / "4/variables", dirs_exist_ok=True)
        until(lambda: server.states("m")[1] == "END")
        assert added(server) == 2

        # A rollback, and then a store that has lost everything.
        (base / "4").rename(tmp_path / "withdrawn")
        until(lambda: added(server) == 1)
        base.rename(tmp_path / "gone")
        until(lambda: f"m: {base}: there is no such" in server.output)
        assert added(server) == 1


def test_an_upload_that_loads_before_it_is_whole_is_loaded_again(tmp_path):
    b = Builder()
    path = b.input("path", [], "string")
    words = b.variable("words", dtype="string")
    b.AssignVariableOp(words, b.ReadFile(path), name="init")
    outputs = {"y": TensorInfo(b.ReadVariableOp(words, dtype="string"), dtypes.string)}
    (tmp_path / "words.txt").write_text("one")
    model = ModelDef(
        b.graph(),
        {"serving_default": SignatureDef({}, outputs)},
        init_targets=("init",),
        assets={path: f"{tmp_path}/words.txt"},
    )
    tfhost.default_host().save_graph(model.as_graph(), tmp_path / "m/1")

    def served():
        return server.post("m:predict", {"inputs": {}})["outputs"]

    with serving(tmp_path / "m", POLL) as server:
        assert served() == "one"
        (tmp_path / "m/1/assets/words.txt").write_text("one two")
        until(lambda: served() == "one two")
        (tmp_path / "m/1/saved_model.pb").write_bytes(b"")
        until(lambda: "the file is empty" in server.output)
        assert served() == "one two"


def test_tables_without_their_checkpoint_are_not_loaded(host, tmp_path):
    b = Builder()
    prefix = b.input("prefix", [], "string")
    keys = b.RestoreV2(prefix, ["keys"], [""], dtypes=["int64"])
    table = b.MutableHashTableV2(key_dtype="int64", value_dtype="int64")
    b.LookupTableImportV2(table, keys, keys, name="restore")
    model = ModelDef(b.graph(), restore=Restore("restore", prefix, ""))
    saved = SavedModel(meta_graphs=[encode_meta_graph(model, {})])
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    with pytest.raises(NotFoundError, match="variables are missing"):
        host.load_model(tmp_path)


def test_it_waits_for_a_first_version_and_tries_a_failure_a_limited_number_of_times(tmp_path):
    flags = ["--max_num_load_retries=2", "--load_retry_interval_micros=1", POLL]
    with serving(f"--model_base_path={tmp_path}/m", *flags) as server:
        assert server.get("/health/ready", 503) == {"ready": False}
        assert "no version loaded" in server.post("default:predict", {"inputs": [0]}, 404)
        (tmp_path / "m/7").mkdir(parents=True)
        until(lambda: server.output.count("version 7 cannot be loaded") == 3)
        save_adder(tmp_path / "staged", 6).rename(tmp_path / "m/6")
        until(lambda: server.request("GET", "/health/ready")[0] == 200)
        assert server.metric('tfhost_model_loads_total{model="default",outcome="failed"}') == 3


def test_the_config_file_is_followed(tmp_path):
    def configure(*versions, label):
        policy = f"model_version_policy {{ specific {{ versions: {list(versions)} }} }}"
        labels = f"version_labels {{ key: 'stable' value: {label} }}"
        text = model_list(("m", tmp_path / "m", policy, labels))
        config.write_text(text, "utf-16")

    for version in (1, 2, 3):
        save_adder(tmp_path / f"m/{version}", version)
    config = tmp_path / "models.config"
    configure(1, 3, label=1)
    flags = [f"--model_config_file={config}", "--model_config_file_poll_wait_seconds=0.05", POLL]
    with serving(*flags) as server:
        assert (added(server), added(server, "m/labels/stable")) == (3, 1)
        configure(2, 4, label=4)
        until(lambda: server.states("m")[3] == "END")
        assert (added(server), added(server, "m/labels/stable")) == (2, 1)
        save_adder(tmp_path / "staged", 4).rename(tmp_path / "m/4")
        until(lambda: added(server, "m/labels/stable") == 4)

        config.write_text("model_config_list { config { nam: 'm' } }")
        until(lambda: 'no field named "nam"' in server.output)
        assert added(server) == 4


def test_a_model_on_s3_and_its_next_version(tmp_path):
    def upload(version):
        for file in save_adder(tmp_path / str(version), version).rglob("*"):
            if file.is_file():
                store.put(f"m/{file.relative_to(tmp_path)}", file.read_bytes())

    needs.module("s3fs")
    with servers.s3() as store:
        upload(1)
        flags = ["--model_name=m", f"--model_base_path={store.uri('m')}"]
        with serving(*flags, env=store.environment) as server:
            assert added(server) == 1
            upload(2)
            until(lambda: added(server) == 2)


def test_a_frozen_graph_needs_no_flag(cases):
    folder = cases / "models/dense-mnist"
    model = folder / json.loads((folder / "case.json").read_text())["model"]
    (inputs,), (expected,) = (np.load(folder / f).values() for f in ("inputs.npz", "expected.npz"))
    with serving(model) as server:
        body = server.post(f"{model.stem}:predict", {"instances": inputs.tolist()})
    np.testing.assert_allclose(body["predictions"], expected, rtol=1e-4, atol=1e-6)
