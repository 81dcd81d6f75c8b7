"""Made-up inputs for a signature: to warm it up, and to show a client how to call it."""

from __future__ import annotations

import base64
import io
import json
import math
import shlex
import wave
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import numpy as np

from tfhost.errors import Error, UnimplementedError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import DType
from tfhost.graph.features import Feature
from tfhost.optimize.verify.samples import shape_guesses, with_likely_shapes
from tfhost.serve.endpoint import Endpoint
from tfhost.serve.json_bodies import as_json
from tfhost.serve.servable import Servable

# A command with more values than this makes them with Python, in place of spelling them out.
_MAX_VALUES_SHOWN = 64
_IMAGE_DECODERS = {"DecodeImage", "DecodeJpeg", "DecodePng"}
# A black PNG of 16 by 16 pixels, which DecodeJpeg takes too.
_IMAGE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAABAAAAAQCAIAAACQkWg2"
    "AAAAEElEQVR42mNgGAWjYBTAAAADEAAB1y2EYwAAAABJRU5ErkJggg=="
)


def sample_inputs(endpoint: Endpoint) -> dict[str, Any]:
    """One row: arrays that repeat a value, or for an input of tf.Examples its features."""
    infos = with_likely_shapes(endpoint.signature.model.definition.graph, endpoint.declared)
    for key, info in infos.items():
        if info.shape and info.shape[0] is None:
            infos[key] = replace(info, shape=(1, *info.shape[1:]))
        elif info.shape is None and info.dtype is dtypes.string:
            infos[key] = replace(info, shape=())
    shapes = next(shape_guesses(infos), None)
    if shapes is None:
        raise UnimplementedError("the inputs are too large to make up")
    values: dict[str, Any] = {}
    for key, info in infos.items():
        if info.dtype is None or info.dtype.is_handle or info.dtype.kind == "?":
            raise UnimplementedError(f"no value can be made up for the input {key!r}")
        if features := endpoint.inputs.features.get(key):
            values[key] = [{name: _feature(each, endpoint) for name, each in features.items()}]
        else:
            value = np.array(_value(info.dtype, endpoint), info.dtype.numpy)
            values[key] = np.full(shapes[key], value)
    return values


def _feature(feature: Feature, endpoint: Endpoint) -> Any:
    values = [_value(feature.dtype, endpoint)] * math.prod(n or 1 for n in feature.shape or ())
    return [values] if feature.is_sequence else values


def _value(dtype: DType, endpoint: Endpoint) -> object:
    if dtype is not dtypes.string:
        return 0.5 if dtype.kind in "fc" else 1
    # A string must suit whatever the signature parses.
    nodes, data = {node.op: node for node in endpoint.nodes}, b"text"
    if _IMAGE_DECODERS & nodes.keys():
        data = _IMAGE
    elif "DecodeWav" in nodes:
        data = _silence()
    elif csv := nodes.get("DecodeCSV"):
        data = csv.attrs["field_delim"].join("1" * len(csv.attrs["OUT_TYPE"])).encode()
    elif "StringToNumber" in nodes:
        data = b"1"
    return base64.urlsafe_b64encode(data) if "DecodeBase64" in nodes else data


def _silence() -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return file.getvalue()


def curl_commands(servable: Servable, origin: str) -> Iterator[str]:
    """A shell command for each signature, which sends it inputs of the right types and shapes."""
    url = shlex.quote(f"{origin}/v1/models/{quote(servable.name, safe='')}:predict")
    for endpoint in servable.endpoints.values():
        try:
            values = sample_inputs(endpoint)
        except Error:
            continue
        body: dict[str, Any] = (
            {} if endpoint is servable.default else {"signature_name": endpoint.name}
        )
        arrays = [value for value in values.values() if isinstance(value, np.ndarray)]
        if sum(array.size for array in arrays) <= _MAX_VALUES_SHOWN:
            yield f"curl {url} -d {shlex.quote(_dumps({**body, 'inputs': values}))}"
            continue
        fields = [f"{_dumps(key)}: {_expression(value)}" for key, value in values.items()]
        start = _dumps({**body, "inputs": {}})[:-2]
        script = f"import json; print(json.dumps({start}{', '.join(fields)}}}}}))"
        yield f"python3 -c {shlex.quote(script)} | curl {url} -d @-"


def _dumps(value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, complex):
            return item.real
        return as_json(item) if isinstance(item, bytes) else item.tolist()

    return json.dumps(value, default=plain)


def _expression(value: Any) -> str:
    """Python for the value. Of these values' JSON, only `true` is not Python too."""
    if not (isinstance(value, np.ndarray) and value.size):
        return _dumps(value)
    text = "True" if value.dtype == bool else _dumps(value.flat[0])
    for size in reversed(value.shape):
        text = f"[{text}]" if size == 1 else f"[{text}] * {size}"
    return text
