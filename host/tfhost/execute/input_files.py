"""What an inputs file asks of a model: values by name, or a TensorFlow Serving request."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tfhost.errors import Error, TfhostWarning
from tfhost.execute import array_files, serving_json
from tfhost.execute.inputs import SignatureInputs
from tfhost.graph import Ref
from tfhost.graph.interface import choose_signature, signature_for
from tfhost.graph.model import DEFAULT_SIGNATURE, ModelDef
from tfhost.graph.traversal import suggestions

if TYPE_CHECKING:
    from tfhost.fs.router import Router

_REQUEST_ONLY = ("signature_name", "context")


class Inputs(NamedTuple):
    # By input name, with features packed into records.
    values: dict[str, Any]
    signature: str | None
    is_request: bool = False


def read_inputs(
    files: Router,
    uri: str | None,
    model: ModelDef,
    outputs: Sequence[str] | None,
    signature: str | None,
) -> Inputs:
    """`named_inputs` of a file, if there is one."""
    if uri is None:
        return Inputs({}, signature)
    given = array_files.read_arrays(files, uri)
    try:
        return named_inputs(given, model, outputs, signature)
    except Error as error:
        raise error.within(uri) from None


def named_inputs(
    given: dict[str, Any], model: ModelDef, outputs: Sequence[str] | None, signature: str | None
) -> Inputs:
    """`signature` and `outputs` take precedence over a request's `signature_name`."""
    has_signatures = bool(signature or (model.signatures and not outputs))
    names = given.keys() & _keys(model, signature) if has_signatures else _tensors(model, given)
    is_request = _is_request(given, names)
    has_objects = any(_first_object(value) is not None for value in given.values())
    if not (is_request or has_objects) and (names or not given):
        return Inputs(given, signature)
    if is_request and has_signatures:
        signature = signature or serving_json.signature_name(given)
    chosen = choose_signature(model, outputs, signature, names)
    if not has_signatures and (is_request or not names):
        chosen = signature_for(model.graph, [info.ref for info in chosen.outputs.values()])
    inputs = SignatureInputs(model.graph, chosen)
    if is_request:
        given = serving_json.request_values(given, inputs)
    elif inputs.are_features(given):
        given = dict.fromkeys(inputs, given)
    return Inputs(_packed(given, inputs), signature, is_request)


def _keys(model: ModelDef, signature: str | None) -> set[str]:
    """The keys of the signature's inputs; of every signature's, if none stands out."""
    name = signature or DEFAULT_SIGNATURE
    chosen = [model.signatures[name]] if name in model.signatures else model.signatures.values()
    return {key for each in chosen for key in each.inputs}


def _tensors(model: ModelDef, names: Collection[str]) -> set[str]:
    return {name for name in names if Ref.parse(name).node in model.graph.nodes}


def _is_request(given: Mapping[str, Any], inputs: Collection[str]) -> bool:
    """A model may have an input that is itself called "inputs" or "examples"."""
    form = next((form for form in serving_json.FORMS if form in given), None)
    if form is None:
        return False
    if form not in inputs:
        return not inputs
    if any(key in given and key not in inputs for key in _REQUEST_ONLY):
        return True
    return form != "examples" and form in (_first_object(given[form]) or ())


def _first_object(value: Any) -> Mapping[str, Any] | None:
    first = value[0] if isinstance(value, list) and value else value
    return first if isinstance(first, Mapping) else None


def _packed(values: dict[str, Any], inputs: SignatureInputs) -> dict[str, Any]:
    packed = dict(values)
    for key, value in values.items():
        if _first_object(value) is None or key not in inputs.features:
            continue
        packed[key] = inputs.feeds[key].convert(value)
        features = inputs.features[key]
        rows = value if isinstance(value, list) else [value]
        names = {name for row in rows if isinstance(row, Mapping) for name in row}
        for name in sorted(names - features.keys()):
            hint = suggestions(name, features.keys() - names)
            warnings.warn(f"the model reads no feature {name!r}{hint}", TfhostWarning, stacklevel=1)
    return packed
