"""Finds the graph and the checkpoint that a user means by a path."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from tfhost.errors import InvalidArgumentError, NotFoundError
from tfhost.fs import uri as uris
from tfhost.graph.checkpoint import is_checkpoint
from tfhost.graph.checkpoint.v1 import SHARD_SUFFIX, is_table_file, names_in

if TYPE_CHECKING:
    from tfhost.fs.router import Router

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
KERAS_METADATA = "keras_metadata.pb"
EXTRA_ASSETS = "assets.extra"
# What a SavedModel's directory may hold besides its graphs.
SAVED_MODEL_PARTS = ("variables", "assets", EXTRA_ASSETS, "debug", KERAS_METADATA, "fingerprint.pb")
_STATE_FILE = "checkpoint"
# What Estimator and MonitoredTrainingSession write into a training directory.
_TRAINING_GRAPH = "graph.pbtxt"
_MODEL_SUFFIXES = (".meta", ".pb", ".pbtxt")
_ESCAPE = re.compile(rb"""\\(?:([\\'"])|([0-3][0-7]{2}))""")
_CHECKPOINT_SUFFIX = re.compile(rf"\.(index|data-\d+-of-\d+)$|{SHARD_SUFFIX.pattern}")


class WeightsOnlyError(InvalidArgumentError):
    """The path names a checkpoint with no graph."""


def absolute(uri: str) -> str:
    """Variables and assets are read late, when the working directory may be another."""
    return uri if uris.parse(uri)[0] or os.path.isabs(uri) else os.path.join(os.getcwd(), uri)


def saved_model_checkpoint(folder: str) -> str:
    return uris.join(folder, "variables", "variables")


def find_model(files: Router, uri: str) -> tuple[str, str | None]:
    """The file with the graph, and the checkpoint's prefix if the path names one."""
    if files.is_directory(uri):
        return _find_in_directory(files, uri), None
    prefix = _prefix_named_by(files, uri)
    if prefix == uri and files.exists(uri) and not is_table_file(files, uri):
        return uri, None
    if is_checkpoint(files, prefix):
        return _graph_for(files, prefix), prefix
    if files.exists(f"{prefix}.meta"):
        return f"{prefix}.meta", None
    if files.exists(uri):
        return uri, None
    raise NotFoundError(f"{uri}: there is no such file or directory")


def find_checkpoint(files: Router, uri: str) -> str:
    """The prefix, given it, one of the checkpoint's files, its directory or its SavedModel."""
    if not files.is_directory(uri):
        prefix = _prefix_named_by(files, uri).removesuffix(".meta")
    elif is_checkpoint(files, uri):
        prefix = uri
    elif found := _saved_model_file(files, uri):
        prefix = saved_model_checkpoint(uris.dirname(found))
    elif len(prefixes := _checkpoints_in(files, uri)) == 1:
        prefix = prefixes[0]
    elif prefixes:
        names = ", ".join(map(uris.basename, prefixes[:8]))
        raise InvalidArgumentError(f"{uri}: it holds several checkpoints; name one of: {names}")
    else:
        raise NotFoundError(f"{uri}: it holds no checkpoint")
    if not is_checkpoint(files, prefix):
        raise NotFoundError(f"{uri}: there is no such checkpoint: {prefix}.index is missing")
    return prefix


def checkpoint_beside(files: Router, path: str) -> str:
    """The prefix of a graph's checkpoint: the file's own name, or else the folder's latest."""
    own = re.sub(r"\.(meta|pb|pbtxt)$", "", path)
    if own != path and is_checkpoint(files, own):
        return own
    prefixes = _checkpoints_in(files, uris.dirname(path))
    if len(prefixes) != 1:
        return own
    # A saver wrote this .meta file for one checkpoint, so another is no stand-in for it.
    is_of_one = path.endswith(".meta") and (
        re.search(r"-\d+$", own) or files.exists(f"{prefixes[0]}.meta")
    )
    return own if is_of_one else prefixes[0]


def _prefix_named_by(files: Router, uri: str) -> str:
    is_state = uris.basename(uri) == _STATE_FILE
    latest = is_state and latest_checkpoint(files, uris.dirname(uri))
    return latest or _CHECKPOINT_SUFFIX.sub("", uri)


def _checkpoints_in(files: Router, folder: str) -> list[str]:
    """The latest, if a state file tells which that is, and otherwise all."""
    if latest := latest_checkpoint(files, folder):
        return [latest]
    paths = [uris.join(folder, name) for name in names_in(files, folder)]
    found = [
        _CHECKPOINT_SUFFIX.sub("", path)
        for path in paths
        if path.endswith(".index")
        or (re.search(r"\.ckpt(-\d+)?(-\d+-of-\d+)?$", path) and is_table_file(files, path))
    ]
    return list(dict.fromkeys(found))


def _graph_for(files: Router, prefix: str) -> str:
    if files.exists(f"{prefix}.meta"):
        return f"{prefix}.meta"
    folder = uris.dirname(prefix)
    names = [name for name in names_in(files, folder) if name.endswith(_MODEL_SUFFIXES)]
    metas = [name for name in names if name.endswith(".meta")]
    for choices in ([name for name in names if name == _TRAINING_GRAPH], metas, names):
        if len(choices) == 1:
            return uris.join(folder, choices[0])
    raise _weights_only(prefix)


def _weights_only(prefix: str) -> WeightsOnlyError:
    return WeightsOnlyError(
        f"{prefix}: this checkpoint holds only weights; there is no {prefix}.meta with its graph. "
        "Give the graph's file as the model, and this as --checkpoint"
    )


def _saved_model_file(files: Router, folder: str) -> str | None:
    return next(filter(files.exists, (uris.join(folder, n) for n in SAVED_MODEL_FILES)), None)


def _find_in_directory(files: Router, folder: str) -> str:
    if found := _saved_model_file(files, folder):
        return found
    names = sorted(files.children(folder))
    # As in TensorFlow Serving, the highest number is the current version.
    for version in sorted(filter(str.isdecimal, names), key=int, reverse=True):
        path = uris.join(folder, version)
        if files.is_directory(path) and (found := _saved_model_file(files, path)):
            return found
    latest = latest_checkpoint(files, folder)
    if latest and files.exists(f"{latest}.meta"):
        return f"{latest}.meta"
    if latest and _TRAINING_GRAPH in names:
        return uris.join(folder, _TRAINING_GRAPH)
    models = [name for name in names if name.endswith(_MODEL_SUFFIXES)]
    if len(models) == 1:
        return uris.join(folder, models[0])
    shown = ", ".join((models or names)[:8]) or "nothing"
    if models:
        raise InvalidArgumentError(f"{folder}: it holds several models; name one of: {shown}")
    if prefixes := _checkpoints_in(files, folder):
        raise _weights_only(prefixes[-1])
    raise NotFoundError(f"{folder}: it has no saved_model.pb or other model; it holds: {shown}")


def latest_checkpoint(files: Router, folder: str) -> str | None:
    """Only the name counts: the state file often has a path on the training machine."""
    state = uris.join(folder, _STATE_FILE)
    if not files.exists(state) or files.is_directory(state):
        return None
    match = re.search(rb'^model_checkpoint_path: *"(.*)"', files.read_bytes(state), re.M)
    if match is None:
        return None
    path = _ESCAPE.sub(lambda found: found[1] or bytes([int(found[2], 8)]), match[1])
    return uris.join(folder, SHARD_SUFFIX.sub("", os.fsdecode(re.split(rb"[/\\]", path)[-1])))
