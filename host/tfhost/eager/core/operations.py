"""The units of work that a device is given. They can be pickled, to run in another process."""

from __future__ import annotations

import contextvars
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from tfhost.eager.core import providers
from tfhost.environment import Environment
from tfhost.errors import FailedPreconditionError, UnimplementedError
from tfhost.execute.access import FileAccess
from tfhost.graph import Graph, Node, Ref, dtypes, make_node
from tfhost.graph.dtypes import DType
from tfhost.graph.signature import OpSignature
from tfhost.host import default_environment
from tfhost.ops.core.context import ANONYMOUS_NAMES, Resources, Value
from tfhost.ops.core.registry import BoundKernel, advice_for, bind_kernel, find_op, kernel_error

# Kernels run with NumPy's floating-point warnings off. Entering a copy of this context is ten
# times cheaper than `np.errstate`.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")

_MAX_CACHED = 16384

_named_resources = Resources()


class Operation(ABC):
    """One op with its attributes, or one call of a traced function."""

    def __init__(self, name: str, output_dtypes: Sequence[DType]) -> None:
        self.name = name
        self.output_dtypes = output_dtypes
        # Chosen now, because the operation may run later on another thread.
        self._environment = default_environment()

    @cached_property
    def key(self) -> str:
        """The same in every pickled copy, so that a worker can keep one and prepare it once."""
        return uuid.uuid4().hex

    @abstractmethod
    def run(self, values: Sequence[Value]) -> Sequence[Value]:
        """Computes the outputs in this process, from arrays and resource objects."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "key": self.key, "_prepared": None, "_environment": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _environment=default_environment())


class _EagerRuntime:
    """Eager ops are the caller's own code, so they may use any file."""

    def __init__(self, environment: Environment, resources: Resources) -> None:
        self._environment = environment
        self.resources = resources

    def call(self, *_: object) -> NoReturn:
        raise FailedPreconditionError("an eager op has no functions: use cond or while_loop")

    def __getattr__(self, service: str) -> Any:
        return getattr(FileAccess(self._environment.router, allow_io=True), service)


class Primitive(Operation):
    def __init__(self, node: Node, signature: OpSignature) -> None:
        super().__init__(node.op, signature.output_dtypes(node.attrs))
        self.node = node
        self._input_dtypes = signature.input_dtypes(node.attrs)
        self._prepared: BoundKernel | None = None

    def run(self, values: Sequence[Value]) -> Sequence[Value]:
        kernel = self._prepared or self._prepare()
        try:
            return _QUIET.copy().run(kernel, *values)
        except Exception as error:
            raise kernel_error(self.node, error) from error

    def _prepare(self) -> BoundKernel:
        if provider := providers.for_op(self.name, self._environment):
            self._prepared = self._in_session(provider.session)
            return self._prepared
        if find_op(self.name) is None:
            advice = advice_for([self.name])
            raise UnimplementedError(f"there is no kernel for the op {self.name}{advice}")
        is_named = self.node.attrs.get("shared_name", "") not in ANONYMOUS_NAMES
        runtime = _EagerRuntime(self._environment, _named_resources if is_named else Resources())
        kernel = bind_kernel(self.node, runtime)
        # A handle without a name stands for a new resource on each call.
        if is_named or self._input_dtypes or dtypes.resource not in self.output_dtypes:
            self._prepared = kernel
        return kernel

    def _in_session(self, open_session: Callable[..., Any]) -> BoundKernel:
        inputs = [
            make_node("Placeholder", f"input_{index}", dtype=dtype)
            for index, dtype in enumerate(self._input_dtypes)
        ]
        feeds = tuple(node.output() for node in inputs)
        node = Node(self.node.name, self.name, feeds, self.node.attrs)
        session = open_session(Graph.of([*inputs, node]), allow_io=True)
        fetches = [node.output(port) for port in range(len(self.output_dtypes))]
        run = partial(session.run, fetches, targets=[node.name])
        return lambda *values: run(dict(zip(feeds, values, strict=True)))


def cached(key: Hashable, make: Callable[[], Primitive]) -> Primitive:
    """Reuses an op, and so its bound kernel, for as long as the default host's plugins stay."""
    cache = default_environment().eager_cache
    operation: Primitive | None = cache.get(key)
    if operation is None:
        if len(cache) >= _MAX_CACHED:
            cache.clear()
        operation = cache[key] = make()
    return operation


class GraphCall(Operation):
    """Runs a graph in a session of its own. `targets` are nodes to run for their effects."""

    def __init__(
        self,
        name: str,
        graph: Graph,
        feeds: Sequence[Ref],
        fetches: Sequence[Ref],
        output_dtypes: Sequence[DType],
        targets: Sequence[str] = (),
    ) -> None:
        super().__init__(name, output_dtypes)
        self.graph = graph
        self.feeds, self.fetches, self._targets = feeds, fetches, targets
        self._prepared: Any = None

    def run(self, values: Sequence[Value]) -> Sequence[Value]:
        if self._prepared is None:
            provider = providers.for_graph(self.graph, self._environment)
            self._prepared = provider.session(self.graph, allow_io=True)
        feeds = dict(zip(self.feeds, values, strict=True))
        results: list[Value] = self._prepared.run(self.fetches, feeds, self._targets)
        return results
