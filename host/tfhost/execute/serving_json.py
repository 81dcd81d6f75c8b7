"""The bodies of TensorFlow Serving's REST requests, once `array_files.parse_json` has read them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tfhost.errors import InvalidArgumentError
from tfhost.execute.inputs import SignatureInputs
from tfhost.graph.traversal import suggestions
from tfhost.ops.core.context import Value

# Rows to predict from, columns to predict from, and records to classify or regress.
FORMS = ("instances", "inputs", "examples")


def signature_name(body: Mapping[str, Any]) -> str | None:
    """None for the default signature."""
    name = body.get("signature_name", "")
    if not isinstance(name, str):
        raise InvalidArgumentError("'signature_name' must be a string")
    return name or None


def request_form(body: Any) -> str:
    """Which of `FORMS` the body has."""
    if not isinstance(body, Mapping):
        raise InvalidArgumentError("the request must be a JSON object")
    forms = [form for form in FORMS if form in body]
    if len(forms) != 1:
        raise InvalidArgumentError(
            "the request must have exactly one of 'instances', 'inputs' and 'examples'"
        )
    return forms[0]


def decode_request(body: Any, inputs: SignatureInputs) -> dict[str, Value]:
    """An array for each of the signature's inputs, of its type. An error names the input."""
    values = request_values(body, inputs)
    if request_form(body) == "inputs" and values.keys() > inputs.keys():
        # As in TensorFlow Serving, a column that the model does not take is ignored.
        values = {key: values[key] for key in inputs}
    return inputs.convert(values)


def request_values(body: Any, inputs: SignatureInputs) -> dict[str, Any]:
    """The body's values by input name, as they were given."""
    form = request_form(body)
    given = body[form]
    if form == "inputs":
        is_named = isinstance(given, Mapping) and not inputs.are_features(given)
        return dict(given) if is_named else {_lone_input(inputs, form): given}
    if not isinstance(given, list) or not given:
        raise InvalidArgumentError(f"{form!r} must be a list with at least one item")
    if form == "examples":
        return _examples(given, body.get("context", {}), inputs)
    first = given[0]
    if not isinstance(first, Mapping) or inputs.are_features(first):
        return {_lone_input(inputs, form): given}
    for index, row in enumerate(given):
        if not isinstance(row, Mapping):
            raise InvalidArgumentError(f"instance {index} must be an object, as the first is")
        if row.keys() != first.keys():
            name = min(row.keys() ^ first.keys())
            having, lacking = (index, 0) if name in row else (0, index)
            raise InvalidArgumentError(
                f"instance {having} has the input {name!r}, and instance {lacking} does not"
            )
    return {key: [row[key] for row in given] for key in first}


def _lone_input(inputs: SignatureInputs, form: str) -> str:
    names: Collection[str] = inputs if len(inputs) == 1 else inputs.keys() - inputs.defaults.keys()
    if len(names) != 1:
        raise InvalidArgumentError(
            f"{form!r} must name the inputs, as the model has {len(inputs)}"
            f"{suggestions('', inputs)}"
        )
    return next(iter(names))


def _examples(rows: list[Any], context: Any, inputs: SignatureInputs) -> dict[str, Any]:
    if len(inputs.features) != 1:
        raise InvalidArgumentError(
            "'examples' needs a signature with one input that takes tf.Examples; "
            "give 'instances' or 'inputs' instead"
        )
    if not isinstance(context, Mapping):
        raise InvalidArgumentError("'context' must be an object of features")
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InvalidArgumentError(f"example {index} must be an object of features")
    return {next(iter(inputs.features)): [{**context, **row} for row in rows]}
