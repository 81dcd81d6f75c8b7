"""Made-up inputs for a signature: to warm it up, and to show a client how to call it."""

from __future__ import annotations

import base64
import json
import math
import shlex
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import numpy as np

from tfhost.errors import Error, UnimplementedError
from tfhost.graph import dtypes
from tfhost.graph.features import Feature
from tfhost.optimize.verify import samples
from tfhost.serve.endpoint import Endpoint
from tfhost.serve.servable import Servable

# A command with more values than this makes them with Python, in place of spelling them out.
_MAX_VALUES_SHOWN = 64
# A black PNG of 16 by 16 pixels, which DecodeJpeg takes too.
_IMAGE = (
    "iVBORw0KGgoAAAANSUhEUgAAABAAAAAQCAIAAACQkWg2"
    "AAAAEElEQVR42mNgGAWjYBTAAAADEAAB1y2EYwAAAABJRU5ErkJggg=="
)


def sample_inputs(endpoint: Endpoint) -> dict[str, Any]:
    """Seeded arrays, and for an input that takes tf.Examples one example's features."""
    infos = samples.with_likely_shapes(endpoint.signature.model.definition.graph, endpoint.declared)
    shapes = next(samples.shape_guesses(infos), None)
    if shapes is None:
        raise UnimplementedError("the inputs are too large to make up")
    values: dict[str, Any] = dict(samples.sample(infos, shapes, seed=1))
    for key, info in infos.items():
        if info.dtype is dtypes.string and endpoint.decodes_images:
            values[key] = np.full(shapes[key], base64.b64decode(_IMAGE), object)
    for key, features in endpoint.inputs.features.items():
        values[key] = [{name: _sample_feature(feature) for name, feature in features.items()}]
    return values


def _sample_feature(feature: Feature) -> Any:
    values = [{dtypes.string: "text", dtypes.float32: 1.0}.get(feature.dtype, 1)]
    values *= math.prod(size or 1 for size in feature.shape or ())
    return [values] if feature.is_sequence else values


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
        arrays = {key: value for key, value in values.items() if isinstance(value, np.ndarray)}
        if sum(array.size for array in arrays.values()) <= _MAX_VALUES_SHOWN:
            plain = {key: np.full(a.shape, _filler(a)).tolist() for key, a in arrays.items()}
            yield f"curl {url} -d {shlex.quote(json.dumps({**body, 'inputs': values | plain}))}"
            continue
        fields = [f"{json.dumps(key)}: {_expression(value)}" for key, value in values.items()]
        start = json.dumps({**body, "inputs": {}})[:-2]
        script = f"import json; print(json.dumps({start}{', '.join(fields)}}}}}))"
        yield f"python3 -c {shlex.quote(script)} | curl {url} -d @-"


def _filler(array: Any) -> object:
    if array.dtype == object and base64.b64decode(_IMAGE) in array.flat:
        return {"b64": _IMAGE}
    return {"O": "text", "b": True, "i": 1, "u": 1}.get(array.dtype.kind, 0.5)


def _expression(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return json.dumps(value)
    text = repr(_filler(value)).replace("'", '"')
    for size in reversed(value.shape):
        text = f"[{text}]" if size == 1 else f"[{text}] * {size}"
    return text
