"""Runs one node on its native kernel and on its NumPy one, over seeded random inputs."""

import zlib

import numpy as np
import pytest

from support.native import run_natively
from support.oracle import assert_matches
from tfhost.errors import Error, InvalidArgumentError, UnimplementedError
from tfhost.graph import dtypes, make_node
from tfhost.graph.catalog import find_signature
from tfhost.ops.core.registry import bind_kernel, find_op

SPECIALS = (np.nan, np.inf, -np.inf)
_PIECES = [*(each.encode() for each in "aabAZz@[`{  ,,\t\n\0é語😀"), b"\xff", b"\x80"]


class Comparison:
    def __init__(self, host, seed):
        self.host = host
        self.random = np.random.default_rng(zlib.crc32(seed.encode()))

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def chance(self, probability):
        return bool(self.random.random() < probability)

    def size(self, high):
        """Often small or next to a whole number of vectors."""
        near_vectors = self.pick(4, 8, 16, 32, 64) + self.int(-1, 1)
        return min(self.pick(self.int(1, 4), near_vectors, self.int(1, high)), high)

    def shape(self, low_rank, high_rank, high=7):
        ranks = range(self.int(low_rank, high_rank))
        return tuple(0 if self.chance(0.02) else self.size(high) for _ in ranks)

    def floats(self, *shape, special=0.15):
        """With the chance given, a few are NaN or infinite."""
        values = self.random.standard_normal(shape, np.float32)
        values = np.asarray(values, np.float32)
        if values.size and self.chance(special):
            for _ in range(self.int(1, 3)):
                values.flat[self.int(0, values.size - 1)] = self.pick(*SPECIALS)
        return values

    def text(self, alphabet=_PIECES):
        """Sometimes too long to lie inside its tensor."""
        length = self.pick(0, self.int(1, 3), self.int(1, 8), self.int(20, 40))
        return b"".join(alphabet[i] for i in self.random.integers(len(alphabet), size=length))

    def texts(self, *shape, alphabet=_PIECES):
        pool = np.array([self.text(alphabet) for _ in range(12)], object)
        return np.asarray(self.random.choice(pool, shape), object)

    def native(self, op, *inputs, threads=0, **attrs):
        node, flat = _node(op, inputs, attrs)
        return run_natively(self.host, node, flat, threads)

    def reference(self, op, *inputs, **attrs):
        node, flat = _node(op, inputs, attrs)
        with np.errstate(all="ignore"):
            return bind_kernel(node, None)(*flat)

    def __call__(self, op, *inputs, tolerance=2e-5, magnitude=0.0, **attrs):
        """Errors may be `tolerance` of the largest result, or of `magnitude` if results cancel."""
        expected = self.reference(op, *inputs, **attrs)
        kept = [np.copy(array) for array in _node(op, inputs, attrs)[1]]
        actual = self.native(op, *inputs, threads=self.pick(1, 2, 3), **attrs)
        try:
            for ours, theirs in zip(actual, expected, strict=True):
                largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
                assert_matches(ours, theirs, tolerance * max(1, magnitude / (largest or 1)))
            for before, after in zip(kept, _node(op, inputs, attrs)[1], strict=True):
                assert before.tobytes() == after.tobytes(), "an input was overwritten"
        except AssertionError as error:
            error.add_note(f"{op} of {_outline(inputs)} with {_outline(attrs)}")
            raise

    def or_both_refuse(self, op, *inputs, tolerance=2e-5, magnitude=0.0, **attrs):
        """Says whether the inputs were valid."""
        try:
            self.reference(op, *inputs, **attrs)
        except (Error, ValueError, IndexError):
            with pytest.raises((InvalidArgumentError, UnimplementedError)):
                self.native(op, *inputs, **attrs)
            return False
        self(op, *inputs, tolerance=tolerance, magnitude=magnitude, **attrs)
        return True


def ints(values):
    return np.array(values, np.int32)


def _node(op, inputs, attrs):
    assert find_op(op)
    groups = [given if isinstance(given, list) else [given] for given in inputs]
    types = [[dtypes.from_numpy(array.dtype) for array in group] for group in groups]
    flat = [array for group in groups for array in group]
    attrs = find_signature(op).infer_attrs(types) | attrs
    return make_node(op, "node", [f"input_{i}" for i in range(len(flat))], **attrs), flat


def _outline(value):
    if isinstance(value, dict):
        return {key: _outline(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_outline(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.tolist() if value.size < 9 and value.dtype.kind == "i" else value.shape
    return value
