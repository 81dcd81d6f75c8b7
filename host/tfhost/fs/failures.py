"""File errors that are both a status code and the `OSError` that Python's own files raise."""

from __future__ import annotations

import errno
from collections.abc import Callable

from tfhost import errors
from tfhost.errors import Code, FailedPreconditionError, OpError
from tfhost.fs import uri as uris
from tfhost.fs.layers.base import Arguments, Layer, Result


class IsDirectoryError(FailedPreconditionError, IsADirectoryError):
    """A file was needed."""

    errno = errno.EISDIR

    @classmethod
    def at(cls, uri: str) -> IsDirectoryError:
        return cls(f"{uri}: is a directory")


class NotDirectoryError(FailedPreconditionError, NotADirectoryError):
    """A directory was needed."""

    errno = errno.ENOTDIR

    @classmethod
    def at(cls, uri: str) -> NotDirectoryError:
        return cls(f"{uri}: not a directory")


class NotEmptyError(FailedPreconditionError, OSError):
    """An empty directory was needed."""

    errno = errno.ENOTEMPTY

    @classmethod
    def at(cls, uri: str) -> NotEmptyError:
        return cls(f"{uri}: directory not empty")


class ChangedError(errors.DataLossError, OSError):
    """A file is no longer the version that was being read, copied or replaced."""

    errno = errno.ESTALE

    @classmethod
    def at(cls, uri: str) -> ChangedError:
        return cls(f"{uri}: was changed or deleted while it was in use; try again")

    @classmethod
    def short(cls, uri: str, got: int, wanted: int, offset: int, size: int) -> ChangedError:
        return cls(
            f"{uri}: got {got} of {wanted} bytes at offset {offset}, though its size is {size}: "
            "it was cut short, or changed while it was open"
        )


class StalledError(errors.DeadlineExceededError):
    """A server has been silent for the whole time limit, so the request is not tried again."""

    @classmethod
    def at(cls, uri: str, seconds: float) -> StalledError:
        option = f"{uris.parse(uri)[0]}.stall_timeout"
        return cls(
            f"{uri}: no answer from the server in {seconds:g} s; the option {option} sets this"
        )


def not_found(uri: str) -> OpError:
    return as_os_error(errors.NotFoundError(f"{uri}: no such file or directory"))


def already_exists(uri: str) -> OpError:
    return as_os_error(errors.AlreadyExistsError(f"{uri}: already exists"))


_ERROR_FOR_HTTP_STATUS: dict[int, type[OpError]] = {
    400: errors.InvalidArgumentError,
    401: errors.UnauthenticatedError,
    403: errors.PermissionDeniedError,
    405: errors.UnimplementedError,
    408: errors.DeadlineExceededError,
    409: errors.AlreadyExistsError,
    429: errors.UnavailableError,
    501: errors.UnimplementedError,
}


def from_http_status(status: int, uri: str, reason: str) -> OpError:
    if status in (404, 410):
        return not_found(uri)
    # Conditions name a version, and ranges lie within it.
    if status in (412, 416):
        return ChangedError.at(uri)
    other = errors.UnavailableError if status >= 500 else errors.UnknownError
    return _ERROR_FOR_HTTP_STATUS.get(status, other)(f"{uri}: HTTP {status} {reason}".rstrip())


# What a lookup raises where there is nothing: a path below a file is a failed precondition.
ABSENT = (errors.NotFoundError, FailedPreconditionError)

_ERRNO_FOR_CODE = {
    Code.NOT_FOUND: errno.ENOENT,
    Code.ALREADY_EXISTS: errno.EEXIST,
    Code.PERMISSION_DENIED: errno.EACCES,
    Code.UNAUTHENTICATED: errno.EACCES,
    Code.DEADLINE_EXCEEDED: errno.ETIMEDOUT,
    Code.INVALID_ARGUMENT: errno.EINVAL,
    Code.UNIMPLEMENTED: errno.ENOTSUP,
}


def as_os_error(error: OpError) -> OpError:
    """`error` as something that `except OSError` catches too."""
    if not isinstance(error, OSError):
        error = _os_error(type(error), str(error))
    if isinstance(error, OSError) and error.errno is None:
        error.errno = _ERRNO_FOR_CODE.get(error.code)
    return error


_with_os_error: dict[type[OpError], type[OpError]] = {}


def _os_error(kind: type[OpError], message: str) -> OpError:
    if kind not in _with_os_error:
        members = {
            "__module__": kind.__module__,
            "__reduce__": lambda error: (_os_error, (kind, str(error))),
        }
        _with_os_error[kind] = type(kind.__name__, (kind, OSError), members)
    return _with_os_error[kind](message)


_NEED_A_DIRECTORY = {"get_children", "scan", "delete_dir", "recursively_create_dir"}
_NEED_FILES = {
    "open_reader",
    "open_writer",
    "open_appender",
    "map_file",
    "delete_file",
    "get_file_size",
    "copy_file",
}
_TAKE_NO_PATH = {"flush_caches", "get_options", "set_option"}


class Diagnosing(Layer):
    """Makes every failure an `OSError` that names its path.

    The ABI has one code for "is a directory", "not a directory" and "not empty", so after that
    code this layer looks at the path to tell which it was.
    """

    def _call(
        self, operation: str, method: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        try:
            return method(*arguments)
        except OpError as error:
            paths = [] if operation in _TAKE_NO_PATH else [str(path) for path in arguments]
            raise as_os_error(self._explain(error, operation, paths)) from error.__cause__

    def _explain(self, error: OpError, operation: str, paths: list[str]) -> OpError:
        if type(error) is FailedPreconditionError:
            for path in paths:
                if cause := self._wrong_kind(operation, path):
                    return cause
        if paths and not any(errors.redacted(path) in str(error) for path in paths):
            return error.within(" -> ".join(paths))
        return error

    def _wrong_kind(self, operation: str, uri: str) -> OpError | None:
        try:
            nearest, is_directory = self._nearest_existing(uri)
            if not is_directory and (nearest != uri or operation in _NEED_A_DIRECTORY):
                return NotDirectoryError.at(uri)
            if is_directory and nearest == uri:
                if operation in _NEED_FILES:
                    return IsDirectoryError.at(uri)
                if operation == "delete_dir" and self.inner.get_children(uri):
                    return NotEmptyError.at(uri)
        except OpError:
            pass  # The store's own message is then the best that there is.
        return None

    def _nearest_existing(self, uri: str) -> tuple[str, bool]:
        while True:
            try:
                return uri, self.inner.is_directory(uri)
            except ABSENT:
                if uris.dirname(uri) in (uri, ""):
                    raise
                uri = uris.dirname(uri)
