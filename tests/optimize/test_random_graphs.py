"""Random graphs give the same results after optimization, run after run."""

import random

import pytest

from support.builder import tensorflow_session
from support.oracle import assert_matches
from support.random_graphs import random_graph
from tfhost.execute import Session
from tfhost.graph import Ref, parse_graph, serialize_graph
from tfhost.optimize import PassContext
from tfhost.optimize.passes import built_in
from tfhost.optimize.pipeline import simplify
from tfhost.optimize.rule_pass import Runs


def two_runs(session, outputs, feeds):
    session.run([], targets=["init"])
    return [*session.run(outputs, feeds), *session.run(outputs, feeds)]


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        # An output may be a small difference of numbers near one, or a mean of them.
        assert_matches(ours, theirs, 1e-4 / min(1, max(abs(theirs).max(), 1e-30)))


def optimize(host, graph, outputs, feeds, passes=None):
    options = {"outputs": [*outputs, "init"], "passes": passes, "verify": False}
    return parse_graph(serialize_graph(host.optimize(graph, inputs=feeds, **options).graph))


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_results_stay_the_same(host, first):
    before = after = 0
    for seed in range(first, first + 50):
        graph, outputs, feeds = random_graph(seed)
        result = optimize(host, graph, outputs, feeds)
        expected = two_runs(Session(graph), outputs, feeds)
        assert_same(two_runs(Session(result), outputs, feeds), expected)
        before, after = before + len(graph.nodes), after + len(result.nodes)
    assert after < 0.6 * before


def test_any_passes_in_any_order(host):
    for seed in range(200, 260):
        graph, outputs, feeds = random_graph(seed)
        passes = [each.name for each in random.Random(seed).sample(built_in(Runs.IN_OPTIMIZE), 6)]
        result = optimize(host, graph, outputs, feeds, passes)
        expected = two_runs(Session(graph), outputs, feeds)
        assert_same(two_runs(Session(result), outputs, feeds), expected)


def test_simplifying_for_a_session():
    for seed in range(260, 290):
        graph, outputs, feeds = random_graph(seed)
        refs = [tuple(map(Ref.parse, names)) for names in (outputs, feeds)]
        result = simplify(graph, PassContext(*refs, targets=("init",)))
        expected = two_runs(Session(graph), outputs, feeds)
        assert_same(two_runs(Session(result), outputs, feeds), expected)


def test_tensorflow_runs_the_results(host):
    for seed in range(300, 350):
        graph, outputs, feeds = random_graph(seed)
        fetches = ["{}:{}".format(*Ref.parse(name)) for name in outputs]
        fed = {"{}:{}".format(*Ref.parse(name)): value for name, value in feeds.items()}
        with tensorflow_session(optimize(host, graph, outputs, feeds)) as session:
            session.run("init")
            actual = [*session.run(fetches, fed), *session.run(fetches, fed)]
        assert_same(actual, two_runs(Session(graph), outputs, feeds))
