"""Keeps one copy of each weight in memory."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import mmap
import weakref
from collections.abc import Hashable, Iterable

import numpy as np

from tfhost.graph import Node
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import memory_owner
from tfhost.ops.state.variables import Variable
from tfhost.optimize.fusions.weights import MIN_QUANTIZED_WEIGHTS

_MIN_SHARED_BYTES = 1 << 14
_numbers = itertools.count(1)

# Linux caches a large write in pieces of up to 2 MiB, and looking up one row maps its whole piece.
_PIECE = 64 << 10


class WeightIds:
    """Numbers a session's weights, so that all the nodes that use one can share its packed form."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[weakref.ref[Array], int]] = {}

    def label(self, node: Node) -> Node:
        if "weights_id" not in node.attrs:
            return node
        weights = node.attrs["weights"]
        if weights.nbytes <= _MIN_SHARED_BYTES or not weights.flags.c_contiguous:
            return node
        key = weights.ctypes.data, weights.nbytes, weights.dtype
        # Once an array is gone, its address may hold other numbers.
        if key not in self._known or self._known[key][0]() is None:
            self._known = {k: entry for k, entry in self._known.items() if entry[0]() is not None}
            self._known[key] = weakref.ref(memory_owner(weights)), next(_numbers)
        return dataclasses.replace(node, attrs={**node.attrs, "weights_id": self._known[key][1]})


class PagedOut:
    """Moves large restored variables from memory to a mapped, nameless temporary file.

    A quantized plan reads them once, but the session must still be able to give their exact values.
    """

    def __init__(self) -> None:
        self._mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()

    def add(self, variables: Iterable[Variable]) -> None:
        values = {each: each.read() for each in variables if each.is_as_restored}
        large = [
            (variable, value)
            for variable, value in values.items()
            if value.dtype == np.float32 and value.size >= MIN_QUANTIZED_WEIGHTS
        ]
        # Without room for the file, they stay in memory.
        with contextlib.suppress(OSError):
            if large:
                self._move(large)

    def _move(self, variables: list[tuple[Variable, Array]]) -> None:
        import tempfile  # It is slow to import, and few runs get here.

        offsets = []
        with tempfile.TemporaryFile() as file:
            for _, value in variables:
                offsets.append(file.seek(-file.tell() % mmap.PAGESIZE, 1))
                data = np.ascontiguousarray(value).data.cast("B")
                file.writelines(data[at : at + _PIECE] for at in range(0, len(data), _PIECE))
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        self._mappings.add(mapping)
        for (variable, value), offset in zip(variables, offsets, strict=True):
            mapped = np.frombuffer(mapping, value.dtype, value.size, offset)
            variable.relocate(mapped.reshape(value.shape))

    def release(self) -> None:
        """Gives back the pages that planning has read. Those that a run needs will return."""
        for mapping in self._mappings:
            mapping.madvise(mmap.MADV_DONTNEED)
