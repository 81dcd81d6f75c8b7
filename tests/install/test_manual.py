"""The examples on these pages run as they are written, and the manual's links lead somewhere."""

import os
import re
import subprocess
import sys

import pytest

from support import needs
from support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


@pytest.mark.parametrize("page", ["README.md", "docs/models.md", "docs/cluster.md"])
def test_examples_run(page, tmp_path):
    if "cluster" in page:
        needs.module("distributed")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    commands = [block for block in blocks(page, "sh") if block.startswith("tfhost ")]
    assert commands
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-ec", "".join([*commands, "python page.py"])],
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr.lower()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_reference_is_current():
    page = subprocess.check_output([sys.executable, ROOT / "scripts/document-api"], text=True)
    assert (ROOT / "docs/api.md").read_text() == page, "run scripts/document-api > docs/api.md"


def test_the_table_of_variables_is_complete():
    sources = [*ROOT.glob("host/**/*.py"), *ROOT.glob("plugin*/**/*.cc")]
    read = {name for file in sources for name in re.findall(r'"(TFHOST_\w+)"', file.read_text())}
    assert "TFHOST_PASSES" in read
    assert read <= set(re.findall(r"TFHOST_\w+", (ROOT / "docs/environment.md").read_text()))
