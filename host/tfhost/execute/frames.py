"""TF1's dataflow control flow, run in a fixed order.

A branch that is not taken carries `DEAD`, and its readers are skipped. The nodes between a loop's
Enter and Exit nodes form a frame: a plan of its own, run once for each iteration by one operation
of the enclosing frame.
"""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from tfhost.errors import InvalidArgumentError, ResourceExhaustedError
from tfhost.execute.plan import Operation, Plan, Port
from tfhost.execute.schedule import Step
from tfhost.graph import Node, Ref, traits
from tfhost.ops.core.cancellation import current
from tfhost.ops.core.context import Value
from tfhost.ops.state.control_flow import DEAD, endless_loop_error

MAX_NESTING = 64

Frame = tuple[str, ...]


def _finished(name: str) -> Ref:
    return Ref(name, Port.FINISHED)


def with_deadness(operation: Operation, controls: Iterable[str]) -> Operation:
    """The operation, skipped when an input or one of these control inputs is dead."""
    node, kernel, inputs, outputs, *_ = operation
    count = len(inputs)
    all_dead = (DEAD,) * (len(outputs) + 1)

    def run(*values: Value) -> Sequence[Value]:
        for value in values:
            if value is DEAD:
                return all_dead
        return (*kernel(*values[:count]), True)

    def run_merge(*values: Value) -> Sequence[Value]:
        results = kernel(*values[:count])
        return all_dead if results[0] is DEAD else (*results, True)

    def run_always(*_: Value) -> Sequence[Value]:
        return (True,)

    chosen = (
        run_merge if node.op in traits.MERGE else run_always if node.op == "ControlTrigger" else run
    )
    reads = (*inputs, *map(_finished, controls))
    return operation._replace(run=chosen, inputs=reads, outputs=(*outputs, _finished(node.name)))


def fold_loops(operations: Sequence[Step], fetches: Collection[Ref]) -> list[Step]:
    """The operations of the outermost frame, with each loop as one of them."""
    members, frame_of = _assign_frames(operations)
    for ref in fetches:
        if frame_of.get(ref):
            raise InvalidArgumentError(f"{str(ref)!r} is inside a loop, and cannot be fetched")
    entries = defaultdict(list)
    for operation in operations:
        if operation.node.op in traits.ENTER:
            entries[frame_of[operation.outputs[0]]].append(operation)
    for frame in sorted(entries, key=len, reverse=True):
        # Every node inside a loop may be dead, so the planner made each an Operation.
        body = [step for step in _in_order(members[frame]) if isinstance(step, Operation)]
        members[frame[:-1]].append(_loop(entries[frame], body))
    return _in_order(members[()])


def _assign_frames(
    operations: Sequence[Step],
) -> tuple[dict[Frame, list[Step]], dict[Ref, Frame]]:
    """An Enter runs outside its loop and an Exit inside; their outputs lie on the other side."""
    members: dict[Frame, list[Step]] = defaultdict(list)
    frame_of: dict[Ref, Frame] = {}
    back_edges = _outputs_of(operations, traits.NEXT_ITERATION)
    for operation in operations:
        node = operation.node
        frames = {frame_of.get(ref, ()) for ref in operation.inputs if ref not in back_edges}
        if len(frames) > 1:
            raise InvalidArgumentError(f"{node} has inputs from both inside and outside a loop")
        frame = frames.pop() if frames else ()
        members[frame].append(operation)
        if node.op in traits.ENTER:
            frame = (*frame, node.attrs["frame_name"])
            if len(frame) > MAX_NESTING:
                raise ResourceExhaustedError(f"loops are nested more than {MAX_NESTING} deep")
        elif node.op in traits.EXIT | traits.NEXT_ITERATION and not frame:
            raise InvalidArgumentError(f"{node} is not inside a loop")
        elif node.op in traits.EXIT:
            frame = frame[:-1]
        frame_of.update(dict.fromkeys(operation.outputs, frame))
    for step in operations:
        for ref in back_edges.keys() & step.inputs:
            if step.node.op not in traits.MERGE or frame_of[ref] != frame_of[step.outputs[0]]:
                raise InvalidArgumentError(
                    f"{step.node} reads {ref.node!r}, but is not its loop's Merge"
                )
    return members, frame_of


def _outputs_of(operations: Iterable[Step], ops: Collection[str]) -> dict[Ref, None]:
    return {ref: None for each in operations if each.node.op in ops for ref in each.outputs}


def _in_order(operations: Sequence[Step]) -> list[Step]:
    """Sorted again, since a loop as a whole comes after all of its inputs."""
    back_edges = _outputs_of(operations, traits.NEXT_ITERATION)
    source = {ref: index for index, each in enumerate(operations) for ref in each.outputs}
    source_of_node = {step.node.name: index for index, step in enumerate(operations)}
    source_of_node.update({ref.node: index for ref, index in source.items()})
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for index, step in enumerate(operations):
        needs = [source[ref] for ref in step.inputs if ref in source and ref not in back_edges]
        needs += [source_of_node[name] for name in step.node.controls if name in source_of_node]
        sorter.add(index, *needs)
    try:
        return [operations[index] for index in sorter.static_order()]
    except graphlib.CycleError as error:
        node = operations[error.args[1][0]].node
        raise InvalidArgumentError(f"a loop depends on its own result, through {node}") from None


def _loop(entries: Sequence[Step], body: Sequence[Operation]) -> Operation:
    entering = [ref for entry in entries for ref in entry.outputs]
    is_constant = [entry.node.attrs["is_constant"] for entry in entries for _ in entry.outputs]
    carried = [each.outputs[0] for each in body if each.node.op in traits.NEXT_ITERATION]
    leaving = list(_outputs_of(body, traits.EXIT))
    previous = {ref: Ref(ref.node, Port.PREVIOUS) for ref in carried}
    renamed = [each._replace(inputs=[previous.get(r, r) for r in each.inputs]) for each in body]
    plan = Plan(renamed, {}, [*entering, *previous.values()], [*carried, *leaving])
    count = len(carried)

    def run(*entered: Value) -> Sequence[Value]:
        results: list[Value] = [DEAD] * len(leaving)
        invariant = [v if stays else DEAD for v, stays in zip(entered, is_constant, strict=True)]
        values = [*entered, *[DEAD] * count]
        for _ in range(current.limits.max_iterations + 1):
            outputs = plan(*values)
            for index, value in enumerate(outputs[count:]):
                if value is not DEAD:
                    results[index] = value
            if all(value is DEAD for value in outputs[:count]):
                return results
            values = invariant + outputs[:count]
        raise endless_loop_error()

    return Operation(Node(entries[0].node.attrs["frame_name"], "loop"), run, entering, leaving)
