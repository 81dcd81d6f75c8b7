"""The graphs that a pass is given: the patterns that passes look for, and the user's model."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfhost.conformance.subject import Subject
from tfhost.environment import Environment
from tfhost.errors import Error, InvalidArgumentError, OpError
from tfhost.execute.input_files import read_inputs
from tfhost.execute.model import Signature
from tfhost.graph import Graph, Node, Ref, dtypes, make_constant, make_node
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import Array
from tfhost.graph.interface import choose_signature, signature_for
from tfhost.graph.model import ModelDef
from tfhost.optimize.boundary import context_of
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.verify import samples as seeded

FLOAT = dtypes.as_dtype(np.float32)
EFFECT = "check/effect"


@dataclass(frozen=True)
class Sample:
    name: str
    model: ModelDef
    feeds: Mapping[Ref, Any]
    fetches: tuple[Ref, ...]
    # Whether its inputs are the user's business, and so must not be scaled.
    is_users: bool = False
    # False for one that has a single purpose, and whose variations would be slow or unsound.
    is_varied: bool = True
    # A share of the largest result, in place of the default one.
    tolerance: float | None = None
    # Whether the pass gets each constant in the other of TensorProto's two encodings.
    other_encoding: bool = False

    @property
    def graph(self) -> Graph:
        return self.model.graph

    @property
    def context(self) -> PassContext:
        needed = context_of(replace(self.model, signatures={}), self.feeds, ())
        return replace(needed, fetches=self.fetches)

    def with_graph(self, graph: Graph) -> Sample:
        return replace(self, model=replace(self.model, graph=graph))

    def run(self, environment: Environment, *, native: bool = False) -> list[list[Array]]:
        """The fetches for the feeds, and for larger ones that reach where activations saturate."""
        runs = [self.feeds]
        if not self.is_users:
            runs.append({r: np.asarray(v * 4, v.dtype) for r, v in self.feeds.items()})
        model = environment.open_model(self.model, native=native)
        with model.session:
            return [model.run(self.fetches, feeds) for feeds in runs]


def user_sample(subject: Subject) -> Sample | None:
    """Without inputs of the user's, it has the first seeded ones that the model takes."""
    if subject.model is None:
        return None
    uri, inputs, outputs, signature, tags = subject.model
    environment = subject.environment
    model = environment.read_model(uri, tags)
    values, signature, _ = read_inputs(environment.router, inputs, model, outputs, signature)
    chosen = choose_signature(model, outputs, signature, values)
    fetches = tuple(info.ref for info in chosen.outputs.values())
    if not (inputs or chosen.inputs):
        chosen = signature_for(model.graph, fetches)
    if unknown := values.keys() - chosen.inputs.keys():
        raise InvalidArgumentError(f"{inputs}: the model has no input {min(unknown)!r}")

    def with_values(values: Mapping[str, Any]) -> Sample:
        values = {**chosen.defaults, **values}
        feeds = {chosen.inputs[key].ref: value for key, value in values.items()}
        return Sample(uri, model, feeds, fetches, is_users=True)

    opened = environment.open_model(model, native=False)
    with opened.session:
        call = Signature(opened, chosen)
        if inputs:
            call(**values)
            return with_values(values)
        likely = seeded.with_likely_shapes(model.graph, call.inputs)
        refusal: Error = InvalidArgumentError("its inputs are too large")
        for shapes, seed in itertools.product(seeded.shape_guesses(likely), (0, 1)):
            try:
                call(**(values := seeded.sample(likely, shapes, seed)))
                return with_values(values)
            except OpError as error:
                refusal = error
    raise InvalidArgumentError(f"{uri} does not run on seeded inputs; give --inputs ({refusal})")


# In a formula, a name in lower case is fed and one in upper case is a constant.
_SHAPES = {
    **dict.fromkeys(["input", "x", "y", "z", "W", "V"], (4, 4)),
    **dict.fromkeys(["right", "B", "C"], (4,)),
    "image": (2, 6, 6, 3),
    "F": (3, 3, 3, 4),
    "D": (3, 3, 3, 1),
}
_WINDOW = "strides=[1, 1, 1, 1], padding='SAME'"
_CONVOLUTION = f"Conv2D(image, F, {_WINDOW})"
_ACTIVATIONS = ["Relu", "Relu6", "LeakyRelu", "Elu", "Tanh", "Sigmoid"]
_OTHERS = ["Identity", "Neg", "Abs", "Square", "Sqrt", "Rsqrt", "Exp", "Log", "Softmax"]
_UNARY = [*_ACTIVATIONS, *_OTHERS, "Reciprocal"]
_BINARY = ["AddV2", "Add", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "MatMul"]

_FORMULAS = [
    "Softmax(MatMul(StopGradient(CheckNumerics(Relu(BiasAdd(MatMul(input, W), B)),"
    " message='m')), V))",
    f"Identity(MaxPool(Relu6(BiasAdd({_CONVOLUTION}, B)), ksize=[1, 2, 2, 1], {_WINDOW}))",
    "Mul(Tanh(Maximum(Add(RealDiv(Mul((s := AddV2(x, right)), Sub(x, right)), 2.0), x),"
    " right)), s)",
    *(f"{op}({add}(MatMul(x, W), B))" for op in _ACTIVATIONS for add in ("BiasAdd", "AddV2")),
    f"Relu(BiasAdd({_CONVOLUTION}, B))",
    f"Relu(FusedBatchNormV3({_CONVOLUTION}, B, C, B, [1.0, 2.0, 3.0, 4.0],"
    " U='float32', is_training=False))",
    f"AddV2(Mul({_CONVOLUTION}, B), C)",
    f"Relu6(BiasAdd(DepthwiseConv2dNative(image, D, {_WINDOW}), [1.0, 2.0, 3.0]))",
    "Conv2D(Pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]]), F,"
    " strides=[1, 1, 1, 1], padding='VALID')",
    # GELU, hard swish, Mish, a leaky ReLU, layer and RMS normalization, and attention.
    "Mul(Mul(0.5, x), AddV2(1.0, Erf(RealDiv(x, 1.4142135))))",
    "Mul(Mul(0.5, x), AddV2(1.0, Tanh(Mul(0.7978846, AddV2(x, Mul(0.044715, Pow(x, 3.0)))))))",
    "Mul(x, Mul(Relu6(AddV2(x, 3.0)), 0.16666667))",
    "Mul(x, Tanh(Softplus(x)))",
    "Maximum(x, Mul(x, 0.2))",
    "Mul((c := Sub(x, Mean(x, [1], keep_dims=True))),"
    " Rsqrt(AddV2(Mean(Square(c), [1], keep_dims=True), 0.001)))",
    "Mul(Mul(x, Rsqrt(AddV2(Mean(Square(x), [1], keep_dims=True), 0.001))), B)",
    "MatMul(Softmax(Mul(MatMul(x, y, transpose_b=True), 0.5)), z)",
    # What can be simplified, and what only looks so.
    *(f"Tanh({op}(x, {n}))" for op in (*_BINARY[:-1], "Pow") for n in (0.0, 1.0, 2.0)),
    *(f"Tanh({op}({n}, x))" for op in _BINARY[:-1] for n in (0.0, 1.0)),
    *(f"Tanh({op}(x, x))" for op in _BINARY),
    *(f"Mul(x, {op}(2.0, B))" for op in _BINARY[:-1]),
    "Minimum(Maximum(x, 0.0), 6.0)",
    "Tanh(Transpose(Transpose(x, [1, 0]), [1, 0]))",
    "Tanh(Transpose(Transpose(image, [0, 3, 1, 2]), [0, 2, 3, 1]))",
    "Tanh(Transpose(Transpose(image, [0, 3, 1, 2]), [0, 3, 1, 2]))",
    "MatMul(Transpose(x, [1, 0]), Transpose(y, [1, 0]))",
    "Tanh(Reshape(Reshape(x, [16]), [2, 8]))",
    "Tanh(Cast(Cast(x, SrcT='float32', DstT='int32'), SrcT='int32', DstT='float32'))",
    "Tanh(Cast(x, SrcT='float32', DstT='float32'))",
    "Tanh(Identity(Identity(Identity(x))))",
    "AddV2(Tanh(x), Tanh(x))",
    "AddV2(Sub(x, y), Mul(Sub(y, x), z))",
    "AddV2(MatMul(x, y), MatMul(x, y, transpose_a=True))",
    "AddV2(Mul(x, W), Mul(x, V))",
    "AddV2(Mul(x, 1.5), Mul(y, 1.5))",
    # Any two ops in a row.
    *(f"{outer}({inner}(x))" for outer in _UNARY for inner in _UNARY),
    *(f"{outer}({inner}(x, y))" for outer in _UNARY for inner in _BINARY),
    *(f"{outer}({inner}(x, 1.5))" for outer in _UNARY for inner in _BINARY[:-1]),
    *(
        f"{outer}({inner}(x), {n})"
        for outer in _BINARY[:-1]
        for inner in _UNARY
        for n in ("x", 1.5)
    ),
    *(f"{outer}({inner}(x, y), z)" for outer in _BINARY for inner in _BINARY),
    *(f"{outer}({inner}(x, 1.5), 2.5)" for outer in _BINARY[:-1] for inner in _BINARY[:-1]),
]


def built_in_samples() -> Iterator[Sample]:
    yield from map(_of_formula, _FORMULAS)
    yield _dataflow_loop()
    yield _with_dead_nodes()
    chain = "Tanh(AddV2(Mul(Identity(" * 40 + "x" + "), 1.5), y))" * 40
    yield replace(_of_formula(chain), name="a chain of 240 nodes", is_varied=False)
    # This is x, unless the two draws are merged into one.
    draw = "RandomUniform([4, 4], T='int32', dtype='float32')"
    formula = f"Mul(x, Sign(Max(Abs(Sub({draw}, {draw})), [0, 1])))"
    yield replace(_of_formula(formula), is_varied=False)


def _of_formula(formula: str) -> Sample:
    nodes: dict[str, Node] = {}
    feeds: dict[Ref, Array] = {}
    named: dict[str, str] = {}

    def add(tree: ast.expr, name: str = "") -> str:
        match tree:
            case ast.NamedExpr():
                return named.setdefault(tree.target.id, add(tree.value))
            case ast.Name(id=name) if name in named or name in nodes:
                return named.get(name, name)
            case ast.Name(id=name):
                random = np.random.default_rng(list(name.encode()))
                value = random.normal(size=_SHAPES[name]).astype(np.float32)
                if name.isupper():
                    node = make_constant(name, value)
                else:
                    feeds[Ref(name)] = value
                    node = make_node("Placeholder", name, dtype=FLOAT, shape=value.shape)
            case ast.Call(func=ast.Name(id=op)):
                inputs = [add(argument) for argument in tree.args]
                attrs = {str(each.arg): ast.literal_eval(each.value) for each in tree.keywords}
                node = typed_node(op, name or f"{op.lower()}_{len(nodes)}", inputs, **attrs)
            case _:
                value = np.array(ast.literal_eval(tree))
                value = value.astype(np.float32 if value.dtype.kind == "f" else np.int32)
                node = make_constant(f"constant_{len(nodes)}", value)
        nodes[node.name] = node
        return node.name

    output = add(ast.parse(formula, mode="eval").body, "output")
    return Sample(formula, ModelDef(Graph(nodes)), feeds, (Ref(output),))


def typed_node(op: str, name: str, inputs: Sequence[str | Ref], **attrs: Any) -> Node:
    signature = find_signature(op)
    assert signature
    if "T" in signature.attrs:
        attrs.setdefault("T", FLOAT)
    return make_node(op, name, inputs, **attrs)


def effect_nodes() -> list[Node]:
    """A zero, and an assignment named `EFFECT` that only a control input can reach."""
    zero = make_constant("check/zero", np.float32(0))
    variable = make_node("VarHandleOp", "check/variable", dtype=FLOAT, shape=(), shared_name="v")
    effect = make_node("AssignVariableOp", EFFECT, [variable.name, zero.name], dtype=FLOAT)
    return [zero, variable, effect]


def _with_dead_nodes() -> Sample:
    """Only the Exp may go: y is fed, and the output waits for the assignment."""
    sample = _of_formula("AddV2(x, Exp(y))")
    unused = [node for node in sample.graph.nodes.values() if node.name != "output"]
    output = typed_node("Cos", "output", ["x"], controls=[EFFECT])
    graph = Graph.of([*unused, *effect_nodes(), output])
    return replace(sample.with_graph(graph), name="a graph with unused nodes", is_varied=False)


def _dataflow_loop() -> Sample:
    """TensorFlow turns each loop into such a cycle before a pass sees it."""
    nodes = [
        make_node("Placeholder", "x", dtype=FLOAT, shape=()),
        typed_node("Enter", "enter", ["x"], frame_name="loop"),
        typed_node("Merge", "merge", ["enter", "next"], N=2),
        make_constant("limit", np.float32(20), controls=["merge"]),
        typed_node("Less", "less", ["merge", "limit"]),
        typed_node("LoopCond", "condition", ["less"]),
        typed_node("Switch", "switch", ["merge", "condition"]),
        typed_node("Identity", "body", ["switch:1"]),
        make_constant("scale", np.float32(1.5), controls=["body"]),
        make_constant("step", np.float32(3), controls=["body"]),
        typed_node("Mul", "scaled", ["body", "scale"]),
        typed_node("Tanh", "bounded", ["scaled"]),
        typed_node("AddV2", "sum", ["body", "bounded"]),
        typed_node("AddV2", "stepped", ["sum", "step"]),
        typed_node("NextIteration", "next", ["stepped"]),
        typed_node("Exit", "output", ["switch"]),
    ]
    feeds = {Ref("x"): np.array(0.25, np.float32)}
    return Sample("a loop of Merge and Switch", ModelDef(Graph.of(nodes)), feeds, (Ref("output"),))
