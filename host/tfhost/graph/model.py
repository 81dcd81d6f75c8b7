"""A graph together with what a SavedModel or MetaGraph says about using it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tfhost.errors import InvalidArgumentError, NotFoundError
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
    # Empty if the variables only get their initial values.
    prefix: str
    # The nodes that tfhost added for this, which the model's file does not have.
    added: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Origin:
    """The file that a model was read from, and what it holds that running does not need."""

    path: str
    has_meta_graph: bool = False
    is_saved_model: bool = False
    # A SavedModel's graphs in order, by their tags.
    tag_sets: tuple[tuple[str, ...], ...] = ()
    is_picked_by_tags: bool = False
    # The serialized MetaInfoDef, and the SavedObjectGraph of a TF2 model.
    meta_info: bytes = b""
    objects: bytes = b""
    # The serialized CollectionDefs that the model's author added.
    collections: Mapping[str, bytes] = field(default_factory=dict)
    # The graph as it was read, where `objects` refer to it.
    graph: Graph | None = None
    # The prefix of the checkpoint that goes with it.
    checkpoint: str = ""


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
    origin: Origin | None = None
    # What the optimizer leaves for `save_graph`: an `optimize.export.Optimized`.
    optimized: object = None

    @classmethod
    def of(cls, graph: Graph) -> ModelDef:
        """The model that a graph was loaded from, or a bare one."""
        if not isinstance(graph, Graph):
            given = type(graph).__name__
            raise InvalidArgumentError(f"expected a graph, as from load_graph, not a {given}")
        if not isinstance(graph, ModelGraph):
            return cls(graph)
        plain = Graph(graph.nodes, graph.functions, graph.producer, graph.extra)
        return replace(graph.model, graph=plain)

    def as_graph(self) -> ModelGraph:
        graph = self.graph
        return ModelGraph(graph.nodes, graph.functions, graph.producer, graph.extra, model=self)

    def signature(self, name: str | None = None) -> SignatureDef:
        """By default `serving_default`, or the only one."""
        if name is None and len(self.signatures) == 1:
            return next(iter(self.signatures.values()))
        name = DEFAULT_SIGNATURE if name is None else name
        if not self.signatures:
            raise NotFoundError("the model has no signatures; name its output tensors instead")
        if name not in self.signatures:
            known = ", ".join(map(repr, self.signatures))
            raise NotFoundError(f"the model has no signature {name!r}; it has: {known}")
        return self.signatures[name]


@dataclass(frozen=True, eq=False, repr=False)
class ModelGraph(Graph):
    """A graph that keeps its model's variables, assets and signatures with it."""

    model: ModelDef = field(kw_only=True)
