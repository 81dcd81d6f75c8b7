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
_BY_HTTP_STATUS: dict[object, type[errors.OpError]] = {
    401: errors.UnauthenticatedError,
    403: errors.PermissionDeniedError,
    404: errors.NotFoundError,
    **dict.fromkeys([408, 429, 500, 502, 503, 504], errors.UnavailableError),
}
# The SDKs share no base class, and none of them may be imported here.
_BY_CLASS_NAME: dict[str, type[errors.OpError]] = {
    "Credentials": errors.UnauthenticatedError,
    "Timeout": errors.DeadlineExceededError,
    "Connect|Disconnected|Payload|IncompleteRead": errors.UnavailableError,
}


@contextmanager
def translated(uri: str) -> Iterator[None]:
    try:
        yield
    except errors.Error:
        raise
    except Exception as error:
        raise _translate(error, uri) from error


def _translate(error: BaseException, uri: str) -> errors.OpError:
    # fsspec's HTTP client reports a refusal or a dead server as a missing file, with a cause.
    if isinstance(error, FileNotFoundError) and error.__cause__ and _kind(error.__cause__):
        error = error.__cause__
    kind = _kind(error)
    if kind is errors.NotFoundError:
        return failures.not_found(uri)
    if kind is errors.UnimplementedError and not str(error):
        return kind(f"{uri}: this filesystem does not support the operation")
    return (kind or errors.UnknownError)(f"{uri}: {type(error).__name__}: {error}")


def _kind(error: BaseException) -> type[errors.OpError] | None:
    for builtin, kind in _BY_TYPE.items():
        if isinstance(error, builtin):
            return kind
    for attribute, table in [("errno", _BY_ERRNO), ("status", _BY_HTTP_STATUS)]:
        number = getattr(error, attribute, None)
        if isinstance(number, int) and number in table:
            return table[number]
    for pattern, kind in _BY_CLASS_NAME.items():
        if re.search(pattern, type(error).__name__):
            return kind
    return None
