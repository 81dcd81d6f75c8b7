"""`tfhost.GradientTape`."""

from __future__ import annotations

import warnings
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Self

from tfhost.eager.autodiff.backprop import backpropagate
from tfhost.eager.core.context import changed, context
from tfhost.eager.core.conversion import convert, declared_type
from tfhost.eager.core.raw import raw_ops
from tfhost.eager.core.recording import Recording, carries_gradient
from tfhost.eager.core.tensor import Operand, Tensor, VariableHandle
from tfhost.errors import FailedPreconditionError, InvalidArgumentError, TfhostWarning
from tfhost.graph import nest
from tfhost.graph.tensors import format_shape, shapes_are_compatible

if TYPE_CHECKING:
    from tfhost.eager.variables import Variable


class GradientTape:
    """Records the ops of its `with` block that depend on a watched tensor or a variable.

    It gives one gradient, or any number if it is `persistent`. Tapes nest for higher orders.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent = persistent
        self._recording = Recording(watch_accessed_variables)
        self._is_spent = False

    def __enter__(self) -> Self:
        if self._recording in context.tapes:
            raise FailedPreconditionError("the tape is already recording")
        context.tapes = (*context.tapes, self._recording)
        return self

    def __exit__(self, *_: object) -> None:
        context.tapes = self._others()

    def _others(self) -> tuple[Recording, ...]:
        return tuple(tape for tape in context.tapes if tape is not self._recording)

    def watch(self, tensor: Any) -> None:
        """Takes a tensor or variable, or lists and dicts of them."""
        for source in map(_tracked_for, nest.flatten(tensor)):
            if carries_gradient(source):
                self._recording.watch(source)
            else:
                message = f"a watched {source.dtype} tensor will have no gradient"
                warnings.warn(message, TfhostWarning, stacklevel=2)

    def watched_variables(self) -> tuple[Variable, ...]:
        """In the order in which they were first used."""
        tracked = self._recording.tracked.values()
        found = (tensor.variable() for tensor in tracked if isinstance(tensor, VariableHandle))
        return tuple(variable for variable in found if variable is not None)

    def stop_recording(self) -> AbstractContextManager[None]:
        """A `with` block that this tape does not see."""
        return changed(tapes=self._others())

    def reset(self) -> None:
        """Forgets what was recorded and what was watched."""
        self._recording.entries.clear()
        self._recording.tracked.clear()
        self._is_spent = False

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: str = "none",
    ) -> Any:
        """The gradient of the sum of `target`, in the structure of `sources`.

        `output_gradients` weights the target's elements. A source that the target does not depend
        on gets None, or zeros if `unconnected_gradients` is "zero".
        """
        if self._is_spent:
            raise FailedPreconditionError("the tape has given its gradient: pass persistent=True")
        if unconnected_gradients not in ("none", "zero"):
            raise InvalidArgumentError('unconnected_gradients must be "none" or "zero"')
        leaves = nest.flatten(sources)
        tracked = list(map(_tracked_for, leaves))
        with nullcontext() if self._persistent else self.stop_recording():
            gradients = backpropagate(self._recording, _seeds(target, output_gradients), tracked)
            if unconnected_gradients == "zero":
                pairs = zip(gradients, leaves, strict=True)
                gradients = [raw_ops.ZerosLike(x) if found is None else found for found, x in pairs]
        if not self._persistent:
            self._is_spent = True
            self._recording.entries.clear()
            variables = [variable.handle for variable in self.watched_variables()]
            self._recording.tracked = {id(handle): handle for handle in variables}
        return nest.pack(sources, gradients)


def _tracked_for(source: Any) -> Tensor:
    if not isinstance(source, Operand):
        raise InvalidArgumentError(
            f"a tape works on tensors and variables, not on {type(source).__name__}: "
            "use tfhost.constant"
        )
    return convert(getattr(source, "handle", source))


def _seeds(target: Any, output_gradients: Any) -> list[tuple[Tensor, Tensor]]:
    targets = nest.flatten(target)
    if output_gradients is None:
        weights = [None] * len(targets)
    elif isinstance(target, Operand) and target.shape != () and not declared_type(output_gradients):
        # A list of numbers is then one gradient, not several.
        weights = [output_gradients]
    else:
        weights = nest.flatten(output_gradients)
    if len(weights) != len(targets):
        raise InvalidArgumentError(f"{len(targets)} targets got {len(weights)} output_gradients")
    seeds = []
    for leaf, weight in zip(targets, weights, strict=True):
        tracked = _tracked_for(leaf)
        if not carries_gradient(tracked):
            continue
        seed = raw_ops.OnesLike(leaf) if weight is None else convert(weight, leaf.dtype)
        if weight is not None and not shapes_are_compatible(seed.shape, leaf.shape):
            raise InvalidArgumentError(
                f"a target of shape {format_shape(leaf.shape)} got an output gradient of shape "
                f"{format_shape(seed.shape)}"
            )
        seeds.append((tracked, seed))
    return seeds
