"""What a rule comes to, and ways for it to state what it expects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from tfhost.errors import Code, Error, OpError, UnimplementedError


class Outcome(NamedTuple):
    """`expected` and `actual` describe a failure. Otherwise `actual` is a note, if anything."""

    rule: str
    status: Literal["pass", "fail", "unsupported"]
    expected: str = ""
    actual: str = ""


class Mismatch(Error):
    def __init__(self, expected: str, actual: str) -> None:
        super().__init__(f"expected {expected}, got {actual}")
        self.expected = expected
        self.actual = actual

    def __reduce__(self) -> tuple[Any, ...]:
        return Mismatch, (self.expected, self.actual)


def judge(rule: str, summary: str, run: Callable[[], str | None]) -> Outcome:
    """`run` may return a note. Its `UnimplementedError` says that the rule does not apply."""
    try:
        return Outcome(rule, "pass", actual=run() or "")
    except Mismatch as mismatch:
        return Outcome(rule, "fail", mismatch.expected, mismatch.actual)
    except UnimplementedError as error:
        return Outcome(rule, "unsupported", actual=str(error))
    except Error as error:
        return Outcome(rule, "fail", summary, describe(error))


def describe(error: Error) -> str:
    return f"{error.code.name}: {error}" if isinstance(error, OpError) else str(error)


def expect(what: str, actual: object, expected: object) -> None:
    if actual == expected:
        return
    found = _brief(actual)
    if isinstance(actual, bytes) and isinstance(expected, bytes) and len(expected) > 32:
        pairs = enumerate(zip(actual, expected, strict=False))
        if (first := next((n for n, (a, b) in pairs if a != b), None)) is not None:
            found += f", which differ from byte {first}"
    raise Mismatch(f"{what}: {_brief(expected)}", found)


def expect_status(what: str, operation: Callable[[], object], *codes: Code) -> Code:
    try:
        operation()
    except OpError as error:
        if error.code is Code.UNIMPLEMENTED:
            raise
        code, actual = error.code, describe(error)
    else:
        code, actual = Code.OK, "OK"
    if code not in codes:
        raise Mismatch(f"{what}: {' or '.join(code.name for code in codes)}", actual)
    return code


def _brief(value: object) -> str:
    if isinstance(value, bytes) and len(value) > 32:
        return f"{len(value)} bytes, {value[:12]!r} to {value[-12:]!r}"
    text = repr(value)
    return text if len(text) <= 200 else text[:197] + "..."
