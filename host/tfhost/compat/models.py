"""`tf.saved_model.load`, whose functions give tensors whatever they are given."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from types import MappingProxyType
from typing import Any

import numpy as np

from tfhost.compat import settings
from tfhost.compat.graphs import GraphTensor
from tfhost.compat.importing import Partial
from tfhost.compat.savers import load_into_session
from tfhost.compat.sessions import Session
from tfhost.eager import Tensor, constant
from tfhost.eager.core.tensor import Operand
from tfhost.errors import InvalidArgumentError
from tfhost.execute.model import Signature
from tfhost.execute.objects import LoadedVariable, Loader
from tfhost.graph import dtypes
from tfhost.graph.specs import TensorSpec
from tfhost.host import default_host


def load(*args: Any, **kwargs: Any) -> Any:
    """TF1's function of this name takes a session first."""
    is_v1 = "sess" in kwargs or (args and isinstance(args[0], Session))
    return load_into_session(*args, **kwargs) if is_v1 else _load(*args, **kwargs)


def _load(export_dir: Any, tags: Iterable[str] | str | None = None, options: object = None) -> Any:
    model = default_host().load_model(
        os.fsdecode(export_dir), tags=tags, allow_io=settings.allow_io
    )
    signatures = {name: ConcreteFunction(each) for name, each in model.signatures.items()}
    return Loader(model, _as_tensor, MappingProxyType(signatures)).root


def _as_tensor(value: Any) -> Any:
    return Tensor(value, dtypes.from_numpy(value.dtype)) if isinstance(value, np.ndarray) else value


class ConcreteFunction(Partial):
    def __init__(self, signature: Signature) -> None:
        self._signature = signature

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return {key: _as_tensor(value) for key, value in self._signature(*args, **kwargs).items()}

    def __repr__(self) -> str:
        return repr(self._signature)

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        return repr(self)

    @property
    def structured_input_signature(self) -> tuple[tuple[()], dict[str, TensorSpec]]:
        return self._signature.structured_input_signature

    @property
    def structured_outputs(self) -> dict[str, TensorSpec]:
        return self._signature.structured_outputs

    @property
    def inputs(self) -> list[TensorSpec]:
        specs = self.structured_input_signature[1].items()
        return [TensorSpec(spec.shape, spec.dtype, f"{key}:0") for key, spec in specs]

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self.structured_outputs.values())

    @property
    def output_shapes(self) -> dict[str, Any]:
        return {key: spec.shape for key, spec in self.structured_outputs.items()}

    @property
    def output_dtypes(self) -> dict[str, Any]:
        return {key: spec.dtype for key, spec in self.structured_outputs.items()}


def convert_to_tensor(
    value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None
) -> Tensor:
    if dtype is None and dtype_hint is not None:
        with suppress(InvalidArgumentError):
            return constant(value, dtype_hint)
    return constant(value, dtype)


def is_tensor(x: object) -> bool:
    return isinstance(x, Operand | GraphTensor | LoadedVariable)
