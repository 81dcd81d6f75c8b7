"""The Host: one view of the process's plugins, with its own schemes, passes and cache."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tfhost.execute import Session
    from tfhost.execute.model import Model
    from tfhost.fs.router import Router
    from tfhost.fs.view.filesystem import HostFileSystem
    from tfhost.graph import Graph
    from tfhost.graph.model import ModelDef
    from tfhost.optimize import Pass
    from tfhost.optimize.optimizer import OptimizeResult
    from tfhost.plugins import PluginSet
    from tfhost.plugins.placement import Placement
    from tfhost.worker.remote import Worker

Path = str | os.PathLike[str]

# Eager ops look for a plugin's op in these hosts, oldest first, and are told when to look again.
live_hosts: weakref.WeakKeyDictionary[Host, None] = weakref.WeakKeyDictionary()
plugin_listeners: list[Callable[[], None]] = []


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
        self._settings: dict[str, Any] = {
            "plugin_dirs": [os.path.abspath(directory) for directory in directories],
            "isolate": isolate,
            "trace": trace,
            "fs_choices": fs_choices,
            "fs_options": fs_options,
        }
        self._loaded: list[str] = []
        live_hosts[self] = None
        self._passes: list[Pass] = []

    @cached_property
    def _plugins(self) -> PluginSet:
        from tfhost.plugins import PluginSet

        settings = self._settings
        return PluginSet(
            settings["plugin_dirs"],
            isolate=settings["isolate"],
            trace=settings["trace"],
            workers=partial(_start_workers, settings["trace"]),
        )

    @cached_property
    def _session_worker(self) -> Worker:
        from tfhost.worker.remote import Worker

        trace = self._settings["trace"]
        return Worker("the kernel plugins", real_names=True, trace=trace, lent=self._router)

    @cached_property
    def _router(self) -> Router:
        from tfhost.fs.router import Router

        settings = self._settings
        return Router(
            self._plugins.schemes, choices=settings["fs_choices"], options=settings["fs_options"]
        )

    @cached_property
    def fs(self) -> HostFileSystem:
        """An fsspec filesystem that routes each URI by its scheme."""
        from tfhost.fs.view.filesystem import HostFileSystem

        return HostFileSystem(self._router, partial(_rebuild_router, self._settings, self._loaded))

    def load_plugin(self, path: Path) -> None:
        """Loads one library now. `PluginError` says what is wrong with it."""
        self._plugins.load(os.fspath(path))
        self._loaded.append(os.path.abspath(path))
        self._plugins_changed()

    def rescan(self) -> None:
        """Searches the plugin directories again, for libraries that are new, changed or gone."""
        self._plugins.rescan()
        self._plugins_changed()

    def _plugins_changed(self) -> None:
        self._router.refresh()
        for listener in plugin_listeners:
            listener()

    def register_filesystem(self, scheme: str, filesystem: Any) -> None:
        """Serves a scheme with an fsspec filesystem."""
        self._router.register(scheme, filesystem)

    def load_graph(self, uri: Path, *, tags: Iterable[str] | str | None = None) -> Graph:
        """The graph of a model in any format. It keeps the model's variables and signatures."""
        return self._read_model(uri, tags).as_graph()

    def save_graph(self, graph: Graph, uri: Path) -> None:
        """Writes a GraphDef to a name that ends in .pb or .pbtxt, and otherwise a SavedModel."""
        from tfhost.graph.formats import write_model
        from tfhost.graph.model import ModelDef

        write_model(self._router, ModelDef.of(graph), os.fspath(uri))

    def register_pass(self, new: Pass) -> None:
        """Adds a pass to `optimize`. It runs after the built-in ones and before plugins."""
        from tfhost.optimize.schedule import check_new_pass

        check_new_pass(new, self._passes)
        self._passes.append(new)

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
        from tfhost.optimize.optimizer import optimize

        return optimize(
            graph,
            open_model=partial(self._open_model, native=False, allow_io=allow_io),
            python_passes=self._passes,
            plugin_passes=self._plugins.passes(),
            outputs=outputs,
            signature=signature,
            inputs=inputs,
            cuts=cuts,
            passes=passes,
            weights=weights,
            tolerance=tolerance,
            verify=verify,
            graph_def=graph_def,
        )

    def session(
        self,
        graph: Graph,
        *,
        threads: int | None = None,
        native: bool = True,
        allow_io: bool = False,
    ) -> Session:
        """A session for the graph, with its variables restored if it came with any.

        `native=False` leaves every op to its NumPy kernel. `allow_io` lets the graph's ops read
        and write any file.
        """
        from tfhost.graph.model import ModelDef

        model = ModelDef.of(graph)
        return self._open_model(model, threads=threads, native=native, allow_io=allow_io).session

    def load_model(
        self,
        uri: Path,
        *,
        tags: Iterable[str] | str | None = None,
        threads: int | None = None,
        native: bool = True,
        allow_io: bool = False,
    ) -> Model:
        """A model that is ready to call through its `signatures`. The options are `session`'s."""
        model = self._read_model(uri, tags)
        return self._open_model(model, threads=threads, native=native, allow_io=allow_io)

    def _read_model(self, uri: Path, tags: Iterable[str] | str | None = None) -> ModelDef:
        from tfhost.graph.formats import read_model

        chosen = tags.split(",") if isinstance(tags, str) else tags
        return read_model(self._router, os.fspath(uri), None if chosen is None else list(chosen))

    def _open_model(
        self,
        model: ModelDef,
        *,
        threads: int | None = None,
        native: bool = True,
        allow_io: bool = False,
    ) -> Model:
        from tfhost.execute.model import Model

        trace = self._settings["trace"]
        options = _SessionOptions(model.own_files, threads, native, allow_io, trace)
        if not self._needs_worker(model.graph):
            return Model(model, _open_session(self._plugins, options, self._router, model.graph))
        from tfhost.worker.session import open_model

        opener = partial(_open_session_in_worker, self._settings, tuple(self._loaded), options)
        return open_model(self._session_worker, model, opener)

    def _needs_worker(self, graph: Graph) -> bool:
        if self._settings["isolate"]:
            return True
        libraries = [each for each in self._plugins.providing("kernel") if each.needs_worker]
        if not libraries:
            return False
        from tfhost.graph.traversal import op_names

        ops = op_names(graph)
        return any(not ops.isdisjoint(library.provides["kernel"]) for library in libraries)

    def _can_run(self, op: str) -> bool:
        from tfhost.ops.core.registry import find_op

        return find_op(op) is not None or any(
            op in library.provides["kernel"] for library in self._plugins.providing("kernel")
        )


class _SessionOptions(NamedTuple):
    own_files: tuple[str, ...]
    threads: int | None
    native: bool
    allow_io: bool
    trace: bool


def _open_session(
    plugins: PluginSet, options: _SessionOptions, files: Router, graph: Graph
) -> Session:
    """A session in this process, which may be a worker."""
    from tfhost.plugins.kernels.opening import open_session

    return open_session(plugins, graph, files=files, **options._asdict())


def _open_session_in_worker(
    settings: Mapping[str, Any],
    loaded: Iterable[str],
    options: _SessionOptions,
    files: Router,
    graph: Graph,
) -> Session:
    from tfhost.plugins import PluginSet

    plugins = PluginSet(settings["plugin_dirs"], named=loaded)
    return _open_session(plugins, options, files, graph)


def _start_workers(trace: bool) -> Placement:
    from tfhost.worker.pool import InWorkers

    return InWorkers(trace=trace)


def _rebuild_router(settings: Mapping[str, Any], loaded: Iterable[str]) -> Router:
    host = Host(**settings)
    for path in loaded:
        host.load_plugin(path)
    return host._router


@cache
def default_host() -> Host:
    """The host that `gfile` and eager ops use. It searches the default places."""
    return Host()
