"""Saves a model as a GraphDef or a SavedModel. A failure leaves what was there whole."""

from __future__ import annotations

import shutil
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, TYPE_CHECKING

from tfhost.errors import AlreadyExistsError, FailedPreconditionError, TfhostWarning
from tfhost.execute.model import Model
from tfhost.fs import uri as uris
from tfhost.graph import Graph, codec, text
from tfhost.graph.formats import is_graph_file, make_parent, read_model
from tfhost.graph.locate import EXTRA_ASSETS, SAVED_MODEL_FILES
from tfhost.graph.model import ModelDef
from tfhost.graph.overwrites import check_outputs, is_in_place
from tfhost.graph.restoring import as_in_file
from tfhost.optimize.export.collections import lost_collections
from tfhost.optimize.export.contents import can_keep_objects, contents_of, other_graphs
from tfhost.optimize.export.directory import Directory
from tfhost.optimize.export.endpoints import through_functions
from tfhost.optimize.export.record import Optimized
from tfhost.optimize.verify.saved import check_saved

if TYPE_CHECKING:
    from tfhost.fs.router import Router

_WARM_UP = f"{EXTRA_ASSETS}/tf_serving_warmup_requests"


def save_model(
    files: Router,
    model: ModelDef,
    uri: str,
    open_model: Callable[..., Model],
    *,
    allow_io: bool = False,
) -> list[str]:
    """Returns the warnings that it gave. A verified model is run again before it replaces `uri`."""
    record = model.optimized if isinstance(model.optimized, Optimized) else None
    if record and record.graph.nodes is not model.graph.nodes:
        record = None
    allow_io = allow_io or bool(record and record.allow_io)
    saver = _Saver(files, model, uri, record, partial(open_model, native=False, allow_io=allow_io))
    notes = saver.save_graph_def() if is_graph_file(uri) else saver.save_directory(allow_io)
    for note in notes:
        warnings.warn(note, TfhostWarning, stacklevel=4)
    return notes


class _Saver:
    def __init__(
        self,
        files: Router,
        model: ModelDef,
        uri: str,
        record: Optimized | None,
        open_model: Callable[[ModelDef], Model],
    ) -> None:
        self._files, self._model, self._uri = files, model, uri
        self._record, self._open_model = record, open_model
        self._expectations = record.expectations if record else ()

    def save_graph_def(self) -> list[str]:
        files, model, uri = self._files, self._model, self._uri
        graph, losses = model.graph, []
        origin = model.origin
        if model.restore and origin and not (model.optimized or origin.has_meta_graph):
            # It was a GraphDef, and its checkpoint is a file of its own.
            graph = as_in_file(model)
        elif model.restore or model.assets:
            raise FailedPreconditionError(
                f"{uri}: a GraphDef cannot hold the model's variables or assets; "
                "optimize the model to freeze them, or save it to a directory"
            )
        if model.optimized and not model.signatures:
            raise FailedPreconditionError(
                f"{uri}: the model has no signatures, and a GraphDef cannot hold its Python "
                "functions; save it to a directory"
            )
        folder = uris.dirname(uri)
        if uris.basename(uri) in SAVED_MODEL_FILES and files.exists(uris.join(folder, "variables")):
            raise AlreadyExistsError(
                f"{uri} is part of a SavedModel, which a GraphDef in its place would break; "
                "give the directory to save a SavedModel"
            )
        if origin and origin.is_saved_model:
            losses += [*other_graphs(model), *lost_collections(model)]
            if files.exists(uris.join(uris.dirname(origin.path), EXTRA_ASSETS)):
                losses.append(EXTRA_ASSETS)
        notes = self._permit(losses)

        make_parent(files, uri)
        with files.replacing_file(uri) as stream:
            if not self._expectations:
                self._write_graph(graph, stream)
                return notes
            # Not every store lets a file be read before it is complete.
            with tempfile.TemporaryDirectory() as empty, open(f"{empty}/graph.pb", "w+b") as spool:
                self._write_graph(graph, spool)
                spool.flush()
                written = read_model(files, spool.name)
                self._check(replace(written, init_targets=model.init_targets), {})
                spool.seek(0)
                shutil.copyfileobj(spool, stream)
        return notes

    def _write_graph(self, graph: Graph, stream: IO[bytes]) -> None:
        if self._uri.lower().endswith(".pbtxt"):
            stream.write(text.format_text(codec.encode_graph(graph)))
        else:
            stream.writelines(codec.serialize_in_pieces(graph))

    def save_directory(self, allow_io: bool) -> list[str]:
        files, uri = self._files, self._uri
        contents = contents_of(files, self._model, self._record)
        directory = Directory(files, contents, allow_io=allow_io)
        directory.check_replaceable(uri)
        notes = self._permit(directory.losses)
        make_parent(files, uri)
        with files.replacing_directory(uri) as folder:
            directory.write(folder)
            if self._expectations:
                written = read_model(files, folder, self._model.tags or None)
                self._check(written, contents.renamed_functions)
        if self._record and self._record.left_out and files.exists(uris.join(uri, _WARM_UP)):
            notes.append(
                f"{_WARM_UP} was made for the whole model; TensorFlow Serving will not load "
                f"{uri} if a request in it needs {', or '.join(self._record.left_out)}"
            )
        return notes + directory.notes

    def _check(self, written: ModelDef, renamed: Mapping[str, str]) -> None:
        """Runs the signatures, and the Python functions, which are `renamed` in the file."""
        runs = [each for each in self._expectations if each.signature in self._model.signatures]
        endpoints = self._record and self._record.endpoints
        if endpoints and (keys := can_keep_objects(self._files, written)) is not None:
            functions = {renamed[trace]: each for trace, each in endpoints.by_trace.items()}
            written, calls = through_functions(written, keys, functions, self._expectations)
            runs += calls
        check_saved(written, runs, self._open_model)

    def _permit(self, losses: Sequence[str]) -> list[str]:
        """Refuses to destroy the only copy of something. Otherwise returns warnings about it."""
        check_outputs(self._files, self._model, {"saving to": self._uri}, in_place="saving to")
        gone = [*losses, *(self._record.left_out if self._record else ())]
        if gone and is_in_place(self._model, self._uri):
            raise FailedPreconditionError(
                f"not replacing {self._uri}, because the result lacks {', and '.join(gone)}; "
                "write it somewhere else"
            )
        return [f"{self._uri} lacks {loss}" for loss in losses]
