"""One loaded version of a model."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tfhost.environment import Environment
from tfhost.errors import FailedPreconditionError
from tfhost.execute.inputs import SignatureInputs, for_any_batch_size
from tfhost.execute.model import Signature
from tfhost.graph.interface import choose_signature, signature_for
from tfhost.graph.model import DEFAULT_SIGNATURE, ModelDef, SignatureDef
from tfhost.serve.config import Queueing
from tfhost.serve.endpoint import Endpoint
from tfhost.serve.scheduler import Scheduler


@dataclass(frozen=True)
class LoadOptions:
    tags: Sequence[str] | None = None
    checkpoint: str | None = None
    # The tensors to serve, in place of the model's signatures.
    outputs: Sequence[str] | None = None
    # Keywords for `Environment.open_model`.
    session: Mapping[str, Any] = field(default_factory=dict)
    queueing: Queueing = field(default_factory=Queueing)
    warms_up: bool = True


class Servable:
    """Making one and `close` block, so they belong on a thread."""

    def __init__(
        self,
        environment: Environment,
        name: str,
        version: int,
        path: str,
        options: LoadOptions,
        observe_batch: Callable[[int], None],
    ) -> None:
        self.name, self.version, self.path = name, version, path
        definition = environment.read_model(path, options.tags, options.checkpoint)
        signatures = _signatures(definition, options.outputs)
        declared = {key: SignatureInputs(definition.graph, s) for key, s in signatures.items()}
        graph = for_any_batch_size(definition.graph, declared.values())
        self.model = environment.open_model(replace(definition, graph=graph), **options.session)
        self.endpoints = {
            key: Endpoint(key, Signature(self.model, each), declared[key])
            for key, each in signatures.items()
        }
        only = next(iter(signatures)) if len(signatures) == 1 else DEFAULT_SIGNATURE
        self.default = self.endpoints.get(only)
        self.scheduler = Scheduler(options.queueing, observe_batch)
        self._users = 0
        self.is_idle = asyncio.Event()
        self.is_idle.set()

    def endpoint(self, name: str | None) -> Endpoint:
        if found := self.endpoints.get(name) if name else self.default:
            return found
        known = ", ".join(map(repr, self.endpoints))
        raise FailedPreconditionError(
            f"the model has no signature {name or DEFAULT_SIGNATURE!r}; it has: {known}"
        )

    @contextmanager
    def in_use(self) -> Iterator[Servable]:
        self._users += 1
        self.is_idle.clear()
        try:
            yield self
        finally:
            self._users -= 1
            if not self._users:
                self.is_idle.set()

    def close(self) -> None:
        self.scheduler.close()
        self.model.session.close()
        # An error's traceback may still refer to this object.
        self.endpoints.clear()
        del self.model, self.default


def _signatures(model: ModelDef, outputs: Sequence[str] | None) -> Mapping[str, SignatureDef]:
    if model.signatures and not outputs:
        return model.signatures
    chosen = choose_signature(model, outputs).outputs
    inputs = signature_for(model.graph, [info.ref for info in chosen.values()]).inputs
    return {DEFAULT_SIGNATURE: SignatureDef(inputs, chosen)}
