"""JAX's exports, run by jaxlib without JAX."""

import os
import subprocess
import sys

import numpy as np
import pytest

from support import needs
from support.builder import Builder
from support.cases import Case
from support.operands import sample
from support.oracle import assert_matches
from tfhost import errors

DOUBLE = """
    func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = stablehlo.add %x, %x : tensor<?xf32>
      return %y : tensor<?xf32>
    }
"""


def session_of(host, module, **attrs):
    needs.module("jaxlib")
    from jaxlib.mlir.dialects import stablehlo

    if isinstance(module, str):
        module = stablehlo.serialize_portable_artifact_str(module, stablehlo.get_current_version())
    b = Builder()
    attrs = {"version": 9, "Sout": [None], "Tout": ["float32"], "platforms": ["CPU"]} | attrs
    b.XlaCallModule([b.input("x", None)], module=module, name="y", **attrs)
    return host.session(b.graph(), allow_io=True)


def test_each_shape_is_compiled_once(host, monkeypatch):
    session = session_of(host, DOUBLE)
    from tfhost.ops.xla import _compiler

    compiled, compile_module = [], _compiler.compile_module
    monkeypatch.setattr(
        _compiler, "compile_module", lambda *args: compiled.append(args) or compile_module(*args)
    )
    for x in map(sample, [3, 1, 3, 0, 1]):
        assert_matches(session.run("y", {"x": x[::-1]}), 2 * x[::-1])
    assert len(compiled) == 3


@pytest.mark.parametrize(
    ("module", "attrs", "message"),
    [
        (DOUBLE, {"platforms": ["CUDA", "TPU"]}, "exported for CUDA, TPU"),
        (DOUBLE, {"version": 11}, "version 11"),
        (DOUBLE, {"Sout": [[5]]}, r"gives float32 \[2\], not float32 \[5\]"),
        (DOUBLE.replace("?", "3"), {}, r"input 0 must be tensor<3xf32>, not \[2\]"),
        (b"ML\xefR garbage", {}, "XLA cannot compile it"),
    ],
    ids=["platform", "version", "result", "input", "corrupt"],
)
def test_a_module_that_cannot_run(host, module, attrs, message):
    with pytest.raises(errors.Error, match=message):
        session_of(host, module, **attrs).run("y", {"x": sample(2)})


@pytest.mark.parametrize("target", ["xla_python_cpu_callback", "xla_ffi_python_cpu_callback"])
def test_a_module_cannot_call_python(host, target):
    call = f"stablehlo.custom_call @{target}(%x) : (tensor<?xf32>) ->"
    session = session_of(host, DOUBLE.replace("stablehlo.add %x, %x :", call))
    with pytest.raises(errors.PermissionDeniedError, match=target):
        session.run("y", {"x": sample(2)})


def test_a_forked_child_is_refused_and_exits_cleanly(cases):
    program = """if True:
        import os, sys, tfhost, numpy as np
        run = tfhost.Host().load_model(sys.argv[1] + "/saved_model").signatures["serving_default"]
        inputs = dict(np.load(sys.argv[1] + "/inputs.npz"))
        run(**inputs)
        if os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
        try:
            run(**inputs)
        except tfhost.errors.FailedPreconditionError as error:
            print(error)
    """
    needs.module("jaxlib")
    command = [sys.executable, "-c", program, cases / "more/wanted/xla-call-module"]
    assert "forked after XLA started" in subprocess.check_output(command, text=True, timeout=200)


EXPORT = """
import sys
import jax, jax.numpy as jnp, keras, numpy as np, tensorflow as tf
from jax.experimental import jax2tf

keras.utils.set_random_seed(0)
layers = keras.layers
model = keras.Sequential([
    keras.Input((8, 8, 3), name="x"), layers.Conv2D(4, 3, activation="gelu"), layers.MaxPool2D(),
    layers.LayerNormalization(), layers.Flatten(), layers.Dense(5, "softmax"),
])
x = np.random.default_rng(0).normal(size=(4, 8, 8, 3)).astype("float32")
model.export(sys.argv[1] + "/keras", verbose=False)

def mixed(x):
    rows = x.reshape(x.shape[0] // 2, -1)[:, :5]
    return {
        "top": jax.lax.top_k(rows, 2)[1],
        "sums": jax.lax.scan(lambda total, row: (total + row, total), rows[0], rows)[1],
        "solved": jnp.linalg.solve(rows.T @ rows + jnp.eye(5), rows.T),
        "is_large": rows.astype(jnp.bfloat16) > 0,
    }

module = tf.Module()
converted = jax2tf.convert(
    mixed, polymorphic_shapes=["2*b, ..."], with_gradient=False,
    native_serialization_platforms=["cuda", "cpu"],
)
module.serve = tf.function(converted, [tf.TensorSpec([None, 8, 8, 3], name="x")], autograph=False)
tf.saved_model.save(module, sys.argv[1] + "/mixed", module.serve)
np.savez(sys.argv[1] + "/results.npz", x=x, keras=model(x), **jax.jit(mixed)(x))
"""


def test_exports_of_jax_and_of_keras_on_jax(host, tf, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(needs.dependency("jax")), "KERAS_BACKEND": "jax"}
    subprocess.run([sys.executable, "-c", EXPORT, tmp_path], env=environment, check=True)
    expected = dict(np.load(tmp_path / "results.npz"))
    x, probabilities = expected.pop("x"), {"output_0": expected.pop("keras")}
    for name, results in (("keras", probabilities), ("mixed", expected)):
        case = Case(tmp_path, tmp_path / name, None, "serving_default", {"x": x}, results)
        case.check(case.run(host))
        optimized = host.optimize(host.load_graph(case.model), inputs=case.inputs)
        assert optimized.report.verified
        host.save_graph(optimized.graph, tmp_path / f"small-{name}")
        case.check(case.run(host, tmp_path / f"small-{name}"))
    with pytest.raises(errors.InvalidArgumentError, match=r"for inputs \[\[3, 8, 8, 3"):
        host.load_model(tmp_path / "mixed").signatures["serving_default"](x=x[:3])
