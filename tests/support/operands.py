"""Seeded operands of every element type, for table-driven tests of ops."""

import zlib

import numpy as np

from support import needs
from support.oracle import OpCall, check_op
from tfhost.graph import dtypes
from tfhost.graph.catalog import find_signature

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NUMBERS = [*FLOATS, *INTEGERS, "complex64", "complex128"]
ALL_TYPES = [*NUMBERS, "bool", "string"]
EDGE_FLOATS = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -2.5, 3.5], np.float32)


def sample(*shape, dtype="float32", salt=0):
    """Small values of both signs where the type has them. Integers are never zero."""
    rng = np.random.default_rng(zlib.crc32(repr((shape, salt)).encode()))
    dtype = dtypes.as_dtype(dtype)
    if dtype is dtypes.string:
        words = np.array([b"", b"a", b"bc", b"\x00\xff", b"def"], object)
        return np.asarray(words[rng.integers(0, len(words), shape)], object)
    if dtype.is_integer:
        signs = rng.choice([-1, 1], shape) if dtype.kind == "i" else 1
        return np.asarray(rng.integers(1, 10, shape) * signs).astype(dtype.numpy)
    values = rng.normal(size=shape)
    if dtype.is_complex:
        values = values + 1j * rng.normal(size=shape)
    return np.asarray(values > 0 if dtype is dtypes.bool_ else values).astype(dtype.numpy)


def no_ints(*shape):
    return np.zeros(shape or (0,), np.int32)


def check_each_type(op, make_inputs, *, among=ALL_TYPES, **attrs):
    """Checks `make_inputs(dtype)` for each type for which TensorFlow has a CPU kernel."""
    tf = needs.module("tensorflow")
    signature = find_signature(op)
    type_attr = next((arg.type_attr for arg in signature.inputs if arg.type_attr == "T"), None)
    allowed = signature.attrs[type_attr].allowed if type_attr else ()
    op_attrs = {name: value for name, value in attrs.items() if name != "tolerance"}
    checked = 0
    for dtype in among:
        if allowed and dtypes.as_dtype(dtype) not in allowed:
            continue
        inputs = make_inputs(dtype)
        try:
            OpCall(op, *inputs, **op_attrs).in_tensorflow()
        except tf.errors.NotFoundError:
            continue
        try:
            check_op(op, *inputs, **attrs)
        except Exception as error:
            error.add_note(f"{op} on {dtype}")
            raise
        checked += 1
    assert checked, f"TensorFlow runs {op} on none of {among}"
