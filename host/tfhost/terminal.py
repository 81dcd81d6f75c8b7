"""Text that is safe to print, although a model or a file chose it."""

import re

# The control characters but tab and newline, and those that change the direction of text.
_CONTROLS = r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def printable(line: str) -> str:
    """Spells out what a terminal would act on, line breaks included."""
    if line.isprintable():
        return line
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)


def without_controls(text: str) -> str:
    """Spells out only control characters, so that a program can still find a path in the text."""
    return text if text.isprintable() else re.sub(_CONTROLS, lambda c: printable(c[0]), text)


def printable_text(text: object) -> str:
    """`printable`, but it keeps line breaks and tabs."""
    lines = str(text).split("\n")
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)
