"""TF1's ways to load variables into a session: from a MetaGraph's saver, or a SavedModel."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from tfhost import graph as core
from tfhost.compat import graphs
from tfhost.compat.importing import not_offered
from tfhost.compat.sessions import Session
from tfhost.environment import Path
from tfhost.errors import InvalidArgumentError
from tfhost.graph import Ref, formats, locate, restoring
from tfhost.graph.meta_graph import decode_meta_graph
from tfhost.graph.model import ModelDef
from tfhost.graph.protos.model_pb2 import MetaGraphDef, SavedModel
from tfhost.graph.traversal import check_structure
from tfhost.host import default_environment


class Saver:
    """It restores the variables of the default graph, or those of one imported MetaGraph."""

    def __init__(self, var_list: object = None, **_: object) -> None:
        if var_list is not None:
            raise not_offered("tensorflow.train.Saver's var_list")
        self._model = ModelDef(graphs.get_default_graph().contents)
        # From a node's name in `_model` to its name in the graph.
        self._rename: Callable[[str], str] = str

    def restore(self, sess: Session, save_path: Path | None) -> None:
        if save_path is None:
            raise InvalidArgumentError("there is no checkpoint to restore: save_path is None")
        files, model = default_environment().router, self._model
        prefix = locate.absolute(locate.find_checkpoint(files, os.fspath(save_path)))
        restored = restoring.connect_checkpoint(files, model, prefix, is_named=True)
        assert restored.restore
        # Where the graph's own saver does not fit the checkpoint, nodes were added that do.
        nodes = [node for n, node in restored.graph.nodes.items() if n not in model.graph.nodes]
        used = [ref for node in nodes for ref in node.inputs if ref.node in model.graph.nodes]
        inputs = {ref: Ref(self._rename(ref.node), ref.port) for ref in used}
        own_saver = [name for node in nodes for name in node.controls if name in model.graph.nodes]
        nodes = [replace(n, controls=tuple(set(n.controls) - set(own_saver))) for n in nodes]
        rename_added = sess.graph.merge(core.Graph.of(nodes), "restore", inputs) if nodes else str

        def rename(name: str) -> str:
            return self._rename(name) if name in model.graph.nodes else rename_added(name)

        targets = list(map(rename, [*own_saver, restored.restore.target]))
        sess.current([prefix]).run(
            [], {rename(restored.restore.prefix_input.node): prefix}, targets
        )

    def save(self, *_: object, **__: object) -> NoReturn:
        raise not_offered("tensorflow.train.Saver.save")


def import_meta_graph(
    meta_graph_or_file: MetaGraphDef | Path,
    clear_devices: bool = False,
    import_scope: str | None = None,
    input_map: Mapping[str, Any] | None = None,
) -> Saver | None:
    """None if the graph has no variables."""
    proto: Any = meta_graph_or_file
    if isinstance(proto, str | os.PathLike):
        proto = formats.read_file(default_environment().router, os.fspath(proto))
    if not isinstance(proto, MetaGraphDef):
        raise InvalidArgumentError(f"{meta_graph_or_file} is not a MetaGraph")
    # Decoding takes the message apart.
    model = decode_meta_graph(MetaGraphDef.FromString(proto.SerializeToString()), "", None)
    check_structure(model.graph)
    inputs = graphs.mapped_inputs(model.graph, input_map)
    rename = _import(graphs.get_default_graph(), model, proto, import_scope, inputs)
    if not restoring.variables_of(model.graph.nodes.values()):
        return None
    saver = Saver()
    saver._model, saver._rename = model, rename
    return saver


def _import(
    graph: graphs.Graph,
    model: ModelDef,
    proto: MetaGraphDef,
    scope: str | None,
    inputs: Mapping[Ref, Ref] | None = None,
) -> Callable[[str], str]:
    rename = graph.merge(model.graph, scope or "", inputs)
    for key, collection in proto.collection_def.items():
        names = collection.node_list.value
        if names and all(Ref.parse(name).node in model.graph.nodes for name in names):
            items = [graphs.renamed(graph, name, rename) for name in names]
            graph.collections[key] = [*(graph.collections.get(key) or ()), *items]
        else:
            graph.collections.setdefault(key, None)
    return rename


def load_into_session(
    sess: Session, tags: Iterable[str], export_dir: Path, import_scope: str | None = None
) -> MetaGraphDef:
    """Returns the MetaGraph, for its `signature_def`."""
    environment = default_environment()
    model = environment.read_model(export_dir, tags)
    saved = formats.read_file(environment.router, model.origin.path) if model.origin else None
    if not isinstance(saved, SavedModel):
        raise InvalidArgumentError(f"{export_dir} is not a SavedModel")
    proto = next(g for g in saved.meta_graphs if tuple(g.meta_info_def.tags) == model.tags)
    rename = _import(sess.graph, model, proto, import_scope)
    session = sess.current(model.own_files)
    feeds = {rename(ref.node): uri for ref, uri in model.assets.items()}
    if restore := model.restore:
        prefix = {rename(restore.prefix_input.node): restore.prefix}
        session.run([], feeds | prefix, [rename(restore.target)])
    session.run([], feeds, list(map(rename, model.init_targets)))
    return proto
