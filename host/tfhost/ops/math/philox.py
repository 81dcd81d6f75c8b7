"""The Philox 4x32-10 generator (Salmon et al., 2011), and distributions drawn from it.

Bits become numbers in the way and the order that they do in TensorFlow on a CPU, so that a seeded
model gives the same results in both.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfhost.graph.dtypes import Array

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_WORD = 2**32
_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23}

# How many words are set aside for each output that may need several attempts.
RESERVED_PER_OUTPUT = 256


@dataclass(frozen=True, slots=True)
class Stream:
    """A 64-bit key and a 128-bit counter. Each count gives a block of four 32-bit words."""

    key: int
    counter: int

    def skipped(self, blocks: int) -> Stream:
        return Stream(self.key, self.counter + blocks)

    def blocks(self, offsets: Array) -> Array:
        """The block at each offset from the counter, along a new last axis."""
        high, low = divmod(self.counter % 2**128, 2**64)
        lows = offsets.astype(np.uint64) + np.uint64(low)
        highs = (lows < low) + np.uint64(high)
        mask = _WORD - 1
        a, b, c, d = lows & mask, lows >> 32, highs & mask, highs >> 32
        keys = [self.key & mask, self.key >> 32 & mask]
        for _ in range(_ROUNDS):
            first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
            a, c = second >> 32 ^ b ^ keys[0], first >> 32 ^ d ^ keys[1]
            b, d = second & mask, first & mask
            keys = [key + step & mask for key, step in zip(keys, _KEY_STEPS, strict=True)]
        return np.stack([a, b, c, d], -1, dtype=np.uint32, casting="unsafe")

    def words(self, count: int) -> Array:
        return self.blocks(np.arange(-(-count // 4))).ravel()[:count]

    def integers(self, count: int, dtype: np.dtype[Any]) -> Array:
        """Over the whole range of a type of 32 or 64 bits."""
        return self.words(count * _words_for(dtype)).view(dtype)

    def uniform(self, count: int, dtype: np.dtype[Any]) -> Array:
        return fractions_of(self.words(count * _words_for(dtype)), dtype)

    def normal(self, count: int, dtype: np.dtype[Any]) -> Array:
        words = self.words((count + count % 2) * _words_for(dtype))
        return box_muller(words, dtype)[:count].astype(dtype, copy=False)

    def truncated_normal(self, count: int, dtype: np.dtype[Any]) -> Array:
        """Normal values within two deviations. Each block of outputs has its own counter range."""
        group = 4 // _words_for(dtype)
        result = np.empty((-(-count // group), group), dtype)
        waiting, attempts = np.arange(len(result)), 2
        while waiting.size:
            starts = waiting[:, np.newaxis] * (group * RESERVED_PER_OUTPUT // 4)
            words = self.blocks(starts + np.arange(attempts)).ravel()
            drawn = box_muller(words, dtype).reshape(len(waiting), -1)
            fits = np.abs(drawn) < 2
            done = fits.sum(1) >= group
            taken = fits & (fits.cumsum(1) <= group) & done[:, np.newaxis]
            result[waiting[done]] = drawn[taken].reshape(-1, group)
            waiting, attempts = waiting[~done], attempts * 2
        return result.ravel()[:count]


def _words_for(dtype: np.dtype[Any]) -> int:
    return 2 if dtype.itemsize == 8 else 1


def fractions_of(words: Array, dtype: np.dtype[Any]) -> Array:
    """In [0, 1): the low bits of a word, or of a pair, as a mantissa."""
    if dtype == np.float64:
        mantissas: Array = (words[::2] % 2**20) * float(_WORD) + words[1::2]
        return mantissas / 2.0**52
    scale = 2 ** _MANTISSA_BITS[dtype.name]
    fractions: Array = (words & scale - 1).astype(np.float32) / scale
    return fractions.astype(dtype, copy=False)


def box_muller(words: Array, dtype: np.dtype[Any]) -> Array:
    fractions = fractions_of(words, dtype if dtype == np.float64 else np.dtype(np.float32))
    radius = np.sqrt(-2 * np.log(np.maximum(fractions[::2], 1e-7)))
    angle = (2 * np.pi * fractions[1::2].astype(np.float64)).astype(fractions.dtype)
    return np.stack([np.sin(angle) * radius, np.cos(angle) * radius], -1).ravel()
