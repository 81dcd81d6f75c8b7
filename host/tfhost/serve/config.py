"""TensorFlow Serving's config files: models, batching, monitoring and TLS."""

from __future__ import annotations

import json
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tfhost.abi.native import lib
from tfhost.errors import Error, InvalidArgumentError, TfhostWarning
from tfhost.graph import text
from tfhost.graph.protos import serving_pb2 as pb

if TYPE_CHECKING:
    from tfhost.fs.router import Router

METRICS_PATH = "/monitoring/prometheus/metrics"


def cores() -> int:
    """Those that kernels use by default, which a container's quota may limit."""
    return int(lib.TFHost_ThreadCount())


@dataclass(frozen=True)
class Queueing:
    """How one model version's requests wait and run. The default joins none into a batch."""

    max_batch_size: int = 0
    batch_timeout: float = 0
    max_enqueued_batches: int = 256
    # With one, a slow request would hold up all the others.
    threads: int = field(default_factory=lambda: max(2, cores()))
    allowed_batch_sizes: tuple[int, ...] = ()


class Tls(NamedTuple):
    """PEM data. With `client_ca`, a client must show a certificate that it signed."""

    key: bytes
    certificate: bytes
    client_ca: bytes | None = None


def notice(message: str) -> None:
    warnings.warn(message, TfhostWarning, stacklevel=2)


def _read(files: Router, uri: str, message: text.M) -> text.M:
    data = files.read_bytes(uri)
    try:
        return text.parse_text(text.decode_text(data, json.detect_encoding(data)), message)
    except Error as error:
        raise error.within(uri) from None


def read_models(files: Router, uri: str) -> list[pb.ModelConfig]:
    config = _read(files, uri, pb.ModelServerConfig())
    try:
        return checked_models(config)
    except Error as error:
        raise error.within(uri) from None


def checked_models(config: pb.ModelServerConfig) -> list[pb.ModelConfig]:
    # A file is empty for a moment while it is rewritten. That must not unload every model.
    if not config.HasField("model_config_list"):
        raise InvalidArgumentError("it has no model_config_list")
    names = set()
    for model in config.model_config_list.config:
        if not (model.name and model.base_path):
            raise InvalidArgumentError("each model needs a name and a base_path")
        if model.name in names:
            raise InvalidArgumentError(f"the model {model.name!r} is listed twice")
        names.add(model.name)
        if model.model_platform not in ("", "tensorflow"):
            raise InvalidArgumentError(
                f"the model {model.name!r} has the platform {model.model_platform!r}; "
                "only 'tensorflow' is served"
            )
        if model.HasField("logging_config"):
            notice(f"the logging_config of {model.name!r} is ignored: requests are not logged")
    return list(config.model_config_list.config)


def read_batching(files: Router, uri: str | None) -> Queueing:
    given = _read(files, uri, pb.BatchingParameters()) if uri else pb.BatchingParameters()

    def number(name: str, default: int, least: int = 1) -> int:
        value: int = getattr(given, name).value if given.HasField(name) else default
        if value < least:
            raise InvalidArgumentError(f"{uri}: {name} must be at least {least}, not {value}")
        return value

    size = number("max_batch_size", 1000)
    if given.enable_large_batch_splitting.value:
        size = number("max_execution_batch_size", size)
        notice("enable_large_batch_splitting is ignored: a large request runs whole, by itself")
    allowed = tuple(given.allowed_batch_sizes)
    if allowed and (list(allowed) != sorted(set(allowed)) or allowed[0] < 1 or allowed[-1] != size):
        raise InvalidArgumentError(
            f"{uri}: allowed_batch_sizes must rise, and end at the largest batch size, {size}"
        )
    if given.pad_variable_length_inputs:
        notice(
            "pad_variable_length_inputs is not needed: requests of different lengths go into "
            "different batches, so that no padding changes their results"
        )
    return Queueing(
        max_batch_size=size,
        batch_timeout=number("batch_timeout_micros", 0, least=0) / 1e6,
        max_enqueued_batches=number("max_enqueued_batches", Queueing.max_enqueued_batches),
        threads=number("num_batch_threads", Queueing().threads),
        allowed_batch_sizes=allowed,
    )


def read_metrics_path(files: Router, uri: str) -> str | None:
    """None if the file turns the metrics off."""
    config = _read(files, uri, pb.MonitoringConfig()).prometheus_config
    if config.path and not config.path.startswith("/"):
        raise InvalidArgumentError(f"{uri}: the path {config.path!r} must start with /")
    return (config.path or METRICS_PATH) if config.enable else None


def read_tls(files: Router, uri: str) -> Tls:
    try:
        config = _read(files, uri, pb.SSLConfig())
    except InvalidArgumentError:
        # The parser's message might quote the key.
        raise InvalidArgumentError(f"{uri}: it is not an SSLConfig in text format") from None
    if not (config.server_key and config.server_cert):
        raise InvalidArgumentError(f"{uri}: it needs a server_key and a server_cert")
    if config.client_verify and not config.custom_ca:
        raise InvalidArgumentError(f"{uri}: client_verify needs a custom_ca")
    client_ca = config.custom_ca.encode() if config.client_verify else None
    return Tls(config.server_key.encode(), config.server_cert.encode(), client_ca)
