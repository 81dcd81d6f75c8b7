"""Seeded random graphs, dense in the patterns that passes look for and in near misses of them."""

import random
from typing import NamedTuple

import numpy as np

from support.builder import Builder
from tfhost.graph import Ref

_MAX_ELEMENTS = 600


class Tensor(NamedTuple):
    ref: Ref
    shape: tuple


def random_graph(seed):
    """A graph, its outputs and its feeds. It updates the variable that the node "init" sets."""
    dice, b = random.Random(seed), Builder()
    numbers = np.random.default_rng(seed)
    counter = b.variable("counter")
    b.AssignVariableOp(counter, 0.0, name="init")
    feeds, pool = {}, []
    for name, shape in (("image", (2, 5, 4, 3)), ("table", (3, 3))):
        declared = dice.choice([shape, (None, *shape[1:]), (None,) * len(shape), None])
        pool.append(Tensor(b.input(name, declared), shape))
        feeds[name] = numbers.standard_normal(shape, np.float32)
    feeds["flag"] = np.array(dice.random() < 0.5)
    scope = _Scope(b, dice, numbers, pool, flag=b.input("flag", (), "bool"), counter=counter)
    for _ in range(dice.randint(6, 24)):
        scope.grow()

    for tensor in dice.sample(pool[2:], dice.choice([0, 0, 1, 2])):
        if b.nodes[tensor.ref.node].op not in ("Merge", "Exit", "ReadVariableOp"):
            feeds[str(tensor.ref)] = numbers.standard_normal(tensor.shape, np.float32)
    last = b.Identity(pool[-1].ref, name="last", controls=scope.effects)
    outputs = {last, *(tensor.ref for tensor in dice.sample(pool, 3))}
    return b.graph(), sorted(map(str, outputs)), feeds


class _Scope:
    """The top of a graph, a function's body, or a TF1 branch or loop, which has a `pivot`."""

    def __init__(self, b, dice, numbers, pool, *, flag=None, counter=None, pivot=None, depth=0):
        self.b, self.dice, self.numbers, self.pool = b, dice, numbers, pool
        self.flag, self.counter, self.pivot, self.depth = flag, counter, pivot, depth
        self.effects = []

    def grow(self):
        moves = [self.unary, self.binary, self.binary, self.with_constant, self.with_constant]
        moves += [self.transpose, self.reshape, self.layer, self.layer, self.repeat]
        moves += [self.from_constants, self.from_shape, self.select, self.waiting]
        if self.depth < 2:
            moves += [
                self.tf1_cond,
                self.tf1_loop,
                self.call,
                self.functional_if,
                self.functional_while,
            ]
        if self.counter:
            moves += [self.count]
        x = self.pool[-1] if self.dice.random() < 0.7 else self.dice.choice(self.pool)
        result = self.dice.choice(moves)(x)
        self.pool.append(result if result and np.prod(result.shape) <= _MAX_ELEMENTS else x)

    def const(self, value):
        return self.b.const(value, controls=[self.pivot] if self.pivot else [])

    def ints(self, value):
        return self.const(np.array(value, np.int32))

    def floats(self, shape, low=-1.0, high=1.0):
        special = self.dice.choice([0, 1, None, None, None]) if low < 0 else None
        values = self.numbers.uniform(low, high, shape) if special is None else special
        return self.const(np.full(shape, values, np.float32))

    def broadcastable(self, shape):
        shape = [self.dice.choice([1, size]) for size in shape]
        if self.dice.random() < 0.15:
            return (self.dice.choice([1, 2]), *shape)[-5:]
        return tuple(shape[self.dice.randint(0, len(shape)) :])

    def unary(self, x):
        ops = ["Neg", "Abs", "Relu", "Relu6", "Tanh", "Identity", "StopGradient", "Snapshot"]
        op, ref = self.dice.choice([*ops, "ZerosLike", "OnesLike", "Sigmoid"]), x.ref
        for _ in range(self.dice.randint(1, 2)):
            ref = getattr(self.b, op)(ref)
        if self.dice.random() < 0.1:
            ref = self.b.CheckNumerics(ref, message="checked")
        return Tensor(ref, x.shape)

    def binary(self, x):
        other = self.dice.choice([y for y in self.pool if y.shape == x.shape])
        op = self.dice.choice(["AddV2", "Sub", "Mul", "Maximum"])
        return Tensor(getattr(self.b, op)(x.ref, self.b.Neg(self.b.Tanh(other.ref))), x.shape)

    def with_constant(self, x):
        shape = self.broadcastable(x.shape)
        op = self.dice.choice(["AddV2", "Add", "Sub", "Mul", "Mul", "RealDiv"])
        operands = [x.ref, self.floats(shape, 0.5, 2) if op == "RealDiv" else self.floats(shape)]
        if op != "RealDiv":
            self.dice.shuffle(operands)
        return Tensor(getattr(self.b, op)(*operands), np.broadcast_shapes(x.shape, shape))

    def transpose(self, x):
        for _ in range(self.dice.randint(1, 3)):
            axes = self.dice.sample(range(len(x.shape)), len(x.shape))
            x = Tensor(self.b.Transpose(x.ref, self.ints(axes)), tuple(x.shape[i] for i in axes))
            if self.dice.random() < 0.3:
                x = Tensor(self.b.Relu(x.ref), x.shape)
        return x

    def reshape(self, x):
        size, axis = int(np.prod(x.shape)), self.dice.randint(0, len(x.shape))
        wider = self.b.ExpandDims(x.ref, self.ints(axis))
        if self.dice.random() < 0.4:
            return Tensor(self.b.Squeeze(wider, squeeze_dims=[axis]), x.shape)
        first = self.dice.choice([n for n in range(1, size + 1) if size % n == 0])
        shape = self.dice.choice([x.shape, (first, size // first), x.shape[::-1]])
        target = [-1, *shape[1:]] if shape and self.dice.random() < 0.5 else shape
        return Tensor(self.b.Reshape(wider, self.ints(target)), tuple(shape))

    def layer(self, x):
        y = {2: self.dense, 4: self.convolution}.get(len(x.shape), lambda x: None)(x)
        for _ in range(self.dice.randint(0, 3) if y else 0):
            self.pool += [y] * (self.dice.random() < 0.2)
            channels = y.shape[-1:]
            kind = self.dice.choice(["BiasAdd", "Mul", "AddV2", "Sub", "fused", "any"])
            if kind == "fused" and len(y.shape) == 4:
                vectors = [self.floats(channels) for _ in range(3)] + [
                    self.floats(channels, 0.5, 2)
                ]
                y = Tensor(self.b.FusedBatchNormV3(y.ref, *vectors, is_training=False), y.shape)
            elif kind in ("fused", "any"):
                y = self.with_constant(y)
            else:
                y = Tensor(getattr(self.b, kind)(y.ref, self.floats(channels)), y.shape)
        return y

    def dense(self, x):
        width, transposed = self.dice.choice([1, x.shape[0], 4]), self.dice.random() < 0.5
        weights = self.floats((x.shape[1], width)[:: -1 if transposed else 1])
        return Tensor(self.b.MatMul(x.ref, weights, transpose_b=transposed), (x.shape[0], width))

    def convolution(self, x):
        ref, shape = x.ref, np.array(x.shape)
        if self.dice.random() < 0.6:
            amounts = np.array([[0, 0], *self.numbers.integers(0, 3, (2, 2)), [0, 0]])
            amounts[3, 0] = self.dice.random() < 0.1
            ref, shape = self.b.Pad(ref, self.ints(amounts)), shape + amounts.sum(axis=1)
        window = [self.dice.randint(1, min(3, size)) for size in shape[1:3]]
        stride, padding = self.dice.randint(1, 2), self.dice.choice(["VALID", "VALID", "SAME"])
        op, width = self.dice.choice(["Conv2D", "DepthwiseConv2dNative"]), self.dice.randint(1, 3)
        weights = self.floats((*window, shape[3], width))
        ref = getattr(self.b, op)(ref, weights, strides=[1, stride, stride, 1], padding=padding)
        spans = shape[1:3] - (np.array(window) - 1 if padding == "VALID" else 0)
        channels = width if op == "Conv2D" else width * shape[3]
        return Tensor(ref, tuple(map(int, (shape[0], *-(-spans // stride), channels))))

    def repeat(self, x):
        alphas = [self.dice.choice([0.1, 0.3]) for _ in range(2)]
        return Tensor(self.b.AddV2(*(self.b.LeakyRelu(x.ref, alpha=a) for a in alphas)), x.shape)

    def from_constants(self, x):
        shape = self.broadcastable(x.shape)
        self.pool.append(Tensor(self.floats(shape), shape))
        folded = self.b.Mul(self.b.Tanh(self.pool[-1].ref), self.floats(()))
        return Tensor(self.b.AddV2(x.ref, folded), np.broadcast_shapes(x.shape, shape))

    def from_shape(self, x):
        if not x.shape:
            return None
        sizes = self.b.Unpack(self.b.Shape(x.ref), num=len(x.shape))
        packed = self.b.Pack([Ref(sizes.node, port) for port in range(len(x.shape))][::-1])
        if self.dice.random() < 0.5:
            return Tensor(self.b.Fill(packed, self.floats(())), x.shape[::-1])
        return Tensor(self.b.Reshape(x.ref, packed), x.shape[::-1])

    def select(self, x):
        shapes = [self.broadcastable(x.shape) for _ in range(2)]
        condition = self.const(np.full(shapes[0], self.dice.random() < 0.5))
        chosen = self.b.SelectV2(condition, x.ref, self.floats(shapes[1]))
        return Tensor(chosen, np.broadcast_shapes(x.shape, *shapes))

    def waiting(self, x):
        awaited = [self.b.Identity(self.dice.choice(self.pool).ref) for _ in range(2)]
        return Tensor(self.b.Identity(x.ref, controls=[self.b.NoOp(controls=awaited)]), x.shape)

    def count(self, x):
        """Effects are chained, so that the value which each read sees is certain."""
        update = self.b.AssignAddVariableOp(self.counter, 0.25, controls=self.effects)
        gate = self.dice.choice(
            [
                lambda: self.b.NoOp(controls=[update]),
                lambda: self.b.Neg(self.b.const(1.0, controls=[update])),
                lambda: self.b.Shape(self.b.Identity(x.ref, controls=[update])),
            ]
        )()
        read = self.b.ReadVariableOp(self.counter, dtype="float32", controls=[gate])
        self.effects = [self.b.Mul(read, 1.0)]
        return Tensor(self.b.AddV2(x.ref, read), x.shape)

    def nested(self, b, x, pivot=None):
        """Some work in an inner scope, with a result of x's shape."""
        scope = _Scope(b, self.dice, self.numbers, [x], pivot=pivot, depth=self.depth + 1)
        for _ in range(self.dice.randint(0, 4)):
            scope.grow()
        last = scope.pool[-1]
        if last.shape == x.shape:
            return b.Tanh(last.ref) if self.dice.random() < 0.5 else b.Identity(last.ref)
        return b.AddV2(x.ref, b.Mean(last.ref, scope.ints(range(len(last.shape)))))

    def predicate(self):
        is_fed = self.flag and self.dice.random() < 0.5
        return self.flag if is_fed else self.const(self.dice.random() < 0.5)

    def tf1_cond(self, x):
        def branch(value, pivot):
            return self.nested(self.b, Tensor(value, x.shape), pivot)

        return Tensor(self.b.cond(self.predicate(), x.ref, branch, branch), x.shape)

    def tf1_loop(self, x):
        def step(value, pivot):
            return self.nested(self.b, Tensor(value, x.shape), pivot)

        frame = f"loop_{len(self.b.nodes)}"
        looped = self.b.loop(frame, self.dice.randint(0, 3), x.ref, step, start=self.ints(0))
        return Tensor(looped, x.shape)

    def function(self, x):
        body = self.b.body()
        result = self.nested(body, Tensor(body.argument("x"), x.shape))
        return body.define(f"function_{len(self.b.functions)}", result)

    def call(self, x):
        function, ref = self.function(x), x.ref
        for _ in range(self.dice.randint(1, 2)):
            ref = self.b.call(function, ref)
        return Tensor(ref, x.shape)

    def functional_if(self, x):
        branches = {"then_branch": self.function(x), "else_branch": self.function(x)}
        return Tensor(self.b.If(self.predicate(), [x.ref], Tout=["float32"], **branches), x.shape)

    def functional_while(self, x):
        names = []
        for is_body in (False, True):
            b = self.b.body()
            scale, count, value = (b.argument(name) for name in ("scale", "count", "value"))
            results = [b.Less(count, 2.0)]
            if is_body:
                value = self.nested(b, Tensor(b.Mul(value, scale), x.shape))
                results = [self.dice.choice([scale, b.Neg(scale)]), b.AddV2(count, 1.0), value]
            names.append(b.define(f"function_{len(self.b.functions)}", *results))
        inputs = [self.floats(()), self.const(0.0), x.ref]
        return Tensor(Ref(self.b.While(inputs, cond=names[0], body=names[1]).node, 2), x.shape)
