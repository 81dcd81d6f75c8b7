"""Recognises the gates of LSTM and GRU cells, in a loop or unrolled."""

from __future__ import annotations

from typing import NamedTuple

from tfhost.graph import Node, Ref, traits
from tfhost.ops.fused.cells import GRU_CELL, LSTM_CELL, LSTM_STEP
from tfhost.ops.fused.host import DENSE
from tfhost.optimize.fusions.slices import single_range
from tfhost.optimize.fusions.terms import inputs_of, is_float, plus_scalar, scalar
from tfhost.rewrite import Replacement, Site, op, rule


class _Gate(NamedTuple):
    """One of the equal parts into which the columns of a matrix are cut."""

    matrix: Ref
    position: int


def _gate(site: Site, ref: Ref, count: int, state: Ref) -> _Gate | None:
    node, shape = site.producer(ref), site.static(state).shape
    if node is None or shape is None or len(shape) != 2 or not (units := shape[1]):
        return None
    start: int | None = None
    if node.op == "Split":
        start = ref.port * units
    elif node.op == "SplitV":
        before = [site.static(node.output(port)).dim(-1) for port in range(ref.port)]
        start = ref.port * units if set(before) <= {units} else None
    elif (cut := single_range(site, node)) and cut.axis == 1:
        start = slice(cut.begin, cut.end).indices(count * units)[0]
    if start is None or start % units or (site.static(ref).shape or ())[1:] != (units,):
        return None
    matrix = node.inputs[node.op == "Split"]
    is_whole = (site.static(matrix).shape or ())[1:] == (count * units,)
    return _Gate(matrix, start // units) if is_whole else None


@rule(
    op(
        traits.ADD,
        op("Mul", op("Sigmoid", "forget"), "c"),
        op("Mul", op("Sigmoid", "entry"), op("Tanh", "candidate")),
    )
)
def lstm_state(site: Site, forget: Ref, c: Ref, entry: Ref, candidate: Ref) -> Replacement:
    """The new node computes the cell's output too, for `lstm_output` to find."""
    forget, bias = plus_scalar(site, forget)
    gates = [gate for ref in (entry, forget, candidate) if (gate := _gate(site, ref, 4, c))]
    order = [gate.position for gate in gates]
    if not is_float(site.root) or len(set(order)) < 3 or len({gate.matrix for gate in gates}) > 1:
        return None
    order += {0, 1, 2, 3}.difference(order)
    return Ref(site.emit(LSTM_CELL, [gates[0].matrix, c], order=order, forget_bias=bias).node, 1)


@rule(op("Mul", op("Sigmoid", "output"), op("Tanh", "c")))
def lstm_output(site: Site, output: Ref, c: Ref) -> Replacement:
    # A state that is fetched keeps its name, as an Identity.
    (c,) = inputs_of(site, c, "Identity") or (c,)
    cell = site.producer(c)
    if cell is None or cell.op != LSTM_CELL or c.port != 1:
        return None
    is_its_gate = _gate(site, output, 4, c) == (cell.inputs[0], cell.attrs["order"][3])
    return cell.output() if is_its_gate else None


@rule(op(LSTM_CELL, op(DENSE, "h", "of_input", name="layer"), "c"))
def lstm_step(site: Site, h: Ref, of_input: Ref, layer: Node, c: Ref) -> Replacement:
    attrs = layer.attrs
    if attrs["transpose"] or attrs["activation"] != "Identity" or attrs["weights"].ndim != 2:
        return None
    weights = {name: attrs[name] for name in ("weights", "scale", "bias")}
    return site.staged[site.emit(LSTM_STEP, [h, of_input, c], **weights, **site.root.attrs).node]


_UPDATE = op("Sigmoid", op(traits.ADD, "x0", "s0"), name="update", shared=True)
_RESET = op("Sigmoid", op(traits.ADD, "x1", "s1"))
_CANDIDATE = op("Tanh", op(traits.ADD, "x2", op("Mul", _RESET, "s2")))


@rule(op(traits.ADD, op("Mul", _UPDATE, "h"), op("Mul", op("Sub", "one", "kept"), _CANDIDATE)))
def gru(site: Site, h: Ref, update: Node, one: Ref, kept: Ref, **parts: Ref) -> Replacement:
    """The default of Keras, cuDNN and PyTorch, which applies the reset gate after the product."""
    if not is_float(site.root) or scalar(site, one) != 1 or kept != update.output():
        return None
    matrices = []
    for side in "xs":
        gates = [_gate(site, parts[f"{side}{position}"], 3, h) for position in range(3)]
        if not gates[0] or gates != [(gates[0].matrix, position) for position in range(3)]:
            return None
        matrices.append(gates[0].matrix)
    return site.emit(GRU_CELL, [*matrices, h])
