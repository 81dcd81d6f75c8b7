"""Reads a model in any of TensorFlow's formats, told from its content."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

from google.protobuf.message import DecodeError

from tfhost.errors import (
    DataLossError,
    Error,
    InvalidArgumentError,
    NotFoundError,
)
from tfhost.fs import uri as uris
from tfhost.graph import codec, locate, restoring, text
from tfhost.graph.checkpoint import is_checkpoint
from tfhost.graph.foreign import refuse_foreign_format
from tfhost.graph.meta_graph import custom_collections, decode_meta_graph
from tfhost.graph.model import ModelDef, Origin
from tfhost.graph.protos.graph_pb2 import GraphDef
from tfhost.graph.protos.model_pb2 import MetaGraphDef, SavedModel
from tfhost.graph.structure import Graph
from tfhost.graph.traversal import check_structure
from tfhost.graph.wire import read_varint

if TYPE_CHECKING:
    from tfhost.fs.router import Router

_HEAD_BYTES = 4096
_GRAPH_SUFFIXES = (".pb", ".pbtxt")


def read_model(
    files: Router,
    uri: str,
    tags: Collection[str] | None = None,
    checkpoint: str | None = None,
    initialize: bool = False,
) -> ModelDef:
    """`tags` choose among a SavedModel's graphs; by default the only one, or "serve".

    `checkpoint` replaces the model's own. With `initialize`, a variable that no checkpoint holds
    starts from its initialiser.
    """
    path, named = locate.find_model(files, uri)
    if checkpoint is not None:
        named = locate.find_checkpoint(files, checkpoint)
    content = read_file(files, path)
    try:
        model = _as_model(files, locate.absolute(path), content, tags, named)
        if not initialize:
            return model
        if model.restore and not is_checkpoint(files, model.restore.prefix):
            model = replace(model, restore=None)
        return restoring.with_initial_values(model)
    except Error as error:
        raise error.within(path) from None


def read_file(files: Router, path: str) -> Graph | MetaGraphDef | SavedModel:
    size = files.stat(path).size
    try:
        with files.open(path, "rb") as stream:
            return _parse(stream, size)
    except Error as error:
        raise error.within(path) from None


def _parse(stream: BinaryIO, size: int) -> Graph | MetaGraphDef | SavedModel:
    head = stream.read(_HEAD_BYTES)
    if not head:
        raise InvalidArgumentError("the file is empty")
    stream.seek(0)
    if _starts_with_node(head):
        return codec.read_graph(stream, size)
    refuse_foreign_format(head)
    if encoding := text.text_encoding(head):
        return _parse_text(text.decode_text(stream.read(), encoding))
    codec.check_message_size(size)
    data = stream.read()
    with suppress(DecodeError):
        if head.startswith(b"\x08"):
            return SavedModel.FromString(data)
        if (meta_graph := MetaGraphDef.FromString(data)).graph_def.node:
            return meta_graph
    with suppress(DecodeError):
        # Some converters leave out the schema version.
        saved = SavedModel.FromString(data)
        if any(each.graph_def.node for each in saved.meta_graphs):
            return saved
    try:
        return codec.parse_graph(data)
    except (DataLossError, InvalidArgumentError):
        raise DataLossError(
            "it is truncated or corrupt, or is no GraphDef, MetaGraph or SavedModel"
        ) from None


def _starts_with_node(head: bytes) -> bool:
    """A GraphDef and a MetaGraph open with the same tag; only a node has a name and then an op."""
    try:
        _, name_tag = read_varint(head, 1)
        name_size, name = read_varint(head, name_tag + 1)
    except DataLossError:
        return False
    has_op = re.match(rb"\x12[\x01-\x7f]\w", head[name + name_size :])
    return head[0] == head[name_tag] == 0x0A and has_op is not None


def _parse_text(source: str) -> Graph | MetaGraphDef | SavedModel:
    field = text.first_field(source)
    # These two have parts that the schema here leaves out.
    if field in SavedModel.DESCRIPTOR.fields_by_name:
        return text.parse_text(source, SavedModel(), skip_unknown=True)
    if field in MetaGraphDef.DESCRIPTOR.fields_by_name:
        return text.parse_text(source, MetaGraphDef(), skip_unknown=True)
    try:
        return codec.decode_graph(text.parse_text(source, GraphDef()))
    except InvalidArgumentError as error:
        if field in GraphDef.DESCRIPTOR.fields_by_name:
            raise
        raise error.within("it is text, but not a GraphDef, MetaGraph or SavedModel") from None


def _as_model(
    files: Router,
    path: str,
    content: Graph | MetaGraphDef | SavedModel,
    tags: Collection[str] | None,
    named: str | None,
) -> ModelDef:
    """`named` is the checkpoint that the user chose."""
    prefix = locate.absolute(named) if named else ""
    if isinstance(content, Graph):
        if tags:
            raise InvalidArgumentError("it is a plain graph, which has no tags")
        model, origin = ModelDef(content), Origin(path)
    elif isinstance(content, MetaGraphDef):
        prefix = prefix or locate.checkpoint_beside(files, path)
        model = decode_meta_graph(_choose([content], tags), prefix, None)
        origin = Origin(path, has_meta_graph=True, collections=custom_collections(content))
    else:
        folder, chosen = uris.dirname(path), _choose(content.meta_graphs, tags)
        prefix = prefix or locate.saved_model_checkpoint(folder)
        model = decode_meta_graph(chosen, prefix, uris.join(folder, "assets"))
        origin = Origin(
            path,
            has_meta_graph=True,
            is_saved_model=True,
            tag_sets=tuple(tuple(each.meta_info_def.tags) for each in content.meta_graphs),
            is_picked_by_tags=tags is not None,
            meta_info=chosen.meta_info_def.SerializeToString(),
            objects=chosen.object_graph_def.SerializeToString(),
            collections=custom_collections(chosen),
        )
    check_structure(model.graph)
    if not model.graph.nodes and not model.graph.functions:
        raise InvalidArgumentError("it holds no graph: there are no nodes in it")

    model = replace(model, origin=origin)
    if named or restoring.variables_of(model.graph.nodes.values()):
        prefix = prefix or locate.checkpoint_beside(files, path)
        model = restoring.connect_checkpoint(files, model, prefix, is_named=bool(named))
    elif model.restore and not files.exists(f"{prefix}.index"):
        # Without its checkpoint, a table would be empty and give its default for every key.
        is_needed = origin.is_saved_model and restoring.restores_tables(model.graph)
        model = model if is_needed else replace(model, restore=None)
    return replace(
        model,
        origin=replace(origin, graph=model.graph if origin.objects else None, checkpoint=prefix),
        own_files=model.own_files or ((prefix,) if model.restore else ()),
    )


def _choose(graphs: Collection[MetaGraphDef], tags: Collection[str] | None) -> MetaGraphDef:
    if not graphs:
        raise DataLossError("the SavedModel holds no graph")
    if tags is None and len(graphs) == 1:
        return next(iter(graphs))
    wanted = {"serve"} if tags is None else set(tags)
    for graph in graphs:
        if set(graph.meta_info_def.tags) == wanted:
            return graph
    offered = "; ".join(",".join(graph.meta_info_def.tags) or "no tags" for graph in graphs)
    raise NotFoundError(f"no graph has the tags {','.join(sorted(wanted))}; there are: {offered}")


def is_graph_file(uri: str) -> bool:
    """Whether a model written to this URI is a GraphDef rather than a SavedModel."""
    return uri.lower().endswith(_GRAPH_SUFFIXES)


def make_parent(files: Router, uri: str) -> None:
    parent = uris.dirname(uri.rstrip("/"))
    if parent and not files.exists(parent):
        files.make_dirs(parent)
