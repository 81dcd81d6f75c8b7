"""Models from public repositories and bug reports, as they are and once optimized."""

import os
import subprocess
import sys

import numpy as np
import pytest

from support import needs
from support.builder import run_in_tensorflow
from support.cases import load_case

FOLDER = needs.cases_folder()
CASES = sorted(FOLDER.glob("more/*/*/case.json")) if FOLDER else []
NAMES = [str(path.parent.relative_to(FOLDER)) for path in CASES] or ["missing"]
# TensorFlow needs a GPU for the first, and leaves it to the caller to fill the second's table.
ONLY_IN_TFHOST = ["more/wanted/cudnn-rnn", "more/wanted/frozen-table-init-all-tables"]


def run_saved_model_in_tensorflow(tf, path, case):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(path)).signature_def[case.signature]
        fetches = {key: info.name for key, info in signature.outputs.items()}
        feeds = {signature.inputs[key].name: value for key, value in case.inputs.items()}
        results = session.run(fetches, feeds)
    return {key: np.asarray(value, case_type(value)) for key, value in results.items()}


def case_type(value):
    return object if isinstance(value, bytes) else None


@pytest.mark.filterwarnings("ignore::tfhost.errors.TfhostWarning")
@pytest.mark.parametrize("name", NAMES)
def test_before_and_after_optimization(tf, host, name, tmp_path):
    case = load_case(name)
    case.check(case.run(host))

    saved = tmp_path / ("small" if case.signature else "small.pb")
    result = host.optimize(host.load_graph(case.model), outputs=case.outputs, inputs=case.inputs)
    assert not [note for note in result.report.warnings if "TensorFlow" in note]
    host.save_graph(result.graph, saved)
    case.check(case.run(host, saved))
    if name in ONLY_IN_TFHOST:
        return
    if not case.signature:
        values = run_in_tensorflow(host.load_graph(saved), case.outputs, case.inputs)
        case.check(dict(zip(case.outputs, values, strict=True)))
        return
    case.check(run_saved_model_in_tensorflow(tf, saved, case))
    if result.model.origin.objects:
        loaded = tf.saved_model.load(saved)
        inputs = {key: tf.constant(value) for key, value in case.inputs.items()}
        results = loaded.signatures[case.signature](**inputs)
        case.check({k: np.asarray(x.numpy(), case_type(x.numpy())) for k, x in results.items()})


def test_with_tensorflow_absent(cases):
    program = """if True:
        import sys
        sys.modules["tensorflow"] = sys.modules["jax"] = None
        import tfhost
        from support.cases import load_case
        for case in map(load_case, sys.argv[1:]):
            case.check(case.run(tfhost.Host()))
    """
    wanted = [name for name in NAMES if "/wanted/" in name]
    assert len(wanted) >= 14
    environment = os.environ | {"TFHOST_CASES": str(cases), "PYTHONPATH": str(needs.ROOT / "tests")}
    subprocess.run([sys.executable, "-c", program, *wanted], env=environment, check=True)
