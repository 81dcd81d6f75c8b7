"""Whatever the last release offered still works."""

import re
from collections import ChainMap

import pytest

from api import compare, surface
from api.record import record
from support.needs import ROOT


@pytest.fixture(scope="module")
def sections():
    return surface.sections()


@pytest.fixture(scope="module")
def current(sections):
    return ChainMap(*sections.values())


def test_the_surface_has_only_grown(current):
    released = compare.parse(surface.SNAPSHOT.read_text())
    assert {"tfhost.Host.session", "op _HostDense", "symbol TF_NewStatus"} <= released.keys()
    broken = compare.breaks(released, current)
    assert not broken, "\n".join(broken)


def test_what_the_manual_shows_is_part_of_the_surface(current):
    shown = set()
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text()
        shown.update(re.findall(r"(?<![\w/.-])tfhost(?:\.[A-Za-z]\w*)+", text))
        shown.update(f"tfhost.Host.{name}" for name in re.findall(r"\bhost\.(\w+)\(", text))
        for module, names in re.findall(r"^from (tfhost\S*) import ([\w, ]+)", text, re.M):
            shown.update(f"{module}.{name.split()[0]}" for name in names.split(","))
    assert "tfhost.rewrite.rule" in shown
    shown = {name for name in shown if not name.startswith("tfhost.raw_ops.")}
    # The members of what users are handed are recorded without a module.
    assert {n for n in shown if n not in current and n[len("tfhost.") :] not in current} == set()


def test_recording_takes_additions_and_refuses_breaks(sections, current, tmp_path):
    snapshot = tmp_path / "released.txt"
    snapshot.write_text("tfhost.Host\ntfhost.Gone\n")
    with pytest.raises(SystemExit, match=r"tfhost\.Gone is gone"):
        record(sections, snapshot)
    assert snapshot.read_text() == "tfhost.Host\ntfhost.Gone\n"
    snapshot.write_text("tfhost.Host\n")
    record(sections, snapshot)
    assert compare.parse(snapshot.read_text()) == dict(current)
