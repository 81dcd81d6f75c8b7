"""A checkpoint of either format, as a mapping from names to arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
from google.protobuf.message import DecodeError

from tfhost.errors import DataLossError, Error, NotFoundError
from tfhost.graph import dtypes
from tfhost.graph.attrs import to_bytes, to_text
from tfhost.graph.checkpoint import regions
from tfhost.graph.checkpoint.bundle import Bundle
from tfhost.graph.checkpoint.v1 import SliceFiles, find_v1_files
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.protos.model_pb2 import BundleEntryProto
from tfhost.graph.tensors import decode_full_shape, read_only
from tfhost.graph.traversal import suggestions

if TYPE_CHECKING:
    from tfhost.fs.router import Router


def is_checkpoint(files: Router, prefix: str) -> bool:
    return files.exists(f"{prefix}.index") or bool(find_v1_files(files, prefix))


class Checkpoint(Mapping[str, Array]):
    """Each tensor is read when it is asked for, and is read-only."""

    def __init__(self, files: Router, prefix: str) -> None:
        self.prefix = prefix
        self.storage: Bundle | SliceFiles
        if files.exists(f"{prefix}.index"):
            self.storage = Bundle(files, prefix)
        elif paths := find_v1_files(files, prefix):
            self.storage = SliceFiles(files, paths)
        else:
            raise NotFoundError(f"the model's variables are missing: there is no {prefix}.index")

    def __iter__(self) -> Iterator[str]:
        # The header's key is empty, and the key of a partition starts with a zero byte.
        return (to_text(key) for key in sorted(self.storage.index) if key[:1] > b"\0")

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name[:1] > "\0" and to_bytes(name) in self.storage.index

    def __getitem__(self, name: str) -> Array:
        return self.read(name)

    def __repr__(self) -> str:
        return f"<Checkpoint of {len(self)} tensors at {self.prefix}>"

    def entry(self, name: str) -> BundleEntryProto:
        if name not in self:
            hint = suggestions(str(name), list(self))
            raise _NoSuchTensorError(f"the checkpoint {self.prefix} does not hold {name!r}{hint}")
        try:
            return BundleEntryProto.FromString(self.storage.index[to_bytes(name)])
        except DecodeError:
            raise DataLossError(f"{self.prefix}: the entry of {name!r} is corrupt") from None

    def describe(self, name: str) -> tuple[DType, tuple[int, ...]]:
        """A tensor's type and shape, without reading it."""
        entry = self.entry(name)
        return dtypes.from_number(entry.dtype), decode_full_shape(entry.shape)

    def read(self, name: str, shape_and_slice: str = "") -> Array:
        """A tensor, or the part of it that a spec such as "4 6 0,2:-" names."""
        entry = self.entry(name)
        try:
            wanted = regions.parse_region(shape_and_slice, decode_full_shape(entry.shape))
            if entry.slices:
                return read_only(self._assemble(name, entry, wanted))
            whole = self.storage.read(to_bytes(name))
            return read_only(whole[regions.as_slices(wanted)].copy() if shape_and_slice else whole)
        except Error as error:
            raise error.within(f"variable {name!r} in {self.prefix}") from None

    def _assemble(self, name: str, entry: BundleEntryProto, wanted: regions.Region) -> Array:
        dtype, shape = dtypes.from_number(entry.dtype).numpy, decode_full_shape(entry.shape)
        parts = []
        for stored in {part.SerializeToString(): part for part in entry.slices}.values():
            region = regions.stored_region(stored, shape)
            overlap = regions.overlap(region, wanted)
            if all(overlap):
                part = self.storage.read(regions.slice_key(name, stored))
                if part.shape != regions.region_shape(region) or part.dtype != dtype:
                    raise DataLossError("a stored part does not match the index")
                if region == wanted:
                    return part
                parts.append((overlap, part[regions.as_slices(overlap, within=region)]))
        # Checked before allocating, as the index alone may claim any size.
        if sum(part.size for _, part in parts) != math.prod(regions.region_shape(wanted)):
            raise DataLossError("its stored parts do not cover it")
        result = np.zeros(regions.region_shape(wanted), dtype)
        for overlap, part in parts:
            result[regions.as_slices(overlap, within=wanted)] = part
        return result


class _NoSuchTensorError(NotFoundError, KeyError):
    __str__ = Exception.__str__
