"""V1 checkpoints: one or more files, each a table with a TensorProto for each slice of a tensor."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from tfhost.errors import (
    DataLossError,
    Error,
    FailedPreconditionError,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
)
from tfhost.fs import uri as uris
from tfhost.graph.attrs import to_bytes
from tfhost.graph.checkpoint import regions
from tfhost.graph.checkpoint.sorted_table import MAGIC, read_table
from tfhost.graph.dtypes import Array
from tfhost.graph.protos.checkpoint_pb2 import SavedTensorSlices
from tfhost.graph.protos.model_pb2 import BundleEntryProto
from tfhost.graph.tensors import decode_full_shape, decode_tensor, encode_shape

if TYPE_CHECKING:
    from tfhost.fs.router import Router

# A state file has question marks in place of the shard's number.
SHARD_SUFFIX = re.compile(r"(?<!\.data)-[\d?]{5}-of-\d{5}$")


def is_table_file(files: Router, uri: str) -> bool:
    if uri.endswith((".pb", ".pbtxt", ".meta")):
        return False
    if not files.exists(uri) or (stat := files.stat(uri)).is_directory or stat.size < len(MAGIC):
        return False
    with files.open(uri, "rb") as stream:
        stream.seek(stat.size - len(MAGIC))
        return bool(stream.read() == MAGIC)


def names_in(files: Router, folder: str) -> list[str]:
    """Empty where the folder cannot be listed, as on a web server."""
    try:
        return sorted(files.children(folder or "."))
    except (NotFoundError, FailedPreconditionError, PermissionDeniedError, UnimplementedError):
        return []


def find_v1_files(files: Router, prefix: str) -> list[str]:
    if is_table_file(files, prefix):
        return [prefix]
    folder, name = uris.dirname(prefix), uris.basename(prefix)
    shards = [
        each for each in names_in(files, folder) if each != name == SHARD_SUFFIX.sub("", each)
    ]
    return [uris.join(folder, each) for each in shards]


class SliceFiles:
    """Presents the files as `Bundle` does a V2 checkpoint. They are held in memory."""

    def __init__(self, files: Router, paths: Sequence[str]) -> None:
        self._slices: dict[bytes, tuple[int, tuple[int, ...], bytes]] = {}
        entries: dict[bytes, BundleEntryProto] = {}
        for path in paths:
            try:
                self._add(read_table(files.read_bytes(path)), entries)
            except (KeyError, DecodeError):
                raise DataLossError(f"{path}: it is corrupt, or is not a checkpoint") from None
            except Error as error:
                raise error.within(path) from None
        self.index = {key: entry.SerializeToString() for key, entry in entries.items()}

    def _add(self, table: dict[bytes, bytes], entries: dict[bytes, BundleEntryProto]) -> None:
        for meta in SavedTensorSlices.FromString(table[b""]).meta.tensor:
            new = BundleEntryProto(dtype=meta.type, shape=meta.shape)
            entries.setdefault(to_bytes(meta.name), new).slices.extend(meta.slice)
            for part in meta.slice:
                region = regions.stored_region(part, decode_full_shape(meta.shape))
                key = regions.slice_key(meta.name, part)
                self._slices[key] = meta.type, regions.region_shape(region), table[key]

    def read(self, key: bytes) -> Array:
        try:
            dtype, shape, data = self._slices[key]
            tensor = SavedTensorSlices.FromString(data).data.data
        except (KeyError, DecodeError):
            raise DataLossError("its data is missing or corrupt") from None
        tensor.dtype = dtype  # type: ignore[assignment]
        tensor.ClearField("tensor_shape")
        encode_shape(shape, tensor.tensor_shape)
        return decode_tensor(tensor)
