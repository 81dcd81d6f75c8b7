"""Models to and from `MetaGraphDef`, the message inside a SavedModel or a .meta file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from google.protobuf.message import DecodeError

from tfhost.errors import DataLossError, InvalidArgumentError
from tfhost.fs import uri as uris
from tfhost.graph import dtypes
from tfhost.graph.codec import decode_graph, serialize_graph
from tfhost.graph.model import ModelDef, Restore, SignatureDef, TensorInfo
from tfhost.graph.protos import model_pb2 as pb
from tfhost.graph.structure import Ref, make_node
from tfhost.graph.tensors import decode_shape, decode_tensor, encode_shape, encode_tensor

_INIT_SIGNATURE = "__saved_model_init_op"
_INTERNAL_SIGNATURES = (_INIT_SIGNATURE, "__saved_model_train_op")
_MAIN_OP_COLLECTION = "saved_model_main_op"
_INIT_COLLECTIONS = (_MAIN_OP_COLLECTION, "legacy_init_op", "table_initializer")
# TensorFlow's own collections, which are for building, training and saving the graph.
_STANDARD_COLLECTIONS = frozenset(
    """variables local_variables metric_variables model_variables trainable_variables global_step
    trainable_resource_variables moving_average_variables concatenated_variables eval_step
    global_step_read_op_cache losses regularization_losses train_op update_ops saved_model_train_op
    summaries summary_op _SUMMARY_V2 queue_runners iterators resources local_resources savers
    saveable_objects init_op local_init_op ready_op ready_for_local_init_op cond_context
    while_context asset_filepaths saved_model_assets""".split()  # noqa: SIM905
).union(_INIT_COLLECTIONS)
_SPARSE_PARTS = ("indices", "values", "dense_shape")


def decode_meta_graph(proto: pb.MetaGraphDef, checkpoint: str, assets: str | None) -> ModelDef:
    """`checkpoint` is the prefix of the model's variables, and `assets` its folder of assets."""
    saver = proto.saver_def
    restore = None
    if saver.restore_op_name:
        target = Ref.parse(saver.restore_op_name).node
        restore = Restore(target, Ref.parse(saver.filename_tensor_name), checkpoint)
    return ModelDef(
        decode_graph(proto.graph_def),
        signatures={
            name: _decode_signature(signature)
            for name, signature in sorted(proto.signature_def.items())
            if name not in _INTERNAL_SIGNATURES
        },
        tags=tuple(proto.meta_info_def.tags),
        restore=restore,
        init_targets=_init_targets(proto),
        assets=_decode_assets(proto, assets) if assets else {},
        own_files=(checkpoint, assets) if assets else (checkpoint,),
    )


def custom_collections(proto: pb.MetaGraphDef) -> dict[str, bytes]:
    return {
        name: collection.SerializeToString()
        for name, collection in sorted(proto.collection_def.items())
        if name not in _STANDARD_COLLECTIONS
    }


def _init_targets(proto: pb.MetaGraphDef) -> tuple[str, ...]:
    names: list[str] = []
    if _INIT_SIGNATURE in proto.signature_def:
        names = [info.name for info in proto.signature_def[_INIT_SIGNATURE].outputs.values()]
    for key in _INIT_COLLECTIONS:
        if not names and key in proto.collection_def:
            names = list(proto.collection_def[key].node_list.value)
    return tuple(Ref.parse(name).node for name in names)


def _decode_assets(proto: pb.MetaGraphDef, folder: str) -> dict[Ref, str]:
    assets = list(proto.asset_file_def)
    if not assets and "saved_model_assets" in proto.collection_def:
        packed = proto.collection_def["saved_model_assets"].any_list.value
        try:
            assets = [pb.AssetFileDef.FromString(item.value) for item in packed]
        except DecodeError:
            raise DataLossError("the list of assets is corrupt") from None
    for asset in assets:
        name = asset.filename
        if name.startswith("/") or ".." in name.split("/") or "://" in name:
            raise InvalidArgumentError(f"the asset {name!r} lies outside the model's folder")
    return {Ref.parse(a.tensor_info.name): uris.join(folder, a.filename) for a in assets}


def _decode_signature(proto: pb.SignatureDef) -> SignatureDef:
    infos = [*proto.inputs.values(), *proto.outputs.values()]
    is_plain = all(info.WhichOneof("encoding") == "name" for info in infos)
    return SignatureDef(
        _decode_tensors(proto.inputs),
        _decode_tensors(proto.outputs),
        proto.method_name,
        {key: decode_tensor(value) for key, value in proto.defaults.items()},
        b"" if is_plain else proto.SerializeToString(deterministic=True),
    )


def _decode_tensors(infos: Mapping[str, pb.TensorInfo]) -> dict[str, TensorInfo]:
    return dict(part for key, info in sorted(infos.items()) for part in _parts(key, info))


def _parts(key: str, info: pb.TensorInfo) -> Iterator[tuple[str, TensorInfo]]:
    if info.HasField("coo_sparse"):
        for part in _SPARSE_PARTS:
            name = getattr(info.coo_sparse, f"{part}_tensor_name")
            yield f"{key}/{part}", TensorInfo(Ref.parse(name))
    elif info.HasField("composite_tensor"):
        for index, component in enumerate(info.composite_tensor.components):
            yield from _parts(f"{key}/{index}", component)
    else:
        dtype = dtypes.without_reference(info.dtype) if info.dtype else None
        shape = decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
        yield key, TensorInfo(Ref.parse(info.name), dtype, shape)


def encode_meta_graph(model: ModelDef, asset_names: Mapping[Ref, str]) -> pb.MetaGraphDef:
    proto = pb.MetaGraphDef()
    if model.origin:
        proto.meta_info_def.MergeFromString(model.origin.meta_info)
        for outdated in ("tags", "stripped_op_list"):
            proto.meta_info_def.ClearField(outdated)
    proto.meta_info_def.tags.extend(model.tags or ["serve"])
    graph, targets = model.graph, model.init_targets
    if len(targets) > 1:
        # A SavedModel has room for one initialiser.
        name = "init_all"
        while name in graph.nodes:
            name += "_"
        graph = replace(
            graph, nodes={**graph.nodes, name: make_node("NoOp", name, controls=targets)}
        )
        targets = (name,)
    proto.graph_def.MergeFromString(serialize_graph(graph))
    if targets:
        proto.collection_def[_MAIN_OP_COLLECTION].node_list.value.extend(targets)
    for name, signature in model.signatures.items():
        encode_signature(signature, proto.signature_def[name])
    for ref, filename in asset_names.items():
        proto.asset_file_def.add(filename=filename).tensor_info.name = _full_name(ref)
    if model.restore:
        saver = proto.saver_def
        saver.restore_op_name = model.restore.target
        # TensorFlow insists on a save tensor, though loading never runs it.
        saver.filename_tensor_name = saver.save_tensor_name = _full_name(model.restore.prefix_input)
        saver.version = pb.SaverDef.V2
    return proto


def _full_name(ref: Ref) -> str:
    return f"{ref.node}:{ref.port}"


def encode_signature(signature: SignatureDef, into: pb.SignatureDef) -> None:
    if signature.encoded:
        into.MergeFromString(signature.encoded)
        return
    into.method_name = signature.method
    for infos, protos in ((signature.inputs, into.inputs), (signature.outputs, into.outputs)):
        for key, info in infos.items():
            protos[key].name = _full_name(info.ref)
            if info.dtype:
                protos[key].dtype = info.dtype.number  # type: ignore[assignment]
            encode_shape(info.shape, protos[key].tensor_shape)
    for key, value in signature.defaults.items():
        encode_tensor(value, into.defaults[key])
