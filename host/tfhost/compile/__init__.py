"""The way from a session's request to a fast plan. None of it changes the session's graph."""

from tfhost.compile.compiler import Compiler

__all__ = ["Compiler"]
