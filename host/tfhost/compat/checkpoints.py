"""`tf.train`'s functions for finding and reading checkpoints."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from tfhost.compat.importing import Partial
from tfhost.environment import Path
from tfhost.graph import locate
from tfhost.graph.checkpoint import is_checkpoint
from tfhost.graph.dtypes import DType
from tfhost.host import default_environment


class CheckpointReader(Partial):
    def __init__(self, ckpt_dir_or_file: Path) -> None:
        self._checkpoint = default_environment().read_checkpoint(ckpt_dir_or_file)

    def has_tensor(self, name: str) -> bool:
        return name in self._checkpoint

    def get_tensor(self, name: str) -> Any:
        return self._checkpoint[name].copy()[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(self._checkpoint.describe(name)[1]) for name in self._checkpoint}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: self._checkpoint.describe(name)[0] for name in self._checkpoint}


load_checkpoint = CheckpointReader


def list_variables(ckpt_dir_or_file: Path) -> list[tuple[str, list[int]]]:
    return sorted(CheckpointReader(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: Path, name: str) -> Any:
    return CheckpointReader(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


class CheckpointState(NamedTuple):
    model_checkpoint_path: str


def get_checkpoint_state(checkpoint_dir: Path) -> CheckpointState | None:
    prefix = locate.latest_checkpoint(default_environment().router, os.fspath(checkpoint_dir))
    return CheckpointState(prefix) if prefix else None


def latest_checkpoint(checkpoint_dir: Path) -> str | None:
    files = default_environment().router
    prefix = locate.latest_checkpoint(files, os.fspath(checkpoint_dir))
    return prefix if prefix and is_checkpoint(files, prefix) else None
