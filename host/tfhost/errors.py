"""Every exception that tfhost raises on purpose.

`Error` is the root. Each TensorFlow status code has a subclass of `OpError`, named as in
`tf.errors`, which is also the built-in exception that a Python programmer would expect.
"""

from __future__ import annotations

import enum
import re
from typing import Self

from tfhost.terminal import without_controls


class Code(enum.IntEnum):
    """The status codes of the plugin ABI (`TF_Code`)."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


# A password may hold a bare "/", "?" or "#", as AWS's secrets do. A port is no password.
_USER = r"[^/\s?#]*|[^/\s?#:@\[]+:(?!\d*(?:[/?#:,]|$))[^\s@]*"
_URL = rf"(?i)\b([a-z][a-z0-9+._-]*)://(?:({_USER})@)?([^\s?]*)(\?\S*?(?=[:,;.)'\">]*(?:\s|$)))?"
_SECRET_NAME = r"(?i)sig|token|key|secret|passw|credential|auth"


def redacted(text: str) -> str:
    """`text` fit to show: passwords, tokens and signatures in its URLs are replaced by ***."""
    return re.sub(_URL, _redacted_url, text) if "://" in text else text


def _redacted_url(url: re.Match[str]) -> str:
    scheme, user, path, query = url.groups()
    is_web = scheme.lower() in ("http", "https")
    if user is not None:
        # A lone name is a token on the web, and elsewhere a user or an Azure container.
        name, colon, _password = user.partition(":")
        path = f"{name + ':***' if colon and not is_web else '***' if is_web else user}@{path}"

    def hide(field: re.Match[str]) -> str:
        return f"{field[1]}=***" if is_web or re.search(_SECRET_NAME, field[1]) else field[0]

    query = re.sub(r"([^?&=]+)=[^&]*", hide, query or "")
    if is_web and query[1:] and "=" not in query:
        query = "?***"
    return f"{scheme}://{path}{query}"


class _Redacting(Exception):
    def __init__(self, *args: object) -> None:
        # A traceback prints the message as it is, and a model or a server chose parts of it.
        super().__init__(
            *(without_controls(redacted(arg)) if isinstance(arg, str) else arg for arg in args)
        )


class Error(_Redacting):
    """A failure whose message names its cause, and holds no secret of a URL."""

    code: Code = Code.UNKNOWN

    @property
    def message(self) -> str:
        return str(self)

    @property
    def error_code(self) -> Code:
        """`code`, under the name that `tf.errors.OpError` uses."""
        return self.code

    def within(self, place: str) -> Self:
        """The same kind of error, with `place` in front of its message."""
        return type(self)(f"{place}: {self}")


class PluginError(Error):
    """A plugin was refused, broke its contract, crashed or hung."""


class VerificationError(Error):
    """An optimized graph does not give the original's results."""


class OpError(Error):
    """An operation ended with a status other than OK."""


class CancelledError(OpError):
    """The operation was cancelled."""

    code = Code.CANCELLED


class UnknownError(OpError):
    """No other code fits."""

    code = Code.UNKNOWN


class InvalidArgumentError(OpError, ValueError):
    """An argument is wrong, whatever the state of the system."""

    code = Code.INVALID_ARGUMENT


class DeadlineExceededError(OpError, TimeoutError):
    """A time limit ran out."""

    code = Code.DEADLINE_EXCEEDED


class NotFoundError(OpError, FileNotFoundError):
    """A file, or another named thing, does not exist."""

    code = Code.NOT_FOUND


class AlreadyExistsError(OpError, FileExistsError):
    """The thing to be created exists."""

    code = Code.ALREADY_EXISTS


class PermissionDeniedError(OpError, PermissionError):
    """The caller may not do this."""

    code = Code.PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    """Memory, disk space, a quota or a stated limit ran out."""

    code = Code.RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    """The system is not in the state that the operation needs."""

    code = Code.FAILED_PRECONDITION


class AbortedError(OpError):
    """The operation gave up, usually over a conflict."""

    code = Code.ABORTED


class OutOfRangeError(OpError):
    """The operation went past the end of its data."""

    code = Code.OUT_OF_RANGE


class UnimplementedError(OpError, NotImplementedError):
    """The operation is not supported here."""

    code = Code.UNIMPLEMENTED


class InternalError(OpError):
    """An invariant was broken."""

    code = Code.INTERNAL


class UnavailableError(OpError):
    """A service is out of reach; trying again may help."""

    code = Code.UNAVAILABLE


class DataLossError(OpError):
    """Data is truncated or corrupt."""

    code = Code.DATA_LOSS


class UnauthenticatedError(OpError, PermissionError):
    """Credentials are missing or wrong."""

    code = Code.UNAUTHENTICATED


class TfhostWarning(_Redacting, UserWarning):
    """Something was skipped or left unchecked, and the work went on."""


_ERROR_FOR_CODE: dict[int, type[OpError]] = {kind.code: kind for kind in OpError.__subclasses__()}


def from_code(code: int, message: str) -> OpError:
    """The exception for a status code; `UnknownError` for a number that is not one."""
    return _ERROR_FOR_CODE.get(code, UnknownError)(message)
