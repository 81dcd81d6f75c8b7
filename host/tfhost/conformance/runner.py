"""Runs every rule that applies to one library, with no cache and no work-arounds in the way."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from tfhost.abi import installed
from tfhost.conformance import filesystem, kernels, passes
from tfhost.conformance.filesystem import Outcome
from tfhost.conformance.filesystem_sandbox import Sandbox
from tfhost.errors import Error, InvalidArgumentError, OpError, UnimplementedError
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend
from tfhost.fs.backends.ram import RAM
from tfhost.fs.schemes import WELL_KNOWN
from tfhost.host import Host
from tfhost.plugins import Library, PluginSet
from tfhost.plugins.child import HUNG
from tfhost.plugins.placement import InProcess, Placement
from tfhost.worker.pool import InWorkers

_Result = TypeVar("_Result")
_POSIX_FS = f"{installed.PLUGIN_DIR}/libposix_fs.so"
_RULES_WITHOUT_FILES = ("read-missing", "stat-missing", "list-missing")
_EXIT_SUMMARY = "the process exits with status 0, even with files left open"


class Check(NamedTuple):
    summary: str
    run: Callable[[], Outcome]


class Checker:
    """`root` says which of the library's schemes to check, and where it may write."""

    def __init__(
        self, path: str, *, root: str | None = None, in_process: bool = False, trace: bool = False
    ) -> None:
        self._plugins = PluginSet(trace=trace and in_process)
        self.library = self._plugins.vetted(os.path.abspath(path), retry=True)
        if in_process and self.library.needs_worker:
            raise InvalidArgumentError(f"{path} is made of several libraries: omit --in-process")
        self._root = root
        self._trace = trace
        self._workers = None if in_process else InWorkers(trace=trace)
        self._placement: Placement = self._workers or InProcess()
        self._cleanup = contextlib.ExitStack()
        self.scheme = self._choose_scheme()
        self.checks = self._gather_checks()

    def layout(self) -> str | None:
        """Which versions of TensorFlow the filesystem table suits, if there is one."""
        if self.scheme is None:
            return None
        return self._beside_plugin(partial(_layout, self.library, self.scheme))

    def run(self, rules: Collection[str] = ()) -> Iterator[Outcome]:
        """The outcome of each of `rules`, or of all that apply."""
        for rule in rules:
            if rule not in self.checks:
                known = ", ".join(self.checks)
                raise InvalidArgumentError(f"no rule {rule!r} applies; the rules are: {known}")
        hung_in = ""
        with self._cleanup:
            for rule, check in self.checks.items():
                if rules and rule not in rules:
                    continue
                if hung_in:  # Each further rule could take the whole time limit, many times over.
                    yield Outcome(rule, "fail", check.summary, f"not run after a hang in {hung_in}")
                    continue
                try:
                    outcome = check.run()
                except Error as error:
                    outcome = Outcome(rule, "fail", check.summary, str(error))
                if HUNG in outcome.actual:
                    hung_in = rule
                yield outcome

    def _choose_scheme(self) -> str | None:
        schemes = self.library.provides.get("filesystem")
        if not schemes:
            return None
        served = ", ".join(f"{scheme}://" for scheme in schemes if scheme)
        if self._root is None:
            if WELL_KNOWN.intersection(schemes):
                raise InvalidArgumentError(
                    f"give --root, a directory to work in on one of {served}"
                )
            return max(schemes, key=bool)
        scheme = uris.parse(self._root)[0]
        if scheme not in schemes:
            raise InvalidArgumentError(f"--root is {self._root}, but the plugin serves {served}")
        return scheme

    def _gather_checks(self) -> dict[str, Check]:
        checks = {}
        if self.scheme is not None:
            for name, rule in filesystem.RULES.items():
                checks[name] = Check(rule.summary, partial(self._check_filesystem, name))
        if "graph" in self.library.provides:
            for name, pass_rule in passes.RULES.items():
                checks[name] = Check(pass_rule.summary, partial(self._check_pass, name))
        if "kernel" in self.library.provides:
            for name, kernel_rule in kernels.RULES.items():
                checks[name] = Check(kernel_rule.summary, partial(self._check_kernels, name))
        checks["exit"] = Check(_EXIT_SUMMARY, self._check_exit)
        return checks

    @cached_property
    def _backend(self) -> Backend:
        assert self.scheme is not None
        return self._placement.filesystem(self.library, self.scheme)

    @cached_property
    def _directory(self) -> str:
        """Without a root, the path of a temporary directory, in case the plugin's are local."""
        if self._root is not None:
            return self._root
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory())
        return f"{self.scheme}://{folder}" if self.scheme else folder

    @cached_property
    def _host(self) -> Host:
        host = Host(isolate=self._workers is not None, trace=self._trace)
        host.load_plugin(self.library.path)
        return host

    @cached_property
    def _kernel_samples(self) -> list[kernels.Sample]:
        return self._beside_plugin(partial(kernels.samples, self.library))

    def _beside_plugin(self, function: Callable[[], _Result]) -> _Result:
        """Calls a function in the process that has the library."""
        if not self._workers:
            return function()
        result: _Result = self._workers.worker_for(self.library).call(function)
        return result

    def _process_id(self) -> int:
        return (
            self._workers.worker_for(self.library).process().pid if self._workers else os.getpid()
        )

    @cached_property
    def _local_setup(self) -> tuple[Backend, str] | None:
        """A way to make files for a plugin that cannot, if it turns out to read local ones."""
        _, authority, folder = uris.parse(self._directory)
        if authority or folder in ("", "/"):
            return None
        with contextlib.suppress(OSError, Error), tempfile.TemporaryDirectory(dir=folder) as fresh:
            uri = uris.join(self._directory, f"{os.path.basename(fresh)}/probe")
            before = _first_bytes(self._backend, uri)
            Path(fresh, "probe").write_bytes(b"probe")
            if _first_bytes(self._backend, uri) != before:
                return InProcess().filesystem(self._plugins.vetted(_POSIX_FS), ""), folder
        return None

    def _check_filesystem(self, rule: str) -> Outcome:
        setup = None
        if "open_writer" not in self._backend.capabilities:
            setup = self._local_setup
            if setup is None and rule in _RULES_WITHOUT_FILES:
                setup = RAM, "ram://"
        return filesystem.check_rule(
            rule, self._backend, self._directory, setup=setup, process=self._process_id
        )

    def _check_pass(self, rule: str) -> Outcome:
        return passes.check_rule(rule, self._placement.graph_pass(self.library), self._host)

    def _check_kernels(self, rule: str) -> Outcome:
        return kernels.check_rule(rule, self._kernel_samples, self._host)

    def _check_exit(self) -> Outcome:
        if not self._workers:
            return Outcome("exit", "unsupported", actual="needs a worker")
        self._workers.load(self.library)
        process = self._workers.worker_for(self.library).process()
        with self._files_left_open():
            if process.stop() == 0:
                return Outcome("exit", "pass")
        return Outcome("exit", "fail", _EXIT_SUMMARY, f"it {process.exit_report('at exit')}")

    @contextlib.contextmanager
    def _files_left_open(self) -> Iterator[object]:
        if self.scheme is None:
            yield None
            return
        backend, root = self._backend, self._directory
        sandbox = Sandbox(backend, root, (backend, root), self._process_id)
        files: list[object] = []
        try:
            with contextlib.suppress(UnimplementedError):
                sandbox.directory()
                files.append(writer := backend.open_writer(sandbox.uri("written")))
                writer.append(b"never closed")
                files.append(backend.open_reader(sandbox.file("read")))
            yield files
        finally:
            sandbox.remove()


def _first_bytes(backend: Backend, uri: str) -> bytes | None:
    with contextlib.suppress(OpError), contextlib.closing(backend.open_reader(uri)) as reader:
        return reader.read(0, 5)
    return None


def _layout(library: Library, scheme: str) -> str:
    tables = InProcess().registration(library, "filesystem").tables[scheme]
    return f"{tables.layout} ({tables.declared_size} bytes)"
