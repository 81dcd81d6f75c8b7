"""TF1's Session, over one of tfhost's."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from tfhost import execute
from tfhost import graph as core
from tfhost.compat import graphs, settings
from tfhost.compat.graphs import Graph, GraphTensor, Operation
from tfhost.compat.importing import Partial
from tfhost.errors import FailedPreconditionError
from tfhost.graph import nest
from tfhost.graph.protos.graph_pb2 import GraphDef
from tfhost.host import default_host


class Session(Partial):
    def __init__(self, target: str = "", graph: Graph | None = None, config: object = None) -> None:
        self.graph = graph or graphs.get_default_graph()
        self._host = default_host()
        self._opened: execute.Session | None = None
        self._contents = core.Graph()
        self._is_closed = False
        self._lock = threading.Lock()
        self._scopes = ExitStack()

    @property
    def graph_def(self) -> GraphDef:
        return self.graph.as_graph_def()

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: object = None,
        run_metadata: object = None,
    ) -> Any:
        """`fetches` is a nest of tensors, operations and their names."""
        element = self.graph.as_graph_element
        # What `tf.constant` made is a value already.
        wanted = [x if hasattr(x, "__array__") else element(x) for x in nest.flatten(fetches)]
        feeds = {
            key.source if isinstance(key := element(name), GraphTensor) else key.name: value
            for name, value in (feed_dict or {}).items()
        }
        tensors = [x.source for x in wanted if isinstance(x, GraphTensor)]
        targets = [x.name for x in wanted if isinstance(x, Operation)]
        results = iter(self.current().run(tensors, feeds, targets))

        def result(fetch: Any) -> Any:
            if isinstance(fetch, Operation):
                return None
            value = next(results) if isinstance(fetch, GraphTensor) else fetch
            # A resource variable stands for its value.
            return np.array(value.read())[()] if hasattr(value, "read") else np.asarray(value)[()]

        return nest.pack(fetches, map(result, wanted))

    def current(self, own_files: Collection[str] = ()) -> execute.Session:
        """tfhost's session, with all that the graph has now. Its ops may read `own_files`."""
        with self._lock:
            if self._is_closed:
                raise FailedPreconditionError("the session is closed")
            known, contents = self._contents, self.graph.contents
            if self._opened is None:
                self._opened = self._host.session(known := contents, allow_io=settings.allow_io)
            if own_files or contents is not known:
                nodes = [node for name, node in contents.nodes.items() if name not in known.nodes]
                functions = [f for n, f in contents.functions.items() if n not in known.functions]
                self._opened._extend(core.Graph.of(nodes, functions), own_files)
            self._contents = contents
            return self._opened

    def as_default(self) -> Any:
        return graphs.as_default("session", self)

    def close(self) -> None:
        self._is_closed = True
        if self._opened:
            self._opened.close()

    def __enter__(self) -> Self:
        self._scopes.enter_context(self.graph.as_default())
        self._scopes.enter_context(self.as_default())
        return self

    def __exit__(self, *_: object) -> None:
        self._scopes.close()
        self.close()


class InteractiveSession(Session):
    """It is the default session until it is closed."""

    def __init__(self, target: str = "", graph: Graph | None = None, config: object = None) -> None:
        super().__init__(target, graph, config)
        self.__enter__()

    def close(self) -> None:
        self._scopes.close()
        super().close()


def get_default_session() -> Session | None:
    return graphs.defaults.session
