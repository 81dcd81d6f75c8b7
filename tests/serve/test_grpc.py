"""With tensorflow-serving-api's own messages and stubs."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import tfhost
from support import needs
from support.serving import model_list, save_adder, serving, until

grpc = needs.module("grpc")
Queueing = needs.module("tfhost.serve.config").Queueing
Status = grpc.StatusCode
ADDER = "a d/é"


@pytest.fixture(scope="module")
def api(tf):
    modules = """classification get_model_metadata get_model_status inference model_management
        predict prediction_log regression"""
    found = {}
    for name in [f"{each}_pb2" for each in modules.split()] + [
        "prediction_service_pb2_grpc",
        "model_service_pb2_grpc",
    ]:
        found |= vars(needs.module(f"tensorflow_serving.apis.{name}"))
    return SimpleNamespace(**found)


def channel_to(server):
    return grpc.insecure_channel(server.grpc_target, [("grpc.enable_http_proxy", 0)])


@pytest.fixture(scope="module")
def channel(server):
    with channel_to(server) as opened:
        yield opened


@pytest.fixture(scope="module")
def stub(api, channel):
    return api.PredictionServiceStub(channel)


@pytest.fixture(scope="module")
def request_for(api, tf):
    def make(name, inputs, output_filter=(), **spec):
        tensors = {key: tf.make_tensor_proto(value) for key, value in inputs.items()}
        spec = {"name": name, **spec}
        return api.PredictRequest(model_spec=spec, inputs=tensors, output_filter=output_filter)

    return make


def refusal(call, request, status, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(request, **options)
    assert caught.value.code() == status, caught.value.details()
    return caught.value.details()


def example(x):
    return {"features": {"feature": {"x": {"float_list": {"value": [x]}}}}}


def test_predict(stub, request_for, tf):
    inputs = {"x": np.float32([[1, 1], [1, np.inf]]), "count": np.int64([3, 3])}
    response = stub.Predict(request_for("assorted", inputs))
    spec = response.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == (
        "assorted",
        1,
        "serving_default",
    )
    assert list(response.outputs["y"].float_val) == [-1, -1, -1, -np.inf]
    assert list(response.outputs["total"].int64_val) == [9, 9]
    assert tf.make_ndarray(response.outputs["y"]).shape == (2, 2)
    assert list(stub.Predict(request_for("assorted", inputs, ["total"])).outputs) == ["total"]


@pytest.mark.parametrize(
    ("signature", "key", "value", "output", "expected"),
    [
        ("echo", "text", [[b"\xff\0", b""]], "raw_bytes", [[b"\xff\0", b""]]),
        ("halves", "half", np.float16([1.5, 2]), "y", [1.5, 2]),
        ("halves", "half", np.float16(3), "same", 3),
        ("complex", "x", np.float32([[1, 2]]), "y", [[1 + 1j, 2 + 2j]]),
        ("inverse", "x", np.zeros((0, 2), np.float32), "y", []),
    ],
)
def test_types(stub, request_for, tf, signature, key, value, output, expected):
    response = stub.Predict(request_for("assorted", {key: value}, signature_name=signature))
    assert tf.make_ndarray(response.outputs[output]).tolist() == expected


def test_versions_and_labels(stub, request_for):
    for spec, version in ({}, 3), ({"version": {"value": 2}}, 2), ({"version_label": "st able"}, 2):
        response = stub.Predict(request_for(ADDER, {"x": [0.0]}, **spec))
        assert response.model_spec.version.value == response.outputs["y"].float_val[0] == version


def test_classify_regress_and_both(api, stub):
    classify = {"name": "half", "signature_name": "classify_x_to_y"}
    regress = {"name": "half", "signature_name": "regress_x_to_y"}
    given = {"example_list_with_context": {"examples": [example(2), {}], "context": example(8)}}
    classes = stub.Classify(api.ClassificationRequest(model_spec=classify, input=given)).result
    assert [each.classes[0].score for each in classes.classifications] == [3, 6]
    values = stub.Regress(api.RegressionRequest(model_spec=regress, input=given)).result
    assert [each.value for each in values.regressions] == [3, 6]

    tasks = [
        {"model_spec": classify, "method_name": "tensorflow/serving/classify"},
        {"model_spec": regress, "method_name": "tensorflow/serving/regress"},
    ]
    first, second = stub.MultiInference(api.MultiInferenceRequest(tasks=tasks, input=given)).results
    assert (first.classification_result, second.regression_result) == (classes, values)
    assert second.model_spec.version.value == 123

    empty = api.RegressionRequest(model_spec=regress)
    assert "no examples" in refusal(stub.Regress, empty, Status.INVALID_ARGUMENT)
    twice = api.MultiInferenceRequest(tasks=tasks[:1] * 2, input=given)
    assert "same signature" in refusal(stub.MultiInference, twice, Status.INVALID_ARGUMENT)
    other = api.MultiInferenceRequest(tasks=[{"model_spec": regress}], input=given)
    assert "method_name" in refusal(stub.MultiInference, other, Status.UNIMPLEMENTED)


def test_metadata_is_the_saved_models_own(api, stub, cases):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    request = api.GetModelMetadataRequest(model_spec={"name": "half2"})
    assert "signature_def" in refusal(stub.GetModelMetadata, request, Status.INVALID_ARGUMENT)
    request.metadata_field.append("signature_def")
    signatures = api.SignatureDefMap()
    assert stub.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    file = cases / "models/half-plus-two-tf2/saved_model/saved_model.pb"
    saved = dict(SavedModel.FromString(file.read_bytes()).meta_graphs[0].signature_def)
    del saved["__saved_model_init_op"]
    assert dict(signatures.signature_def) == saved


def test_status_and_health(api, channel):
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    models = api.ModelServiceStub(channel)
    response = models.GetModelStatus(api.GetModelStatusRequest(model_spec={"name": ADDER}))
    found = [(v.version, v.state, v.status.error_code) for v in response.model_version_status]
    assert found == [(3, api.ModelVersionStatus.AVAILABLE, 0), (2, 30, 0)]
    refusal(models.GetModelStatus, api.GetModelStatusRequest(), Status.INVALID_ARGUMENT)
    health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING


def test_errors(stub, channel, request_for):
    def refused(status, *args, **spec):
        return refusal(stub.Predict, request_for(*args, **spec), status)

    x, invalid = {"x": [1.0]}, Status.INVALID_ARGUMENT
    assert "no model 'none'" in refused(Status.NOT_FOUND, "none", x)
    assert "no version 7" in refused(Status.NOT_FOUND, "half", x, version={"value": 7})
    assert "no signature" in refused(Status.FAILED_PRECONDITION, "half", x, signature_name="s")
    assert "input 'x' needs float32, and was given int32" in refused(invalid, "half", {"x": [1]})
    assert "no input 'éé" in refused(invalid, "half", {"é" * 50_000: [1.0]})
    assert "no output 'z'" in refused(invalid, "half", x, ["z"])
    assert "larger than max" in refused(
        Status.RESOURCE_EXHAUSTED, "half", {"x": np.ones(600_000, np.float32)}
    )

    request = request_for("half", x)
    request.inputs["x"].tensor_shape.dim[0].size = 1 << 40
    assert "the limit is 2,000,000" in refusal(stub.Predict, request, Status.RESOURCE_EXHAUSTED)
    request.inputs["x"].tensor_shape.dim[0].size = 3
    request.inputs["x"].tensor_content = b"short"
    assert "input 'x'" in refusal(stub.Predict, request, invalid)
    request.inputs["x"].dtype = 20
    assert "input 'x'" in refusal(stub.Predict, request, invalid)
    raw = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
    assert "not a valid message" in refusal(raw, b"\xff" * 20, invalid)


def test_a_deadline_stops_the_run(stub, request_for):
    """The runs would take an hour, and there are more of them than the model has threads."""
    endless = request_for("assorted", {"steps": 1}, signature_name="spin")
    for _ in range(2):
        calls = [stub.Predict.future(endless, timeout=0.3) for _ in range(64)]
        assert {call.code() for call in calls} == {Status.DEADLINE_EXCEEDED}
    quick = request_for("assorted", {"text": "a"}, signature_name="echo")
    assert stub.Predict(quick, timeout=100).outputs["plain"].string_val == [b"a"]


def test_a_run_stops_when_its_client_hangs_up(server, stub, request_for):
    """The runs have no deadline, and take up all of the model's threads."""
    runs = 'tfhost_batch_requests_count{model="assorted"}'
    started = server.metric(runs)
    endless = request_for("assorted", {"steps": 1}, signature_name="spin")
    calls = [stub.Predict.future(endless) for _ in range(Queueing().threads)]
    until(lambda: server.metric(runs) == started + len(calls))
    for call in calls:
        call.cancel()
    quick = request_for("assorted", {"text": "a"}, signature_name="echo")
    assert stub.Predict(quick, timeout=100).outputs["plain"].string_val == [b"a"]


def test_reloading_is_off_by_default(api, channel):
    reload = api.ModelServiceStub(channel).HandleReloadConfigRequest
    message = refusal(reload, api.ReloadConfigRequest(), Status.PERMISSION_DENIED)
    assert "--enable_reload_config" in message


def test_reloading_and_warm_up_files(api, request_for, tmp_path):
    def with_warm_up(version, inputs):
        staged = save_adder(tmp_path / "staged", version)
        (staged / "assets.extra").mkdir()
        record = api.PredictionLog(predict_log={"request": request_for("any", inputs)})
        with tfhost.tfrecord.Writer(staged / "assets.extra/tf_serving_warmup_requests") as writer:
            for _ in range(3):
                writer.write(record.SerializeToString())
        shutil.move(staged, tmp_path / f"new/{version}")

    def config(**paths):
        listed = [{"name": name, "base_path": str(path)} for name, path in paths.items()]
        return api.ReloadConfigRequest(config={"model_config_list": {"config": listed}})

    (tmp_path / "new").mkdir()
    with_warm_up(1, {"x": [0.0]})
    (tmp_path / "config").write_text(model_list(("old", save_adder(tmp_path / "old", 5))))
    flags = [f"--model_config_file={tmp_path}/config", "--enable_reload_config"]
    with serving(*flags) as server, channel_to(server) as channel:
        reload = api.ModelServiceStub(channel).HandleReloadConfigRequest
        assert reload(config(new=tmp_path / "new")).status.error_code == 0
        assert server.metric('tfhost_batch_requests_count{model="new"}') == 3
        assert server.post("new:predict", {"inputs": [0]}) == {"outputs": [1]}
        server.get("/v1/models/old", 404)

        with_warm_up(2, {"wrong": [0.0]})
        until(lambda: server.states("new") == {2: "END", 1: "AVAILABLE"})
        assert "tf_serving_warmup_requests, request 1: the signature has no input" in server.output

        assert "model 'new'" in refusal(reload, config(new=tmp_path / "absent"), Status.NOT_FOUND)
        assert server.post("new:predict", {"inputs": [0]}) == {"outputs": [1]}
        refusal(reload, api.ReloadConfigRequest(), Status.INVALID_ARGUMENT)
