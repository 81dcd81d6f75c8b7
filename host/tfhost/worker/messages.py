"""What passes between a process and its worker.

A channel carries one `Request` at a time. Any number of notices may come back before the answer,
which is `Returned` or `Raised`.
"""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tfhost.errors import Error, InternalError

Action = str | Callable[..., Any]  # The name of a method, or a function that can be pickled.


class Request(NamedTuple):
    target: int | None  # The kept object that is the action's first argument, if any.
    action: Action
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    keep_as: int | None  # If set, the result stays in the worker under this number.
    released: list[int]  # Remote objects that nobody refers to any more.
    directory: str | None  # The parent's working directory.


class Entered(NamedTuple):
    """Control has passed to a plugin."""

    library: str
    call: str
    loading: bool


class Left(NamedTuple):
    """The latest plugin call has returned."""


class Warned(NamedTuple):
    category: type[Warning]
    message: str


class Asked(NamedTuple):
    """The worker needs something of its parent, which answers with `Returned` or `Raised`."""

    function: Callable[..., Any]
    args: tuple[Any, ...]


class Returned(NamedTuple):
    value: Any


class Raised(NamedTuple):
    error: BaseException

    @classmethod
    def of(cls, error: Exception) -> Raised:
        """Something that is sure to arrive, with the traceback of any unexpected error."""
        if not isinstance(error, Error):
            error.add_note(
                "In the other process:\n" + "".join(traceback.format_tb(error.__traceback__))
            )
        try:
            pickle.loads(pickle.dumps(error))
        except Exception:
            return cls(InternalError(f"{type(error).__name__}: {error}"))
        return cls(error)
