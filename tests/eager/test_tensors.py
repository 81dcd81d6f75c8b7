import copy
import operator
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import tfhost
from support import needs
from support.compile import compile_plugin
from support.operands import sample
from support.oracle import assert_matches
from tfhost import constant, errors, raw_ops


def assert_same(ours, theirs):
    assert ours.dtype.name == theirs.dtype.name
    assert_matches(np.asarray(ours), np.asarray(theirs.numpy(), ours.dtype.numpy), 1e-6)


@pytest.mark.parametrize(
    "value",
    [1, 2**40, 1.5, True, 1j, "é", b"\0a\0", [], [[1, 2.5]], ["a", "bc"], np.float64(1), np.eye(2)],
    ids=repr,
)
def test_constants_get_tensorflows_types(tf, value):
    assert_same(constant(value), tf.constant(value))


def test_constant_options():
    assert constant(1, "float64", shape=[2]).numpy().tolist() == [1, 1]
    assert constant([1, 2, 3, 4], shape=[2, 2]).shape == (2, 2)
    assert constant([constant(1.0), 2]).numpy().tolist() == [1, 2]
    for arguments in [
        (1.5, "int32"),
        ([[1], [1, 2]],),
        (None,),
        ([1, 2], None, [3]),
        ("a", "int8"),
    ]:
        with pytest.raises(errors.InvalidArgumentError):
            constant(*arguments)


def test_a_tensor_never_changes():
    source = np.zeros(2, np.float32)
    tensors = constant(source), raw_ops.Identity(input=source)
    source[0] = 1
    for tensor in tensors:
        tensor.numpy()[1] = 1
        with pytest.raises(ValueError, match="read-only"):
            np.asarray(tensor)[1] = 1
        assert tensor.numpy().tolist() == [0, 0]


def test_python_protocols():
    assert (int(constant(3)), float(constant([2.5])), bool(constant(0))) == (3, 2.5, False)
    assert [1, 2, 3][constant(1)] == 2
    assert f"{constant(1 / 3):.2f}" == "0.33"
    assert [row.shape for row in constant(np.eye(2))] == [(2,), (2,)]
    assert constant("a").numpy() == b"a"
    matrix = constant(np.eye(2))
    assert matrix.shape == [2, 2] == matrix.shape.as_list()
    assert {matrix.ref(): 1, (+matrix).ref(): 2}[matrix.ref()] == 1
    assert constant(1) != None  # noqa: E711
    assert "shape=(2,) dtype=int32: [1 2]" in repr(constant([1, 2]))
    for clone in (pickle.loads(pickle.dumps(constant([1, 2]))), copy.deepcopy(constant([1, 2]))):
        assert repr(clone + 1) == repr(constant([2, 3]))
    with pytest.raises(ValueError, match="not one value"):
        bool(constant([1, 2]))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"]
)
def test_binary_operators(tf, name, dtype):
    apply, x, y = getattr(operator, name), sample(2, 3, dtype=dtype), sample(3, dtype=dtype)
    assert_same(apply(constant(x), constant(y)), apply(tf.constant(x), tf.constant(y)))
    assert_same(apply(2, constant(y)), apply(2, tf.constant(y)))
    assert_same(apply(x, constant(y)), apply(tf.constant(x), tf.constant(y)))
    assert_same(apply(tfhost.Variable(x), 3), apply(tf.Variable(x), 3))


@pytest.mark.parametrize(
    "expression",
    [
        "-c([1, 2])",
        "abs(c([3 + 4j]))",
        "c([1.0, 2.0]) ** 2",
        "2 ** c([1, 2])",
        "~c([True]) | c([True, False]) & True ^ c(False)",
        "~c([5]) & 6",
        "c('a') + 'b'",
        "c([[1.0, 2.0]]) @ [[1], [2]]",
        "c(x) @ c(x[0].T)",
        "c(x)[1, ::-2]",
        "c(x)[..., None, -1]",
        "c(x)[c(1), : c(2), np.int64(0)]",
        "c(x)[-1]",
        "c(x)[c(x[:, :, 0]) > 0]",
        "c([1, 2], shape=2)",
    ],
)
def test_expressions(tf, expression):
    names = {"x": sample(2, 3, 4), "np": np}
    assert_same(*(eval(expression, {"c": make, **names}) for make in (constant, tf.constant)))


def test_bad_operands():
    with pytest.raises(errors.InvalidArgumentError, match=r"'y' of AddV2.*float32.*int32"):
        constant(1.0) + constant(1)
    with pytest.raises(errors.InvalidArgumentError, match=r"0.5 is not one"):
        constant(1) * 0.5
    with pytest.raises(errors.InvalidArgumentError, match="GatherV2"):
        constant([1, 2])[[0, 1]]
    with pytest.raises(errors.InvalidArgumentError, match=r"StridedSlice.*out of bounds"):
        constant([1, 2])[2]


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("AddV2", {"x": np.float64(2), "y": 1}),
        ("Sum", {"input": [[1.0, 2.0]], "axis": 1, "keep_dims": True}),
        ("ConcatV2", {"values": [[1, 2], [3]], "axis": 0}),
        ("Split", {"axis": 0, "value": [1, 2], "num_split": 2}),
        ("TopKV2", {"input": [1.0, 3.0], "k": 1}),
        ("Reshape", {"tensor": [7], "shape": []}),
        ("Select", {"condition": [True], "x": [1], "y": [2]}),
        ("Cast", {"x": [1.5], "DstT": np.int64, "Truncate": None}),
        ("IdentityN", {"input": [1, "a"]}),
        ("OneHot", {"indices": [1], "depth": 2, "on_value": 1.0, "off_value": 0.0}),
        ("StringJoin", {"inputs": ["a", ["b"]], "separator": b"-", "name": "joined"}),
    ],
)
def test_raw_ops_infer_attributes_as_tensorflow_does(tf, op, arguments):
    ours, theirs = (getattr(library.raw_ops, op)(**arguments) for library in (tfhost, tf))
    assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None)
    for pair in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: raw_ops.Matmul, "did you mean 'MatMul'"),
        (lambda: raw_ops.AddV2(x=1), "needs the input 'y'"),
        (lambda: raw_ops.Neg(1, 2), "takes 1 inputs"),
        (lambda: raw_ops.Neg(1, x=2), "'x' twice"),
        (lambda: raw_ops.Sum(input=[1], axis=0, keepdims=True), "did you mean 'keep_dims'"),
        (lambda: raw_ops.Cast(x=1), "'DstT' is missing"),
        (lambda: raw_ops.Exp(x=constant(1)), "must be one of"),
        (lambda: raw_ops.AddN(inputs=constant([1])), "must be a list"),
        (lambda: raw_ops.MatMul(a=[[1.0]], b=[[1.0], [2.0]]), "MatMul.*cannot be multiplied"),
    ],
)
def test_raw_op_errors(call, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        call()


def test_raw_ops_lists_and_refuses():
    assert "MatMul" in dir(raw_ops)
    assert not hasattr(raw_ops, "NoSuchOp")
    with pytest.raises(errors.UnimplementedError, match="no kernel for the op MatrixLogarithm"):
        raw_ops.MatrixLogarithm(input=[[1j]])


def test_floating_point_faults_are_quiet(recwarn):
    assert np.isinf((constant(1.0) / 0).numpy())
    assert not recwarn


def test_an_op_registered_in_python():
    @tfhost.register_op("EagerTriple", inputs=["x: T"], outputs=["y: T"], attrs=["T: type"])
    def triple(x):
        return 3 * x

    assert raw_ops.EagerTriple(x=[1, 2]).numpy().tolist() == [3, 6]
    assert tfhost.function(raw_ops.EagerTriple)(x=constant(2.0)).numpy() == 6


PLUGIN_SCRIPT = """
import sys, tfhost
host = tfhost.Host(plugin_dirs=[sys.argv[1]])
square = tfhost.raw_ops.ScaledSquare
tfhost.RegisterGradient("ScaledSquare")(lambda op, g: g * 2 * op.get_attr("scale") * op.inputs[0])
tfhost.check_gradient(lambda x: square(x=x, scale=3), [[1.0, 2.0]])
traced = tfhost.function(lambda x: square(x=x) + 1)
print(square(x=[1, 2]).numpy(), traced(tfhost.constant(3.0)).numpy())
"""


def test_a_plugins_op(tmp_path):
    compile_plugin(tmp_path / "libsquare.so", needs.ROOT / "examples/scaled_square/scaled_square.c")
    command = [sys.executable, "-c", PLUGIN_SCRIPT, tmp_path]
    assert subprocess.check_output(command, text=True) == "[2. 8.] 19.0\n"


def test_variables():
    variable = tfhost.Variable([1.0, 2.0], name="w")
    before = variable.read_value()
    assert variable.assign_add([1, 1]).assign_sub([0.5, 0]).numpy().tolist() == [1.5, 3]
    assert before.numpy().tolist() == [1, 2]
    assert tfhost.Variable([1.0, 2.0], name="w").numpy().tolist() == [1, 2]
    assert copy.deepcopy(variable).assign([0, 0]).numpy()[0] != variable.numpy()[0]
    raw_ops.ResourceScatterAdd(resource=variable, indices=[1], updates=[1.0])
    assert variable[1].numpy() == 4
    with pytest.raises(errors.InvalidArgumentError, match=r"'w' has shape \[2\].*\[1\]"):
        variable.assign([1.0])
    with pytest.raises(errors.InvalidArgumentError, match="assign_add"):
        variable += 1
    assert tfhost.Variable([1], shape=[None]).assign([1, 2]).numpy().tolist() == [1, 2]


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize(
    ("op", "slots", "settings"),
    [
        ("ResourceApplyGradientDescent", [], {"alpha": 0.1}),
        ("ResourceApplyMomentum", ["accum"], {"lr": 0.1, "momentum": 0.9}),
        ("ResourceApplyKerasMomentum", ["accum"], {"lr": 0.1, "momentum": 0.9}),
        (
            "ResourceApplyAdam",
            ["m", "v"],
            {
                "beta1_power": 0.8,
                "beta2_power": 0.7,
                "lr": 0.1,
                "beta1": 0.9,
                "beta2": 0.99,
                "epsilon": 0.01,
            },
        ),
    ],
)
def test_optimizer_ops(tf, op, slots, settings, nesterov):
    gradient = {"grad": sample(3), "use_nesterov": nesterov} if slots else {"delta": sample(3)}

    def updated(library):
        variables = {name: library.Variable([1.0, 2.0, 0.5]) for name in ["var", *slots]}
        handles = {name: variable.handle for name, variable in variables.items()}
        getattr(library.raw_ops, op)(**handles, **settings, **gradient)
        return variables.values()

    for pair in zip(updated(tfhost), updated(tf), strict=True):
        assert_same(*pair)


def test_updates_from_many_threads_all_count():
    total = tfhost.Variable(0)

    def count():
        for _ in range(300):
            total.assign_add(1)

    threads = [threading.Thread(target=count) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total.numpy() == 1200
