"""Compares ops and results with TensorFlow's."""

import inspect

import numpy as np
import pytest

from support import needs, op_coverage
from tfhost import errors
from tfhost.graph import Graph, dtypes, make_node
from tfhost.graph.catalog import find_signature
from tfhost.graph.tensors import shapes_are_compatible
from tfhost.ops.core.evaluate import evaluate
from tfhost.ops.core.inference import Inference
from tfhost.ops.core.static import Static

_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float64": 1e-10, "complex128": 1e-10}


def assert_matches(actual, expected, tolerance=1e-4):
    """Floats agree on NaN and infinity, and err by at most `tolerance` of the largest magnitude."""
    actual, expected = as_array(actual), as_array(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if dtypes.from_numpy(expected.dtype).kind not in "fc":
        np.testing.assert_array_equal(actual, expected)
        return
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def as_array(value):
    """Arrays as they are; Python floats, ints and strings as TensorFlow would take them."""
    array = np.asarray(value)
    if array.dtype.kind in "SUO":
        items = np.asarray(value, object)
        encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in items.flat]
        return np.array(encoded, object).reshape(items.shape)
    if isinstance(value, np.ndarray | np.generic):
        return array
    narrow = {"f": np.float32, "i": np.int32, "c": np.complex64}
    return array.astype(narrow.get(array.dtype.kind, array.dtype))


class OpCall:
    """One op with its inputs (in signature order; a list for a list input) and attributes."""

    def __init__(self, op, /, *inputs, **attrs):
        self.op, self.attrs, self.signature = op, attrs, find_signature(op)
        self.inputs = [
            [as_array(item) for item in given] if arg.is_list else as_array(given)
            for arg, given in zip(self.signature.inputs, inputs, strict=True)
        ]
        self.flat = [x for given in self.inputs for x in _listed(given)]

    def node(self):
        types = [[dtypes.from_numpy(x.dtype) for x in _listed(given)] for given in self.inputs]
        attrs = self.signature.infer_attrs(types) | self.attrs
        return make_node(self.op, "tested", [f"input{i}" for i in range(len(self.flat))], **attrs)

    def in_tfhost(self):
        frozen = [x.copy() for x in self.flat]
        for array in frozen:
            array.flags.writeable = False
        return evaluate(self.node(), frozen)

    def in_tensorflow(self):
        tf = needs.module("tensorflow")
        op_coverage.record(self.op)
        function = getattr(tf.raw_ops, self.op)
        # tf.raw_ops renames some inputs and attributes, but keeps the inputs' order.
        names = inspect.signature(function).parameters
        named = dict(zip(names, tf.nest.map_structure(tf.constant, self.inputs), strict=False))
        attrs = {"axis" if key == "squeeze_dims" else key: v for key, v in self.attrs.items()}
        result = function(**named, **attrs)
        return [
            np.asarray(x.numpy(), _numpy_type(x)) for x in tf.nest.flatten(result) if x is not None
        ]


def _numpy_type(tensor):
    return dtypes.as_dtype(tensor.dtype).numpy


def _listed(given):
    return given if isinstance(given, list) else [given]


def check_op(op, /, *inputs, tolerance=None, **attrs):
    """The kernel gives TensorFlow's results, and the shape rule is true of them."""
    call = OpCall(op, *inputs, **attrs)
    actual, expected = call.in_tfhost(), call.in_tensorflow()
    for ours, theirs in zip(actual, expected, strict=True):
        assert isinstance(ours, np.ndarray)
        assert_matches(ours, theirs, tolerance or _TOLERANCES.get(theirs.dtype.name, 1e-5))
    check_shape_rule(call, actual)
    return actual


def check_invalid(op, /, *inputs, match=None, **attrs):
    """Both TensorFlow and the kernel refuse the call."""
    tf = needs.module("tensorflow")
    call = OpCall(op, *inputs, **attrs)
    with pytest.raises((tf.errors.OpError, ValueError, TypeError)):
        call.in_tensorflow()
    with pytest.raises(errors.OpError, match=match):
        call.in_tfhost()


def check_shape_rule(call, outputs):
    """With everything known the rule gives each rank; with less known, it is never wrong."""
    node, inference = call.node(), Inference(Graph())
    exact = [Static.of(x) for x in call.flat]
    variants = [exact, [Static(x.dtype, x.shape) for x in exact]]
    for index, x in enumerate(exact):
        vaguer = [Static(x.dtype), Static(x.dtype, x.shape), Static(x.dtype, (None,) * x.rank)]
        if x.rank:
            vaguer.append(Static(x.dtype, (None, *x.shape[1:])))
        variants += [[*exact[:index], vague, *exact[index + 1 :]] for vague in vaguer]
    for inputs in variants:
        for static, output in zip(inference.of_node(node, inputs), outputs, strict=True):
            assert static.dtype.numpy == output.dtype
            assert shapes_are_compatible(static.shape, output.shape), (inputs, static.shape)
            assert inputs is not exact or static.shape is not None, "the rule gives no rank"
            if static.value is not None:
                assert_matches(static.value, output)
            if static.elements is not None:
                pairs = zip(static.elements.flat, output.flat, strict=True)
                assert all(known is None or known == real for known, real in pairs)
