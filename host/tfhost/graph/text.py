"""Protobuf's text format, in the encodings that editors and shells save it in."""

from __future__ import annotations

import codecs
import re
import warnings
from typing import TypeVar

from google.protobuf.message import Message

from tfhost.errors import InvalidArgumentError, TfhostWarning

M = TypeVar("M", bound=Message)

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]


def text_encoding(head: bytes) -> str | None:
    """The encoding of a file that starts with these bytes; None if it is binary."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if re.match(rb"([\t\n\r -~]\x00){2}", head):
        return "utf-16-le"
    if re.match(rb"(\x00[\t\n\r -~]){2}", head):
        return "utf-16-be"
    return None if re.search(rb"[\x00-\x08\x0e-\x19\x1b-\x1f]", head) else "utf-8"


def decode_text(data: bytes, encoding: str) -> str:
    try:
        # Bytes of a legacy code page do no harm in a comment, and fail to parse anywhere else.
        text = data.decode(encoding, "surrogateescape")
    except UnicodeDecodeError as error:
        raise InvalidArgumentError(f"it is not valid {encoding} text: {error.reason}") from None
    return re.sub(r"\r+\n?", "\n", text).replace("\ufeff", "").rstrip("\x1a")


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
