"""ParallelDevice, over this process's devices and over two workers."""

import numpy as np
import pytest

import tfhost
from support import needs
from tfhost import errors, raw_ops


@pytest.fixture(scope="module", params=["local", "remote"])
def parallel(request):
    if request.param == "local":
        yield tfhost.ParallelDevice(["CPU:0", "CPU:1"])
    else:
        with tfhost.cluster.connect(request.getfixturevalue("workers").client) as cluster:
            yield tfhost.ParallelDevice(cluster.devices)


def values(parallel, tensor):
    return [part.numpy().tolist() for part in parallel.unpack(tensor)]


def test_an_op_runs_on_each_component(parallel):
    with tfhost.device(parallel):
        result = parallel.pack([1.0, 2.0]) * tfhost.constant([10.0, 20.0]) + 1
    assert values(parallel, result) == [[11, 21], [21, 41]]
    assert tuple(part.device for part in parallel.unpack(result)) == parallel.components
    assert values(parallel, tfhost.constant(7)) == [7, 7]


def test_components_may_differ_in_shape(parallel):
    rows = parallel.pack([np.ones((1, 2), np.float32), np.ones((3, 2), np.float32)])
    assert rows.shape == (None, 2)
    total = tfhost.function(lambda x: raw_ops.Sum(x, 0))(rows)
    assert (total.shape, values(parallel, total)) == ((2,), [[1, 1], [3, 3]])
    with pytest.raises(errors.InvalidArgumentError, match=r"not \[1, 2\], \[3, 2\]"):
        parallel.all_reduce(rows)


@pytest.mark.parametrize(
    ("reduction", "expected"),
    [("sum", [4, 4]), ("mean", [2, 2]), ("max", [3, 6]), ("min", [1, -2])],
)
def test_all_reduce(parallel, reduction, expected):
    reduced = parallel.all_reduce(parallel.pack([[1.0, 6.0], [3.0, -2.0]]), reduction)
    assert values(parallel, reduced) == [expected] * 2


def test_packed_variables_as_a_functions_input(parallel):
    variables = []
    for component, start in zip(parallel.components, (1.0, 5.0), strict=True):
        with tfhost.device(component):
            variables.append(tfhost.Variable(start))

    @tfhost.function
    def double(variable):
        variable.assign_add(variable)
        return variable + 1

    assert values(parallel, double(parallel.pack(variables))) == [3, 11]
    assert [variable.numpy() for variable in variables] == [2, 10]


def test_gradients_pass_through_pack_and_all_reduce(parallel):
    parts = [tfhost.constant(2.0), tfhost.constant(3.0)]
    with tfhost.GradientTape() as tape:
        tape.watch(parts)
        packed = parallel.pack(parts)
        first, _ = parallel.unpack(parallel.all_reduce(packed * packed))
    assert [gradient.numpy() for gradient in tape.gradient(first, parts)] == [4, 6]


def test_a_failure_cancels_the_rest_and_names_the_component(parallel):
    with tfhost.device(parallel):
        finished = tfhost.Variable(False)

    @tfhost.function
    def count(step):
        # Fails for a step of 0. Otherwise it goes on for far longer than a failure takes to arrive.
        limit = 900_000 // step
        (reached,) = tfhost.while_loop(lambda i: i < limit, lambda i: [i + 1], [0])
        finished.assign(reached > 0)

    with pytest.raises(errors.InvalidArgumentError, match=r"^component 1 \(.*zero") as raised:
        count(parallel.pack([1, 0]))
    assert parallel.components[1] in str(raised.value)
    assert values(parallel, finished) == [False, False]
    count(parallel.pack([90_000, 90_000]))
    assert values(parallel, finished) == [True, True]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda parallel: parallel.pack([1]), "needs 2 parts"),
        (lambda parallel: parallel.pack([1, 2.0]), "one type, not int32, float32"),
        (lambda parallel: parallel.pack([1, 2]).numpy(), "unpack it"),
        (lambda parallel: tfhost.function(parallel.all_reduce)(np.int32(1)), "outside it"),
    ],
)
def test_misuse(parallel, use, message):
    with pytest.raises(errors.OpError, match=message):
        use(parallel)


def train(features, labels, combine):
    """Twenty steps of gradient descent on a digits classifier with one hidden layer."""
    rng = np.random.default_rng(0)
    weights = [tfhost.Variable(rng.normal(0, 0.1, s).astype("f")) for s in [(64, 32), (32, 10)]]

    @tfhost.function
    def gradients(x, y):
        with tfhost.GradientTape() as tape:
            logits = raw_ops.Relu(x @ weights[0]) @ weights[1]
            loss = raw_ops.Mean(raw_ops.SparseSoftmaxCrossEntropyWithLogits(logits, y)[0], 0)
        return tape.gradient(loss, weights)

    for _ in range(20):
        for variable, gradient in zip(weights, gradients(features, labels), strict=True):
            variable.assign_sub(0.5 * combine(gradient))
    return weights


def test_data_parallel_training_matches_one_device(parallel):
    digits = needs.module("sklearn.datasets").load_digits()
    x, y = np.float32(digits.data[:1000] / 16), np.int32(digits.target[:1000])
    alone = train(x, y, lambda gradient: gradient)
    with tfhost.device(parallel):
        shards = [parallel.pack(np.split(array, 2)) for array in (x, y)]
        together = train(*shards, lambda gradient: parallel.all_reduce(gradient, "mean"))
    for single, replicated in zip(alone, together, strict=True):
        first, second = (part.numpy() for part in parallel.unpack(replicated))
        np.testing.assert_array_equal(first, second)
        np.testing.assert_allclose(first, single.numpy(), atol=1e-5)
    logits = np.maximum(x @ alone[0].numpy(), 0) @ alone[1].numpy()
    assert (logits.argmax(1) == y).mean() > 0.7
