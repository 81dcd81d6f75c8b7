"""Runs a new version before clients reach it, so that none finds it slow or broken."""

from __future__ import annotations

import asyncio
import itertools
import time
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from tfhost.errors import (
    DataLossError,
    Error,
    InvalidArgumentError,
    PermissionDeniedError,
    UnimplementedError,
)
from tfhost.fs import uri as uris
from tfhost.graph.protos import serving_pb2 as pb
from tfhost.serve import inference
from tfhost.serve.admission import Call
from tfhost.serve.endpoint import Endpoint
from tfhost.serve.samples import sample_inputs
from tfhost.serve.servable import Servable
from tfhost.tfrecord import read_file

if TYPE_CHECKING:
    from tfhost.fs.router import Router

MAX_REQUESTS = 1000
_SAMPLE_SECONDS = 5


async def warm_up(files: Router, servable: Servable) -> None:
    """Replays the model's own warm-up requests. Without any, it runs the default signature."""
    origin = servable.model.definition.origin
    records, path = [], ""
    if origin and origin.is_saved_model:
        path = uris.join(uris.dirname(origin.path), "assets.extra", "tf_serving_warmup_requests")
        records = await asyncio.to_thread(_read_records, files, path)
    for number, record in enumerate(records, 1):
        try:
            await _replay(servable, record)
        except Error as error:
            raise error.within(f"{path}, request {number}") from None
    if not records and servable.default:
        await asyncio.to_thread(_try_sample, servable.default)


def _read_records(files: Router, path: str) -> list[bytes]:
    if not files.exists(path):
        return []
    records = list(itertools.islice(read_file(files, path, "auto"), MAX_REQUESTS + 1))
    if len(records) > MAX_REQUESTS:
        raise InvalidArgumentError(f"{path}: it has more than {MAX_REQUESTS:,} requests")
    return records


async def _replay(servable: Servable, record: bytes) -> None:
    try:
        logged = pb.PredictionLog.FromString(record)
    except DecodeError:
        raise DataLossError("it is not a PredictionLog") from None
    match logged.WhichOneof("log_type"):
        case "predict_log":
            await inference.predict(servable, logged.predict_log.request, Call())
        case "classify_log":
            await inference.classify(servable, logged.classify_log.request, Call())
        case "regress_log":
            await inference.regress(servable, logged.regress_log.request, Call())
        case "multi_inference_log":
            await inference.multi_inference(servable, logged.multi_inference_log.request, Call())
        case _:
            raise UnimplementedError("it is no predict, classify, regress or multi-inference log")


def _try_sample(endpoint: Endpoint) -> None:
    """The model may well refuse a made-up input. Only a failure that no input would mend counts."""
    try:
        feeds = endpoint.inputs.convert(sample_inputs(endpoint))
    except Error:
        return
    # With no time at all, the signature is planned and no kernel runs.
    seconds = 0 if endpoint.changes_state else _SAMPLE_SECONDS
    try:
        endpoint.run(feeds, time.monotonic() + seconds)
    except (UnimplementedError, PermissionDeniedError):
        raise
    except Error:
        return
