"""The time of a small eager op, beside the same `tf.raw_ops` call."""

import os
import timeit
from functools import partial

import numpy as np

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
import tensorflow as tf

import tfhost

CALLS, ROUNDS = 1000, 15
MATRIX = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)
# Each op's tensor inputs, and its attributes.
OPS = {
    "AddV2": ({"x": MATRIX, "y": MATRIX}, {}),
    "Exp": ({"x": MATRIX}, {}),
    "Relu": ({"features": MATRIX}, {}),
    "MatMul": ({"a": MATRIX, "b": MATRIX}, {"transpose_b": True}),
    "Sum": ({"input": MATRIX, "axis": np.int32(1)}, {}),
    "Reshape": ({"tensor": MATRIX, "shape": np.int32([2, 8])}, {}),
}


def call_in(library, op):
    inputs, attrs = OPS[op]
    tensors = {name: library.constant(value) for name, value in inputs.items()}
    return partial(getattr(library.raw_ops, op), **tensors, **attrs)


def main():
    for op in OPS:
        calls = [call_in(library, op) for library in (tfhost, tf)]
        np.testing.assert_allclose(*(call().numpy() for call in calls), rtol=1e-5, atol=1e-6)
        rounds = [[timeit.timeit(call, number=CALLS) for call in calls] for _ in range(ROUNDS)]
        ours, theirs = np.min(rounds, 0) / CALLS * 1e6
        print(
            f"{op:8} tfhost / TensorFlow: {ours / theirs:.2f}x (target: at most 0.5x); "
            f"{ours:.1f} and {theirs:.1f} microseconds"
        )


if __name__ == "__main__":
    main()
