"""A graph together with what a SavedModel or MetaGraph says about using it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfhost.graph.dtypes import Array, DType
from tfhost.graph.structure import Graph, Ref
from tfhost.graph.tensors import Shape

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True)
class TensorInfo:
    ref: Ref
    dtype: DType | None = None
    shape: Shape = None


@dataclass(frozen=True)
class SignatureDef:
    """Named inputs and outputs. A sparse or ragged tensor has one key for each of its parts."""

    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    method: str = "tensorflow/serving/predict"
    defaults: Mapping[str, Array] = field(default_factory=dict)
    # The original message where it has sparse or ragged tensors, so that a save keeps them so.
    encoded: bytes = b""


@dataclass(frozen=True)
class Restore:
    """Running `target` with the checkpoint's prefix fed to `prefix_input` loads the variables."""

    target: str
    prefix_input: Ref
    prefix: str


@dataclass(frozen=True)
class ModelDef:
    """A bare GraphDef is a model with no signatures, variables or assets."""

    graph: Graph
    signatures: Mapping[str, SignatureDef] = field(default_factory=dict)
    tags: tuple[str, ...] = ()
    restore: Restore | None = None
    # Nodes to run once, after the variables are restored and with the assets fed.
    init_targets: tuple[str, ...] = ()
    # The URI of the file that each asset tensor names.
    assets: Mapping[Ref, str] = field(default_factory=dict)
    # Where it was read from. Its ops may read files in its own variables and assets folders.
    own_files: tuple[str, ...] = ()
