"""Protobuf's text format, in the encodings that editors and shells save it in."""

from __future__ import annotations

import io
import json
import re
import warnings
from typing import TypeVar

from google.protobuf.message import Message

from tfhost.errors import InvalidArgumentError, TfhostWarning

M = TypeVar("M", bound=Message)

# Text format starts with ASCII and has no control characters. The binary format is full of them.
_TEXT = re.compile(r"[\t\n\r\ufeff]*+([ -~][^\x00-\x08\x0e-\x19\x1b-\x1f]*)?")


def text_encoding(head: bytes) -> str | None:
    """The encoding of a file that starts with these bytes; None if it is binary."""
    encoding = json.detect_encoding(head)
    return encoding if _TEXT.fullmatch(head.decode(encoding, "replace")) else None


def decode_text(data: bytes, encoding: str) -> str:
    try:
        # Bytes of a legacy code page do no harm in a comment, and fail to parse anywhere else.
        text = io.TextIOWrapper(io.BytesIO(data), encoding, "surrogateescape").read()
    except UnicodeDecodeError as error:
        raise InvalidArgumentError(f"it is not valid {encoding} text: {error.reason}") from None
    return text.replace("\ufeff", "").rstrip("\x1a")


def first_field(text: str) -> str:
    match = re.match(r"(?:\s+|#[^\n]*)*+(\w*)", text)
    return match[1] if match else ""


def parse_text(text: str, message: M, *, skip_unknown: bool = False) -> M:
    from google.protobuf import text_format

    text = text.replace("[type.googleapis.com/tensorflow.", "[type.googleapis.com/tfhost.")
    try:
        return text_format.Merge(text, message, allow_unknown_field=skip_unknown)
    except text_format.ParseError as error:
        # The parser quotes the whole line, which may be megabytes of weights.
        reason = str(error).replace("tfhost.", "").split(" : ", 1)[-1]
        reason = reason if len(reason) < 300 else f"{reason[:100]} ... {reason[-150:]}"
        place = f"line {error.GetLine()}: " if error.GetLine() else ""
        raise InvalidArgumentError(f"{place}{reason}") from None
    except (RecursionError, ValueError) as error:
        raise InvalidArgumentError(f"the text cannot be parsed: {error}") from None


def format_text(message: Message) -> bytes:
    from google.protobuf import text_format

    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        notice = "the graph has fields unknown to tfhost, which only a binary .pb file can keep"
        warnings.warn(notice, TfhostWarning, stacklevel=2)
    return text_format.MessageToBytes(message)
