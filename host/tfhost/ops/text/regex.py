"""Regular expressions, through RE2: TensorFlow's syntax, and linear time on any pattern."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.attrs import to_bytes
from tfhost.graph.dtypes import Array
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import unchanged
from tfhost.ops.text.strings import each, one_string

_CHARACTER = re.compile(rb"[\xc0-\xf7][\x80-\xbf]{1,3}|.|$", re.DOTALL)


@lru_cache(maxsize=256)
def compiled_pattern(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise InvalidArgumentError(f"the pattern {pattern!r} is invalid: {reason}") from None


def _parse_rewrite(rewrite: bytes) -> list[bytes | int]:
    """Literal text, and the numbers of groups."""
    parts: list[bytes | int] = []
    for index, piece in enumerate(re.split(rb"\\(.?)", rewrite, flags=re.DOTALL)):
        if index % 2 == 0 or piece == b"\\":
            parts.append(piece)
        elif piece.isdigit():
            parts.append(int(piece))
        else:
            raise InvalidArgumentError(f"the rewrite {rewrite!r} has an unknown escape")
    return parts


def _replace(text: bytes, pattern: Any, rewrite: list[bytes | int], everywhere: bool) -> bytes:
    pieces: list[bytes] = []
    position, last_end = 0, -1
    while position <= len(text) and (match := pattern.search(text, position)):
        start, end = match.span()
        if start == end == last_end:
            # Unlike Python, RE2 skips an empty match that touches the previous match.
            character = _CHARACTER.match(text, position)
            position += max(len(character[0]), 1) if character else 1
            continue
        pieces.append(text[max(last_end, 0) : start])
        pieces += [match[part] or b"" if isinstance(part, int) else part for part in rewrite]
        position = last_end = end
        if not everywhere:
            break
    checked_shape([sum(map(len, pieces))], np.dtype(np.uint8))
    return b"".join([*pieces, text[max(last_end, 0) :]])


def _replace_each(input: Array, pattern: bytes, rewrite: bytes, everywhere: bool) -> Array:
    compiled, parts = compiled_pattern(pattern), _parse_rewrite(rewrite)
    if any(isinstance(part, int) and part > compiled.groups for part in parts):
        return input
    return each(lambda text: _replace(text, compiled, parts, everywhere), input)


def _match_each(input: Array, pattern: bytes) -> Array:
    compiled = compiled_pattern(pattern)
    return each(lambda text: compiled.fullmatch(text) is not None, input, bool)


@op("StaticRegexReplace", shape=unchanged)
def static_replace(input: Array, *, pattern: str, rewrite: str, replace_global: bool) -> Array:
    return _replace_each(input, to_bytes(pattern), to_bytes(rewrite), replace_global)


@op("RegexReplace", shape=unchanged)
def replace(input: Array, pattern: Array, rewrite: Array, *, replace_global: bool) -> Array:
    return _replace_each(
        input, one_string("pattern", pattern), one_string("rewrite", rewrite), replace_global
    )


@op("StaticRegexFullMatch", shape=unchanged)
def static_full_match(input: Array, *, pattern: str) -> Array:
    return _match_each(input, to_bytes(pattern))


@op("RegexFullMatch", shape=unchanged)
def full_match(input: Array, pattern: Array) -> Array:
    return _match_each(input, one_string("pattern", pattern))
