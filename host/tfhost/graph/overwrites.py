"""Keeps a command's outputs from replacing its inputs or each other."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from tfhost.errors import InvalidArgumentError
from tfhost.fs import uri as uris
from tfhost.fs.backends import local
from tfhost.graph.locate import SAVED_MODEL_PARTS
from tfhost.graph.model import ModelDef

if TYPE_CHECKING:
    from tfhost.fs.router import Router

_CHECKPOINT_FILE = r"(\.index|\.meta|(\.data)?-\d+-of-\d+)?"


def is_in_place(model: ModelDef, uri: str) -> bool:
    """Whether saving to `uri` replaces the very model that was read."""
    origin = model.origin
    if origin is None:
        return False
    source = uris.dirname(origin.path) if origin.is_saved_model else origin.path
    return _canonical(source) == _canonical(uri)


def check_outputs(
    files: Router,
    model: ModelDef,
    outputs: Mapping[str, str | None],
    inputs: Iterable[str | None] = (),
    *,
    in_place: str = "",
) -> None:
    """`outputs` are by their flags. The one named `in_place` may replace the whole model."""
    targets = {
        flag: _canonical(uri) for flag, uri in outputs.items() if uri and not local.is_stream(uri)
    }
    for (flag, target), (other, place) in itertools.permutations(targets.items(), 2):
        if uris.is_within(place, target):
            raise InvalidArgumentError(
                f"{flag} {outputs[flag]} would overwrite {other} {outputs[other]}; "
                "give them separate places"
            )
    given = [uri for uri in inputs if uri]
    for flag, target in targets.items():
        replaces_model = flag == in_place and is_in_place(model, target)
        lost = [uri for uri in given if uris.is_within(_canonical(uri), target)]
        if not replaces_model and (lost or _touches_model(files, model, target)):
            lost.append("a part of the model")
        if lost:
            raise InvalidArgumentError(
                f"{flag} {outputs[flag]} would overwrite {lost[0]}, which is an input"
            )


def _touches_model(files: Router, model: ModelDef, target: str) -> bool:
    origin = model.origin
    if origin is None:
        return False
    if uris.is_within(_canonical(origin.path), target):
        return True
    if origin.is_saved_model:
        parts = (uris.join(uris.dirname(origin.path), name) for name in SAVED_MODEL_PARTS)
        if any(uris.is_within(target, _canonical(part)) for part in parts):
            return True
    if not (origin.checkpoint and files.exists(target)):
        return False
    prefix = _canonical(origin.checkpoint)
    is_state_file = target == uris.join(uris.dirname(prefix), "checkpoint")
    is_own_file = re.fullmatch(re.escape(prefix) + _CHECKPOINT_FILE, target)
    return is_state_file or bool(is_own_file) or uris.is_within(prefix, target)


def _canonical(uri: str) -> str:
    path = local.path_of(uri)
    return os.path.realpath(path) if path else uris.clean(uris.trim(uri))
