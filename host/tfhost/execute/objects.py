"""The objects that `tf.saved_model.load` would make, each built when it is first asked for."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tfhost.errors import DataLossError
from tfhost.execute.feeds import convert_feed
from tfhost.execute.functions import LoadedFunction
from tfhost.execute.model import Signature
from tfhost.graph import Graph, Node, Ref, dtypes, make_node, restoring
from tfhost.graph.dtypes import Array
from tfhost.graph.model import TensorInfo
from tfhost.graph.specs import TensorShape
from tfhost.graph.tensors import decode_shape, format_shape
from tfhost.graph.traces import ModelObjects, Trace
from tfhost.graph.traversal import suggestions
from tfhost.terminal import printable

if TYPE_CHECKING:
    from tfhost.execute.model import Model

_MAX_LIST_LENGTH = 1 << 20


class Loader:
    """`wrap` is applied to each result. `signatures` replace the model's own."""

    def __init__(
        self,
        model: Model,
        wrap: Callable[[Any], Any] = lambda result: result,
        signatures: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.wrap = model, wrap
        self.signatures = model.signatures if signatures is None else signatures
        self._objects = ModelObjects(model.definition, model._files)
        self.nodes = self._objects.saved.nodes
        self._built: dict[int, Any] = {}
        self._calls: dict[str, Signature] = {}
        self._lock = threading.Lock()
        self.root: LoadedObject = self._object(0, "")

    def get(self, number: int, path: str) -> Any:
        if number not in self._built:
            self._built.setdefault(number, self._build(number, path))
        return self._built[number]

    def _build(self, number: int, path: str) -> Any:
        node = self.nodes[number]
        kind, identifier = node.WhichOneof("kind"), node.user_object.identifier
        if kind in ("function", "bare_concrete_function"):
            return LoadedFunction(path, self._objects.traces(number), self._run, kind != "function")
        if kind == "variable":
            saved = node.variable
            info = TensorInfo(Ref(path), dtypes.from_number(saved.dtype), decode_shape(saved.shape))
            name = f"{saved.name or 'Variable'}:0"
            return LoadedVariable(self, lambda: self._handle(number), name, info, saved.trainable)
        if kind == "constant":
            return self._value(number)
        if kind == "asset":
            return Asset(self._value(number))
        if identifier == "signature_map":
            return self.signatures
        if identifier.endswith(("dict_wrapper", "list_wrapper", "tuple_wrapper")):
            return self._container(number, path, identifier)
        return self._object(number, path) if number else self.root

    def _object(self, number: int, path: str) -> LoadedObject:
        is_callable = any(child.local_name == "__call__" for child in self.nodes[number].children)
        return (_CallableObject if is_callable else LoadedObject)(self, number, path)

    def _container(self, number: int, path: str, identifier: str) -> Any:
        children = {child.local_name: child.node_id for child in self.nodes[number].children}
        is_dict = identifier.endswith("dict_wrapper")
        # It is registered while it is empty, since it may hold itself.
        container: Any = self._built.setdefault(number, {} if is_dict else [])
        items = {name: self.get(child, f"{path}.{name}") for name, child in children.items()}
        if is_dict:
            container.update(items)
            return container
        # What was neither a variable, a function nor an object of them was not saved.
        length = max((int(name) + 1 for name in items if name.isdecimal()), default=0)
        if length > _MAX_LIST_LENGTH:
            raise DataLossError(f"the list {path} claims {length:,} items")
        container[:] = [items.get(str(index)) for index in range(length)]
        if identifier.endswith("tuple_wrapper"):
            self._built[number] = tuple(container)
        return self._built[number]

    def variables(self, number: int, path: str) -> list[LoadedVariable]:
        """Those that the object leads to. A TF1 model has no objects, but its graph has these."""
        if self.nodes[0].WhichOneof("kind") is None:
            nodes = restoring.variables_of(self.model.definition.graph.nodes.values())
            unset = restoring.variables_without_value(self.model.definition)
            return [self._graph_variable(node) for node in nodes if node not in unset]
        paths = {number: path}
        for parent in (pending := [number]):
            for child in self.nodes[parent].children:
                if child.node_id not in paths:
                    paths[child.node_id] = f"{paths[parent]}.{child.local_name}".lstrip(".")
                    pending.append(child.node_id)
        return [self.get(n, paths[n]) for n in pending if self.nodes[n].HasField("variable")]

    def _graph_variable(self, node: Node) -> LoadedVariable:
        info = TensorInfo(node.output(), node.attrs["dtype"], restoring.variable_shape(node))
        return LoadedVariable(self, lambda: node, f"{node.name}:0", info, None)

    def _handle(self, number: int) -> Node:
        with self._lock:
            name = self._objects.tensor(number).node
            self._add()
        return self.model.session.graph.nodes[name]

    def _value(self, number: int) -> Any:
        return self.wrap(self.model.run([self._objects.tensor(number)], {})[0])

    def _run(self, trace: Trace, values: Mapping[str, Any]) -> dict[str, Any]:
        if trace.name not in self._calls:
            with self._lock:
                definition = self._objects.signature(trace)
                self._add()
                self._calls[trace.name] = Signature(self.model, definition)
        return {key: self.wrap(value) for key, value in self._calls[trace.name](**values).items()}

    def _add(self, *more: Node) -> None:
        """Gives the session these nodes and those that the objects need, unless it has them."""
        session, restores = self.model.session, self._objects.restores
        nodes = (*self._objects.added.values(), *more)
        new = [node for node in nodes if node.name not in session.graph.nodes]
        if new or restores:
            session._extend(Graph.of(new), set_up=restores)
            restores.clear()

    def assign(self, handle: Node, value: Array) -> None:
        scope = f"{self._objects.scope}/{handle.name}"
        given = make_node("Placeholder", f"{scope}/value", dtype=handle.attrs["dtype"])
        update = restoring.assignment(f"{scope}/assign", handle, given.output())
        with self._lock:
            self._add(given, update)
        self.model.run([], {given.name: value}, [update.name])


class LoadedObject:
    """Has the variables, functions and other objects that the saved object had."""

    def __init__(self, loader: Loader, number: int, path: str) -> None:
        self.__loader, self.__number, self.__path = loader, number, path
        self.__children = {c.local_name: c.node_id for c in loader.nodes[number].children}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_LoadedObject__"):
            raise AttributeError(name)
        loader, path = self.__loader, self.__path
        if name in self.__children:
            return loader.get(self.__children[name], f"{path}.{name}".lstrip("."))
        if name == "signatures" and self.__number == 0:
            return loader.signatures
        if name in ("variables", "trainable_variables"):
            found = loader.variables(self.__number, path)
            return [each for each in found if name == "variables" or each.trainable]
        public = [child for child in self.__children if not child.startswith("_")]
        hint = suggestions(name, public)
        raise AttributeError(f"{path or 'the model'} has no attribute {name!r}{hint}")

    def __dir__(self) -> list[str]:
        return sorted({*self.__children, "variables", "trainable_variables"})

    def __repr__(self) -> str:
        public = (name for name in dir(self) if not name.startswith("_"))
        return printable(f"<loaded object with {', '.join(public)}>")


class _CallableObject(LoadedObject):
    @property
    def __call__(self) -> Any:
        """The saved function itself, so that `layer.__call__.get_concrete_function` works."""
        return self.__getattr__("__call__")


class Asset:
    def __init__(self, asset_path: Any) -> None:
        self.asset_path = asset_path


class LoadedVariable(NDArrayOperatorsMixin):
    """A variable in the model's session. NumPy takes it as an array of its current value."""

    def __init__(
        self,
        loader: Loader,
        handle: Callable[[], Node],
        name: str,
        info: TensorInfo,
        trainable: bool | None,
    ) -> None:
        self._loader, self._handle, self._info = loader, handle, info
        self.name, self.dtype, self.shape = name, info.dtype, TensorShape.of(info.shape)
        self.trainable = trainable

    def numpy(self) -> Any:
        """A copy of the value: an array, or a scalar for rank 0."""
        return self.__array__()[()]

    def read_value(self) -> Any:
        return self._loader.wrap(self.__array__())

    value = read_value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._loader.model.variable_value(self._handle().name), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, LoadedVariable) for each in options.get("out", ())):
            raise TypeError("a variable cannot be changed in place; use its assign method")
        arrays = [np.asarray(x) if isinstance(x, LoadedVariable) else x for x in inputs]
        return self._loader.wrap(np.asarray(getattr(ufunc, method)(*arrays, **options)))

    def assign(self, value: Any) -> Self:
        """Later calls of the model see the new value. Its files stay as they are."""
        self._loader.assign(self._handle(), convert_feed(self.name, value, self._info))
        return self

    def __getitem__(self, index: Any) -> Any:
        return self._loader.wrap(np.asarray(self.__array__()[index]))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __repr__(self) -> str:
        return f"<variable {self.name!r} {self.dtype} {format_shape(self.shape)}>"
