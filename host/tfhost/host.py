"""The Host: one view of the process's plugins, with its own schemes, passes and cache."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

from tfhost.environment import Environment, Path, PluginConfig

if TYPE_CHECKING:
    from tfhost.execute import Session
    from tfhost.execute.model import Model
    from tfhost.fs.view.filesystem import HostFileSystem
    from tfhost.graph import Graph
    from tfhost.graph.dtypes import Array
    from tfhost.optimize import Pass
    from tfhost.optimize.optimizer import OptimizeResult


class Host:
    """Routes file I/O, optimizer passes and kernels to plugins.

    `plugin_dirs` are searched before the default places. With `isolate`, plugins run in a worker
    process; with `trace`, every call to one is printed. `fs_choices` maps a scheme to "plugin" or
    "fsspec", and `fs_options` maps a scheme to its options.
    """

    def __init__(
        self,
        plugin_dirs: Iterable[Path] | Path = (),
        *,
        isolate: bool = False,
        trace: bool = False,
        fs_choices: Mapping[str, str] | None = None,
        fs_options: Mapping[str, Mapping[str, object]] | None = None,
    ) -> None:
        directories = [plugin_dirs] if isinstance(plugin_dirs, str | os.PathLike) else plugin_dirs
        config = PluginConfig(tuple(map(os.path.abspath, directories)), (), isolate, trace)
        self._environment = Environment(config, fs_choices, fs_options)
        self._environment.offer_ops()

    @contextmanager
    def as_default(self) -> Iterator[Host]:
        """A `with` block in which this thread's eager ops, `gfile` and `default_host()` use it."""
        outer, _scope.host = _scope.host, self
        try:
            yield self
        finally:
            _scope.host = outer

    @cached_property
    def fs(self) -> HostFileSystem:
        """An fsspec filesystem that routes each URI by its scheme."""
        from tfhost.fs.view.filesystem import HostFileSystem

        environment = self._environment
        return HostFileSystem(environment.router, partial(getattr, environment, "router"))

    def load_plugin(self, path: Path) -> None:
        """Loads one library now. `PluginError` says what is wrong with it."""
        self._environment.load_plugin(path)

    def rescan(self) -> None:
        """Searches the plugin directories again, for libraries that are new, changed or gone."""
        self._environment.rescan()

    def register_filesystem(self, scheme: str, filesystem: Any) -> None:
        """Serves a scheme with an fsspec filesystem."""
        self._environment.router.register(scheme, filesystem)

    def load_graph(
        self,
        uri: Path,
        *,
        tags: Iterable[str] | str | None = None,
        checkpoint: Path | None = None,
        initialize: bool = False,
    ) -> Graph:
        """The graph of a model in any format. It keeps the model's variables and signatures.

        The variables come from `checkpoint`, or else from the one beside the graph. With
        `initialize`, those that it lacks get their initial, untrained values.
        """
        return self._environment.read_model(uri, tags, checkpoint, initialize).as_graph()

    def load_checkpoint(self, uri: Path) -> Mapping[str, Array]:
        """A checkpoint's tensors by name. Each is read when it is asked for, and is read-only."""
        return self._environment.read_checkpoint(uri)

    def save_graph(self, graph: Graph, uri: Path, *, allow_io: bool = False) -> None:
        """Writes a GraphDef to a name that ends in .pb or .pbtxt, and otherwise a SavedModel.

        A link that leads out of the model stays a link, unless `allow_io` lets it be copied.
        """
        from tfhost.graph.model import ModelDef

        self._environment.save_model(ModelDef.of(graph), uri, allow_io=allow_io)

    def register_pass(self, new: Pass) -> None:
        """Adds a pass to `optimize`. It runs after the built-in ones and before plugins."""
        from tfhost.optimize.schedule import check_new_pass

        check_new_pass(new, self._environment.python_passes)
        self._environment.python_passes.append(new)

    def optimize(
        self,
        graph: Graph,
        *,
        outputs: Sequence[str] | str | None = None,
        signature: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        cuts: Mapping[str, Sequence[int | None] | None] | Iterable[str] = (),
        passes: Iterable[str | Pass] | None = None,
        weights: str | None = None,
        tolerance: float | None = None,
        verify: bool = True,
        graph_def: bool = False,
        allow_io: bool = False,
    ) -> OptimizeResult:
        """A smaller graph that gives the same `outputs`, `signature`, or else all signatures.

        It is run against the original on `inputs`, or on seeded ones, and `VerificationError`
        names a pass that changed the results by more than `tolerance`. `cuts` are tensors to make
        inputs of, with any shapes. `passes` replaces the default list. `weights` is "float16" or
        "int8". `graph_def` prepares a signature for a .pb file, naming its nodes by its keys.
        """
        return self._environment.optimize(
            graph,
            outputs=outputs,
            signature=signature,
            inputs=inputs,
            cuts=cuts,
            passes=passes,
            weights=weights,
            tolerance=tolerance,
            verify=verify,
            graph_def=graph_def,
            allow_io=allow_io,
        )

    def session(
        self,
        graph: Graph,
        *,
        threads: int | None = None,
        native: bool = True,
        allow_io: bool = False,
        passes: Iterable[str | Pass] | str | None = None,
        precision: str = "float32",
    ) -> Session:
        """A session for the graph, with its variables restored if it came with any.

        `native=False` leaves every op to its NumPy kernel. `allow_io` lets the graph's ops read
        and write any file. `passes` are applied to each plan: "plugins" for every plugin's, or
        names, or "none". The default is $TFHOST_PASSES, or else none. `precision="int8"` computes
        large products in 8-bit integers, which is faster and less exact.
        """
        return self._environment.session(
            graph,
            threads=threads,
            native=native,
            allow_io=allow_io,
            passes=passes,
            precision=precision,
        )

    def load_model(
        self,
        uri: Path,
        *,
        tags: Iterable[str] | str | None = None,
        checkpoint: Path | None = None,
        initialize: bool = False,
        threads: int | None = None,
        native: bool = True,
        allow_io: bool = False,
        passes: Iterable[str | Pass] | str | None = None,
        precision: str = "float32",
    ) -> Model:
        """A model that is ready to call through its `signatures`.

        The options are those of `load_graph` and `session`.
        """
        model = self._environment.read_model(uri, tags, checkpoint, initialize)
        return self._environment.open_model(
            model,
            threads=threads,
            native=native,
            allow_io=allow_io,
            passes=passes,
            precision=precision,
        )


class _Scope(threading.local):
    host: Host | None = None


_scope = _Scope()
_process_host = cache(Host)


def default_host() -> Host:
    """The host that `gfile` and eager ops use.

    It is that of the innermost `as_default()` block, or else one that searches the default places.
    """
    return _scope.host or _process_host()


def environment_of(host: Host) -> Environment:
    """How the layers above reach a host's parts, which are not public."""
    return host._environment


def default_environment() -> Environment:
    return (_scope.host or _process_host())._environment
