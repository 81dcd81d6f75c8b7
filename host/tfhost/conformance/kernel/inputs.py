"""Made-up inputs for an op of which only the types are known."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array, DType

_Shape = tuple[int, ...]
Values = Literal["small", "wide", "special", "huge"]

# The shapes of the first inputs. The last one is repeated for the others.
_SHAPES: list[list[_Shape]] = [
    *([shape] for shape in [(4, 4), (37,), (), (0, 3), (3, 0), (3, 29), (2, 3, 3, 3)]),
    *([shape] for shape in [(2, 5, 7), (1,), (2, 1, 3, 1, 2, 3), (263, 263), (270_001,)]),
    # Parameters, broadcasting, products and convolutions.
    [(5, 7), ()],
    [(37,), ()],
    [(), (37,)],
    [(37,), (37,), ()],
    [(5, 7), (7,)],
    [(5, 7), (5,)],
    [(5, 1), (1, 7)],
    [(5, 7), (2,), ()],
    [(0, 7), (7,)],
    [(5, 7), (7, 9), (9,)],
    [(2, 5, 7), (2, 7, 9)],
    [(2, 6, 7, 3), (3,)],
    [(2, 6, 7, 3), (3, 3, 3, 4), (4,)],
    [(70_001,), ()],
    # An optimizer's variables, rates and gradient.
    [(37,), (), (37,)],
    [(37,), (37,), (), (37,), ()],
    [(37,), (37,), (37,), *[()] * 6, (37,)],
    [(70_001,), (), (70_001,)],
    [(263, 257), (257,)],
    [(263, 257), (257, 9), (9,)],
    # Shapes that do not agree, which a kernel has to notice.
    [(37,), (5,)],
    [(5,), (37,)],
    [(37,), (37,), (5,)],
    [(5, 7), (3, 9), (2,)],
    [(37,), (0,)],
]
_WORDS = [b"", b"a", b"12", b"Two words", b"with\0null", "na\u00efve".encode(), b"long " * 70]
_KINDS = {
    "small": "",
    "wide": " of large values",
    "special": " with NaN and infinity",
    "huge": " of huge integers",
}


class Inputs(NamedTuple):
    """A recipe, since a rule needs the same values more than once."""

    shapes: tuple[_Shape, ...]
    values: Values = "small"
    # Those of the user's model, in place of made-up ones.
    given: Sequence[Array] | None = None

    def __str__(self) -> str:
        shapes = ", ".join(str(list(shape)) for shape in self.shapes) or "nothing"
        return shapes + (" from the model" if self.given is not None else _KINDS[self.values])

    def make(self, types: Sequence[DType], seed: int = 0) -> list[Array]:
        if self.given is not None:
            return [np.array(value) for value in self.given]
        random = np.random.default_rng(seed)
        pairs = zip(types, self.shapes, strict=True)
        made = [_draw(random, dtype, shape, self.values) for dtype, shape in pairs]
        if self.values == "huge":  # Only the first, so that a sum or a product still fits.
            limits = np.iinfo(made[0].dtype)
            made[0] = random.integers(limits.min // 4, limits.max // 4, made[0].shape, limits.dtype)
        return made


def inputs_for(types: Sequence[DType], is_elementwise: bool) -> Iterator[Inputs]:
    count = len(types)
    # Strings are slow to make and compare.
    usable = (s for s in _SHAPES if dtypes.string not in types or math.prod(s[0]) < 1000)
    distinct = dict.fromkeys(tuple((each + each[-1:] * count)[:count]) for each in usable)
    yield from map(Inputs, distinct)
    for shapes in distinct if count else ():
        if shapes[0] in ((37,), (3, 29), (5, 7)):
            yield from (Inputs(shapes, "wide"), Inputs(shapes, "special"))
    if is_elementwise and types[0] in (dtypes.int32, dtypes.int64, dtypes.uint32, dtypes.uint64):
        yield Inputs(((37,),) * count, "huge")


def _draw(random: np.random.Generator, dtype: DType, shape: _Shape, values: Values) -> Array:
    drawn: Any
    if dtype is dtypes.string:
        drawn = np.array(_WORDS, object)[random.integers(0, len(_WORDS), shape)]
    elif dtype.kind in "fc":
        drawn = random.normal(size=shape) * (60 if values == "wide" else 1)
        if dtype.kind == "c":
            drawn = drawn + 1j * random.normal(size=shape)
        if values == "special":
            specials = random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
            drawn = np.where(random.random(shape) < 0.5, specials, drawn)
    elif dtype is dtypes.bool_:
        drawn = random.integers(0, 2, shape)
    else:
        # An integer may be an index, an axis or a size, so it is small.
        low, high = {"wide": (-3, 60), "special": (-1, 2)}.get(values, (1, 3))
        drawn = random.integers(max(low, 0) if dtype.numpy.kind == "u" else low, high, shape)
    return np.asarray(drawn, object if dtype is dtypes.string else None).astype(dtype.numpy)
