"""The shared cases: real models and optimizer traps, each with inputs and TensorFlow's outputs."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support import needs
from support.oracle import assert_matches

FROZEN_MODELS = ["models/cifar-frozen", "models/dense-mnist", "models/lstm-unrolled"]


def case_names():
    """For parametrizing. Without the cases there is one name, whose test skips or fails."""
    folder = needs.cases_folder()
    found = sorted(folder.glob("*/*/case.json")) if folder else []
    return [str(path.parent.relative_to(folder)) for path in found] or ["missing"]


@dataclass
class Case:
    folder: Path
    model: Path
    outputs: list | None
    signature: str | None
    inputs: dict
    expected: dict

    @property
    def flags(self):
        return (
            ["--signature", self.signature]
            if self.signature
            else ["--outputs", ",".join(self.outputs)]
        )

    def run(self, host, model=None, **options):
        loaded = host.load_model(model or self.model, **options)
        if self.signature:
            return loaded.signatures[self.signature](**self.inputs)
        return dict(zip(self.outputs, loaded.session.run(self.outputs, self.inputs), strict=True))

    def check(self, results):
        assert sorted(results) == sorted(self.expected)
        for name, expected in self.expected.items():
            assert_matches(results[name], expected)


def load_case(name):
    folder = needs.cases() / name
    spec = json.loads((folder / "case.json").read_text())
    arrays = [dict(np.load(folder / file)) for file in ("inputs.npz", "expected.npz")]
    return Case(folder, folder / spec["model"], spec.get("outputs"), spec.get("signature"), *arrays)
