import subprocess
import sys

from support.needs import ROOT
from tfhost.ops.core.registry import find_op


def test_every_required_op_has_a_kernel_and_a_shape_rule(cases):
    required = (cases / "required-ops.txt").read_text().split()
    assert [name for name in required if not (find_op(name) and find_op(name).shape_rule)] == []


def test_the_documented_table_is_current():
    table = subprocess.check_output([sys.executable, ROOT / "scripts/document-ops"], text=True)
    assert (ROOT / "docs/ops.md").read_text() == table, "run scripts/document-ops > docs/ops.md"
