"""The executor."""

from tfhost.execute.session import Session

__all__ = ["Session"]
