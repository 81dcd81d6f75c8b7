"""Rewrites the snapshot. scripts/snapshot-api runs this."""

import sys
from collections import ChainMap
from importlib.metadata import version

from api import compare, surface


def record(sections, snapshot):
    released = compare.parse(snapshot.read_text())
    if broken := compare.breaks(released, ChainMap(*sections.values())):
        sys.exit("\n".join([f"{snapshot.name} is unchanged, since these would break:", *broken]))
    title = f"# The public surface of tfhost {version('tfhost')}, from scripts/snapshot-api.\n"
    snapshot.write_text(title + compare.render(sections))


if __name__ == "__main__":
    record(surface.sections(), surface.SNAPSHOT)
