"""How a graph plugin must behave: it returns a graph, with the same interface and results."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tfhost.conformance.graph.samples import EFFECT
from tfhost.conformance.graph.trials import Trial
from tfhost.conformance.graph.variations import BALLAST_BYTES, with_ballast
from tfhost.conformance.lab import Steps
from tfhost.conformance.outcome import Mismatch, describe, expect
from tfhost.conformance.process import expect_no_leak
from tfhost.conformance.results import expect_close
from tfhost.conformance.subject import Subject
from tfhost.errors import Error, OpError, UnimplementedError
from tfhost.graph import Graph, Ref
from tfhost.graph.catalog import find_signature
from tfhost.graph.traversal import op_names, topological_order
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.verify.validation import check_result


def _for_each(check: Callable[[Subject, Trial], None], subject: Subject) -> Steps[str]:
    changed = []
    for step in subject.pass_trials:
        if isinstance(step, str):
            yield step
        else:
            check(subject, step)
            changed.append(step.sample)
    if subject.model and not any(sample.is_users for sample in changed):
        return f"but the pass does not change {subject.model.uri}"
    return "" if changed else "but the pass changes no sample; give --model with one that it does"


def _is_valid(_: Subject, trial: Trial) -> None:
    check_result(trial.sample.graph, trial.result, PassContext(()))
    expect("the graph's producer version", trial.result.producer, trial.sample.graph.producer)


def _valid_and_freed(subject: Subject) -> Steps[str]:
    note = yield from _for_each(_is_valid, subject)
    changed = (step.sample for step in subject.pass_trials if isinstance(step, Trial))
    if sample := next((each for each in changed if not each.is_users), None):
        sample = with_ballast(sample)
        yield sample.name
        run = partial(subject.pass_trials.plugin.run, sample.graph, sample.context)
        expect_no_leak("the pass", run, BALLAST_BYTES)
    return note


def _preserves_nodes(_: Subject, trial: Trial) -> None:
    sample, after = trial
    before = sample.graph
    if lost := sorted(sample.context.preserved - after.nodes.keys()):
        raise Mismatch(f"{', '.join(lost)} still there", "gone")
    for name, old in before.nodes.items():
        new = after.nodes.get(name)
        if new and old.op == new.op == "Const" and name in sample.context.preserved:
            kept = new.device, new.extra
            expect(f"the device and other fields of {name}", kept, (old.device, old.extra))
    for fetch in sample.fetches if EFFECT in before.nodes else ():
        if _runs_effect(before, fetch) and not _runs_effect(after, fetch):
            raise Mismatch(f"{fetch} still to wait for the assignment", "the control input is gone")


def _runs_effect(graph: Graph, fetch: Ref) -> bool:
    return any(node.name == EFFECT for node in topological_order(graph.nodes, [fetch.node]))


def _gives_same_results(subject: Subject, trial: Trial) -> None:
    sample, result = trial
    environment = subject.environment
    try:
        expected = sample.run(environment)
    except OpError:
        if sample.is_users and subject.model and sample.name == subject.model.uri:
            raise
        return  # A variation that makes no sense.
    for op in sorted(op_names(result) - op_names(sample.graph) - result.functions.keys()):
        if environment.can_run(op):
            continue
        if op.startswith("_") or find_signature(op):
            raise UnimplementedError(f"the pass writes {op}, for which tfhost has no kernel")
        raise Mismatch(f"a kernel for {op}, in the plugin or under --plugin-dir", "there is none")
    try:
        actual = sample.with_graph(result).run(environment, native=True)
    except Error as error:
        raise Mismatch("the result to run", describe(error)) from None
    for wanted, found in zip(expected, actual, strict=True):
        for ref, one, other in zip(sample.fetches, found, wanted, strict=True):
            # A pass may simplify Exp(Log(x)) to x, which is defined in more places.
            expect_close(str(ref), one, other, tolerance=sample.tolerance, only_finite=True)


RULES: dict[str, tuple[str, Callable[[Subject], Steps[str]]]] = {
    "graph-valid": ("the result is a well-formed graph, and is freed", _valid_and_freed),
    "graph-preserves-nodes": (
        "fed and fetched nodes, and control inputs, are still there",
        partial(_for_each, _preserves_nodes),
    ),
    "graph-same-results": (
        "the result computes what the original does",
        partial(_for_each, _gives_same_results),
    ),
}
