"""Text that is safe to print, although a model or a file chose it."""


def printable(line: str) -> str:
    """Spells out what a terminal would act on, line breaks included."""
    if line.isprintable():
        return line
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)


def printable_text(text: object) -> str:
    """`printable`, but it keeps line breaks and tabs."""
    lines = str(text).split("\n")
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)
