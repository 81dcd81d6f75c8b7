"""Finds the file that a user means by a path to a model, and the checkpoint beside it."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from tfhost.errors import InvalidArgumentError, NotFoundError
from tfhost.fs import uri as uris

if TYPE_CHECKING:
    from tfhost.fs.router import Router

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_STATE_FILE = "checkpoint"
_ESCAPE = re.compile(rb"""\\(?:([\\'"])|([0-3][0-7]{2}))""")
_CHECKPOINT_SUFFIX = re.compile(r"\.(index|data-\d+-of-\d+)$")


def find_model_file(files: Router, uri: str) -> str:
    if files.is_directory(uri):
        return _find_in_directory(files, uri)
    if uris.basename(uri) == _STATE_FILE and (
        latest := _latest_checkpoint(files, uris.dirname(uri))
    ):
        uri = uris.join(uris.dirname(uri), latest)
    prefix = _CHECKPOINT_SUFFIX.sub("", uri)
    if prefix == uri and files.exists(uri):
        return uri
    if files.exists(f"{prefix}.meta"):
        return f"{prefix}.meta"
    if files.exists(f"{prefix}.index"):
        raise InvalidArgumentError(
            f"{uri}: this checkpoint holds only weights; there is no {prefix}.meta with its graph"
        )
    if files.exists(uri):
        return uri
    raise NotFoundError(f"{uri}: there is no such file or directory")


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
    latest = _latest_checkpoint(files, folder)
    if latest and f"{latest}.meta" in names:
        return uris.join(folder, f"{latest}.meta")
    models = [name for name in names if name.endswith((".meta", ".pb", ".pbtxt"))]
    if len(models) == 1:
        return uris.join(folder, models[0])
    shown = ", ".join((models or names)[:8]) or "nothing"
    if models:
        raise InvalidArgumentError(f"{folder}: it holds several models; name one of: {shown}")
    raise NotFoundError(f"{folder}: it has no saved_model.pb or other model; it holds: {shown}")


def _latest_checkpoint(files: Router, folder: str) -> str | None:
    """Just the name: the state file often records a path on the machine that did the training."""
    state = uris.join(folder, _STATE_FILE)
    if not files.exists(state) or files.is_directory(state):
        return None
    match = re.search(rb'^model_checkpoint_path: *"(.*)"', files.read_bytes(state), re.M)
    if match is None:
        return None
    path = _ESCAPE.sub(lambda found: found[1] or bytes([int(found[2], 8)]), match[1])
    return os.fsdecode(re.split(rb"[/\\]", path)[-1])


def checkpoint_beside(files: Router, meta_file: str) -> str:
    """The prefix of a .meta file's checkpoint: its own name, or else the folder's latest."""
    prefix, folder = meta_file.removesuffix(".meta"), uris.dirname(meta_file)
    is_v1 = prefix != meta_file and files.exists(prefix) and not files.is_directory(prefix)
    if is_v1 or files.exists(f"{prefix}.index"):
        return prefix
    if latest := _latest_checkpoint(files, folder):
        return uris.join(folder, latest)
    indexes = [name for name in files.children(folder or ".") if name.endswith(".index")]
    return uris.join(folder, indexes[0].removesuffix(".index")) if len(indexes) == 1 else prefix
