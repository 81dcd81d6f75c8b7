"""Runs a model over many input files: which files, where their outputs go, and one at a time."""

from __future__ import annotations

import fnmatch
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tfhost.cluster.records.blocks import Options, Tally
from tfhost.errors import Error, InvalidArgumentError, NotFoundError, OpError
from tfhost.execute import array_files
from tfhost.execute.input_files import named_inputs
from tfhost.execute.model import Signature
from tfhost.fs import uri as uris
from tfhost.fs.glob import has_wildcard, split_pattern
from tfhost.fs.router import Router
from tfhost.graph.interface import choose_signature, needed_inputs
from tfhost.graph.traces import with_function
from tfhost.host import Host, environment_of

_STAGED_FILES = ".tfhost-*.tmp"
_SECONDS_UNTIL_ABANDONED = 1.0


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know, but for the files."""

    model: str
    # Outputs keep their input's path below `input_root`.
    input_root: str
    output_root: str
    outputs: Sequence[str] | None = None
    signature: str | None = None
    tags: Sequence[str] | None = None
    session_options: Mapping[str, Any] = field(default_factory=dict)
    checkpoint: str | None = None
    initialize: bool = False
    # If given, each row of a file is scored, and not the file as one input.
    records: Options | None = None
    id: str = field(default_factory=lambda: os.urandom(8).hex())

    def output_for(self, source: str) -> str:
        name = uris.without_query(source).removeprefix(self.input_root)
        if self.records:
            return uris.join(self.output_root, f"{name}.{self.records.format}")
        return uris.join(self.output_root, name if name.endswith(".npz") else f"{name}.npz")


class Outcome(NamedTuple):
    source: str
    status: Literal["done", "skipped", "failed"]
    error: str = ""
    tally: Tally | None = None


def absolute(uri: str) -> str:
    """Workers have another working directory."""
    return uri if uris.parse(uri)[0] else os.path.abspath(uri)


def glob_root(files: Router, pattern: str) -> str:
    """The directory above a pattern's first wildcard. A name that exists has none."""
    if _is_literal(files, pattern):
        return uris.dirname(uris.without_query(pattern))
    root, names = split_pattern(files.backend(pattern), pattern)
    return root if names else uris.dirname(root)


def _is_literal(files: Router, pattern: str) -> bool:
    return not has_wildcard(pattern) or files.exists(pattern)


def find_inputs(files: Router, pattern: str, job: Job) -> list[str]:
    """The matches, less any earlier outputs among them."""
    if _is_below(job.input_root, job.output_root):
        raise InvalidArgumentError(
            f"the output directory {job.output_root} holds the inputs; choose another"
        )
    if _is_literal(files, pattern):
        matches = [pattern] if files.exists(pattern) else []
    else:
        matches = files.glob(pattern)
    sources = [source for source in matches if not _is_below(source, job.output_root)]
    if not sources:
        raise NotFoundError(f"no file matches {pattern}")
    if sources == [pattern] and files.is_directory(pattern):
        raise InvalidArgumentError(f"{pattern} is a directory; for its files give '{pattern}/*'")
    stems = {source.removesuffix(".npz") for source in sources if source.endswith(".npz")}
    for source in stems.intersection(sources):
        if not (job.records or source.endswith(".npz")) and not files.is_directory(source):
            raise InvalidArgumentError(f"{source} and {source}.npz would have the same output")
    return sources


def _is_below(uri: str, directory: str) -> bool:
    first, second = (uris.clean(each.removeprefix("file://")) for each in (uri, directory))
    return uris.is_within(first, second)


class Runner:
    """A job's model, loaded once."""

    def __init__(self, host: Host, job: Job) -> None:
        self._job = job
        environment = environment_of(host)
        self._files = environment.router
        self._definition = environment.read_model(
            job.model, job.tags, job.checkpoint, job.initialize
        )
        if not job.outputs:
            self._definition = with_function(self._files, self._definition, job.signature)
        default = choose_signature(self._definition, job.outputs, job.signature)
        fetches = [info.ref for info in default.outputs.values()]
        self._inputs = list(
            default.inputs or map(str, needed_inputs(self._definition.graph, fetches))
        )
        self._model = environment.open_model(self._definition, **job.session_options)
        self._signatures: dict[tuple[tuple[str, ...], str | None], Signature] = {}
        self._made_folders: set[str] = set()
        self._scorer = None
        if job.records:
            from tfhost.cluster.records.scoring import Scorer

            signature = self._signature(tuple(self._inputs), job.signature)
            reads_ahead = job.session_options.get("threads") != 1
            self._scorer = Scorer(signature, job.records, reads_ahead=reads_ahead)

    def process(self, source: str) -> Outcome | None:
        """None for a directory that the pattern matched."""
        target = self._job.output_for(source)
        try:
            if self._files.exists(target):
                return Outcome(source, "skipped")
            if self._scorer:
                if self._files.is_directory(source):
                    return None
                self._make_parent(target)
                with self._files.replacing_file(target) as stream:
                    tally = self._scorer.score(self._files, source, stream)
                return Outcome(source, "done", tally=tally)
            try:
                data = self._files.read_bytes(source)
            except OpError:
                if self._files.is_directory(source):
                    return None
                raise
            job = self._job
            given = self._parse(source, data)
            inputs, name, _ = named_inputs(given, self._definition, job.outputs, job.signature)
            results = self._signature(tuple(inputs), name)(**inputs)
            self._make_parent(target)
            array_files.write_arrays(self._files, target, results)
        except (Error, MemoryError) as error:
            return Outcome(source, "failed", str(error) or "out of memory")
        return Outcome(source, "done")

    def _parse(self, source: str, data: bytes) -> dict[str, Any]:
        if len(self._inputs) != 1 or uris.file_name(source).lower().endswith((".npz", ".json")):
            return array_files.parse_arrays(data)
        (name,) = self._inputs
        info = self._signature((name,), self._job.signature).inputs[name]
        return {name: array_files.parse_input(data, info)}

    def _signature(self, inputs: tuple[str, ...], name: str | None) -> Signature:
        if (inputs, name) not in self._signatures:
            chosen = choose_signature(self._definition, self._job.outputs, name, inputs)
            self._signatures[inputs, name] = Signature(self._model, chosen)
        return self._signatures[inputs, name]

    def _make_parent(self, target: str) -> None:
        if (folder := uris.dirname(target)) not in self._made_folders:
            self._files.make_dirs(folder)
            self._made_folders.add(folder)


def remove_abandoned_files(files: Router, job: Job, sources: Iterable[str]) -> None:
    """Deletes the temporary files of writers that were killed. A live writer's soon go."""
    staged = []
    for folder in {uris.dirname(job.output_for(source)) for source in sources}:
        with suppress(OpError):
            names = fnmatch.filter(files.children(folder), _STAGED_FILES)
            staged += [uris.join(folder, name) for name in names]
    if staged:
        time.sleep(_SECONDS_UNTIL_ABANDONED)
    for uri in staged:
        with suppress(OpError):
            files.backend(uri).delete_file(uri)
