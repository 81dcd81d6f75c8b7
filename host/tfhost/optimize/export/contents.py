"""Decides what goes into a SavedModel's graph, object graph and checkpoint."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from tfhost.fs import uri as uris
from tfhost.graph import Ref, dtypes, objects
from tfhost.graph.checkpoint import Checkpoint, is_checkpoint
from tfhost.graph.checkpoint.bundle import Bundle
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.interface import guess_outputs, signature_for
from tfhost.graph.locate import saved_model_checkpoint
from tfhost.graph.model import DEFAULT_SIGNATURE, ModelDef
from tfhost.graph.protos.model_pb2 import CollectionDef, SavedObjectGraph
from tfhost.graph.restoring import Stored, with_restores
from tfhost.optimize.boundary import context_of
from tfhost.optimize.export.collections import (
    kept_collections,
    lost_collections,
    with_variables_listed,
)
from tfhost.optimize.export.objects import ObjectGraph, has_other_state
from tfhost.optimize.export.record import Optimized
from tfhost.optimize.export.variables import Weights, with_variables
from tfhost.optimize.passes import prune
from tfhost.optimize.pipeline import run_until_settled

if TYPE_CHECKING:
    from tfhost.fs.router import Router

_OBJECT_GRAPH = (
    "the Python objects that tf.saved_model.load gives besides `signatures`, "
    "such as `serve`, which keras.layers.TFSMLayer calls"
)


@dataclass
class Contents:
    model: ModelDef
    # The model's checkpoint so far, and the keys to take from it: None for all of it.
    old: Checkpoint | None = None
    old_keys: list[str] | None = None
    new: dict[str, tuple[DType, Array]] = field(default_factory=dict)
    objects: SavedObjectGraph | None = None
    # Whether it has every object that it had, as Keras's own metadata expects.
    has_all_objects: bool = False
    has_other_graphs: bool = False
    renamed_functions: dict[str, str] = field(default_factory=dict)
    collections: dict[str, CollectionDef] = field(default_factory=dict)
    losses: list[str] = field(default_factory=list)

    @property
    def base(self) -> Bundle | None:
        """The checkpoint whose files are copied as they are."""
        storage = self.old.storage if self.old is not None and self.old_keys is None else None
        return storage if isinstance(storage, Bundle) else None

    def tensors(self) -> Iterator[tuple[str, DType, Array]]:
        """Those to write, read one at a time."""
        if self.old is not None and not self.base:
            for key in self.old if self.old_keys is None else self.old_keys:
                yield key, self.old.describe(key)[0], self.old[key]
        yield from ((key, *tensor) for key, tensor in self.new.items())


def other_graphs(model: ModelDef) -> list[str]:
    """Names the other graphs of the model's SavedModel, if it has any."""
    tag_sets = model.origin.tag_sets if model.origin else ()
    others = "; ".join(",".join(tags) or "no tags" for tags in tag_sets if tags != model.tags)
    return [f"the graphs with other tags ({others})"] if others else []


def can_keep_objects(files: Router, model: ModelDef) -> dict[int, str] | None:
    """The checkpoint key of each variable object, if the object graph can be carried over."""
    origin = model.origin
    if not (origin and origin.graph and is_checkpoint(files, origin.checkpoint)):
        return None
    # Only the fields that tfhost knows are read from text.
    if origin.graph.nodes is not model.graph.nodes or origin.path.endswith(".pbtxt"):
        return None
    saved = objects.parse_objects(origin.objects)
    keys = objects.variable_keys(saved, Checkpoint(files, origin.checkpoint))
    return keys if len(keys) == sum(node.HasField("variable") for node in saved.nodes) else None


def contents_of(files: Router, model: ModelDef, record: Optimized | None) -> Contents:
    """`record` is the optimizer's, if the graph has not changed since."""
    origin = model.origin
    is_whole = not model.optimized and can_keep_objects(files, model) is not None
    if not (model.signatures or is_whole or (record and record.endpoints)):
        signature = signature_for(model.graph, map(Ref.parse, guess_outputs(model)))
        model = replace(model, signatures={DEFAULT_SIGNATURE: signature})
    if model.restore and not model.restore.prefix:
        targets = (model.restore.target, *model.init_targets)
        model = replace(model, restore=None, init_targets=targets)

    contents = Contents(model, collections=kept_collections(model))
    contents.losses += lost_collections(model, contents.collections)
    # Saving a graph that was picked by its tags, as it is, is the way to extract it.
    is_extracted = origin and origin.is_picked_by_tags and not model.optimized
    if is_extracted or (other_graphs(model) and not _has_all_variables(files, model)):
        contents.losses += other_graphs(model)
    else:
        contents.has_other_graphs = bool(other_graphs(model))
    has_others = contents.has_other_graphs
    if model.restore:
        contents.old = Checkpoint(files, model.restore.prefix)
    elif origin and (has_others or origin.objects) and is_checkpoint(files, origin.checkpoint):
        contents.old = Checkpoint(files, origin.checkpoint)
        contents.old_keys = None if has_others else []

    if model.optimized:
        _store_weights(contents, record)
    elif origin and is_whole:
        contents.objects, contents.has_all_objects = objects.parse_objects(origin.objects), True
        contents.old_keys = None
    if origin and origin.objects and not contents.objects:
        contents.losses.append(_OBJECT_GRAPH)
    if contents.model.restore and not contents.objects:
        contents.model, listed = with_variables_listed(contents.model)
        if listed.bytes_list.value:
            contents.collections["variables"] = listed
    return contents


def _has_all_variables(files: Router, model: ModelDef) -> bool:
    """Whether a checkpoint that the user chose can stand in for the SavedModel's own."""
    assert model.origin
    own, used = saved_model_checkpoint(uris.dirname(model.origin.path)), model.origin.checkpoint
    if used == own or not is_checkpoint(files, own):
        return True
    return Checkpoint(files, own).keys() <= Checkpoint(files, used).keys()


def _store_weights(contents: Contents, record: Optimized | None) -> None:
    model, old, python = contents.model, contents.old, None
    # The nodes that nothing uses are the ones that the user asked to keep.
    used = {ref.node for node in model.graph.nodes.values() for ref in node.inputs}
    ends = model.graph.nodes.keys() - used
    if record and record.endpoints and old is not None:
        python = ObjectGraph(model, record.endpoints, old)
        model = replace(model, graph=record.whole)
        if has_other_state(python.saved):
            contents.old_keys = None
    keeps_all = old is not None and contents.old_keys is None
    weights = Weights(old, python.keys.values() if python else (old or ()) if keeps_all else ())
    stored = with_variables(model, weights)
    graph = stored.graph
    if python:
        graph = python.rebuild(graph, weights, keeps_all=keeps_all)

    ends -= set(model.init_targets)
    context = context_of(stored, (), ends)
    served = run_until_settled(graph, context, [prune.PASS])
    stored = replace(stored, graph=python.completed(served, graph) if python else served)
    restores = {name: Stored(key) for name, key in weights.restores.items() if name in served.nodes}
    contents.model = with_restores(stored, restores, "") if restores else stored
    contents.new = weights.new
    if python:
        described = np.array(python.for_checkpoint(), object)
        contents.new[objects.OBJECT_GRAPH_KEY] = dtypes.string, described
        if not keeps_all:
            contents.old_keys = [key for key in python.keys.values() if key not in weights.new]
        contents.objects, contents.has_all_objects = python.saved, python.is_whole
        contents.renamed_functions = python.renames
        contents.losses += python.losses
