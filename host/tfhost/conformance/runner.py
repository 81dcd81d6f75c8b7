"""Runs every rule that applies to one library, with no cache and no work-arounds in the way."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

from tfhost.conformance import linking
from tfhost.conformance.fs import store
from tfhost.conformance.fs.sandbox import new_name
from tfhost.conformance.lab import Lab
from tfhost.conformance.outcome import Mismatch, Outcome, judge
from tfhost.conformance.subject import Subject, UserModel
from tfhost.environment import Environment, PluginConfig
from tfhost.errors import Error, InvalidArgumentError, UnimplementedError
from tfhost.fs import uri as uris
from tfhost.fs.schemes import WELL_KNOWN
from tfhost.plugins import PluginSet
from tfhost.plugins.child import HUNG
from tfhost.plugins.discovery import search
from tfhost.plugins.placement import InProcess

_EXIT_SUMMARY = "the process exits with status 0, even with files left open"


class Check(NamedTuple):
    summary: str
    run: Callable[[], Outcome]


class Checker:
    """`root` says which of the library's schemes to check, and where it may write.

    `environment` has the user's plugin directories and filesystem options.
    """

    def __init__(
        self,
        path: str,
        *,
        root: str | None = None,
        model: UserModel | None = None,
        environment: Environment | None = None,
        in_process: bool = False,
    ) -> None:
        environment = environment or Environment(PluginConfig())
        directories, trace = environment.config.directories, environment.config.trace
        self._plugins = PluginSet(directories, trace=trace and in_process)
        self.library = self._plugins.vetted(search.locate(path, directories), retry=True)
        if in_process and self.library.needs_worker:
            raise InvalidArgumentError(f"{path} is made of several libraries: omit --in-process")
        if model and not self.library.provides.keys() & {"graph", "kernel"}:
            raise InvalidArgumentError(f"--model is for passes and kernels, and {path} has neither")
        self.scheme = self._choose_scheme(root)
        # Without a root, the path of a temporary directory, in case the plugin's are local.
        self._folder = tempfile.TemporaryDirectory()
        default = f"{self.scheme}://{self._folder.name}" if self.scheme else self._folder.name
        settings = environment.router.settings
        self._subject = Subject(
            self.library,
            directories,
            settings.choices,
            settings.options,
            model,
            self.scheme,
            root or default,
            root is not None,
        )
        self._new_lab = partial(Lab, self._subject, in_process=in_process, trace=trace)
        self._lab = self._new_lab(garbage=0x5A)
        self._abandoned: list[str] = []  # Directories whose rule crashed or hung.
        self.checks = self._gather_checks()

    def __del__(self) -> None:
        if folder := getattr(self, "_folder", None):
            folder.cleanup()

    def layout(self) -> str | None:
        """Which versions of TensorFlow the filesystem table suits, if there is one."""
        return None if self.scheme is None else self._lab.call(_layout)

    def run(self, rules: Collection[str] = ()) -> Iterator[Outcome]:
        """The outcome of each of `rules`, or of all that apply."""
        for rule in rules:
            if rule not in self.checks:
                known = ", ".join(self.checks)
                raise InvalidArgumentError(f"no rule {rule!r} applies; the rules are: {known}")
        self._check_settings()
        hung_in = ""
        try:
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
        finally:
            with contextlib.suppress(Error):
                while self._abandoned:
                    self._lab.call(_remove, self._abandoned.pop())

    def _choose_scheme(self, root: str | None) -> str | None:
        schemes = self.library.provides.get("filesystem")
        if not schemes:
            return None
        served = ", ".join(f"{scheme}://" for scheme in schemes if scheme)
        if root is None:
            if WELL_KNOWN.intersection(schemes):
                raise InvalidArgumentError(
                    f"give --root, a directory to work in on one of {served}"
                )
            return max(schemes, key=bool)
        scheme = uris.parse(root)[0]
        if scheme not in schemes:
            raise InvalidArgumentError(f"--root is {root}, but the plugin serves {served}")
        return scheme

    def _check_settings(self) -> None:
        """A mistake of the user's is one error, and not a failure of every rule."""
        if self.scheme is not None:
            try:
                self._lab.call(_open_store)
            except InvalidArgumentError:
                raise
            except Error:
                pass  # The rules report it.
        if self._subject.model:
            self._lab.call(_open_model)

    def _gather_checks(self) -> dict[str, Check]:
        checks = {}

        def add(name: str, summary: str, run: Callable[[], str | None]) -> None:
            checks[name] = Check(summary, partial(judge, name, summary, run))

        if self.scheme is not None:
            for name, rule in store.RULES.items():
                checks[name] = Check(rule.summary, partial(self._check_filesystem, name))
        if "graph" in self.library.provides:
            from tfhost.conformance.graph import rules as passes

            for name, (summary, steps) in passes.RULES.items():
                add(name, summary, partial(self._lab.follow, steps))
        if "kernel" in self.library.provides:
            from tfhost.conformance.kernel import rules as kernels

            for name, (summary, steps) in kernels.RULES.items():
                add(name, summary, partial(self._lab.follow, steps))
            add("kernel-memory", kernels.MEMORY_SUMMARY, self._check_kernel_memory)
            add("kernel-types", kernels.TYPES_SUMMARY, self._check_kernel_types)
        if linking.links_protobuf(self.library.path):
            add("own-protobuf", linking.SUMMARY, partial(linking.check_order, self.library.path))
        add("exit", _EXIT_SUMMARY, self._check_exit)
        return checks

    def _check_filesystem(self, rule: str) -> Outcome:
        self._abandoned.append(directory := new_name())
        outcome = self._lab.call(_check_store, rule, directory)
        self._abandoned.pop()
        return outcome

    def _check_kernel_memory(self) -> None:
        from tfhost.conformance.kernel import rules as kernels

        if not self._lab.worker:
            raise UnimplementedError("needs a worker")
        with contextlib.closing(self._new_lab(garbage=0xC3)) as other:
            first = self._lab.follow(kernels.collect_outputs)
            second = other.follow(partial(kernels.collect_outputs, backwards=True))
        kernels.compare_outputs(first, second)

    def _check_kernel_types(self) -> None:
        from tfhost.conformance.kernel import rules as kernels

        if not self._lab.worker:  # Code for another type seldom stays within its tensors.
            raise UnimplementedError("needs a worker")
        self._lab.follow(kernels.check_unclaimed_types)

    def _check_exit(self) -> None:
        if not self._lab.worker:
            raise UnimplementedError("needs a worker")
        directory = new_name()
        if self.scheme is not None:
            self._abandoned.append(directory)
        self._lab.call(_prepare_to_exit, directory)
        process = self._lab.worker.process()
        if process.stop() != 0:
            raise Mismatch(_EXIT_SUMMARY, f"it {process.exit_report('at exit')}")


# These run in the plugin's process.


def _layout(subject: Subject) -> str:
    tables = InProcess().registration(subject.library, "filesystem").tables[subject.scheme]
    return f"{tables.layout} ({tables.declared_size} bytes)"


def _open_store(subject: Subject) -> None:
    _ = subject.store


def _open_model(subject: Subject) -> None:
    from tfhost.conformance.graph.samples import user_sample

    user_sample(subject)


def _check_store(subject: Subject, rule: str, directory: str) -> Outcome:
    return subject.store.check(rule, directory)


def _remove(subject: Subject, directory: str) -> None:
    subject.store.remove(directory)


def _prepare_to_exit(subject: Subject, directory: str) -> None:
    InProcess().load(subject.library)
    if subject.scheme is not None:
        subject.store.leave_files_open(directory)
