"""The attention kernel against its NumPy definition, and the spellings that are fused into it."""

import numpy as np
import pytest

from support.builder import Builder, normal
from support.native import ops_called
from support.oracle import assert_matches
from tfhost.errors import InvalidArgumentError
from tfhost.execute import Session
from tfhost.graph import Ref
from tfhost.ops.fused.attention import ATTENTION

# A rule that raises only makes the session warn, and run the graph as written.
pytestmark = [pytest.mark.native, pytest.mark.filterwarnings("error::tfhost.errors.TfhostWarning")]

SCALE_AND_ADD = {"constants": [0.25], "steps": ["Mul", "Add"], "operands": [0, 2, 3, 1]}


def test_attention(compare):
    c = compare
    for _ in range(60):
        batch = "abc"[: c.int(0, 3)]
        sizes = {label: c.int(1, 3) for label in batch}
        sizes |= {"T": c.pick(1, 1, 2, c.size(30)), "D": c.size(40), "E": c.size(40), "1": 2}
        if c.chance(0.1):
            sizes[c.pick(*batch, "T", "D", "E")] = 0

        def layout(labels, last=""):
            return "".join(c.random.permutation(list(labels))) + last

        def pieces(depth, lengths, sizes=sizes, batch=batch):
            own = sizes | {label: 1 for label in batch if c.chance(0.2)}
            for length in lengths:
                labels = layout(batch + "S" + c.pick("", "", "1"), depth)
                labels = layout(labels) if c.chance(0.2) else labels
                shape = [(own | {"S": length})[label] for label in labels]
                yield labels, c.floats(*shape, special=0.03)

        lengths = c.pick([c.size(70)], [c.size(40), 1], [0, c.size(9)], [0])
        keys, values = (list(pieces(depth, lengths)) for depth in "DE")
        first, last = layout(batch + "T", "D"), layout(batch + "T", "E")
        scores = [*(sizes[label] for label in batch + "T"), sum(lengths)]

        def mask_shape(scores=scores):
            return [c.pick(size, size, 1) for size in scores][c.int(0, len(scores)) :]

        terms = c.pick([], [c.floats(*mask_shape())])
        keep = c.pick([], [np.asarray(c.random.random(mask_shape()) < 0.7)])
        c(
            ATTENTION,
            c.floats(*(sizes[label] for label in first), special=0.03),
            [piece for _, piece in keys],
            [piece for _, piece in values],
            terms,
            keep,
            layouts=[first, *(labels for labels, _ in keys + values), last],
            fill=c.pick(-1e9, -np.inf),
            magnitude=5,
            **(SCALE_AND_ADD if terms else {}),
        )


def test_long_sequences_are_cut_into_blocks(compare):
    q, k, v = normal(1, 130, 8), normal(1, 500, 8), normal(1, 500, 8, seed=1)
    causal = np.tri(130, 500, 370, bool)
    attrs = {"layouts": ["aTD", "aSD", "aSE", "aTE"], "fill": -1e9, **SCALE_AND_ADD}
    compare(ATTENTION, q, [k], [v], [normal(130, 500)], [causal], **attrs)


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize(
    ("batch", "keys", "values"), [(2, 1, 37), (2, 1, 0), (1, 5, 5), (1, 1, 32)]
)
def test_a_mask_may_broadcast_the_scores(compare, queries, batch, keys, values):
    q, k, v = normal(batch, queries, 8), normal(batch, keys, 8), normal(2, values, 8)
    attrs = {"layouts": ["aTD", "aSD", "aSE", "aTE"], "broadcast": False, **SCALE_AND_ADD}
    compare(ATTENTION, q, [k], [v], [normal(2, 1, values)], [], **attrs)


@pytest.mark.parametrize(
    ("shapes", "attrs"),
    [
        ([(2, 3, 4), (2, 5, 6), (2, 5, 4)], {}),
        ([(2, 3, 4), (2, 5, 4), (2, 6, 4)], {}),
        ([(2, 3, 4), (3, 5, 4), (3, 5, 4)], {}),
        ([(2, 3, 4), (5, 4), (2, 5, 4)], {}),
        ([(2, 3, 4), (1, 5, 4), (1, 5, 4)], {"broadcast": False}),
        ([(2, 3, 4), (2, 2, 5, 4), (2, 5, 4)], {"layouts": ["aTD", "2aSD", "aSE", "aTE"]}),
        ([(2, 3, 4), (2, 5, 4), (2, 5, 4)], {"layouts": ["aTD", "aSS", "aSE", "aTE"]}),
        ([(2, 3, 4), (2, 5, 4), (2, 5, 4)], {"layouts": ["aTD", "aSD", "aTE"]}),
    ],
)
def test_operands_that_do_not_fit_are_refused(compare_once, shapes, attrs):
    q, k, v = (normal(*shape) for shape in shapes)
    attrs = {"layouts": ["aTD", "aSD", "aSE", "aTE"]} | attrs
    assert not compare_once.or_both_refuse(ATTENTION, q, [k], [v], [], [], **attrs)


def ints(*values):
    return np.array(values, np.int32)


def size(b, x, axis):
    return b.StridedSlice(b.Shape(x), ints(axis), ints(axis + 1), ints(1), shrink_axis_mask=1)


def heads_first(b, x):
    return b.Transpose(x, ints(0, 2, 1, 3))


def causal(b, scores):
    rows, columns = (b.Range(0, size(b, scores, axis), 1) for axis in (2, 3))
    return b.GreaterEqual(b.AddV2(b.ExpandDims(rows, 1), 2), columns)


def bert(b, q, k, v, mask):
    scores = b.BatchMatMulV2(heads_first(b, q), heads_first(b, k), adj_y=True)
    penalty = b.Mul(b.Sub(1.0, b.Cast(mask, DstT="float32")), -1e4)
    weights = b.Softmax(b.AddV2(b.AddV2(b.RealDiv(scores, 3.0), penalty), 1e-9))
    return heads_first(b, b.BatchMatMulV2(weights, heads_first(b, v)))


def gpt2(b, q, k, v, mask):
    scores = b.RealDiv(b.BatchMatMulV2(heads_first(b, q), b.Transpose(k, ints(0, 2, 3, 1))), 3.0)
    allowed = b.Cast(causal(b, scores), DstT="float32")
    masked = b.Sub(b.Mul(scores, allowed), b.Mul(1e4, b.Sub(1.0, allowed)))
    return b.BatchMatMulV2(b.Softmax(masked), heads_first(b, v))


def keras_2(b, q, k, v, mask):
    scores = b.Einsum([k, q], equation="aecd,abcd->acbe")
    return b.Einsum([b.Softmax(scores), v], equation="acbe,aecd->abcd")


def keras_3(b, q, k, v, mask):
    scores = b.Mul(b.Einsum([q, k], equation="BTNH,BSNH->BNTS"), 0.3)
    keep = b.LogicalAnd(b.Fill(b.Shape(scores), True), b.LogicalAnd(mask, causal(b, scores)))
    weights = b.Softmax(b.SelectV2(keep, scores, -2e38))
    return b.Einsum([weights, v], equation="BNTS,BSNH->BTNH")


def masked_fill(b, q, k, v, mask):
    scores = b.Einsum([q, k], equation="bthd,bshd->bhts")
    weights = b.Softmax(b.SelectV2(mask, -1e9, scores))
    return b.Einsum([v, weights], equation="bshd,bhts->bthd")


def softmax_over_heads(b, q, k, v, mask):
    weights = b.Softmax(b.Einsum([q, k], equation="bthd,bshd->btsh"))
    return b.Einsum([weights, v], equation="btsh,bshd->bthd")


def weights_used_twice(b, q, k, v, mask):
    weights = b.Softmax(b.Einsum([q, k], equation="bthd,bshd->bhts"))
    result = b.Einsum([weights, v], equation="bhts,bshd->bthd")
    return b.AddV2(result, b.Max(weights, ints(0, 1, 2, 3)))


def run(host, build):
    b = Builder()
    feeds = {"q": normal(2, 3, 4, 8), "k": normal(2, 5, 4, 8), "v": normal(2, 5, 4, 8, seed=1)}
    inputs = [b.input(name, (None, None, 4, 8)) for name in feeds]
    feeds["mask"] = normal(2, 1, 1, 5) > -0.5
    y = str(build(b, *inputs, b.input("mask", (None, 1, 1, None), "bool")))
    session = host.session(b.graph())
    assert_matches(session.run(y, feeds), Session(b.graph()).run(y, feeds), 1e-5)
    return ops_called(session, y, feeds)


@pytest.mark.parametrize("build", [bert, gpt2, keras_2, keras_3, masked_fill])
def test_attention_becomes_one_node(host, build):
    calls = run(host, build)
    assert calls[-1] == ATTENTION
    assert not {"Transpose", "Einsum", "BatchMatMulV2", "Softmax", "Fill"} & {*calls}


@pytest.mark.parametrize("build", [softmax_over_heads, weights_used_twice])
def test_what_only_resembles_attention_is_left(host, build):
    assert ATTENTION not in run(host, build)


def test_sizes_of_other_tensors_beside_a_softmax(host):
    """One is read through a comparison with a string, and one through a negative axis."""
    b, feeds = Builder(), {"words": np.array([[b"a", b"", b"c"]], object)}
    mask = b.NotEqual(b.input("words", (None, None), "string"), np.array(b"", object))
    turned = b.Transpose(b.ConcatV2([mask, mask], 1), ints(-1, 0))
    fetches = size(b, mask, 1), size(b, turned, 0), b.Softmax(b.Cast(mask, DstT="float32"))
    assert host.session(b.graph()).run(list(map(str, fetches)), feeds)[:2] == [3, 6]


def test_an_einsum_still_refuses_to_broadcast(host):
    b = Builder()
    y = keras_2(b, *[b.input(name, (None, None, 4, 8)) for name in "qkv"], None)
    feeds = {"q": normal(1, 3, 4, 8), "k": normal(2, 5, 4, 8), "v": normal(2, 5, 4, 8)}
    with pytest.raises(InvalidArgumentError):
        host.session(b.graph()).run(str(y), feeds)


@pytest.mark.parametrize("kept", [1, 2])
def test_a_cache_is_read_and_updated_without_being_joined(host, kept):
    """As a decoder of Hugging Face's does it. Cutting at another place needs the joined tensor."""
    b = Builder()
    cache, at = b.input("cache", (2, None, 4, None, 8)), b.input("at", (5,), "int32")
    q, *new = (b.input(name, (None, 4, 1, 8)) for name in "qkv")
    past = b.Unpack(cache, num=2)
    k, v = (b.ConcatV2([Ref(past.node, i), new[i]], -2) for i in range(2))
    scores = b.BatchMatMulV2(q, k, adj_y=True)
    y = b.BatchMatMulV2(b.Softmax(b.SelectV2(causal(b, scores), scores, -1e9)), v)
    both, zeros, cut, ones = (
        b.Pack([k, v]),
        ints(0, 0, 0, 0),
        ints(0, 0, 0, -kept),
        ints(1, 1, 1, 1),
    )
    old = b.StridedSlice(both, zeros, cut, ones, begin_mask=15, end_mask=7)
    last = b.StridedSlice(both, cut, zeros, ones, begin_mask=7, end_mask=15)
    fetches = [str(y), str(b.XlaDynamicUpdateSlice(old, last, at))]

    feeds = {name: normal(3, 4, 1, 8, seed=seed) for seed, name in enumerate("qkv")}
    feeds |= {"cache": normal(2, 3, 4, 6, 8), "at": ints(0, 0, 0, 2, 0)}
    session = host.session(b.graph())
    expected = Session(b.graph()).run(fetches, feeds)
    for actual, wanted in zip(session.run(fetches, feeds), expected, strict=True):
        assert_matches(actual, wanted, 1e-5)
    calls = set(ops_called(session, fetches, feeds))
    assert ATTENTION in calls
    assert calls.isdisjoint({"ConcatV2", "Unpack"}) == (kept == 1)
