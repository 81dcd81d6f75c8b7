"""Each op's gradient, a file per family. See `registry` for the rules."""

from tfhost.ops.gradients.registry import Applied, differentiate, register_gradient

__all__ = ["Applied", "differentiate", "register_gradient"]
