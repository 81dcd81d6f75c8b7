import weakref

import numpy as np
import pytest

import tfhost
from support.operands import sample
from tfhost import GradientTape, Variable, constant, errors, raw_ops


def gradient_at(function, value):
    x = constant(value)
    with GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


def traced_gradient_at(function, value):
    @tfhost.function
    def differentiate(x):
        with GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x)

    return differentiate(constant(value))


def gradient_through_trace_at(function, value):
    return gradient_at(tfhost.function(function), value)


@pytest.fixture(params=[gradient_at, traced_gradient_at, gradient_through_trace_at])
def derive(request):
    return request.param


def test_sources_keep_their_structure():
    x, unused, weight = constant(2.0), constant([1.0]), Variable(3.0)
    with GradientTape(persistent=True) as tape:
        tape.watch([x, unused])
        middle = x * weight
        y = middle * middle
    found = tape.gradient(y, {"x": x, "rest": (weight, middle, unused, y)})
    assert [found["x"].numpy(), *(g and g.numpy() for g in found["rest"])] == [36, 24, 12, None, 1]
    assert tape.gradient(y, unused, unconnected_gradients="zero").numpy().tolist() == [0]
    assert tape.gradient([y, middle], x, output_gradients=[None, 10.0]).numpy() == 66


def test_what_is_watched():
    x, trainable, frozen = constant(1.0), Variable(2.0), Variable(3.0, trainable=False)
    with GradientTape() as tape, GradientTape(watch_accessed_variables=False) as manual:
        manual.watch(frozen)
        y = x * trainable * frozen
        with tape.stop_recording():
            y_unseen = trainable * 2
        y += y_unseen
    sources = [x, trainable, frozen]
    assert [g and g.numpy() for g in tape.gradient(y, sources)] == [None, 3, None]
    assert [g and g.numpy() for g in manual.gradient(y, sources)] == [None, None, 2]
    assert [id(variable) for variable in tape.watched_variables()] == [id(trainable)]


def test_misuse():
    x = constant([1.0, 2.0])
    with GradientTape() as tape:
        with pytest.warns(errors.TfhostWarning, match="int32"):
            tape.watch(constant(1))
        with pytest.raises(errors.InvalidArgumentError, match="ndarray"):
            tape.watch(np.ones(1))
        with pytest.raises(errors.FailedPreconditionError, match="already recording"), tape:
            pass
        tape.watch(x)
        y = x * x
    with pytest.raises(errors.InvalidArgumentError, match=r"shape \[2\].*shape \[3\]"):
        tape.gradient(y, x, np.ones(3, np.float32))
    assert tape.gradient(y, x, [1.0, 10.0]).numpy().tolist() == [2, 40]
    with pytest.raises(errors.FailedPreconditionError, match="persistent"):
        tape.gradient(y, x)


def test_a_spent_tape_frees_what_it_recorded():
    x = Variable(1.0)
    with GradientTape() as tape:
        middle = x * 2
        y = middle * 3
    alive = weakref.ref(middle)
    del middle
    tape.gradient(y, x)
    assert alive() is None


def test_a_gradient_uses_the_value_that_was_read():
    x = Variable(3.0)
    with GradientTape() as tape:
        y = x * x
        x.assign(100.0)
    assert tape.gradient(y, x).numpy() == 6


def test_an_embedding_gets_a_dense_gradient():
    table = Variable(np.ones((3, 1), np.float32))
    with GradientTape() as tape:
        rows = raw_ops.ResourceGather(resource=table, indices=[2, 2, 0], dtype="float32")
    assert tape.gradient(rows, table).numpy().tolist() == [[1], [0], [2]]


def test_third_order(derive):
    def second(x):
        with GradientTape() as outer:
            outer.watch(x)
            with GradientTape() as inner:
                inner.watch(x)
                y = x**4
            first = inner.gradient(y, x)
        return outer.gradient(first, x)

    assert derive(second, 2.0).numpy() == 48


def test_stop_gradient(derive):
    assert derive(lambda x: x * tfhost.stop_gradient(x), 3.0).numpy() == 3


def test_an_op_without_a_gradient_raises(derive):
    with pytest.raises(LookupError, match="Digamma has no gradient"):
        derive(lambda x: x + raw_ops.Digamma(x), 3.0)
    with pytest.raises(errors.UnimplementedError, match=r"forbids.*because"):
        derive(lambda x: raw_ops.PreventGradient(x, message="because"), 3.0)
    assert derive(lambda x: (raw_ops.Digamma(x), x * 2)[1], 3.0).numpy() == 2


@tfhost.custom_gradient
def log1pexp(x):
    grown = raw_ops.Exp(x)
    return raw_ops.Log(1 + grown), lambda g: g * (1 - 1 / (1 + grown))


def test_custom_gradient(derive):
    assert derive(log1pexp, 100.0).numpy() == 1
    assert derive(lambda x: 3 * log1pexp(x), 0.0).numpy() == 1.5
    assert derive(lambda x: gradient_at(log1pexp, x), 0.0).numpy() == 0.25


def test_custom_gradient_with_variables_and_several_results(derive):
    weight = Variable(2.0)

    @tfhost.custom_gradient
    def layer(x, *, bias):
        def gradient(first, second, variables):
            return 10 * first + second, [x * first for _ in variables]

        return (x * weight + bias, raw_ops.Digamma(x)), gradient

    def through_input(x):
        return layer(x, bias=1)[0]

    assert derive(through_input, 3.0).numpy() == 10
    for function in (through_input, tfhost.function(through_input)):
        with GradientTape() as tape:
            y = function(constant(3.0))
        assert tape.gradient(y, weight).numpy() == 3


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, "must return its result and its gradient"),
        (lambda x: (x, lambda g: (g, g)), "2 values for 1 inputs"),
        (lambda x: (x, lambda g: [1.0, 2.0] * g), r"shape \[2\] for an input of shape \[\]"),
        (lambda x, w=Variable(1.0): (x * w, lambda g: g), "must take `variables`"),  # noqa: B008
    ],
)
def test_bad_custom_gradients(function, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        gradient_at(tfhost.custom_gradient(function), 1.0)


def test_registering_a_gradient():
    spec = {"inputs": ["x: float"], "outputs": ["a: float", "b: float"], "attrs": ["k: float"]}
    tfhost.register_op("EagerFork", **spec)(lambda x, *, k: (x * np.float32(k), -x))
    tfhost.RegisterGradient("EagerFork")(lambda op, a, b: a * op.get_attr("k") - b)
    for derive in (gradient_at, traced_gradient_at):
        assert derive(lambda x: raw_ops.EagerFork(x=x, k=5).a, 1.0).numpy() == 5
    with pytest.raises(errors.AlreadyExistsError, match="Exp"):
        tfhost.RegisterGradient("Exp")(lambda op, g: g)


def test_the_checker_catches_a_wrong_gradient():
    @tfhost.custom_gradient
    def forgets_to_conjugate(x):
        return x * x, lambda g: g * 2 * x

    tfhost.check_gradient(forgets_to_conjugate, [[1.0, -2.0]])
    with pytest.raises(errors.VerificationError, match=r"element 0.*argument 0"):
        tfhost.check_gradient(forgets_to_conjugate, [[1 + 2j]])


def test_the_checkers_jacobians_are_laid_out_as_tensorflows(tf):
    x = [sample(2, 3, dtype="complex128"), sample(3, dtype="complex128")]
    ours = tfhost.compute_gradient(lambda a, b: a * b, x)
    theirs = tf.test.compute_gradient(lambda a, b: a * b, x)
    for mine, expected in zip([*ours[0], *ours[1]], [*theirs[0], *theirs[1]], strict=True):
        np.testing.assert_allclose(mine, expected, atol=1e-6)


@pytest.mark.parametrize(("x", "expected"), [(2.0, 12), (-2.0, -1)])
def test_cond(derive, x, expected):
    assert derive(lambda x: tfhost.cond(x > 0, lambda: x**3, lambda: -x), x).numpy() == expected


@pytest.mark.parametrize("count", [0, 1, 4])
def test_while_loop(derive, count):
    def recurrence(x):
        def body(i, a, b):
            mixed = tfhost.cond(i % 2 == 0, lambda: a * x, lambda: raw_ops.Sin(a) + b)
            return i + 1, mixed, raw_ops.Tanh(a * b)

        _, a, b = tfhost.while_loop(lambda i, *_: i < count, body, (0, x, x * 2))
        return raw_ops.Sum(a + 3 * b, 0)

    x = np.array([0.3, -0.8])
    _, (numerical,) = tfhost.compute_gradient(recurrence, [x])
    np.testing.assert_allclose(derive(recurrence, x), numerical[0], rtol=1e-6)


def test_a_traced_loop_differentiates_at_the_variables_old_value():
    weight = Variable(2.0)

    @tfhost.function
    def step(x):
        with GradientTape() as tape:
            (y,) = tfhost.while_loop(lambda y: y < 8, lambda y: y * weight, [x])
        weight.assign(100.0)
        return tape.gradient(y, weight)

    assert step(constant(1.0)).numpy() == 12


def test_a_traced_branch_with_effects_has_no_gradient():
    def noisy(x):
        return tfhost.cond(x > 0, lambda: x * raw_ops.RandomUniform([], dtype=x.dtype), lambda: x)

    with pytest.raises(errors.UnimplementedError, match="RandomUniform"):
        traced_gradient_at(noisy, 1.0)
