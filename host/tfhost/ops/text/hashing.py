"""Hash buckets and fingerprints. Models store weights by these values, so they never change."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import unchanged
from tfhost.ops.text.strings import each, one_string, strings_of

_MURMUR_FACTOR = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE
_MASK = (1 << 64) - 1


def fingerprints(strings: Array) -> Array:
    from tfhost.abi.native import lib

    return each(lambda text: lib.TFHost_Fingerprint64(text, len(text)), strings, np.uint64)


def keyed_hashes(strings: Array, key: Sequence[int]) -> Array:
    from siphash24 import siphash24

    if len(key) != 2:
        raise InvalidArgumentError(f"the key must have 2 elements, not {len(key)}")
    secret = struct.pack("<2q", *key)
    return each(lambda text: siphash24(text, key=secret).intdigest() & _MASK, strings, np.uint64)


def chain_fingerprints(first: Array, second: Array) -> Array:
    """One fingerprint of each pair of fingerprints."""
    factor = np.uint64(_MURMUR_FACTOR)

    def mix(x: Array) -> Array:
        mixed: Array = x ^ (x >> 47)
        return mixed

    return mix(mix((first ^ factor ^ mix(second * factor) * factor) * factor) * factor)


def _murmur(text: bytes) -> int:
    """MurmurHash64A."""
    state = _MURMUR_SEED ^ (len(text) * _MURMUR_FACTOR & _MASK)
    whole = len(text) // 8 * 8
    for (word,) in struct.iter_unpack("<Q", text[:whole]):
        word = word * _MURMUR_FACTOR & _MASK
        state = (state ^ (word ^ word >> 47) * _MURMUR_FACTOR) * _MURMUR_FACTOR & _MASK
    if whole < len(text):
        state = (state ^ int.from_bytes(text[whole:], "little")) * _MURMUR_FACTOR & _MASK
    state = (state ^ state >> 47) * _MURMUR_FACTOR & _MASK
    return state ^ state >> 47


def buckets(hashes: Array, count: int) -> Array:
    return np.asarray(hashes % np.uint64(count), np.int64)


@op("StringToHashBucketFast", shape=unchanged)
def fast_bucket(input: Array, *, num_buckets: int) -> Array:
    return buckets(fingerprints(input), num_buckets)


@op("StringToHashBucketStrong", shape=unchanged)
def strong_bucket(input: Array, *, num_buckets: int, key: tuple[int, ...]) -> Array:
    return buckets(keyed_hashes(input, key), num_buckets)


@op("StringToHashBucket", shape=unchanged)
def legacy_bucket(input: Array, *, num_buckets: int) -> Array:
    return buckets(each(_murmur, input, np.uint64), num_buckets)


@op("Fingerprint", shape=lambda data, _: (data.dim(0), 8))
def fingerprint(data: Array, method: Array) -> Array:
    if one_string("the method", method) != b"farmhash64":
        raise InvalidArgumentError(f"the method must be 'farmhash64', not {method.item()!r}")
    if data.ndim == 0:
        raise InvalidArgumentError("the data must have rank 1 or more")
    is_text = data.dtype == object
    rows = fingerprints(data) if is_text else data
    if not (is_text and data.size == len(data)):
        rows = fingerprints(strings_of(row.tobytes() for row in rows))
    return rows.reshape(-1, 1).view(np.uint8)
