from collections.abc import Callable
from typing import Any, final

import numpy as np

# A TF_DataType, and how NumPy holds it.
_Type = tuple[int, np.dtype[Any]]

@final
class Memory:
    """Owns a tensor: the base of an array that a kernel made, or a tensor list."""

@final
class Runner:
    """Calls the TFHost_Program at an address, which `owner` keeps alive, without the GIL.

    `explain` makes the exception for the TF_Status at an address. `recorder` is told each kernel's
    node, op, start and end. A result is writable only if nothing else can reach its memory.
    A long loop stops for a signal's exception, and for `tfhost.ops.core.cancellation`.
    """

    def __new__(
        cls,
        address: int,
        owner: object,
        input_types: tuple[_Type, ...],
        result_types: tuple[_Type, ...],
        explain: Callable[[int], Exception],
        recorder: Callable[[str, str, int, int], None] | None,
        /,
    ) -> Runner: ...
    def __call__(self, *inputs: Any) -> list[Any]: ...

def lend(array: object, dtype: _Type, /) -> int:
    """The address of a new TF_Tensor that shares the array's memory, if it is dense."""

def reclaim() -> None:
    """Lets go of the arrays whose tensors have been deleted."""
