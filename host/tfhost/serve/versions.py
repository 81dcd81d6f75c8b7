"""Keeps one model's loaded versions in step with its folder and its policy."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from tfhost.errors import (
    AbortedError,
    Code,
    Error,
    InvalidArgumentError,
    NotFoundError,
    redacted,
)
from tfhost.fs import uri as uris
from tfhost.graph import locate
from tfhost.graph.protos import serving_pb2 as pb
from tfhost.serve import log
from tfhost.serve.failures import as_error
from tfhost.serve.memory import return_memory
from tfhost.serve.servable import Servable

if TYPE_CHECKING:
    from tfhost.fs.router import Router

State = pb.ModelVersionStatus
# Takes a model's name, a version and its path.
Load = Callable[[str, int, str], Awaitable[Servable]]
# The path, size and time of each file of a version.
Listing = list[tuple[str, int, int]]

_MAX_VERSION = (1 << 63) - 1
_UNLOADED_VERSIONS_SHOWN = 10
# Half of a vocabulary file loads without an error, so a version's files are watched for this long.
_SETTLING_SECONDS = 60


class Retries(NamedTuple):
    """For a version whose files stay as they are. One that changes is always tried again."""

    # Negative for no limit.
    limit: int = 5
    interval: float = 60


class _Failure(NamedTuple):
    error: Error
    files: tuple[str, Listing]
    attempts: int
    time: float


class Versions:
    def __init__(self, config: pb.ModelConfig, files: Router, load: Load, retries: Retries) -> None:
        self.config = config
        self._files, self._load, self._retries = files, load, retries
        self.loaded: dict[int, Servable] = {}
        self._labels: dict[str, int] = {}
        self._states: dict[int, State.State] = {}
        self._failures: dict[int, _Failure] = {}
        # For the versions that are still watched: their files when they were loaded, and the time.
        self._settling: dict[int, tuple[Listing, float]] = {}
        # Why no version is loaded, or what last went wrong.
        self.problem: Error | None = None
        self._updating = asyncio.Lock()

    def number_of(self, spec: pb.ModelSpec) -> int | None:
        """The version that a request names, if it names one."""
        if not spec.HasField("version_label"):
            return spec.version.value if spec.HasField("version") else None
        if spec.version_label not in self._labels:
            known = ", ".join(map(repr, sorted(self._labels))) or "none"
            raise InvalidArgumentError(
                f"the model {spec.name!r} has no version label {spec.version_label!r}; "
                f"it has: {known}"
            )
        return self._labels[spec.version_label]

    def servable(self, spec: pb.ModelSpec) -> Servable:
        number = self.number_of(spec)
        if number is None and self.loaded:
            return self.loaded[max(self.loaded)]
        if number in self.loaded:
            return self.loaded[number]
        wanted = "version" if number is None else f"version {number}"
        known = ", ".join(map(str, sorted(self.loaded)))
        hint = f"it has: {known}" if known else "see its status"
        raise NotFoundError(f"the model {spec.name!r} has no {wanted} loaded; {hint}")

    def status(self) -> Iterator[pb.ModelVersionStatus]:
        """The newest version first."""
        for number in sorted(self._states.keys() | self.loaded.keys(), reverse=True):
            status = pb.Status(error_code=Code.OK)
            if failure := self._failures.get(number):
                status = pb.Status(error_code=failure.error.code, error_message=str(failure.error))
            state = State.AVAILABLE if number in self.loaded else self._states[number]
            yield State(version=number, state=state, status=status)

    async def update(self) -> None:
        """Loads what the policy asks for, and only then unloads the rest."""
        async with self._updating:
            config = self.config
            try:
                paths, count = await asyncio.to_thread(_wanted_versions, self._files, config)
            except Exception as failure:
                error = as_error(failure)
                if str(error) != str(self.problem):
                    log.warning("%s: %s", config.name, error)
                self.problem = error
                return
            for gone in self._failures.keys() - paths.keys():
                del self._failures[gone], self._states[gone]
            kept: set[int] = set()
            # Where a version is broken, an older one takes its place.
            for number, path in paths.items():
                if len(kept) < count and await self._have(number, path):
                    kept.add(number)
            if not self._failures.keys() & list(paths)[: len(kept) or 1]:
                self.problem = None
            kept |= self._move_labels(config)
            for number in self.loaded.keys() - kept if kept else ():
                await self._unload(self.loaded.pop(number))

    async def unload_all(self) -> None:
        async with self._updating:
            while self.loaded:
                await self._unload(self.loaded.popitem()[1])

    def _move_labels(self, config: pb.ModelConfig) -> set[int]:
        """A label moves once its new version is loaded. Returns the versions that it waits on."""
        before, self._labels = self._labels, dict(config.version_labels)
        waiting = {
            label: before[label]
            for label, number in self._labels.items()
            if number not in self.loaded and before.get(label) in self.loaded
        }
        self._labels |= waiting
        return set(waiting.values())

    async def _have(self, number: int, path: str) -> bool:
        current = self.loaded.get(number)
        if current and current.path == path and not await self._has_changed(current):
            self._failures.pop(number, None)
            return True
        name, failure = self.config.name, self._failures.get(number)
        files = path, await self._listing(path)
        attempts = failure.attempts if failure and failure.files == files else 0
        if failure and attempts:
            is_early = time.monotonic() < failure.time + self._retries.interval
            if is_early or attempts > self._retries.limit >= 0:
                return number in self.loaded
        self._states[number] = State.LOADING
        try:
            servable = await self._load(name, number, path)
            if await self._listing(path) != files[1]:
                await asyncio.to_thread(servable.close)
                raise AbortedError(f"{path}: its files changed while it was loaded")
        except Exception as cause:
            self.problem = error = as_error(cause)
            self._states[number] = State.END
            self._failures[number] = _Failure(error, files, attempts + 1, time.monotonic())
            log.warning("%s: version %d cannot be loaded: %s", name, number, error)
        else:
            self._failures.pop(number, None)
            self.loaded[number] = servable
            self._settling[number] = files[1], time.monotonic()
            log.info("%s: version %d is loaded from %s", name, number, redacted(path))
            if current:
                await self._unload(current)
        await asyncio.to_thread(return_memory)
        return number in self.loaded

    async def _has_changed(self, servable: Servable) -> bool:
        if servable.version not in self._settling:
            return False
        before, loaded_at = self._settling[servable.version]
        if await self._listing(servable.path) not in (before, []):
            return True
        if time.monotonic() > loaded_at + _SETTLING_SECONDS:
            del self._settling[servable.version]
        return False

    async def _listing(self, path: str) -> Listing:
        if path == self.config.base_path:
            return []
        # What cannot be listed cannot be loaded either, and the load has the better message.
        with suppress(Error, OSError):
            return await asyncio.to_thread(_list_files, self._files, path)
        return []

    async def _unload(self, servable: Servable) -> None:
        self._states[servable.version] = State.UNLOADING
        await servable.is_idle.wait()
        await asyncio.to_thread(servable.close)
        await asyncio.to_thread(return_memory)
        del self._states[servable.version]
        if servable.version in self.loaded:
            return  # A newer copy has taken its place.
        self._settling.pop(servable.version, None)
        self._states[servable.version] = State.END
        unloaded = [n for n in self._states if n not in self.loaded and n not in self._failures]
        for number in unloaded[:-_UNLOADED_VERSIONS_SHOWN]:
            del self._states[number]
        log.info("%s: version %d is unloaded", servable.name, servable.version)


def _wanted_versions(files: Router, config: pb.ModelConfig) -> tuple[dict[int, str], float]:
    """The paths that the policy allows, newest first, and how many of them to serve."""
    base, policy = config.base_path, config.model_version_policy
    names = files.children(base) if files.is_directory(base) else []
    numbered = {int(name): name for name in names if name.isascii() and name.isdecimal()}
    if not numbered or not set(names).isdisjoint(locate.SAVED_MODEL_FILES):
        locate.find_model(files, base)
        paths = {1: base}
    else:
        newest_first = sorted((n for n in numbered if n <= _MAX_VERSION), reverse=True)
        paths = {number: uris.join(base, numbered[number]) for number in newest_first}
    if policy.HasField("specific"):
        paths = {n: path for n, path in paths.items() if n in policy.specific.versions}
    if not paths:
        raise NotFoundError(f"{base}: it has none of the versions that the policy names")
    is_latest = policy.WhichOneof("policy_choice") in (None, "latest")
    return paths, max(1, policy.latest.num_versions) if is_latest else math.inf


def _list_files(files: Router, path: str, depth: int = 3) -> Listing:
    stat = files.stat(path)
    if not (stat.is_directory and depth):
        return [(path, stat.size, stat.mtime_ns)]
    children = [uris.join(path, name) for name in files.children(path)]
    return [entry for child in children for entry in _list_files(files, child, depth - 1)]
