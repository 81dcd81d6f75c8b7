from collections.abc import Callable
from typing import Any, Self, final

from numpy.typing import NDArray

# Types are TF_DataType numbers. A value of type 0 travels as it is, for Python alone to read.

@final
class Memory:
    """Owns a tensor: the base of an array that a kernel made."""

@final
class Lock:
    """A reentrant lock that the executor shares. See `tfhost.ops.core.locks`."""

    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...

class Variable:
    """A value that the executor can read without the GIL."""

    def __new__(cls, quoted_name: str, dtype: int, /) -> Self: ...
    @property
    def lock(self) -> Lock: ...
    @property
    def version(self) -> int:
        """Grows with each change."""

    def _get(self) -> Any:
        """The value, which no later change alters, or None."""

    def _set(self, value: Any, copies: bool, /) -> None: ...
    def _get_to_change(self) -> NDArray[Any]:
        """The numbers, in memory that no reader has. Use them only while holding the lock."""

class Table:
    """A hash table that the executor can read without the GIL. It checks shapes, but not types.

    A static one refuses to find anything until it has taken another's contents.
    """

    def __new__(
        cls, key_dtype: int, value_dtype: int, value_shape: tuple[int, ...], is_static: bool, /
    ) -> Self: ...
    @property
    def lock(self) -> Lock: ...
    def size(self) -> int: ...
    def _find(self, keys: NDArray[Any], default: NDArray[Any], /) -> NDArray[Any]: ...
    def _insert(self, keys: NDArray[Any], values: NDArray[Any], /) -> None: ...
    def _remove(self, keys: NDArray[Any], /) -> None: ...
    def _keys(self) -> NDArray[Any]: ...
    def _values(self) -> NDArray[Any]: ...
    def _take(self, source: Table, /) -> bool:
        """Takes the other's contents, unless this one is static and has some."""

@final
class Runner:
    """Calls the TFHost_Program at an address, which `owner` keeps alive, without the GIL.

    `explain` makes the exception for the TF_Status at an address. `recorder` is told each kernel's
    node, op, start and end. A run stops for a signal's exception, and for
    `tfhost.ops.core.cancellation`.
    """

    def __new__(
        cls,
        address: int,
        owner: object,
        input_types: tuple[int, ...],
        num_results: int,
        explain: Callable[[int], Exception],
        recorder: Callable[[str, str, int, int], None] | None,
        /,
    ) -> Runner: ...
    def __call__(self, *inputs: Any) -> list[Any]: ...

def lend(value: object, dtype: int, /) -> int:
    """The address of a new TF_Tensor that shares the value's memory, if it is dense."""

def reclaim() -> None:
    """Lets go of the values whose tensors have been deleted."""

def before_fork() -> None: ...
def after_fork() -> None: ...
