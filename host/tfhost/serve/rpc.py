"""The gRPC API."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from tfhost.errors import Error, InvalidArgumentError, PermissionDeniedError
from tfhost.graph.protos import serving_pb2 as pb
from tfhost.serve import inference
from tfhost.serve.admission import Admission, Call
from tfhost.serve.config import checked_models
from tfhost.serve.manager import Manager
from tfhost.serve.servable import Servable

PREDICTION_SERVICE = "tensorflow.serving.PredictionService"
MODEL_SERVICE = "tensorflow.serving.ModelService"

_STATUS = {status.value[0]: status for status in grpc.StatusCode}
_Answer = Callable[[Any, Call], Awaitable[Message]]


@dataclass
class GrpcApi:
    manager: Manager
    admission: Admission
    allows_reload: bool = False

    def handlers(self) -> list[Any]:
        method, on_version = self._method, self._on_version
        prediction = {
            "Predict": method("predict", pb.PredictRequest, on_version(inference.predict)),
            "Classify": method("classify", pb.ExamplesRequest, on_version(inference.classify)),
            "Regress": method("regress", pb.ExamplesRequest, on_version(inference.regress)),
            "MultiInference": method(
                "multi_inference", pb.MultiInferenceRequest, on_version(inference.multi_inference)
            ),
            "GetModelMetadata": method(
                "metadata", pb.GetModelMetadataRequest, on_version(_metadata)
            ),
        }
        models = {
            "GetModelStatus": method("status", pb.GetModelStatusRequest, self._status),
            "HandleReloadConfigRequest": method("reload", pb.ReloadConfigRequest, self._reload),
        }
        return [
            grpc.method_handlers_generic_handler(PREDICTION_SERVICE, prediction),
            grpc.method_handlers_generic_handler(MODEL_SERVICE, models),
        ]

    def _method(self, name: str, kind: type[Message], answer: _Answer) -> Any:
        # The handler parses the request itself: gRPC would log a traceback for a malformed one.
        async def handle(data: bytes, context: Any) -> bytes | None:
            try:
                request = kind.FromString(data)
                model, timeout = _spec_in(request).name, context.time_remaining()
                async with self.admission.admit(model, name, "grpc", timeout) as call:
                    call.hold(len(data))
                    return (await answer(request, call)).SerializeToString()
            except DecodeError:
                context.set_code(grpc.StatusCode.INVALID_ARGUMENT)
                context.set_details("the request is not a valid message for this call")
            except Error as error:
                context.set_code(_STATUS[error.code])
                context.set_details(str(error))
            return None

        return grpc.unary_unary_rpc_method_handler(handle)

    def _on_version(self, work: Callable[[Servable, Any, Call], Awaitable[Message]]) -> _Answer:
        async def answer(request: Message, call: Call) -> Message:
            with self.manager.use(_spec_in(request)) as servable:
                return await work(servable, request, call)

        return answer

    async def _status(self, request: pb.GetModelStatusRequest, _: Call) -> Message:
        versions = self.manager.status(request.model_spec)
        return pb.GetModelStatusResponse(model_version_status=versions)

    async def _reload(self, request: pb.ReloadConfigRequest, _: Call) -> Message:
        if not self.allows_reload:
            raise PermissionDeniedError(
                "reloading the config is off; start the server with --enable_reload_config"
            )
        # A client that stops waiting must not leave the change half made.
        await asyncio.shield(self.manager.configure(checked_models(request.config)))
        for name, model in self.manager.models.items():
            if model.problem:
                raise model.problem.within(f"model {name!r}")
        return pb.ReloadConfigResponse(status=pb.Status())


def _spec_in(request: Any) -> pb.ModelSpec:
    if isinstance(request, pb.MultiInferenceRequest) and request.tasks:
        request = request.tasks[0]
    return getattr(request, "model_spec", None) or pb.ModelSpec()


async def _metadata(servable: Servable, request: pb.GetModelMetadataRequest, _: Call) -> Message:
    if set(request.metadata_field) != {"signature_def"}:
        raise InvalidArgumentError("the metadata_field must be 'signature_def'")
    response = pb.GetModelMetadataResponse(model_spec=inference.spec_of(servable))
    packed = response.metadata["signature_def"]
    packed.type_url = "type.googleapis.com/tensorflow.serving.SignatureDefMap"
    packed.value = inference.signature_defs(servable).SerializeToString()
    return response
