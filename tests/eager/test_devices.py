import pickle
import threading

import pytest

import tfhost
from tfhost import Variable, constant, errors, raw_ops


class Elsewhere(tfhost.Device):
    """Holds its tensors under numbers, and gets its work by pickle, as another process would."""

    def __init__(self, name="elsewhere"):
        self.name, self.held, self.log = name, [], []

    def execute(self, operation, inputs):
        self.log.append(operation.name)
        results = pickle.loads(pickle.dumps(operation)).run([self.held[n] for n in inputs])
        return list(map(self.from_host, results))

    def from_host(self, value):
        self.held.append(value)
        return len(self.held) - 1

    def to_host(self, handle):
        return self.held[handle]


def test_ops_and_functions_run_on_the_device_in_force():
    far = Elsewhere()

    @tfhost.function
    def affine(x):
        return 2 * x + 1

    affine(constant(0.0))
    with tfhost.device(far):
        y = affine(constant(1.0) + 2)
        with tfhost.device("CPU:0"):
            assert (y + 1).device == constant(0).device
    assert ((-y).device, y.numpy()) == ("elsewhere", 7)
    assert far.log == ["AddV2", "affine", "Neg"]


def test_variables_stay_where_they_were_made():
    far, near = Elsewhere(), Variable(5.0)
    with tfhost.device(far):
        weight = Variable(2.0)
    weight.assign_add(1.0)
    assert (weight.device, far.log[-1]) == ("elsewhere", "AssignAddVariableOp")
    with tfhost.GradientTape() as tape:
        y = weight * weight * near
    assert [g.numpy() for g in tape.gradient(y, [weight, near])] == [30, 9]
    assert tfhost.function(lambda: weight.assign_add(1.0) * 2)().numpy() == 8
    assert tfhost.function(lambda: weight * near)().numpy() == 20
    with pytest.raises(errors.InvalidArgumentError, match="cannot be used on elsewhere"):
        raw_ops.IdentityN([weight.handle, near.handle])


def test_device_names():
    with tfhost.device("/job:localhost/task:0/device:CPU:1"):
        assert (constant(1) + 1).device == "/job:localhost/replica:0/task:0/device:CPU:1"
    with pytest.raises(errors.NotFoundError, match="GPU:0"):
        tfhost.device("/gpu:0")
    with pytest.raises(errors.InvalidArgumentError, match="not a device name"):
        tfhost.device("job worker")


_started, _released = threading.Event(), threading.Event()


@pytest.fixture(scope="module")
def _gate_op():
    @tfhost.register_op("EagerGate", inputs=["x: int32"], outputs=["y: int32"], stateful=True)
    def gate(x):
        _started.set()
        assert _released.wait(60)
        return x


@pytest.fixture
def gate(_gate_op):
    """An op that holds up the queue until `_released` is set."""
    _started.clear()
    _released.clear()
    yield raw_ops.EagerGate
    _released.set()


def test_queued_ops_return_at_once_and_run_in_order(gate):
    digits = Variable(0)
    append = tfhost.function(lambda digit: digits.assign(digits * 10 + digit))
    with tfhost.async_scope():
        one = gate(x=1)
        digits.assign(one)
        digits.assign(digits * 10 + 2)
        _released.set()
        append(constant(3))
        assert digits.numpy() == 123
        digits.assign_add(1)
    assert (digits.numpy(), (one + 1).numpy()) == (124, 2)


def test_an_error_poisons_what_depends_on_it():
    touched, untouched = Variable(1), Variable(1)
    with tfhost.async_scope() as queue:
        bad = constant(1) // 0
        raw_ops.Reshape([1], [5])
        dependent, independent = bad + 1, constant(1) + 1
        touched.assign(dependent)
        untouched.assign(independent)
        assert untouched.numpy() == 2
        for read in (dependent.numpy, touched.numpy, queue.wait):
            with pytest.raises(errors.InvalidArgumentError, match=r"FloorDiv.*division by zero"):
                read()
        queue.wait()
        assert touched.numpy() == 1


def test_an_error_surfaces_at_the_end_of_the_block():
    with pytest.raises(errors.InvalidArgumentError, match="division by zero"), tfhost.async_scope():
        constant(1) // 0
    assert (constant(1) + 1).numpy() == 2


def test_cancelling(gate):
    counter = Variable(0)
    with tfhost.async_scope() as queue:
        running = gate(x=1)
        pending = running + 1
        counter.assign_add(1)
        assert _started.wait(60)
        queue.cancel()
        _released.set()
        later = running + 2
        queue.wait()
    assert (running.numpy(), later.numpy(), counter.numpy()) == (1, 3, 0)
    with pytest.raises(errors.CancelledError, match="AddV2"):
        pending.numpy()


def test_gradients_and_variables_in_the_queue():
    with tfhost.async_scope():
        x = Variable([1.0, 2.0])
        with tfhost.GradientTape() as tape:
            y = raw_ops.Sum(x * x, 0)
        x.assign_sub(0.25 * tape.gradient(y, x))
    assert x.assign_add([1, 1]).numpy().tolist() == [1.5, 2]
    assert not [thread for thread in threading.enumerate() if thread.name == "tfhost-async"]
