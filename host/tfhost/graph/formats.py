"""Reads a model in any of TensorFlow's formats, told from its content, and writes one."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from google.protobuf.message import DecodeError

from tfhost.errors import (
    AlreadyExistsError,
    DataLossError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from tfhost.fs import uri as uris
from tfhost.graph import codec, text, traits
from tfhost.graph.checkpoint import Checkpoint, v1_checkpoint_error
from tfhost.graph.foreign import refuse_foreign_format
from tfhost.graph.interface import guess_outputs, signature_for
from tfhost.graph.locate import SAVED_MODEL_FILES, checkpoint_beside, find_model_file
from tfhost.graph.meta_graph import decode_meta_graph, encode_meta_graph
from tfhost.graph.model import DEFAULT_SIGNATURE, ModelDef
from tfhost.graph.protos.graph_pb2 import GraphDef
from tfhost.graph.protos.model_pb2 import MetaGraphDef, SavedModel
from tfhost.graph.sorted_table import MAGIC
from tfhost.graph.structure import Graph, Ref
from tfhost.graph.traversal import check_structure
from tfhost.graph.wire import read_varint

if TYPE_CHECKING:
    from tfhost.fs.router import Router

_HEAD_BYTES = 4096
_GRAPH_SUFFIXES = (".pb", ".pbtxt")
# What saving over a SavedModel may remove from its directory.
_SAVED_MODEL_PARTS = frozenset(
    {*SAVED_MODEL_FILES, "variables", "assets", "debug", "fingerprint.pb", "keras_metadata.pb"}
)


def read_model(files: Router, uri: str, tags: Collection[str] | None = None) -> ModelDef:
    """`tags` choose among a SavedModel's graphs; by default the only one, or "serve"."""
    path = find_model_file(files, uri)
    size = files.stat(path).size
    try:
        with files.open(path, "rb") as stream:
            content = _parse(stream, size)
        model = _as_model(files, path, content, tags)
        check_structure(model.graph)
        if not model.graph.nodes and not model.graph.functions:
            raise InvalidArgumentError("it holds no graph: there are no nodes in it")
    except Error as error:
        raise error.within(path) from None
    return model


def _parse(stream: BinaryIO, size: int) -> Graph | MetaGraphDef | SavedModel:
    head = stream.read(_HEAD_BYTES)
    if not head:
        raise InvalidArgumentError("the file is empty")
    stream.seek(0)
    if _starts_with_node(head):
        return codec.read_graph(stream, size)
    if head.startswith(b"\0"):
        stream.seek(max(size - len(MAGIC), 0))
        if stream.read() == MAGIC:
            raise v1_checkpoint_error()
        stream.seek(0)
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
    # These two have large parts that are of no use here, such as the Python object graph.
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
) -> ModelDef:
    if isinstance(content, Graph):
        if tags:
            raise InvalidArgumentError("it is a plain graph, which has no tags")
        return ModelDef(content)
    # Variables and assets are read later, when the working directory may be another.
    if not uris.parse(path)[0]:
        path = str(Path(path).absolute())
    if isinstance(content, MetaGraphDef):
        chosen = _choose([content], tags)
        model = decode_meta_graph(chosen, checkpoint_beside(files, path), None)
    else:
        folder = uris.dirname(path)
        checkpoint = uris.join(uris.join(folder, "variables"), "variables")
        chosen = _choose(content.meta_graphs, tags)
        model = decode_meta_graph(chosen, checkpoint, uris.join(folder, "assets"))
    has_variables = any(node.op in traits.VARIABLE for node in model.graph.nodes.values())
    if model.restore and not has_variables and not files.exists(f"{model.restore.prefix}.index"):
        return replace(model, restore=None)
    return model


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


def write_model(files: Router, model: ModelDef, uri: str) -> None:
    """A failure leaves what was at `uri` whole."""
    if not is_graph_file(uri):
        _write_saved_model(files, model, uri)
        return
    if model.restore or model.assets:
        raise FailedPreconditionError(
            f"{uri}: a GraphDef cannot hold the model's variables or assets; "
            "optimize the model to freeze them, or save it to a directory"
        )
    folder = uris.dirname(uri)
    if uris.basename(uri) in SAVED_MODEL_FILES and files.exists(uris.join(folder, "variables")):
        raise AlreadyExistsError(
            f"{uri} is part of a SavedModel, which a GraphDef in its place would break; "
            "give the directory to save a SavedModel"
        )
    make_parent(files, uri)
    with files.replacing_file(uri) as stream:
        if uri.lower().endswith(".pbtxt"):
            stream.write(text.format_text(codec.encode_graph(model.graph)))
        else:
            stream.writelines(codec.serialize_in_pieces(model.graph))


def make_parent(files: Router, uri: str) -> None:
    parent = uris.dirname(uri.rstrip("/"))
    if parent and not files.exists(parent):
        files.make_dirs(parent)


def _write_saved_model(files: Router, model: ModelDef, uri: str) -> None:
    _check_replaceable(files, uri)
    if not model.signatures:
        signature = signature_for(model.graph, map(Ref.parse, guess_outputs(model)))
        model = replace(model, signatures={DEFAULT_SIGNATURE: signature})
    asset_names = _asset_names(model)
    meta_graph = encode_meta_graph(model, asset_names)
    saved = SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    copies = {f"assets/{name}": model.assets[ref] for ref, name in asset_names.items()}
    if model.restore:
        prefix = model.restore.prefix
        for source in Checkpoint(files, prefix).files():
            copies[f"variables/variables{source.removeprefix(prefix)}"] = source

    make_parent(files, uri)
    with files.replacing_directory(uri) as folder:
        files.make_dirs(uris.join(folder, "variables"))
        for name, source in copies.items():
            _copy_tree(files, source, uris.join(folder, name))
        with files.open(uris.join(folder, SAVED_MODEL_FILES[0]), "wb") as stream:
            stream.write(saved.SerializeToString(deterministic=True))


def _check_replaceable(files: Router, uri: str) -> None:
    if files.is_directory(uri):
        names = set(files.children(uri))
        is_model = not names.isdisjoint(SAVED_MODEL_FILES)
        if others := sorted(names - _SAVED_MODEL_PARTS if is_model else names):
            raise AlreadyExistsError(
                f"{uri} holds other files than a SavedModel, such as {others[0]}; not replacing it"
            )
    elif files.exists(uri):
        raise AlreadyExistsError(
            f"{uri} is a file; a name that ends in neither .pb nor .pbtxt is saved as a directory"
        )


def _asset_names(model: ModelDef) -> dict[Ref, str]:
    """Each asset's path below its old assets folder, which keeps equal base names apart."""
    folder = f"{model.own_files[-1]}/" if model.own_files else None
    return {
        ref: uri.removeprefix(folder) if folder and uri.startswith(folder) else uris.basename(uri)
        for ref, uri in model.assets.items()
    }


def _copy_tree(files: Router, source: str, target: str) -> None:
    if files.is_directory(source):
        files.make_dirs(target)
        for name in files.children(source):
            _copy_tree(files, uris.join(source, name), uris.join(target, name))
    else:
        make_parent(files, target)
        files.copy(source, target)
