"""The shared scripts that each try one behaviour of models, and exit with 0 if it is right."""

import os
import subprocess
import sys

import pytest

from support import needs

FOLDER = needs.cases() / "faults"


@pytest.mark.parametrize("script", sorted(FOLDER.glob("models/*.py")), ids=lambda path: path.stem)
def test_script_passes(tf, script, tmp_path):
    variables = {"PYTHONPATH": str(FOLDER), "PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, script], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
