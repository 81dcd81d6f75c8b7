"""What a `Host` is made of: its plugins, its files and its sessions. The upper layers take this."""

from __future__ import annotations

import contextlib
import itertools
import os
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tfhost.collector import collector_paused
from tfhost.errors import Error, TfhostWarning

if TYPE_CHECKING:
    from tfhost.execute import Session
    from tfhost.execute.model import Model
    from tfhost.fs.router import Router
    from tfhost.graph import Graph
    from tfhost.graph.checkpoint import Checkpoint
    from tfhost.graph.model import ModelDef
    from tfhost.optimize import Pass
    from tfhost.optimize.optimizer import OptimizeResult
    from tfhost.optimize.schedule import ScheduledPass
    from tfhost.plugins import PluginSet
    from tfhost.plugins.placement import Placement
    from tfhost.worker.remote import Worker

Path = str | os.PathLike[str]

PASSES_VARIABLE = "TFHOST_PASSES"


class PluginConfig(NamedTuple):
    """Enough to find the same plugins again, in this process or another."""

    directories: tuple[str, ...] = ()
    # The libraries given to `load_plugin`.
    loaded: tuple[str, ...] = ()
    isolate: bool = False
    trace: bool = False


class Environment:
    """Each part is built on first use, so that file I/O never imports NumPy or protobuf."""

    def __init__(
        self,
        config: PluginConfig,
        fs_choices: Mapping[str, str] | None = None,
        fs_options: Mapping[str, Mapping[str, object]] | None = None,
    ) -> None:
        self.config = config
        self._fs_choices, self._fs_options = fs_choices, fs_options
        self.python_passes: list[Pass] = []
        # Eager ops that are bound to their kernels. See `clear_eager_caches`.
        self.eager_cache: dict[Any, Any] = {}
        self._age = next(_ages)
        _live.add(self)

    @cached_property
    def plugins(self) -> PluginSet:
        from tfhost.plugins import PluginSet, requests

        requests.hosts[self] = None
        directories, loaded, isolate, trace = self.config
        workers = partial(_start_workers, trace)
        return PluginSet(directories, named=loaded, isolate=isolate, trace=trace, workers=workers)

    @cached_property
    def router(self) -> Router:
        from tfhost.fs.router import Router

        return Router(self.plugins.schemes, choices=self._fs_choices, options=self._fs_options)

    @cached_property
    def session_worker(self) -> Worker:
        from tfhost.worker.remote import Worker

        trace = self.config.trace
        return Worker("the kernel plugins", real_names=True, trace=trace, lent=self.router)

    def __reduce__(self) -> tuple[Any, ...]:
        return Environment, (self.config, self._fs_choices, self._fs_options)

    def load_plugin(self, path: Path) -> None:
        self.plugins.load(path)
        self.config = self.config._replace(loaded=(*self.config.loaded, os.path.abspath(path)))
        self.offer_ops()
        self._plugins_changed()

    def rescan(self) -> None:
        self.plugins.rescan()
        self._plugins_changed()

    def _plugins_changed(self) -> None:
        self.router.refresh()
        clear_eager_caches()

    def offer_ops(self) -> None:
        """Lets eager code find this environment's plugin ops for the rest of the process."""
        _offered[self.config] = self._age, weakref.ref(self)

    def can_run(self, op: str) -> bool:
        from tfhost.ops.core.registry import find_op

        return find_op(op) is not None or any(
            op in library.provides["kernel"] for library in self.plugins.providing("kernel")
        )

    @collector_paused()
    def read_model(
        self,
        uri: Path,
        tags: Iterable[str] | str | None = None,
        checkpoint: Path | None = None,
        initialize: bool = False,
    ) -> ModelDef:
        from tfhost.graph.formats import read_model

        chosen = tags.split(",") if isinstance(tags, str) else tags
        return read_model(
            self.router,
            os.fspath(uri),
            None if chosen is None else list(chosen),
            None if checkpoint is None else os.fspath(checkpoint),
            initialize,
        )

    def read_checkpoint(self, uri: Path) -> Checkpoint:
        from tfhost.graph.checkpoint import Checkpoint
        from tfhost.graph.locate import absolute, find_checkpoint

        return Checkpoint(self.router, absolute(find_checkpoint(self.router, os.fspath(uri))))

    def save_model(self, model: ModelDef, uri: Path, *, allow_io: bool = False) -> list[str]:
        """Returns the warnings that it gave."""
        from tfhost.optimize.export.save import save_model

        return save_model(self.router, model, os.fspath(uri), self.open_model, allow_io=allow_io)

    def open_model(
        self,
        model: ModelDef,
        *,
        threads: int | None = None,
        native: bool = True,
        allow_io: bool = False,
        passes: Iterable[str | Pass] | str | None = (),
        precision: str = "float32",
    ) -> Model:
        """With None for `passes`, the environment variable decides."""
        from tfhost.execute.model import Model

        steps = self._session_passes(passes, model.graph)
        trace = self.config.trace
        options = _SessionOptions(
            model.own_files, threads, native, allow_io, trace, steps, precision
        )
        if not self._needs_worker(model.graph, steps):
            session = _open_session(self.plugins, options, self.router, model.graph)
            return Model(model, session, self.router)
        from tfhost.worker.passes import lend_passes
        from tfhost.worker.session import open_model

        options = options._replace(passes=lend_passes(steps))
        opener = partial(_open_session_in_worker, self.config, options)
        return open_model(self.session_worker, model, opener, self.router)

    def session(self, graph: Graph, **options: Any) -> Session:
        from tfhost.graph.model import ModelDef

        return self.open_model(ModelDef.of(graph), **options).session

    def optimize(self, graph: Graph, *, allow_io: bool = False, **options: Any) -> OptimizeResult:
        from tfhost.optimize.optimizer import optimize

        return optimize(
            graph,
            files=self.router,
            open_model=partial(self.open_model, native=False, allow_io=allow_io),
            can_run=self.can_run,
            allow_io=allow_io,
            python_passes=self.python_passes,
            plugin_passes=self._plugin_passes(),
            **options,
        )

    def _session_passes(
        self, passes: Iterable[str | Pass] | str | None, graph: Graph
    ) -> list[ScheduledPass]:
        passes = os.environ.get(PASSES_VARIABLE, "") if passes is None else passes
        if passes in ("", ()):
            return []
        from tfhost.compile.choice import choose_passes

        return choose_passes(passes, graph, self.python_passes, self._plugin_passes)

    def _plugin_passes(self) -> Iterable[Pass]:
        from tfhost.plugins import requests

        requests.prefer(self)
        return self.plugins.passes()

    def _needs_worker(self, graph: Graph, passes: Sequence[ScheduledPass]) -> bool:
        if self.config.isolate:
            return True
        libraries = [each for each in self.plugins.providing("kernel") if each.needs_worker]
        if not libraries:
            return False
        if any(step.kind == "plugin" for step in passes):
            return True  # The pass may add ops for those libraries' kernels.
        from tfhost.graph.traversal import op_names

        ops = op_names(graph)
        return any(not ops.isdisjoint(library.provides["kernel"]) for library in libraries)


_ages = itertools.count()
_live: weakref.WeakSet[Environment] = weakref.WeakSet()
# The configurations are kept and the environments are not, since they hold workers and caches.
_offered: dict[PluginConfig, tuple[int, weakref.ref[Environment]]] = {}


def offering(op: str) -> Environment | None:
    """The newest environment that can run the op, made again if it has been collected."""
    for config, (_, reference) in sorted(_offered.items(), key=lambda item: -item[1][0]):
        if environment := reference():
            if environment.can_run(op):
                return environment
            continue
        # Nobody asked for this configuration again, so its faults are not worth reporting.
        with warnings.catch_warnings(), contextlib.suppress(Error):
            warnings.simplefilter("ignore", TfhostWarning)
            if (environment := Environment(config)).can_run(op):
                return environment
    return None


def clear_eager_caches() -> None:
    """Makes eager ops choose their kernels again. One environment's ops may use another's."""
    for environment in list(_live):
        environment.eager_cache.clear()


class _SessionOptions(NamedTuple):
    own_files: tuple[str, ...]
    threads: int | None
    native: bool
    allow_io: bool
    trace: bool
    passes: Sequence[ScheduledPass]
    precision: str


@collector_paused()
def _open_session(
    plugins: PluginSet, options: _SessionOptions, files: Router, graph: Graph
) -> Session:
    """A session in this process, which may be a worker."""
    from tfhost.plugins.kernels.opening import open_session

    return open_session(plugins, graph, files=files, **options._asdict())


def _open_session_in_worker(
    config: PluginConfig, options: _SessionOptions, files: Router, graph: Graph
) -> Session:
    from tfhost.plugins import PluginSet

    return _open_session(PluginSet(config.directories, named=config.loaded), options, files, graph)


def _start_workers(trace: bool) -> Placement:
    from tfhost.worker.pool import InWorkers

    return InWorkers(trace=trace)
