import shutil

import numpy as np
import pytest

from support import needs
from support.builder import Builder
from support.serving import model_list, save, save_adder, serving


def save_assorted(path):
    b = Builder()
    x, count = b.input("x", [None, 2]), b.input("count", [None], "int64")
    text, half = b.input("text", None, "string"), b.input("half", None, "float16")
    image, steps = b.input("image", [None, 20, 20, 3]), b.input("steps", [], "int32")
    file = b.input("file", [], "string")
    number, line = b.input("number", [None], "string"), b.input("line", [None], "string")
    sound, encoded = b.input("sound", None, "string"), b.input("encoded", [], "string")
    weights = np.eye(300, dtype=np.float32)
    spun = b.loop(
        "spin",
        1_000_000,
        b.Mul(weights, b.Cast(steps, DstT="float32")),
        lambda value, _: b.MatMul(value, value),
    )
    save(
        path,
        b,
        serving_default=({"x": x, "count": count}, {"y": b.Neg(x), "total": b.Mul(count, count)}),
        echo=({"text": text}, {"plain": b.Identity(text), "raw_bytes": b.Identity(text)}),
        picture=({"file": file}, {"y": b.Shape(b.DecodeJpeg(file))}),
        encoded=({"file": encoded}, {"y": b.Shape(b.DecodePng(b.DecodeBase64(encoded)))}),
        sound=({"file": sound}, {"y": b.DecodeWav(sound)}),
        number=({"text": number}, {"y": b.StringToNumber(number)}),
        csv=({"line": line}, {"y": b.DecodeCSV(line, [np.float32([0])] * 2, field_delim=";")}),
        inverse=({"x": x}, {"y": b.Reciprocal(x)}),
        halves=({"half": half}, {"y": b.Cast(half, DstT="bfloat16"), "same": b.Identity(half)}),
        total=({"image": image}, {"y": b.Sum(image, np.int32([0, 1, 2, 3]))}),
        complex=({"x": x}, {"y": b.Complex(x, x)}),
        spin=({"steps": steps}, {"y": spun}),
    )


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """For tests that change nothing. Its flags are those that Serving's image passes."""
    root = tmp_path_factory.mktemp("models")
    models = needs.cases() / "models"
    shutil.copytree(models / "half-plus-two-tf1/saved_model", root / "half/00000123")
    save_assorted(root / "assorted/1")
    for version in (1, 2, 3):
        save_adder(root / f"adder/{version}", version)
    policy = "model_version_policy { latest { num_versions: 2 } } model_platform: 'tensorflow'"
    (root / "models.config").write_text(
        model_list(
            ("half", root / "half"),
            ("half2", models / "half-plus-two-tf2/saved_model"),
            ("assorted", root / "assorted"),
            ("a d/é", root / "adder", policy, "version_labels { key: 'st able' value: 2 }"),
        )
    )
    flags = ["--model_name=model", "--model_base_path=/models/model", "--max_request_bytes=2000000"]
    flags += ["--per_process_gpu_memory_fraction=0.5", "--rest_api_enable_cors_support=true"]
    with serving(*flags, f"--model_config_file={root}/models.config") as running:
        yield running
