"""What a client is told of a failure."""

from __future__ import annotations

from tfhost.errors import Error, InternalError, ResourceExhaustedError
from tfhost.serve import log

# A message may quote a request, and gRPC clients refuse a status over 8 KiB once it is escaped.
_MAX_MESSAGE_BYTES = 2000


def as_error(cause: BaseException) -> Error:
    """A short error with a status code, which holds no traceback and so no model or request."""
    if isinstance(cause, MemoryError):
        return ResourceExhaustedError("the server is out of memory")
    if not isinstance(cause, Error):
        log.error("%s", InternalError(f"unexpected {type(cause).__name__}: {cause}"))
        return InternalError(f"unexpected {type(cause).__name__}; see the server's log")
    data = str(cause).encode(errors="backslashreplace")
    if len(data) > _MAX_MESSAGE_BYTES:
        data = data[: _MAX_MESSAGE_BYTES - 500] + b" ... " + data[-500:]
    return type(cause)(data.decode(errors="ignore"))
