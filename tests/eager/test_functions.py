import collections
import copy

import numpy as np
import pytest

import tfhost
from support.operands import sample
from support.oracle import assert_matches
from tfhost import TensorSpec, Variable, constant, errors, raw_ops
from tfhost.graph import Graph, make_constant, make_node


def ops_of(graph):
    return collections.Counter(node.op for node in graph.nodes.values())


def test_one_trace_for_each_signature():
    traced = []

    @tfhost.function
    def scale(x, factor=2):
        traced.append((x.dtype.name, x.shape, factor))
        return x * factor

    assert scale(constant([1.0])).numpy() == 2
    assert scale(x=np.float32([3]), factor=2).numpy() == 6
    assert scale(constant([3.0]), 5).numpy() == 15
    scale(constant([1]))
    scale(constant([1.0, 2.0]))
    scale.get_concrete_function(TensorSpec([1]))
    floats = "float32", (1,)
    assert traced == [(*floats, 2), (*floats, 5), ("int32", (1,), 2), ("float32", (2,), 2)]


def test_input_signature():
    traced = []

    @tfhost.function(input_signature=[TensorSpec([None, 2])])
    def total(x):
        traced.append(x.shape)
        return raw_ops.Sum(x, 0)

    assert total([[1, 2]]).numpy().tolist() == [1, 2]
    assert total(x=np.ones((3, 2))).numpy().tolist() == [3, 3]
    assert total.get_concrete_function()(x=[[5, 6]]).numpy().tolist() == [5, 6]
    assert traced == [(None, 2)]
    with pytest.raises(errors.InvalidArgumentError, match=r"'x' needs shape \[\?, 2\].*\[3\]"):
        total([1, 2, 3])
    with pytest.raises(errors.InvalidArgumentError, match=r"'x'.*int32"):
        total(constant([[1, 2]]))


def test_calling_one_trace():
    x = constant([1.0])
    function = tfhost.function(lambda pair, n, y: pair["a"] * n - y, autograph=False)
    concrete = function.get_concrete_function({"a": x}, 3, x)
    for result in (concrete({"a": [2]}, 3, x), concrete({"a": [2]}, y=x), concrete([2], x)):
        assert result.numpy() == 5
    with pytest.raises(errors.InvalidArgumentError, match="'n' must be like 3, not 4"):
        concrete({"a": x}, 4, x)
    with pytest.raises(errors.InvalidArgumentError, match="takes the tensors"):
        concrete({"a": x})


def test_structures():
    Pair = collections.namedtuple("Pair", "low high")

    @tfhost.function
    def regroup(inputs, *rest, unused):
        return {"pair": Pair(inputs["b"], inputs["a"] - rest[0]), "none": None, "fixed": [7]}

    for inputs in ({"a": constant(5), "b": constant(1)}, {"b": constant(1), "a": constant(5)}):
        result = regroup(inputs, constant(2), unused=constant("x"))
        assert (result["pair"].low.numpy(), result["pair"].high.numpy()) == (1, 3)
        assert (result["none"], result["fixed"][0].numpy()) == (None, 7)


def test_effects_keep_their_order():
    counter, other = Variable(1), Variable(10)

    @tfhost.function
    def bump(variable):
        before = variable + 0
        variable.assign_add(1)
        tfhost.cond(before > 0, lambda: variable.assign(variable * 2), lambda: variable)
        return before, variable + 0

    assert [[int(x) for x in bump(v)] for v in (counter, counter, other)] == [
        [1, 4],
        [4, 10],
        [10, 22],
    ]


def test_a_function_without_results_still_has_its_effects():
    total = Variable(0)

    @tfhost.function
    def add_up(n):
        def body(i):
            total.assign_add(i)
            return i + 1

        tfhost.while_loop(lambda i: i <= n, body, [0])

    assert add_up(constant(4)) is None
    assert total.numpy() == 10


def test_random_ops_are_not_folded():
    draw = tfhost.function(lambda: [raw_ops.RandomUniform([4], dtype="float64") for _ in range(2)])
    assert len({tuple(x.numpy()) for x in draw() + draw()}) == 4


def test_methods_and_variables_made_on_the_first_call():
    class Layer:
        weight = None

        @tfhost.function
        def __call__(self, x):
            if self.weight is None:
                self.weight = Variable(raw_ops.Fill(x.shape, 2.0) + 1)
            return x * self.weight

    first, second = Layer(), Layer()
    assert first(constant([1.0])).numpy() == 3
    first.weight.assign([5.0])
    third = copy.copy(first)
    third.weight = Variable([7.0])
    assert [layer(constant([1.0])).numpy() for layer in (first, second, third)] == [5, 3, 7]
    with pytest.raises(errors.FailedPreconditionError, match="variable on every call"):
        tfhost.function(lambda: Variable(1.0) + 1)()
    with pytest.raises(errors.InvalidArgumentError, match="cannot depend on the argument 'x'"):
        tfhost.function(lambda x: Variable(x))(constant(1.0))


def test_functions_call_functions():
    offset = constant(10.0)
    inner = tfhost.function(lambda x: x + offset)
    concrete = inner.get_concrete_function(TensorSpec([]))
    assert tfhost.function(lambda x: inner(x) * concrete(x))(constant(1.0)).numpy() == 121
    with tfhost.GradientTape() as tape:
        tape.watch(offset)
        y = concrete(1.0)
    assert tape.gradient(y, offset).numpy() == 1


def test_a_traced_tensor_has_no_value():
    leaked = []
    with pytest.raises(errors.FailedPreconditionError, match=r"tfhost.cond"):
        tfhost.function(lambda x: leaked.append(x) or (x if x > 0 else -x))(constant(1))
    for use in (lambda: leaked[0] + 1, tfhost.function(lambda: leaked[0] + 1)):
        with pytest.raises(errors.FailedPreconditionError, match="return it"):
            use()
    assert (constant(1) + 1).numpy() == 2


def test_the_graph_is_optimized():
    def wasteful(x):
        raw_ops.Exp(x)
        return raw_ops.Sin(x) * raw_ops.Sin(x) + (constant(2.0) + 3)

    ops = ops_of(tfhost.function(wasteful).get_concrete_function(TensorSpec([2])).graph)
    assert (ops["Exp"], ops["Sin"], ops["AddV2"]) == (0, 1, 1)


def collatz(n):
    def step(n, path):
        following = tfhost.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)
        return following, raw_ops.ConcatV2([path, [following]], 0)

    return tfhost.while_loop(lambda n, path: n != 1, step, (n, n[None]))[1]


def test_control_flow_is_the_same_eager_and_traced():
    for function in (collatz, tfhost.function(collatz)):
        assert function(constant(6)).numpy().tolist() == [6, 3, 10, 5, 16, 8, 4, 2, 1]
    graph = tfhost.function(collatz).get_concrete_function(constant(6)).graph
    assert ops_of(graph)["StatelessWhile"] == 1
    assert any(ops_of(function)["StatelessIf"] for function in graph.functions.values())


@pytest.mark.parametrize("wrap", [lambda f: f, tfhost.function])
def test_loop_options_and_errors(wrap):
    def doubling(x, **options):
        return tfhost.while_loop(lambda x: [x < 100], lambda x: x * 2, [x], **options)[0]

    assert wrap(doubling)(constant(1)).numpy() == 128
    assert wrap(doubling)(constant(1), maximum_iterations=3).numpy() == 8
    for body, message in [(lambda x: x / 2, "type"), (lambda x: (x, x), "what loop_vars holds")]:
        with pytest.raises(errors.InvalidArgumentError, match=message):
            wrap(lambda x, body=body: tfhost.while_loop(lambda x: x > 0, body, [x]))(constant(1))
    with pytest.raises(errors.InvalidArgumentError, match="must be bool"):
        wrap(lambda x: tfhost.cond(x, lambda: 1, lambda: 2))(constant(1))


def test_branches_must_return_alike():
    with pytest.raises(errors.InvalidArgumentError, match="int32 and float32"):
        tfhost.function(lambda p: tfhost.cond(p, lambda: 1, lambda: 2.0))(constant(True))


def test_tensorflow_runs_what_is_saved(tf, host, tmp_path):
    weight = Variable(sample(3, 3))

    @tfhost.custom_gradient
    def clipped(x):
        return x + 0, lambda g: raw_ops.ClipByValue(g, -1, 1)

    @tfhost.function(input_signature=[TensorSpec([None, 3]), TensorSpec([], "int32", "Steps")])
    def model(x, steps):
        def body(i, h):
            return i + 1, tfhost.cond(i > 0, lambda: raw_ops.Tanh(h @ weight), lambda: -h)

        with tfhost.GradientTape() as tape:
            tape.watch(x)
            h = tfhost.while_loop(lambda i, h: i < steps, body, (0, clipped(x)))[1]
        return {"state": h, "slope": tape.gradient(h, x)}

    concrete, x = model.get_concrete_function(), sample(4, 3)
    weight.assign(weight * 0.5)
    expected = model(x, 3)
    host.save_graph(concrete.graph, tmp_path / "saved")
    host.save_graph(concrete.graph, tmp_path / "frozen.pb")

    signature = tf.saved_model.load(str(tmp_path / "saved")).signatures["serving_default"]
    results = signature(x=tf.constant(x), Steps=tf.constant(3))
    for key, value in expected.items():
        assert_matches(results[key].numpy(), value.numpy())
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        frozen = tf.compat.v1.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes())
        tf.import_graph_def(frozen, name="")
        assert_matches(
            session.run("Identity_1:0", {"x:0": x, "steps:0": 3}), expected["state"].numpy()
        )


def test_a_function_that_assigns_cannot_be_frozen():
    counter = Variable(0)
    concrete = tfhost.function(lambda: counter.assign_add(1)).get_concrete_function()
    with pytest.raises(errors.FailedPreconditionError, match="changes a variable"):
        _ = concrete.graph
    assert counter.numpy() == 0


@pytest.fixture
def graph():
    floats = {"T": "float32"}
    return Graph.of(
        [
            make_node("Placeholder", "A", dtype="float32", shape=[None]),
            make_node("Placeholder", "b", dtype="float32"),
            make_constant("axis", np.int32(0)),
            make_node("Split", "layer/halves", ["axis", "A"], num_split=2, **floats),
            make_node("Mul", "product", ["layer/halves:0", "layer/halves:1"], **floats),
            make_node("AddV2", "sum", ["product", "b"], controls=["b"], **floats),
        ]
    )


def test_a_subgraph_as_a_function(graph):
    whole = tfhost.graph_to_function(graph, "whole", ["A", "b"], ["sum", "A"])
    assert [y.numpy().tolist() for y in whole([2, 3], b=1)] == [[7], [2, 3]]
    inner = tfhost.graph_to_function(graph, "inner", ["layer/halves:1", "A"], ["product"])
    assert inner([10], [2, 3])[0].numpy() == 20
    tfhost.check_gradient(lambda *args: whole(*args)[0], [[2.0, 3.0], 1.0])


def test_tensorflow_calls_the_function_def(tf, graph):
    function = tfhost.graph_to_function(graph, "part", ["A", "b"], ["sum"], output_names=["total"])
    graph_def = tf.compat.v1.GraphDef()
    added = graph_def.library.function.add()
    added.ParseFromString(function.function_def.SerializeToString())
    assert [arg.name for arg in added.signature.output_arg] == ["total"]
    for name in ("x", "y"):
        graph_def.node.add(name=name, op="Placeholder").attr["dtype"].type = 1
    graph_def.node.add(name="call", op="part", input=["x", "y"])
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        assert session.run("call:0", {"x:0": [2, 3], "y:0": 1}).tolist() == [7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("f", ["A"], ["sum"]), "need 'b', missing from the inputs"),
        (("f", ["A", "A:0"], ["product"]), "input 'A' is given twice"),
        (("f", ["A"], ["product", "A"], ["y", "y"]), "output name 'y' is given twice"),
        (("f", ["A"], ["product"], ["Y!"]), "must match"),
        (("f", ["A"], ["prodcut"]), "did you mean 'product'"),
        (("MatMul", ["A"], ["product"]), "already a function or op"),
        (("", ["A"], ["product"]), "cannot be the name"),
        (("f", "A", ["product"]), "list of tensor names"),
    ],
)
def test_subgraph_errors(graph, arguments, message):
    with pytest.raises(errors.Error, match=message):
        tfhost.graph_to_function(graph, *arguments)


def test_another_librarys_array_is_an_argument_and_not_a_constant():
    class Table:
        shape = (2,)
        values = np.zeros(2)

        def __array__(self, dtype=None, copy=None):
            return self.values

    double, table = tfhost.function(lambda x: x * 2), Table()
    double(table)
    table.values = np.ones(2)
    assert double(table).numpy().tolist() == [2, 2]


def test_a_model_can_be_copied_after_its_method_was_traced():
    class Model:
        def __init__(self):
            self.weight = Variable(1.0)

        @tfhost.function
        def __call__(self, x):
            return x * self.weight

    model, x = Model(), constant(2.0)
    model(x)
    best = copy.deepcopy(model)
    model.weight.assign(5.0)
    assert (float(best(x)), float(model(x))) == (2, 10)
