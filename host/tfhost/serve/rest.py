"""The REST API, with the routes for health and metrics."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from prometheus_client.exposition import choose_encoder

from tfhost.errors import CancelledError, Code, Error, InvalidArgumentError, NotFoundError
from tfhost.execute import serving_json
from tfhost.graph.protos import serving_pb2 as pb
from tfhost.serve import inference, json_bodies
from tfhost.serve.admission import Admission, Call, TooLargeError, convert
from tfhost.serve.config import METRICS_PATH
from tfhost.serve.json_bodies import as_json, dumps
from tfhost.serve.manager import Manager

_MODEL = r"(?i)/v1/models/([^/:]+)(?:/versions/([0-9]+)|/labels/([^/:]+))?"
_ROUTES = {
    "GET": re.compile(rf"{_MODEL}(?:/(metadata))?"),
    "POST": re.compile(rf"{_MODEL}:(predict|classify|regress)"),
}
_HTTP_STATUS = {
    Code.INVALID_ARGUMENT: 400,
    Code.FAILED_PRECONDITION: 400,
    Code.OUT_OF_RANGE: 400,
    Code.UNAUTHENTICATED: 401,
    Code.PERMISSION_DENIED: 403,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.ABORTED: 409,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.CANCELLED: 499,
    Code.UNIMPLEMENTED: 501,
    Code.UNAVAILABLE: 503,
    Code.DEADLINE_EXCEEDED: 504,
}
_CORS_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "POST, GET",
    "Access-Control-Allow-Headers": "Content-Type",
}


@dataclass
class RestApi:
    manager: Manager
    admission: Admission
    timeout: float | None
    metrics_path: str | None = METRICS_PATH
    allows_cors: bool = False
    is_draining: bool = False

    async def handle(self, request: web.BaseRequest) -> web.Response:
        try:
            response = await self._answer(request)
        except Error as error:
            status = 413 if isinstance(error, TooLargeError) else _HTTP_STATUS.get(error.code, 500)
            response = _response(dumps({"error": str(error)}), status)
        if self.allows_cors:
            response.headers.update(_CORS_HEADERS)
        if self.is_draining:
            response.force_close()
        return response

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        path = request.rel_url.raw_path
        verb = "GET" if request.method == "HEAD" else request.method
        if verb in _ROUTES and (route := _ROUTES[verb].fullmatch(path)):
            spec, method = _model_spec(*route.groups()[:3]), (route[4] or "status").lower()
            async with self.admission.admit(spec.name, method, "rest", self.timeout) as call:
                if verb == "POST":
                    return _response(await self._infer(request, spec, method, call))
                describe = self._metadata if method == "metadata" else self._status
                return _response(dumps(describe(spec)))
        if verb == "GET" and (response := self._about_server(request, path)) is not None:
            return response
        if verb == "OPTIONS" and self.allows_cors:
            return web.Response()
        kind = InvalidArgumentError if path.lower().startswith("/v1/") else NotFoundError
        raise kind(f"there is no route {verb} {path[:200]}; try GET /v1/models")

    def _about_server(self, request: web.BaseRequest, path: str) -> web.Response | None:
        if path == self.metrics_path:
            encode, content_type = choose_encoder(request.headers.get("Accept", ""))
            page = encode(self.manager.metrics.registry)
            return web.Response(body=page, headers={"Content-Type": content_type})
        match path.lower().rstrip("/"):
            case "/health/live":
                return _response(dumps({"live": True}))
            case "/health/ready":
                is_ready = self.manager.is_ready and not self.is_draining
                return _response(dumps({"ready": is_ready}), 200 if is_ready else 503)
            case "/v1/models":
                models = [
                    {"name": name, "model_version_status": list(map(_version, model.status()))}
                    for name, model in self.manager.models.items()
                ]
                return _response(dumps({"models": models}))
        return None

    def _status(self, spec: pb.ModelSpec) -> Any:
        return {"model_version_status": list(map(_version, self.manager.status(spec)))}

    def _metadata(self, spec: pb.ModelSpec) -> Any:
        with self.manager.use(spec) as servable:
            return {
                "model_spec": _as_dict(inference.spec_of(servable)),
                "metadata": {"signature_def": _as_dict(inference.signature_defs(servable))},
            }

    async def _infer(
        self, request: web.BaseRequest, spec: pb.ModelSpec, method: str, call: Call
    ) -> bytes:
        limit = self.admission.max_request_bytes
        data = await _read_body(request, call, limit)
        body = await convert(call.size, json_bodies.parse_body, data, limit)
        with self.manager.use(spec) as servable:
            form = serving_json.request_form(body)
            if (form == "examples") == (method == "predict"):
                wanted = "'instances' or 'inputs'" if method == "predict" else "'examples'"
                raise InvalidArgumentError(f"a request to {method} needs {wanted}, not {form!r}")
            endpoint = servable.endpoint(serving_json.signature_name(body))
            if "context" in body and isinstance(body.get("examples"), list):
                # Each example gets a copy.
                size = len(await convert(call.size, repr, body["context"]))
                call.expand_to(size * len(body["examples"]))
            feeds = await convert(call.size, serving_json.decode_request, body, endpoint.inputs)
            del data, body  # Only the arrays wait in the queue.
            if method == "classify":
                rows = await inference.classifications(servable, endpoint, feeds, call)
                return dumps({"results": [[(c, as_json(s)) for c, s in row] for row in rows]})
            if method == "regress":
                values = await inference.regressions(servable, endpoint, feeds, call)
                return dumps({"results": as_json(values)})
            outputs = await servable.scheduler.submit(endpoint, feeds, call.deadline)
        encode = json_bodies.encode_rows if form == "instances" else json_bodies.encode_columns
        return await convert(inference.size_of(outputs), encode, outputs)


def _model_spec(name: str, version: str | None, label: str | None) -> pb.ModelSpec:
    spec = pb.ModelSpec(name=unquote(name), version_label=label and unquote(label))
    if version:
        try:
            spec.version.value = int(version)
        except ValueError:
            raise InvalidArgumentError(f"the version {version[:30]} is too large") from None
    return spec


async def _read_body(request: web.BaseRequest, call: Call, limit: int) -> bytes:
    """The limit holds for the decompressed body."""
    too_large = TooLargeError(f"the request is larger than {limit:,} bytes (--max_request_bytes)")
    if (request.content_length or 0) > limit:
        raise too_large
    if request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks = []
    try:
        async for chunk in request.content.iter_any():
            if call.size + len(chunk) > limit:
                raise too_large
            call.hold(len(chunk))
            chunks.append(chunk)
    except (web.RequestPayloadError, HttpProcessingError):
        raise InvalidArgumentError("the request's body is cut short or wrongly encoded") from None
    except ConnectionError:
        raise CancelledError("the client hung up") from None
    return b"".join(chunks)


def _version(status: pb.ModelVersionStatus) -> dict[str, Any]:
    fields = _as_dict(status)
    fields["status"]["error_code"] = Code(status.status.error_code).name
    return fields


def _as_dict(message: Message) -> dict[str, Any]:
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _response(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")
