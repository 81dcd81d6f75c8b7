"""A loaded model: a session with its variables restored, and its signatures as functions."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, singledispatch
from typing import TYPE_CHECKING, Any

import numpy as np

from tfhost.errors import Error, InvalidArgumentError, TfhostWarning
from tfhost.execute.inputs import SignatureInputs
from tfhost.execute.session import Name, Session
from tfhost.graph import Graph
from tfhost.graph.dtypes import Array
from tfhost.graph.interface import find_tensor
from tfhost.graph.model import DEFAULT_SIGNATURE, ModelDef, SignatureDef, TensorInfo
from tfhost.graph.traversal import suggestions
from tfhost.ops.core.context import Value
from tfhost.terminal import printable

if TYPE_CHECKING:
    from tfhost.execute.objects import LoadedObject
    from tfhost.execute.profile import Profile
    from tfhost.fs.router import Router
    from tfhost.graph.specs import TensorSpec

# Freezing keeps this node if asked to, but a bare graph has no place to say that it must run.
_TABLE_INITIALISER = "init_all_tables"


class Model:
    """Made by `Host.load_model`. It also has the attributes of the object that was saved."""

    def __init__(self, definition: ModelDef, session: Session, files: Router) -> None:
        self.definition = definition
        self.session = session
        self._files = files
        self.signatures: Mapping[str, Signature] = _Signatures(self)
        if restore := definition.restore:
            self.run([], {restore.prefix_input: restore.prefix}, [restore.target])
        if definition.init_targets:
            self.run([], {}, definition.init_targets)
        elif _TABLE_INITIALISER in definition.graph.nodes:
            try:
                self.run([], {}, [_TABLE_INITIALISER])
            except Error as error:
                # The caller may not need the tables, or may run the node with feeds of their own.
                message = f"the graph's tables are not initialized: {error}"
                warnings.warn(message, TfhostWarning, stacklevel=2)

    @property
    def graph(self) -> Graph:
        return self.definition.as_graph()

    @cached_property
    def root(self) -> LoadedObject:
        """The object that was saved, for an attribute whose name the model uses itself."""
        from tfhost.execute.objects import Loader

        return Loader(self).root

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "root" or "signatures" not in vars(self):
            raise AttributeError(f"'Model' object has no attribute {name!r}")
        return getattr(self.root, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self.root)})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the saved object's `__call__`, or without one the default signature."""
        if callable(self.root):
            return self.root(*args, **kwargs)
        if not self.signatures:
            raise InvalidArgumentError("the model has neither a __call__ nor a signature")
        name = next(iter(self.signatures)) if len(self.signatures) == 1 else DEFAULT_SIGNATURE
        return self.signatures[name](*args, **kwargs)

    def run(
        self,
        fetches: Sequence[Name],
        feeds: Mapping[Any, Any],
        targets: Sequence[str] = (),
        *,
        timeout: float | None = None,
        max_iterations: int | None = None,
    ) -> list[Array]:
        """`Session.run`, with the paths of the model's assets fed too."""
        assets = self.definition.assets
        feeds = {**assets, **feeds} if assets else feeds
        results: list[Array] = self.session.run(
            fetches, feeds, targets, timeout=timeout, max_iterations=max_iterations
        )
        return results

    def variable_value(self, node_name: str) -> Value:
        """The current value of a VarHandleOp or VariableV2 node."""
        return self.session._variable_value(node_name)


@singledispatch
def caller_for(value: object) -> Callable[[Signature, Mapping[str, Any]], dict[str, Any]] | None:
    """What takes over a signature's call that has this input. `eager` registers its tensors."""
    return None


class Signature:
    """Call it with its inputs as keywords; it returns a dict of arrays."""

    def __init__(self, model: Model, definition: SignatureDef) -> None:
        self.model = model
        self.definition = definition
        self.inputs = SignatureInputs(model.session.graph, definition)
        self.outputs = definition.outputs
        self._fetches = tuple([info.ref for info in self.outputs.values()])
        self._feeds = [(key, feed.info.ref, feed) for key, feed in self.inputs.feeds.items()]

    def __call__(self, /, *only: Any, **inputs: Any) -> dict[str, Any]:
        if only:
            if inputs or len(only) != 1 or len(self.inputs) != 1:
                raise InvalidArgumentError(f"name the inputs: {', '.join(self.inputs)}")
            inputs = dict(zip(self.inputs, only, strict=True))
        if inputs.keys() != self.inputs.keys():
            inputs = self.inputs.complete(inputs)
        feeds = {}
        for key, ref, feed in self._feeds:
            value = inputs[key]
            if type(value) is not np.ndarray and (call := caller_for(value)):
                return call(self, inputs)
            feeds[ref] = feed.convert(value)
        return dict(zip(self.outputs, self.model.run(self._fetches, feeds), strict=True))

    @property
    def structured_input_signature(self) -> tuple[tuple[()], dict[str, TensorSpec]]:
        """The positional and the keyword arguments, as TensorFlow gives them."""
        return (), self._specs(self.definition.inputs)

    @property
    def structured_outputs(self) -> dict[str, TensorSpec]:
        return self._specs(self.outputs)

    def __repr__(self) -> str:
        from tfhost.graph.structured import describe

        inputs, outputs = self.structured_input_signature[1], self.structured_outputs
        return f"<signature {describe(inputs)} -> {describe(outputs)}>"

    def _specs(self, tensors: Mapping[str, TensorInfo]) -> dict[str, TensorSpec]:
        from tfhost.graph.specs import TensorSpec

        graph = self.model.session.graph
        return {
            key: TensorSpec(info.shape, info.dtype or find_tensor(graph, info.ref).dtype, key)
            for key, info in tensors.items()
        }

    def profile(self, /, **inputs: Any) -> Profile:
        """`Session.profile` of a call. Its `results` are the call's dict."""
        inputs = self.inputs.complete(inputs)
        feeds = {ref: feed.convert(inputs[key]) for key, ref, feed in self._feeds}
        model = self.model
        profile = model.session.profile(self._fetches, {**model.definition.assets, **feeds})
        profile.results = dict(zip(self.outputs, profile.results, strict=True))
        return profile


class _Signatures(Mapping[str, Signature]):
    """A mapping whose `KeyError` lists the names."""

    def __init__(self, model: Model) -> None:
        self._items = {
            name: Signature(model, definition)
            for name, definition in model.definition.signatures.items()
        }

    def __getitem__(self, name: str) -> Signature:
        if name not in self._items:
            raise _NoSuchSignatureError(
                f"the model has no signature {name!r}{suggestions(name, self._items)}"
            )
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return printable(f"<signatures: {', '.join(self)}>")


class _NoSuchSignatureError(InvalidArgumentError, KeyError):
    __str__ = Exception.__str__
