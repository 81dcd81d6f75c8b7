"""The kernels for strings give the NumPy kernels' results and errors."""

import numpy as np
import pytest

from support.differential import ints
from tfhost.errors import ResourceExhaustedError, UnimplementedError

pytestmark = pytest.mark.native

TRIALS = 60
# Enough strings for several threads to share.
MANY = (900,)


def text(value):
    return np.array(value, object)


def some(c, low_rank=0, high_rank=3, **options):
    return c.texts(*(MANY if c.chance(0.05) else c.shape(low_rank, high_rank, 4)), **options)


def pieces(words):
    return [word.encode() for word in words.split("|")]


def mostly_valid(agree, trials=TRIALS):
    assert sum(agree() for _ in range(trials)) > trials / 4


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("StringLower", {}),
        ("StringUpper", {}),
        ("StringStrip", {}),
        ("StringLength", {"unit": "BYTE"}),
        ("StringLength", {"unit": "UTF8_CHAR"}),
        ("StringToHashBucket", {"num_buckets": 2**62 + 1}),
        ("StringToHashBucketFast", {"num_buckets": 2**62 + 1}),
        ("StringToHashBucketFast", {"num_buckets": 7}),
        ("StringToHashBucketStrong", {"num_buckets": 2**62 + 1, "key": [133, -5]}),
        ("StaticRegexFullMatch", {"pattern": r"\PL*|a.*"}),
    ],
)
def test_ops_on_each_string(exact, op, attrs):
    for _ in range(20):
        assert exact.agree(op, some(exact), **attrs)


@pytest.mark.parametrize(
    ("pattern", "rewrite"),
    [("[[:punct:]]", ""), (r"(\w+) (a)?", r"\2<\1>\0\\"), ("a*", "-"), ("", "."), (r"^.|\b", "#")],
)
def test_regex_replace(exact, pattern, rewrite):
    for _ in range(10):
        given = exact.texts(*exact.shape(0, 2), alphabet=pieces("a|b| |,|é|😀|\0|\n"))
        attrs = {"pattern": pattern, "rewrite": rewrite, "replace_global": exact.chance(0.7)}
        assert exact.agree("StaticRegexReplace", given, **attrs)


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("StaticRegexReplace", {"pattern": "(", "rewrite": ""}),
        ("StaticRegexReplace", {"pattern": "a", "rewrite": r"\1"}),
        ("StaticRegexFullMatch", {"pattern": "(?=a)"}),
        ("StringLower", {"encoding": "utf-8"}),
        ("StringToHashBucketStrong", {"num_buckets": 2, "key": [1]}),
    ],
)
def test_what_is_left_to_numpy_prints_nothing(exact, capfd, op, attrs):
    with pytest.raises(UnimplementedError):
        exact.native(op, text([b"a"]), **attrs)
    assert capfd.readouterr() == ("", "")


def test_substr(exact):
    def agree(c=exact):
        given, dtype = some(c, 0, 2), c.pick("i4", "i8")
        shape = c.pick((), (), given.shape[-1:], (2,))
        pos = c.random.integers(*c.pick((0, 1), (0, 1), (-3, 4)), shape).astype(dtype)
        count = c.random.integers(-1, 30, shape if c.chance(0.95) else (3,)).astype(dtype)
        return c.agree("Substr", given, pos, count, unit=c.pick("BYTE", "UTF8_CHAR"))

    mostly_valid(agree, 150)


def test_splits(exact):
    def agree(c=exact):
        given = some(c, 1, 1 + c.chance(0.1))
        separator = text(c.pick(b"", b"", b" ", b",", b"aa", b", \xff", [b" "]))
        if c.chance(0.4):
            return c.agree("StringSplit", given, separator, skip_empty=c.chance(0.5))
        return c.agree("StringSplitV2", given, separator, maxsplit=c.pick(-1, -1, -2, 0, 1, 2))

    mostly_valid(agree, 150)


def test_join(exact):
    def agree(c=exact):
        shape = some(c).shape
        inputs = [c.texts(*c.pick(shape, shape, shape, (), (2,))) for _ in range(c.int(1, 3))]
        return c.agree("StringJoin", inputs, separator=c.pick("", ", "))

    mostly_valid(agree)


def test_reduce_join(exact):
    def agree(c=exact):
        given = some(c, 1, 4)
        axes = ints(c.random.integers(-given.ndim, given.ndim + c.chance(0.1), c.int(0, 3)))
        return c.agree("ReduceJoin", given, axes, keep_dims=c.chance(0.5), separator="-")

    mostly_valid(agree)


def test_ngrams(exact):
    def agree(c=exact):
        splits = np.cumsum([0, *c.random.integers(0, c.pick(1, 3, 9), c.int(0, 5))])
        given = c.texts(splits[-1] + c.chance(0.05))
        splits = splits[:: c.pick(1, 1, 1, 1, -1)][: c.pick(*[9] * 9, 0)].astype(c.pick("i4", "i8"))
        return c.agree(
            "StringNGrams",
            given,
            splits,
            ngram_widths=[c.int(1, 6) for _ in range(c.int(0, 3))],
            pad_width=c.int(-1, 3),
            preserve_short_sequences=c.chance(0.5),
            separator="|",
            left_pad="<",
            right_pad=c.pick("", ">" * 30),
        )

    mostly_valid(agree, 150)


@pytest.mark.parametrize("dtype", ["i4", "i8", "f4", "f8"])
def test_as_string(exact, dtype):
    c = exact
    for _ in range(TRIALS):
        attrs = {"width": c.pick(-1, -1, 0, 9, 100), "fill": c.pick("", "", *" +-0")}
        if dtype[0] == "f":
            values = c.floats(9, special=0.5).astype(dtype) * 10.0 ** c.int(-8, 20)
            values[0] = np.finfo(dtype).min
            attrs |= {
                "precision": c.pick(-1, 0, 3, 100),
                c.pick("scientific", "shortest"): c.chance(0.6),
            }
        else:
            values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, c.int(-99, 99)], dtype)
        assert c.agree("AsString", values, **attrs)


NUMERALS = pieces("0|1|7|42|99999|-|+|.|e|E-| |\t|inf|NaN|_|\0|x|(|)")
EDGES = [
    b"%d" % (sign * 2**bits + step)
    for sign in (1, -1)
    for bits in (31, 32, 63, 64)
    for step in (-1, 0)
]
EDGES += pieces("1e999|-1e-999|0x1p3|-0X.8|1e39|-0|infinity|nan(1)|+-1|4.9e-324|0.1| 1 |1 1|")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint32", "uint64"])
def test_string_to_number(exact, dtype):
    c = exact
    drawn = [b"".join(c.pick(*NUMERALS) for _ in range(c.int(1, 4))) for _ in range(150)]
    valid = [t for t in EDGES + drawn if c.agree("StringToNumber", text(t), out_type=dtype)]
    assert len(valid) > 10
    assert c.agree("StringToNumber", np.resize(text(valid), (30, 40)), out_type=dtype)


def test_decode_csv(exact):
    def agree(c=exact):
        types = [c.pick("f4", "f8", "i4", "i8", object, object) for _ in range(c.int(1, 4))]
        selected = sorted(c.random.choice(5, len(types), False).tolist()) if c.chance(0.3) else []
        delimiter = c.pick(",", ";")

        def field(dtype):
            if c.chance(0.03):
                return c.text(pieces('"|"|,|;|\n|\r|1'))
            if dtype is object and c.chance(0.5):
                return b'"%s"' % c.text(pieces('""|a|,|;|\n'))
            return c.pick(b"", b"NA", b"12", b" -3 ", b"\r\n5", b"0" * 30)

        kinds = ["i4"] * 5 if selected else types
        records = [delimiter.encode().join(map(field, kinds)) for _ in range(c.int(0, 3))]
        defaults = [
            np.full(c.pick(*[()] * 5, *[(1,)] * 20, (0,), (2,)), b"?" * 30 if t is object else 9, t)
            for t in types
        ]
        return c.agree(
            "DecodeCSV",
            text(records * c.pick(1, 1, 1, 100)),
            defaults,
            field_delim=delimiter,
            use_quote_delim=c.chance(0.8),
            na_value=c.pick("NA", "NA", "NA", ""),
            select_cols=selected,
        )

    mostly_valid(agree, 250)


@pytest.mark.parametrize("op", ["SparseCross", "SparseCrossV2", "SparseCrossHashed", "RaggedCross"])
def test_crosses(exact, op):
    def values(*shape, c=exact):
        return c.texts(*shape) if c.chance(0.5) else c.random.integers(-(2**40), 2**40, shape)

    def agree(c=exact):
        batch = c.int(0, 4)
        kinds = [c.pick("S", "D", *"R" * (op == "RaggedCross")) for _ in range(c.int(1, 3))]
        ragged, splits, indices, sparse, shapes, dense = ([] for _ in range(6))
        for kind in kinds:
            lengths = c.random.integers(0, 4, batch + c.chance(0.05))
            if kind == "D":
                dense.append(values(len(lengths), *[c.int(0, 3)] * c.pick(*[1] * 20, 0)))
            elif kind == "R":
                ragged.append(values(lengths.sum() + c.chance(0.05)))
                splits.append(np.cumsum([0, *lengths], dtype=c.pick("i4", "i8")))
            else:
                indices.append(np.argwhere(np.arange(4) < lengths[:, None]) - c.chance(0.05))
                sparse.append(values(lengths.sum()))
                shapes.append(np.int64([len(lengths), 4]))
        inputs = [indices, sparse, shapes, dense]
        buckets, is_hashed = c.pick(0, 7, 2**40), c.chance(0.6)
        if op == "SparseCrossV2":
            return c.agree(op, *inputs, text(c.text()))
        if op == "SparseCrossHashed":
            salt = np.int64(c.pick(*[[1, -2]] * 9, [1]))
            return c.agree(op, *inputs, np.array(buckets), np.array(is_hashed), salt)
        attrs = {"hashed_output": is_hashed, "num_buckets": buckets, "hash_key": c.int(-9, 2**62)}
        result = "int64" if is_hashed else "string"
        if op == "SparseCross":
            return c.agree(op, *inputs, out_type=result, internal_type=result, **attrs)
        attrs |= {"out_values_type": result, "out_row_splits_type": c.pick("int32", "int64")}
        return c.agree(op, ragged, splits, *inputs, input_order="".join(kinds), **attrs)

    mostly_valid(agree, 100)


def test_layout_ops_copy_strings(exact):
    c = exact
    for _ in range(10):
        x, y, one, flags = c.texts(3, 4), c.texts(3, 4), c.texts(), c.random.random((3, 4)) < 0.5
        axis = ints(c.int(0, 1))
        assert all(
            [
                c.agree("Reshape", x, ints([2, -1])),
                c.agree("Shape", x),
                c.agree("ExpandDims", x, axis),
                c.agree("Squeeze", x[:1]),
                c.agree("Transpose", x, ints([1, 0])),
                c.agree("ConcatV2", [x, y, x], axis),
                c.agree("Pack", [x, y], axis=c.int(0, 2)),
                c.agree("Pack", [x], axis=c.int(0, 2)),
                c.agree("Unpack", x, num=3),
                c.agree("Split", ints(1), x, num_split=2),
                c.agree("SplitV", x, ints([1, -1]), axis, num_split=2),
                c.agree("Slice", x, ints([1, 1]), ints([2, -1])),
                c.agree("StridedSlice", x, ints([2, 0]), ints([0, 4]), ints([-1, 2])),
                c.agree("ReverseV2", x, axis.reshape(1)),
                c.agree("GatherV2", x, ints([[2, 0], [1, 2]]), axis),
                c.agree("GatherV2", x, ints([[2, 0], [1, 3], [0, 0]]), ints(1), batch_dims=1),
                c.agree("Fill", ints([2, 3]), one),
                c.agree("ZerosLike", x),
                c.agree("Pad", x, ints([[1, 0], [2, 1]])),
                c.agree("PadV2", x, ints([[1, 0], [2, 1]]), one),
                c.agree("BroadcastTo", x[0], ints([2, 4])),
                c.agree("Tile", x, ints([2, 3])),
                c.agree("Select", flags[:, 0], x, y),
                c.agree("SelectV2", flags, one, y[0]),
                c.agree("Equal", x, c.pick(x[0], x[0, 0, ...], y)),
                c.agree("NotEqual", x, x[:, :1]),
            ]
        )


LONG = text(b"x" * 2**24)
GRAMS = {"separator": "", "left_pad": "", "right_pad": "", "preserve_short_sequences": False}


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Fill", [ints([1000]), LONG], {}),
        ("GatherV2", [LONG[None], np.zeros(1000, "i4"), ints(0)], {}),
        ("SelectV2", [np.ones(1000, bool), LONG, LONG], {}),
        ("StringJoin", [[LONG, np.full(1000, b"", object)]], {}),
        ("StaticRegexReplace", [LONG], {"pattern": "", "rewrite": "y" * 1000}),
        (
            "StringNGrams",
            [text([b"a"]), ints([0, 1])],
            GRAMS | {"ngram_widths": [10**9], "pad_width": -1},
        ),
    ],
)
def test_strings_that_would_fill_the_memory_are_refused(exact, op, inputs, attrs):
    with pytest.raises(ResourceExhaustedError):
        exact.native(op, *inputs, **attrs)
