"""Timeouts, Ctrl-C and the limit on iterations. Each run here would otherwise take minutes."""

import signal

import numpy as np
import pytest

import tfhost
from support.cli import run_tfhost
from support.control_flow import FLOAT, counted_loop
from support.native import graph_of
from tfhost import errors
from tfhost.graph import make_node

pytestmark = pytest.mark.native

X = np.eye(1500, dtype=np.float32)
ENGINES = {"native": {}, "numpy": {"native": False}}
each_engine = pytest.mark.parametrize("options", ENGINES.values(), ids=ENGINES)


def chain():
    names = ["x", *(f"m{index}" for index in range(2000)), "y"]
    links = zip(names[1:], names, strict=False)
    return graph_of(*(make_node("MatMul", name, [source, "x"], **FLOAT) for name, source in links))


def loop(*body):
    nodes, functions = counted_loop("y", "count", {"v": ("float32", "x", "v")}, body)
    return graph_of(make_node("Placeholder", "count", dtype="int32"), *nodes, functions=functions)


@each_engine
def test_a_timeout_ends_a_run_between_kernels(host, options):
    session = host.session(chain(), **options)
    assert session.run("y", {"x": X[:1, :1]}, timeout=600) == 1
    with pytest.raises(errors.DeadlineExceededError) as raised:
        session.run("y", {"x": X}, timeout=0.05)
    assert isinstance(raised.value, TimeoutError)
    assert session.run("y", {"x": X[:1, :1]}) == 1


def test_ctrl_c_ends_a_run_between_native_kernels(host):
    session = host.session(chain(), threads=1)
    session.run("y", {"x": X[:1, :1]})
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    try:
        # The timeout would pass first if the signal were only seen at the end.
        with pytest.raises(KeyboardInterrupt) as raised:
            session.run("y", {"x": X}, timeout=30)
        assert raised.value.__context__ is None
    finally:
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("isolate", [False, True])
@each_engine
def test_the_limits_of_a_loop(isolate, options):
    session = tfhost.Host(isolate=isolate).session(loop(), **options)
    assert session.run("y", {"x": 0, "count": 9}, max_iterations=9) == 9
    with pytest.raises(errors.ResourceExhaustedError, match="limit of 8 iterations; --max-iter"):
        session.run("y", {"x": 0, "count": 9}, max_iterations=8)
    with pytest.raises(errors.DeadlineExceededError):
        session.run("y", {"x": 0, "count": 2**31 - 1}, timeout=0.05, max_iterations=2**70)


def test_the_limit_can_be_raised(host):
    session, feeds = host.session(loop()), {"x": 0, "count": 1_000_001}
    assert session.run("y", feeds, max_iterations=2_000_000) == 1_000_001
    with pytest.raises(errors.ResourceExhaustedError, match="limit of 1,000,000"):
        session.run("y", feeds)


def test_a_block_limits_traced_functions_and_cannot_be_extended(host):
    endless = tfhost.function(lambda x: tfhost.while_loop(lambda v: v > 0, lambda v: [v], [x]))
    with tfhost.run_limits(timeout=0.05, max_iterations=2**62):
        with pytest.raises(errors.DeadlineExceededError):
            endless(tfhost.constant(1.0))
        with pytest.raises(errors.DeadlineExceededError):
            host.session(loop()).run("y", {"x": 0, "count": 1}, timeout=600)


@pytest.mark.parametrize(
    "limit", [{"timeout": -1}, {"timeout": float("nan")}, {"timeout": "1"}, {"max_iterations": 1.5}]
)
def test_a_bad_limit_is_named(host, limit):
    with pytest.raises(errors.InvalidArgumentError, match=f"{next(iter(limit))} must be"):
        host.session(loop()).run("y", {"x": 0, "count": 1}, **limit)


def test_the_commands_limits(host, tmp_path):
    host.save_graph(loop(), tmp_path / "loop.pb")
    run = "run", tmp_path / "loop.pb", "--outputs=y", "--feed=x=0", f"--feed=count={2**31 - 1}"
    assert "limit of 5 iterations" in run_tfhost(*run, "--max-iterations=5", status=1).stderr
    endless = f"--max-iterations={2**40}"
    assert "timeout" in run_tfhost(*run, endless, "--timeout=0.1", status=1).stderr
