"""Gives a status code to whatever an fsspec filesystem, or the SDK under it, raises."""

from __future__ import annotations

import errno
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager

from tfhost import errors
from tfhost.fs import failures

_BY_TYPE: dict[type[Exception], type[errors.OpError]] = {
    FileNotFoundError: errors.NotFoundError,
    FileExistsError: errors.AlreadyExistsError,
    IsADirectoryError: failures.IsDirectoryError,
    NotADirectoryError: failures.NotDirectoryError,
    PermissionError: errors.PermissionDeniedError,
    TimeoutError: errors.DeadlineExceededError,
    ConnectionError: errors.UnavailableError,
    NotImplementedError: errors.UnimplementedError,
    io.UnsupportedOperation: errors.UnimplementedError,
    UnicodeError: errors.InvalidArgumentError,
    MemoryError: errors.ResourceExhaustedError,
}
_BY_ERRNO: dict[object, type[errors.OpError]] = {
    errno.ENOSPC: errors.ResourceExhaustedError,
    errno.EDQUOT: errors.ResourceExhaustedError,
    errno.EFBIG: errors.ResourceExhaustedError,
    errno.EMFILE: errors.ResourceExhaustedError,
    errno.ENOTEMPTY: failures.NotEmptyError,
    errno.EROFS: errors.PermissionDeniedError,
    errno.EINVAL: errors.InvalidArgumentError,
    errno.ENAMETOOLONG: errors.InvalidArgumentError,
    errno.EAGAIN: errors.UnavailableError,
    errno.EBUSY: errors.UnavailableError,
    errno.EREMOTEIO: errors.UnavailableError,
    errno.EHOSTUNREACH: errors.UnavailableError,
    errno.ENETUNREACH: errors.UnavailableError,
}
# The SDKs share no base class, and none of them may be imported here.
_BY_CLASS_NAME: dict[str, type[errors.OpError]] = {
    "Credential|Authentication|RefreshError": errors.UnauthenticatedError,
    "ParamValidation|InvalidURL": errors.InvalidArgumentError,
    "Timeout": errors.DeadlineExceededError,
    "Connect|Disconnected|Payload|IncompleteRead": errors.UnavailableError,
    "ClientOSError|ServiceRequest|ServiceResponse": errors.UnavailableError,
}


@contextmanager
def translated(uri: str) -> Iterator[None]:
    try:
        yield
    except errors.Error:
        raise
    except Exception as error:
        # A traceback prints the causes too, and they quote URLs whole.
        is_safe = all(errors.redacted(str(each)) == str(each) for each in _chain(error))
        raise _translate(error, uri) from (error if is_safe else None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _translate(error: BaseException, uri: str) -> errors.OpError:
    # The server's status says more than the exception that a library made of it.
    for each in (error, error.__cause__):
        if status := _status(each):
            return failures.from_http_status(status, uri, str(error).partition("\n")[0])
    # fsspec's HTTP client reports a dead server as a missing file, with a cause.
    if isinstance(error, FileNotFoundError) and error.__cause__ and _kind(error.__cause__):
        error = error.__cause__
    kind = _kind(error)
    if kind is errors.NotFoundError:
        return failures.not_found(uri)
    if kind is errors.UnimplementedError and not str(error):
        return kind(f"{uri}: this filesystem does not support the operation")
    return (kind or errors.UnknownError)(f"{uri}: {type(error).__name__}: {error}")


def _status(error: BaseException | None) -> int | None:
    """The HTTP status, from wherever aiohttp, Azure, gcsfs or botocore keeps it."""
    found = [getattr(error, name, None) for name in ("status", "status_code")]
    if not hasattr(error, "status"):  # aiohttp warns of its old name for it.
        found.append(getattr(error, "code", None))
    if isinstance(response := getattr(error, "response", None), dict):
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    if type(error) is OSError and str(error).startswith("Forbidden"):
        found.append(403)
    return next((each for each in found if isinstance(each, int) and 400 <= each < 600), None)


def _kind(error: BaseException) -> type[errors.OpError] | None:
    for builtin, kind in _BY_TYPE.items():
        if isinstance(error, builtin):
            return kind
    if isinstance(number := getattr(error, "errno", None), int) and number in _BY_ERRNO:
        return _BY_ERRNO[number]
    for pattern, kind in _BY_CLASS_NAME.items():
        if re.search(pattern, type(error).__name__):
            return kind
    return None
