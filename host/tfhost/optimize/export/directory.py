"""Fills a SavedModel's directory: its graphs, its checkpoint, and the files that go with them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfhost.errors import AlreadyExistsError, FailedPreconditionError, NotFoundError
from tfhost.fs import uri as uris
from tfhost.fs.backends import local
from tfhost.graph import Ref, traits
from tfhost.graph.checkpoint.bundle import write_bundle
from tfhost.graph.formats import make_parent, read_file
from tfhost.graph.interface import output_dtypes
from tfhost.graph.locate import (
    EXTRA_ASSETS,
    KERAS_METADATA,
    SAVED_MODEL_FILES,
    SAVED_MODEL_PARTS,
    saved_model_checkpoint,
)
from tfhost.graph.meta_graph import encode_meta_graph
from tfhost.graph.model import ModelDef
from tfhost.graph.protos.model_pb2 import SavedModel
from tfhost.graph.traversal import predecessors
from tfhost.optimize.export.contents import Contents

if TYPE_CHECKING:
    from tfhost.fs.router import Router

_PARTS = frozenset({*SAVED_MODEL_FILES, *SAVED_MODEL_PARTS})
# The fingerprint is a hash of the other files, which would be wrong for new ones.
_COPIED = frozenset(SAVED_MODEL_PARTS) - {"variables", "fingerprint.pb"}


class Directory:
    def __init__(self, files: Router, contents: Contents, *, allow_io: bool) -> None:
        self._files, self._contents, self._allow_io = files, contents, allow_io
        origin = contents.model.origin
        # The directory that the model came from.
        self._source = uris.dirname(origin.path) if origin else ""
        is_there = origin and origin.is_saved_model and files.is_directory(self._source)
        names = sorted(files.children(self._source)) if is_there else []
        self._copied = [name for name in names if name in _COPIED]
        self.losses = list(contents.losses)
        self.notes: list[str] = []
        if KERAS_METADATA in names and not contents.has_all_objects:
            self._copied.remove(KERAS_METADATA)
            self.losses.append(f"{KERAS_METADATA}, which Keras 2's load_model needs")
        if others := [name for name in names if name not in _PARTS]:
            self.losses.append(f"files that are no part of a SavedModel ({', '.join(others[:4])})")

    def check_replaceable(self, uri: str) -> None:
        files = self._files
        if not files.is_directory(uri):
            if files.exists(uri):
                raise AlreadyExistsError(
                    f"{uri} is a file; a name that ends in neither .pb nor .pbtxt "
                    "is saved as a directory"
                )
            return
        names = set(files.children(uri))
        is_model = not names.isdisjoint(SAVED_MODEL_FILES)
        others = sorted(names - _PARTS if is_model else names)
        # People add these by hand, so only those that will be written again may go.
        if EXTRA_ASSETS in names:
            extras = self._walk(uri, EXTRA_ASSETS)
            others += [x for x in extras if not self._exists(uris.join(self._source, x))]
        if others:
            raise AlreadyExistsError(
                f"{uri} holds other files than a SavedModel, such as {others[0]}; not replacing it"
            )

    def _exists(self, uri: str) -> bool:
        return EXTRA_ASSETS in self._copied and (local.is_link(uri) or self._files.exists(uri))

    def _walk(self, folder: str, name: str) -> Iterator[str]:
        uri = uris.join(folder, name)
        if self._files.is_directory(uri) and not local.is_link(uri):
            for child in sorted(self._files.children(uri)):
                yield from self._walk(folder, uris.join(name, child))
        else:
            yield name

    def write(self, folder: str) -> None:
        files, contents = self._files, self._contents
        files.make_dirs(uris.join(folder, "variables"))
        for name in self._copied:
            self._copy(uris.join(self._source, name), uris.join(folder, name))
        asset_names = self._copy_assets(uris.join(folder, "assets"))
        if contents.new or (contents.old is not None and contents.old_keys != []):
            prefix = saved_model_checkpoint(folder)
            write_bundle(files, prefix, contents.tensors(), contents.base, self._copy_shard)
        with files.open(uris.join(folder, SAVED_MODEL_FILES[0]), "wb") as stream:
            stream.write(self._message(asset_names).SerializeToString(deterministic=True))

    def _message(self, asset_names: dict[Ref, str]) -> SavedModel:
        contents, model = self._contents, self._contents.model
        graph = encode_meta_graph(model, asset_names)
        for name, collection in contents.collections.items():
            graph.collection_def[name].CopyFrom(collection)
        if contents.objects:
            graph.object_graph_def.CopyFrom(contents.objects)
        aliases = graph.meta_info_def.function_aliases
        renamed = {contents.renamed_functions.get(name, name): aliases[name] for name in aliases}
        aliases.clear()
        aliases.update({name: x for name, x in renamed.items() if name in model.graph.functions})
        graphs = [graph]
        if model.origin and contents.has_other_graphs:
            source = read_file(self._files, model.origin.path)
            tag_sets = [x.meta_info_def.tags for x in getattr(source, "meta_graphs", ())]
            if tuple(map(tuple, tag_sets)) != model.origin.tag_sets:
                raise FailedPreconditionError(f"{model.origin.path} has changed since it was read")
            assert isinstance(source, SavedModel)
            graphs = list(source.meta_graphs)
            graphs[model.origin.tag_sets.index(model.tags)] = graph
        return SavedModel(saved_model_schema_version=1, meta_graphs=graphs)

    def _copy_assets(self, target: str) -> dict[Ref, str]:
        """Returns each asset's path below the assets folder."""
        model, names = self._contents.model, {}
        folder = uris.join(self._source, "assets/")
        for ref, uri in model.assets.items():
            is_copied = uri.startswith(folder)
            names[ref] = uri.removeprefix(folder) if is_copied else uris.basename(uri)
            if self._files.exists(uri):
                if not is_copied:
                    self._copy(uri, uris.join(target, names[ref]))
            elif needing := _signature_that_needs(model, ref):
                raise NotFoundError(f"the asset {uri} is missing, and {needing!r} needs it")
            else:
                self.notes.append(f"the asset {uri} is missing; no signature needs it")
        return names

    def _copy_shard(self, source: str, target: str) -> None:
        """A checkpoint that the user chose is copied wherever it is."""
        if uris.is_within(source, self._source):
            self._copy(source, target)
        else:
            self._files.copy(source, target)

    def _copy(self, source: str, target: str, above: tuple[str, ...] = ()) -> None:
        files, real = self._files, local.resolve(source)
        make_parent(files, target)
        if not (self._allow_io or uris.is_within(real, local.resolve(self._source))):
            self._link(source, real, target)
        elif real in above or not files.exists(source):
            self.notes.append(f"the link {source} leads nowhere, and is left out")
        elif files.is_directory(source):
            files.make_dirs(target)
            for name in files.children(source):
                self._copy(uris.join(source, name), uris.join(target, name), (*above, real))
        else:
            files.copy(source, target)

    def _link(self, source: str, real: str, target: str) -> None:
        """A model may come from anyone, so its links must not publish this machine's files."""
        if path := local.path_of(target):
            os.symlink(real, path)
        self.notes.append(
            f"{source} is a link that leads out of the model, to {real}, so it "
            f"{'stays a link' if path else 'is left out'}; "
            "pass --allow-io (allow_io=True in Python) to copy what it points to"
        )


def _signature_that_needs(model: ModelDef, asset: Ref) -> str | None:
    """An asset reaches an output directly, or through a table or a variable that it fills."""
    graph = model.graph
    reaches: dict[str, list[str]] = {}
    for node in graph.nodes.values():
        for name in predecessors(node):
            reaches.setdefault(name, []).append(node.name)
        for ref in node.inputs:
            source = graph.nodes[ref.node]
            is_handle = any(dtype.is_handle for dtype in output_dtypes(graph, source) or ())
            if is_handle or traits.gives_reference(source.op):
                reaches.setdefault(node.name, []).append(source.name)
    reached, pending = {asset.node}, [asset.node]
    while pending:
        fresh = set(reaches.get(pending.pop(), ())) - reached
        reached |= fresh
        pending.extend(fresh)
    for name, signature in model.signatures.items():
        if any(info.ref.node in reached for info in signature.outputs.values()):
            return name
    return None
