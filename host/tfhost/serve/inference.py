"""Serving's calls on one loaded version, from a request message to a response message."""

from __future__ import annotations

import math

import numpy as np

from tfhost.errors import Error, InvalidArgumentError, UnimplementedError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array
from tfhost.graph.meta_graph import encode_signature
from tfhost.graph.protos import serving_pb2 as pb
from tfhost.graph.protos.graph_pb2 import TensorProto
from tfhost.graph.tensors import decode_full_shape, decode_tensor, encode_tensor
from tfhost.serve.admission import Call, convert
from tfhost.serve.endpoint import Arrays, Endpoint
from tfhost.serve.servable import Servable

CLASSIFY, REGRESS = "tensorflow/serving/classify", "tensorflow/serving/regress"
# What a Python `bytes` takes beside its content, roughly.
_STRING_BYTES = 16


def spec_of(servable: Servable, endpoint: Endpoint | None = None) -> pb.ModelSpec:
    spec = pb.ModelSpec(name=servable.name, signature_name=endpoint.name if endpoint else "")
    spec.version.value = servable.version
    return spec


def size_of(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())


async def predict(servable: Servable, request: pb.PredictRequest, call: Call) -> pb.PredictResponse:
    endpoint = servable.endpoint(request.model_spec.signature_name)
    offered = endpoint.signature.outputs
    for key in request.output_filter:
        if key not in offered:
            known = ", ".join(map(repr, offered))
            raise InvalidArgumentError(f"the signature has no output {key!r}; it has: {known}")
    if len(set(request.output_filter)) < len(request.output_filter):
        raise InvalidArgumentError("the output_filter names an output twice")
    call.expand_to(sum(_declared_bytes(key, tensor) for key, tensor in request.inputs.items()))
    feeds = await convert(call.size, _decode_inputs, endpoint, request)
    outputs = await servable.scheduler.submit(endpoint, feeds, call.deadline)
    response = pb.PredictResponse(model_spec=spec_of(servable, endpoint))
    for key in request.output_filter or outputs:
        # Serving's clients read `float_val` and its kin.
        encode_tensor(outputs[key], response.outputs[key], offered[key].dtype, as_list=True)
    return response


def _declared_bytes(key: str, tensor: TensorProto) -> int:
    try:
        dtype = dtypes.from_number(tensor.dtype)
        count = math.prod(decode_full_shape(tensor.tensor_shape))
    except Error as error:
        raise InvalidArgumentError(f"input {key!r}: {error}") from None
    if dtype.is_handle or dtype.kind == "?":
        raise InvalidArgumentError(f"input {key!r}: a tensor of type {dtype} cannot be sent")
    if dtype is not dtypes.string:
        return count * dtype.numpy.itemsize
    repeats = max(0, count - len(tensor.string_val))
    return count * _STRING_BYTES + repeats * sum(map(len, tensor.string_val[-1:]))


def _decode_inputs(endpoint: Endpoint, request: pb.PredictRequest) -> Arrays:
    values = {}
    for key, tensor in request.inputs.items():
        info, given = endpoint.inputs.get(key), dtypes.from_number(tensor.dtype)
        if info and info.dtype and info.dtype is not given:
            raise InvalidArgumentError(f"input {key!r} needs {info.dtype}, and was given {given}")
        try:
            values[key] = decode_tensor(tensor)
        except Error as error:
            raise InvalidArgumentError(f"input {key!r}: {error}") from None
    return endpoint.inputs.convert(values)


async def classify(
    servable: Servable, request: pb.ExamplesRequest, call: Call
) -> pb.ClassificationResponse:
    endpoint = servable.endpoint(request.model_spec.signature_name)
    feeds = _example_feeds(endpoint, request.input, call)
    response = pb.ClassificationResponse(model_spec=spec_of(servable, endpoint))
    response.result.SetInParent()
    for row in await classifications(servable, endpoint, feeds, call):
        classes = response.result.classifications.add().classes
        for label, score in row:
            classes.add(label=label, score=score)
    return response


async def regress(
    servable: Servable, request: pb.ExamplesRequest, call: Call
) -> pb.RegressionResponse:
    endpoint = servable.endpoint(request.model_spec.signature_name)
    feeds = _example_feeds(endpoint, request.input, call)
    response = pb.RegressionResponse(model_spec=spec_of(servable, endpoint))
    for value in (await regressions(servable, endpoint, feeds, call)).tolist():
        response.result.regressions.add(value=value)
    return response


async def multi_inference(
    servable: Servable, request: pb.MultiInferenceRequest, call: Call
) -> pb.MultiInferenceResponse:
    if len({task.model_spec.name for task in request.tasks}) != 1:
        raise InvalidArgumentError("the request needs tasks that all name the same model")
    names = [servable.endpoint(task.model_spec.signature_name).name for task in request.tasks]
    if len(set(names)) < len(names):
        raise InvalidArgumentError("two tasks name the same signature")
    response = pb.MultiInferenceResponse()
    for task in request.tasks:
        single = pb.ExamplesRequest(model_spec=task.model_spec, input=request.input)
        if task.method_name == CLASSIFY:
            classes = await classify(servable, single, call)
            response.results.add(
                model_spec=classes.model_spec, classification_result=classes.result
            )
        elif task.method_name == REGRESS:
            values = await regress(servable, single, call)
            response.results.add(model_spec=values.model_spec, regression_result=values.result)
        else:
            raise UnimplementedError(
                f"a task's method_name must be {CLASSIFY} or {REGRESS}, not {task.method_name!r}"
            )
    return response


def _example_feeds(endpoint: Endpoint, given: pb.Input, call: Call) -> Arrays:
    listed = getattr(given, given.WhichOneof("kind") or "example_list")
    examples, context = listed.examples, listed.context
    if not examples:
        raise InvalidArgumentError("the request has no examples")
    if [info.dtype for info in endpoint.inputs.values()] != [dtypes.string]:
        raise InvalidArgumentError(
            f"the signature {endpoint.name!r} does not take one input of tf.Examples; use Predict"
        )
    call.expand_to(len(examples) * (_STRING_BYTES + len(context)))
    # Where two messages are joined, the features of the second win.
    records = np.array([context + example for example in examples], object)
    return endpoint.inputs.convert(dict.fromkeys(endpoint.inputs, records))


async def classifications(
    servable: Servable, endpoint: Endpoint, feeds: Arrays, call: Call
) -> list[list[tuple[str, np.float32]]]:
    """The label and score of each class, for each example."""
    outputs = await _run_examples(servable, endpoint, feeds, call, "classes", "scores")
    shapes = {array.shape for array in outputs.values()}
    shape = shapes.pop()
    if shapes or len(shape) != 2:
        raise InvalidArgumentError("'classes' and 'scores' must be [examples, classes] in shape")
    labels = outputs.get("classes", np.full(shape, b"", object))
    scores = outputs.get("scores", np.zeros(shape)).astype(np.float32)
    return [
        [(label.decode(errors="replace"), score) for label, score in zip(*row, strict=True)]
        for row in zip(labels, scores, strict=True)
    ]


async def regressions(servable: Servable, endpoint: Endpoint, feeds: Arrays, call: Call) -> Array:
    values = (await _run_examples(servable, endpoint, feeds, call, "outputs"))["outputs"]
    if values.shape[1:] not in ((), (1,)):
        raise InvalidArgumentError(
            f"'outputs' must have one value for each example, not the shape {list(values.shape)}"
        )
    return values.astype(np.float32).ravel()


async def _run_examples(
    servable: Servable, endpoint: Endpoint, feeds: Arrays, call: Call, *keys: str
) -> Arrays:
    """Those of the outputs `keys` that the signature has, with a row for each example."""
    offered = [key for key in keys if key in endpoint.signature.outputs]
    if not offered:
        wanted = " or ".join(map(repr, keys))
        raise InvalidArgumentError(f"the signature {endpoint.name!r} has no output {wanted}")
    outputs = await servable.scheduler.submit(endpoint, feeds, call.deadline)
    rows = next(iter(feeds.values())).shape[:1]
    for key in offered:
        if (outputs[key].dtype == object) != (key == "classes"):
            kind = "strings" if key == "classes" else "numbers"
            raise InvalidArgumentError(f"the output {key!r} must hold {kind}")
        if not rows or outputs[key].shape[:1] != rows:
            raise InvalidArgumentError(f"the output {key!r} does not have a row for each example")
    return {key: outputs[key] for key in offered}


def signature_defs(servable: Servable) -> pb.SignatureDefMap:
    signatures = pb.SignatureDefMap()
    for name, endpoint in servable.endpoints.items():
        encode_signature(endpoint.signature.definition, signatures.signature_def[name])
    return signatures
