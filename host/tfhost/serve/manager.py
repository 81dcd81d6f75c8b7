"""The models that a server offers."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import AbstractContextManager

from tfhost.environment import Environment
from tfhost.errors import InvalidArgumentError, NotFoundError
from tfhost.graph.protos import serving_pb2 as pb
from tfhost.serve.metrics import Metrics
from tfhost.serve.servable import LoadOptions, Servable
from tfhost.serve.versions import Retries, Versions
from tfhost.serve.warm_up import warm_up


class Manager:
    def __init__(
        self, environment: Environment, options: LoadOptions, retries: Retries, poll_seconds: float
    ) -> None:
        self.models: dict[str, Versions] = {}
        self.metrics = Metrics(self.models)
        self._environment, self._options = environment, options
        self._retries, self._poll_seconds = retries, poll_seconds
        self._pollers: dict[str, asyncio.Task[None]] = {}
        self._configuring = asyncio.Lock()

    @property
    def is_ready(self) -> bool:
        return all(model.loaded for model in self.models.values())

    async def configure(self, configs: Sequence[pb.ModelConfig]) -> None:
        """Returns when each model has been loaded, or has failed to."""
        async with self._configuring:
            files, added = self._environment.router, {}
            for config in configs:
                model = self.models.get(config.name)
                if model is None:
                    model = added[config.name] = Versions(config, files, self._load, self._retries)
                model.config = config
                await model.update()
            # Only now, so that the server stays ready while it loads another model.
            self.models |= added
            for name, model in added.items():
                self._pollers[name] = asyncio.create_task(self._poll(model))
            for name in self.models.keys() - {config.name for config in configs}:
                model, poller = self.models.pop(name), self._pollers.pop(name)
                await model.unload_all()
                poller.cancel()

    def versions(self, spec: pb.ModelSpec) -> Versions:
        if not spec.name:
            raise InvalidArgumentError("the request names no model")
        if spec.name not in self.models:
            known = ", ".join(map(repr, self.models)) or "none"
            raise NotFoundError(f"there is no model {spec.name!r}; the server has: {known}")
        return self.models[spec.name]

    def use(self, spec: pb.ModelSpec) -> AbstractContextManager[Servable]:
        """The version that `spec` means, which stays loaded during the block."""
        return self.versions(spec).servable(spec).in_use()

    def status(self, spec: pb.ModelSpec) -> list[pb.ModelVersionStatus]:
        model = self.versions(spec)
        number = model.number_of(spec)
        if found := [each for each in model.status() if number in (None, each.version)]:
            return found
        reason = f"no versions: {model.problem}" if number is None else f"no version {number}"
        raise NotFoundError(f"the model {spec.name!r} has {reason}")

    async def _poll(self, model: Versions) -> None:
        while self._poll_seconds > 0:
            await asyncio.sleep(self._poll_seconds)
            if self.models.get(model.config.name) is model:
                await model.update()

    async def _load(self, name: str, version: int, path: str) -> Servable:
        environment, options = self._environment, self._options
        servable = None
        try:
            observe = self.metrics.batch_requests.labels(name).observe
            servable = await asyncio.to_thread(
                Servable, environment, name, version, path, options, observe
            )
            if options.warms_up:
                await warm_up(environment.router, servable)
        except Exception:
            self.metrics.loads.labels(name, "failed").inc()
            if servable:
                await asyncio.to_thread(servable.close)
            raise
        finally:
            # The block cache would hold a remote model's weights a second time.
            environment.router.cache.invalidate()
        self.metrics.loads.labels(name, "loaded").inc()
        return servable
