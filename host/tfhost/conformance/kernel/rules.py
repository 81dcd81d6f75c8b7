"""How a kernel plugin must behave, as far as that can be told from its ops' signatures.

A kernel may refuse any made-up input through its status.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tfhost.conformance.kernel.cases import Case
from tfhost.conformance.kernel.inputs import Inputs
from tfhost.conformance.lab import Steps
from tfhost.conformance.outcome import Mismatch, describe
from tfhost.conformance.process import expect_no_leak, in_threads
from tfhost.conformance.results import expect_close
from tfhost.conformance.subject import Subject
from tfhost.errors import OpError, UnimplementedError
from tfhost.graph import traits
from tfhost.graph.attrs import ShapeAttr
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape, format_shape, shapes_are_compatible
from tfhost.ops.core.inference import infer
from tfhost.ops.core.registry import find_op

MEMORY_SUMMARY = "outputs are written in full, and do not depend on other nodes or earlier runs"
TYPES_SUMMARY = "a stock op's kernel has type constraints, or takes or refuses every type"

_ALIGNMENT = 64
_MARGIN = 4096
_LARGE_BYTES = 60_000


class _Runner:
    """One node in a session of its own."""

    def __init__(self, subject: Subject, case: Case, *, native: bool = True) -> None:
        self.subject, self.case = subject, case
        self.sizes_tried: set[bool] = set()
        self.session = subject.environment.session(case.graph, native=native)
        self._fetches = [*case.outputs, *case.variables]
        self._fed = [node.output() for node in case.placeholders]

    def __call__(self, values: Sequence[Array]) -> list[Array]:
        feeds = dict(zip(self._fed, values, strict=True))
        outputs: list[Array] = self.session.run(self._fetches, feeds, [self.case.node.name])
        return outputs

    @cached_property
    def reference(self) -> _Runner:
        return _Runner(self.subject, self.case, native=False)

    def make(self, inputs: Inputs, seed: int = 0) -> list[Array]:
        return inputs.make(self.case.input_types, seed)


# It may return a doubt: something that is no fault, but that the author should know.
_Check = Callable[[_Runner, Inputs], str | None]


def _each_input(
    check: _Check,
    subject: Subject,
    applies: Callable[[Case], object] = lambda _: True,
    backwards: bool = False,
    unclaimed: bool = False,
) -> Steps[str]:
    step = -1 if backwards else 1
    cases = [c for c in subject.kernel_cases if c.is_unclaimed == unclaimed and applies(c)][::step]
    tried, accepted = set(), set()
    refusals: dict[str, str] = {}
    doubts: dict[str, str] = {}
    for case in cases:
        tried.add(case.node.op)
        yield str(case)
        run = _Runner(subject, case)
        with run.session:
            for inputs in case.inputs[::step]:
                yield f"{case} on {inputs}"
                try:
                    if doubt := check(run, inputs):
                        doubts.setdefault(case.node.op, f"{case} on {inputs} {doubt}")
                    else:
                        accepted.add(case.node.op)
                except OpError as error:
                    if inputs.given is not None:
                        raise Mismatch("the model's own node to run", describe(error)) from None
                    refusals.setdefault(case.node.op, str(error))
    if not tried:
        raise UnimplementedError("it applies to none of the plugin's ops")
    if not (refused := sorted(tried - accepted)):
        return f"but {'; '.join(list(doubts.values())[:3])}" if doubts else ""
    more = f" and {len(refused) - 1} more" if refused[1:] else ""
    reason = doubts.get(refused[0]) or refusals.get(refused[0])
    note = f"{refused[0]}{more} refused every input, so give --model ({reason})"
    if not accepted:
        raise UnimplementedError(note)
    return f"but {note}"


def _is_pure(case: Case) -> bool:
    """Any op that takes a resource is stateful, but a stock one has no state beside it."""
    return not case.signature.is_stateful or bool(case.variables and find_op(case.node.op))


def _expect_same(what: str, actual: Sequence[Array], expected: Sequence[Array]) -> None:
    for port, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
        expect_close(f"{what} {port}", found, wanted)


def _run_amid(run: _Runner, inputs: Inputs, garbage: int) -> list[Array]:
    """Each input is aligned, so that the kernel gets it without a copy, and lies amid `garbage`."""
    placed, blocks = run.make(inputs), {}
    for index, value in enumerate(placed):
        if value.dtype != object:
            block = np.full(value.nbytes + 2 * _MARGIN + _ALIGNMENT, garbage, np.uint8)
            start = _MARGIN + -block.ctypes.data % _ALIGNMENT
            placed[index] = block[start:][: value.nbytes].view(value.dtype).reshape(value.shape)
            placed[index][...] = value
            blocks[index] = block, block.copy()
    outputs = [np.array(output) for output in run(placed)]
    for index, (block, before) in blocks.items():
        if not np.array_equal(block, before):
            raise Mismatch(f"input {index} to stay as it was", "the kernel wrote to it")
    return outputs


def _is_repeatable(run: _Runner, inputs: Inputs) -> None:
    first = _run_amid(run, inputs, 0x5A)
    if _is_pure(run.case):
        what = "with other bytes around the inputs, a second run's output"
        _expect_same(what, _run_amid(run, inputs, 0xC3), first)


def _keeps_promised_shapes(run: _Runner, inputs: Inputs) -> None:
    graph = run.case.graph
    known: list[Shape] = list(inputs.shapes)
    no_batch: list[Shape] = [(None, *shape[1:]) if shape else shape for shape in inputs.shapes]
    promises = []
    for shapes in (known, no_batch, [None] * len(known)):
        nodes = dict(graph.nodes)
        for fed, shape in zip(run.case.placeholders, shapes, strict=True):
            nodes[fed.name] = replace(fed, attrs={**fed.attrs, "shape": ShapeAttr(shape)})
        promises.append(infer(replace(graph, nodes=nodes)))
    for ref, result in zip(run.case.outputs, run(run.make(inputs)), strict=False):
        for promised in (inferred[ref].shape for inferred in promises):
            if not shapes_are_compatible(result.shape, promised):
                expected = f"output {ref.port} to have the shape {format_shape(promised)}"
                raise Mismatch(expected, format_shape(result.shape))


def _matches_reference(run: _Runner, inputs: Inputs) -> str | None:
    is_special = inputs.values == "special"
    if is_special and run.case.node.op not in traits.UNARY:
        return None
    expected = run.reference(run.make(inputs))
    try:
        actual = run(run.make(inputs))
    except OpError as error:
        if inputs.given is not None:
            raise
        return f"is refused, although the stock op takes it ({error})"
    try:
        for port, (found, wanted) in enumerate(zip(actual, expected, strict=True)):
            # Close enough to tell a double that was computed as a float.
            tolerance = 1e-8 if wanted.dtype == np.float64 else None
            expect_close(f"output {port}", found, wanted, tolerance=tolerance)
    except Mismatch as mismatch:
        if not is_special:  # TensorFlow's own kernels differ on NaN, from one device to the next.
            raise
        return f"gives {mismatch.actual} for {mismatch.expected}"
    return None


def _has_reference(case: Case) -> bool:
    return _is_pure(case) and find_op(case.node.op) is not None


def _is_thread_safe(run: _Runner, inputs: Inputs) -> None:
    # The first small input that it takes, and the first large one.
    is_large = any(math.prod(shape) > 10_000 for shape in inputs.shapes)
    if is_large in run.sizes_tried or run.case.variables:  # Threads would share the variables.
        return
    values = [run.make(inputs, seed) for seed in range(4)]
    if inputs.given is not None:  # A race shows only between runs on different values.
        values[1::2] = [[np.flip(value).copy() for value in values[0]]] * 2
        try:
            run(values[1])
        except OpError:
            values = [values[0]] * 4
    expected = [run(each) for each in values]
    try:
        _expect_same("", run(values[0]), expected[0])
    except Mismatch:
        return  # Threads are not to blame.
    run.sizes_tried.add(is_large)

    def work(thread: int) -> None:
        for _ in range(40):
            _expect_same(
                "with other threads at work, output", run(values[thread]), expected[thread]
            )

    in_threads(len(values), work)


def _holds_no_memory(run: _Runner, inputs: Inputs) -> None:
    if run.sizes_tried:
        return
    values = run.make(inputs)
    sizes = [each.nbytes for each in (*values, *run(values)) if each.nbytes >= _LARGE_BYTES]
    if sizes:
        run.sizes_tried.add(True)
        expect_no_leak("a run", lambda: run([each.copy() for each in values]), min(sizes))


def _first_of_its_types() -> Callable[[Case], bool]:
    """For the slow rules, whose faults seldom depend on other attributes."""
    seen = set()

    def applies(case: Case) -> bool:
        key = case.node.op, frozenset(case.input_types), any(i.given for i in case.inputs)
        is_new = key not in seen
        seen.add(key)
        return is_new and (_is_pure(case) or bool(case.variables))

    return applies


def _slow_rule(check: _Check, subject: Subject) -> Steps[str]:
    return _each_input(check, subject, _first_of_its_types())


RULES: dict[str, tuple[str, Callable[[Subject], Steps[str]]]] = {
    "kernel-repeatable": (
        "inputs stay unchanged, are read within their bounds, and give the same outputs",
        partial(_each_input, _is_repeatable),
    ),
    "kernel-shapes": (
        "outputs have the shapes that were inferred",
        partial(_each_input, _keeps_promised_shapes),
    ),
    "kernel-same-results": (
        "stock ops agree with the reference kernels",
        partial(_each_input, _matches_reference, applies=_has_reference),
    ),
    "kernel-threads": ("threads can share one node", partial(_slow_rule, _is_thread_safe)),
    "kernel-no-leaks": ("a run leaves no tensor behind", partial(_slow_rule, _holds_no_memory)),
}


def check_unclaimed_types(subject: Subject) -> Steps[None]:
    """A kernel that forgets its type constraint takes every type of a stock op."""
    with suppress(UnimplementedError):  # It has the constraints, or it refuses the other types.
        yield from _each_input(_matches_reference, subject, _has_reference, unclaimed=True)


# By the name of each run, some elements of each output.
Outputs = dict[str, list[Array]]


def collect_outputs(subject: Subject, backwards: bool = False) -> Steps[Outputs]:
    collected: Outputs = {}

    def collect(run: _Runner, inputs: Inputs) -> None:
        if backwards and inputs is run.case.inputs[-1]:
            _create_siblings(run)
        index = next(n for n, case in enumerate(subject.kernel_cases) if case is run.case)
        flat = [output.ravel() for output in run(run.make(inputs))]
        collected[f"{index} {run.case} on {inputs}"] = [
            np.concatenate([each[:150], each[150:-150:97], each[150:][-150:]]) for each in flat
        ]

    yield from _each_input(collect, subject, _is_pure, backwards)
    return collected


def _create_siblings(run: _Runner) -> None:
    """Creates this node's kernel and then others of its op, which a global would mix up."""
    siblings = [case for case in run.subject.kernel_cases if case.node.op == run.case.node.op]
    siblings = [case for case in siblings if not case.is_unclaimed]
    others = [_Runner(run.subject, case) for case in siblings[-2:] if case is not run.case]
    for each in (run, *others):
        with suppress(OpError):
            each(each.make(each.case.inputs[-1]))


def compare_outputs(first: Outputs, second: Outputs) -> None:
    """They come from two processes, with other garbage in memory and the runs in reverse order."""
    for key in [*first, *second]:
        place = key.partition(" ")[2]
        if key not in first or key not in second:
            raise Mismatch(f"{place} to run or be refused, whatever ran before", "it did both")
        try:
            _expect_same("output", second[key], first[key])
        except Mismatch as mismatch:
            values = f"{mismatch.expected.rpartition(' = ')[2]} and {mismatch.actual}"
            raise Mismatch(f"two processes to agree on {place}", values) from None
