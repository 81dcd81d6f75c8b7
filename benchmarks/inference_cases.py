"""What inference.py times: a model, its inputs, and the outputs that TensorFlow gave."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import zoo

Arrays = dict[str, Any]


@dataclass
class Case:
    model: Path
    # Without one, `inputs` and `expected` go by the names of tensors.
    signature: str | None
    inputs: Arrays
    expected: Arrays
    # A SavedModel of the same network, if tf2onnx should convert that instead.
    for_onnx: Path | None = None
    # How many rows of each output are expected, if not all.
    rows: int | None = None

    def error(self, results: Arrays) -> float:
        """The largest error, as a share of the largest finite value of the same output."""
        actual = {key: np.asarray(results[key]) for key in self.expected}
        if self.rows:
            actual = {key: value[: self.rows] for key, value in actual.items()}
        return max(_error(actual[key], expected) for key, expected in self.expected.items())


def _error(actual: Any, expected: Any) -> float:
    if actual.shape != expected.shape:
        return np.inf
    if expected.dtype.kind not in "fc":
        return 0 if np.array_equal(actual.astype(expected.dtype), expected) else np.inf
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    wanted = expected[finite].astype(np.complex128)
    largest = np.abs(actual[finite] - wanted).max(initial=0)
    return float(np.nan_to_num(largest, nan=np.inf) / (np.abs(wanted).max(initial=0) or 1))


def load(source: str, batch: int | None) -> Case:
    """From the folder of a zoo network with a batch size, or from a case's without one."""
    folder = Path(source)
    if batch:
        model = zoo.ZooModel(folder.name, folder)
        expected = model.expected[:batch]
        inputs = {model.input: model.batch(batch)}
        # tf2onnx finds the LSTM only in the SavedModel, where the loop is not yet lowered.
        for_onnx = model.saved_model if model.name == "lstm" else None
        return Case(model.frozen, None, inputs, {model.output: expected}, for_onnx, len(expected))
    spec = json.loads((folder / "case.json").read_text())
    inputs, expected = (dict(np.load(folder / name)) for name in ("inputs.npz", "expected.npz"))
    # Every engine gets its strings as Python objects, and so has nothing to convert.
    inputs = {key: x.astype(object) if x.dtype.kind == "S" else x for key, x in inputs.items()}
    return Case(folder / spec["model"], spec.get("signature"), inputs, expected)
