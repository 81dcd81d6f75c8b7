"""String ops, regular expressions, Unicode, codecs and hashes."""

import gzip
import zlib

import numpy as np
import pytest

from support.op_tables import call, table, typed
from support.operands import FLOATS, sample
from support.oracle import OpCall, check_invalid, check_op
from tfhost import errors
from tfhost.ops.text import codecs as string_codecs

TEXTS = [
    "Hello, World!",
    "",
    "  two  spaces ",
    "İstanbul ΟΔΟΣ ß 語😀",
    "a,b,,c,",
    "tab\tnew\nline\0",
]
BROKEN = [b"a\xffb", b"\xe8\xaa", b"\xf0\x9f\x98x\x80", b"\xed\xa0\x80"]
TEXTS = [text.encode() for text in TEXTS]
GRID = [["a", "bb", ""], ["dé", "e", "f"]]
NONE = np.empty(0, object)
GRAMS = {"separator": "|", "left_pad": "<", "right_pad": ">"}


@table(
    *[
        call(op, x)
        for op in ("StringLower", "StringUpper", "StringStrip")
        for x in (TEXTS + BROKEN, NONE, "A")
    ],
    *[call(op, TEXTS, encoding="utf-8") for op in ("StringLower", "StringUpper")],
    *[call("StringLength", TEXTS + BROKEN, unit=unit) for unit in ("BYTE", "UTF8_CHAR")],
    *[
        call("Substr", ["héllo", "語😀ab"], position, count, unit=unit)
        for position, count in [(1, 2), (-3, 9), (4, 1), (1, -1), (-2, 0), ([0, 2], [3, 1])]
        for unit in ("BYTE", "UTF8_CHAR")
    ],
    call("Substr", "abcdef", np.int64([0, 2]), np.int64([1, 3])),
    *[call("StringJoin", x, separator=", ") for x in ([GRID, "x", GRID], ["a"], [NONE, "x"])],
    *[
        call("ReduceJoin", GRID, np.int32(axes), keep_dims=keep, separator="-")
        for axes in (0, [-1], [0, 1], [1, 0], [])
        for keep in (False, True)
    ],
    call("ReduceJoin", NONE.reshape(2, 0), 1),
    call("UnsortedSegmentJoin", GRID, [2, 2], 3, separator="-"),
    call("UnsortedSegmentJoin", GRID, [[1, 0, 1], [0, 0, 1]], 2, separator="-"),
    *[call("StringSplit", TEXTS, d, skip_empty=s) for d in (" ", ", ", "") for s in (False, True)],
    *[call("StringSplitV2", TEXTS, s, maxsplit=m) for s in ("", ",", "  ") for m in (-1, 0, 1, 2)],
    *[call(op, NONE, " ") for op in ("StringSplit", "StringSplitV2")],
    *[
        call(
            "StringNGrams",
            list("abcdef"),
            [0, 4, 4, 5, 6],
            ngram_widths=widths,
            pad_width=pad,
            preserve_short_sequences=short,
            **GRAMS,
        )
        for widths, pad, short in [
            ([1, 2], 0, False),
            ([3], -1, False),
            ([3, 2], 1, False),
            ([3], 0, True),
            ([6], 1, True),
        ]
    ],
    call(
        "StringNGrams",
        NONE,
        np.int64([0, 0]),
        ngram_widths=[2],
        pad_width=1,
        preserve_short_sequences=False,
        **GRAMS,
    ),
    call(
        "StringFormat",
        [sample(8, 2, dtype="int32"), "x", GRID, [0.1, 2.0], True],
        template="%s %s %s %s %s",
    ),
)
def test_strings(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


REWRITES = [
    (r"[[:punct:]]", ""),
    (r"(\w+) (x)?", r"\2<\1>\0\\"),
    (r"l*", "-"),
    ("", "."),
    (r"\pL", "?"),
]
REWRITES += [(r"^.|$", "#"), (r"\b", "|"), (r"(?i)h", r"\3")]


@table(
    *[
        call(
            "StaticRegexReplace",
            TEXTS + BROKEN[:1],
            pattern=pattern,
            rewrite=rewrite,
            replace_global=everywhere,
        )
        for pattern, rewrite in REWRITES
        for everywhere in (False, True)
    ],
    call("RegexReplace", GRID, "b|é", "_"),
    *[call("StaticRegexFullMatch", TEXTS + BROKEN, pattern=p) for p in (".*", r"\PL*", "a|a,.*")],
    call("RegexFullMatch", GRID, "[a-e]+"),
    # This takes a backtracking engine for ever.
    call("RegexFullMatch", "a" * 200 + "!", "(a+)+"),
)
def test_regular_expressions(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


@table(
    *[
        call(
            op, TEXTS + BROKEN, input_encoding="UTF-8", errors=policy, replace_control_characters=c
        )
        for op in ("UnicodeDecode", "UnicodeDecodeWithOffsets")
        for policy, c in [("replace", False), ("replace", True), ("ignore", False)]
    ],
    call("UnicodeDecode", ["é😀".encode("utf-16-be")], input_encoding="UTF-16-BE", Tsplits="int32"),
    *[
        call("UnicodeTranscode", TEXTS + BROKEN, input_encoding=source, output_encoding=target)
        for source, target in [
            ("UTF-8", "UTF-8"),
            ("utf8", "UTF-16-BE"),
            ("ISO-8859-1", "UTF-32-BE"),
        ]
    ],
    call(
        "UnicodeTranscode", "é😀".encode("utf-16"), input_encoding="UTF-16", output_encoding="UTF-8"
    ),
    *[
        call(
            "UnicodeEncode",
            [72, 0x1F600, -1, 0xD800, 0x110000, 233],
            [0, 2, 2, 6],
            output_encoding=e,
            errors=policy,
        )
        for e, policy in [("UTF-8", "replace"), ("UTF-16-BE", "ignore")]
    ],
)
def test_unicode(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


REALS = [0, -1.5, 1234.5678, 1e-7, np.inf, -np.inf, np.nan]
STYLES = [{}, {"precision": 2, "width": 9, "fill": "0"}, {"scientific": True}, {"shortest": True}]
RECORDS = ['1,2.5,"a,""b"""', ",, x", "-3,NA,"]


@table(
    *[call("AsString", typed(REALS, dtype), **style) for dtype in FLOATS for style in STYLES],
    *[
        call("AsString", x)
        for x in ([True, False], np.int64([-(2**63)]), np.uint8([200]), [1 - 2j], GRID, sample(0))
    ],
    *[call("AsString", [7, -12], width=5, fill=fill) for fill in ("", "0", "-", "+")],
    *[call("AsString", x, width=7) for x in ([True], ["a"])],
    *[
        call("StringToNumber", [" 1.5 ", "-2e3", "inf", "NaN", "0x1p3", ".5", "1e99"], out_type=t)
        for t in ("float32", "float64")
    ],
    *[call("StringToNumber", [["+7", " 012"]], out_type=t) for t in ("int32", "int64", "uint64")],
    *[
        call(
            "DecodeRaw",
            [b"\1\0\1\1\0\0\1\0", b"\0\1\1\0\0\1\1\1"],
            out_type=t,
            little_endian=little,
        )
        for t in ("uint8", "int16", "float16", "bfloat16", "float32", "int64", "complex64", "bool")
        for little in (True, False)
    ],
    *[call("DecodeRaw", x, out_type="int32") for x in (NONE, ["", ""], "abcd")],
    call("DecodePaddedRaw", ["a", "abcdef"], 4, out_type="int16"),
    *[call("EncodeBase64", TEXTS + BROKEN, pad=pad) for pad in (False, True)],
    call("DecodeBase64", ["", "YQ", "YQ==", "YWI=", "-_-_"]),
    call("DecodeCompressed", [zlib.compress(b"abc")], compression_type="ZLIB"),
    call("DecodeCompressed", [gzip.compress(b"abc")], compression_type="GZIP"),
    call(
        "DecodeCompressed",
        [b"".join(gzip.compress(b"%d," % n) for n in range(2000))],
        compression_type="GZIP",
    ),
    call("DecodeCSV", RECORDS, [[9], [0.5], ["none"]], na_value="NA"),
    call(
        "DecodeCSV",
        'a;"b;3',
        [NONE, np.int64([])],
        field_delim=";",
        use_quote_delim=False,
        select_cols=[1, 2],
    ),
    *[call("SerializeTensor", x) for x in (sample(2, 3), GRID)],
    *[
        call(op, TEXTS + BROKEN + [b"long" * 40], num_buckets=n)
        for op in ("StringToHashBucketFast", "StringToHashBucket")
        for n in (7, 2**62)
    ],
    call("StringToHashBucketFast", "scalar", num_buckets=100),
    call("Fingerprint", [np.random.default_rng(n).bytes(n) for n in range(301)], "farmhash64"),
    call("StringToHashBucketStrong", TEXTS + BROKEN, num_buckets=2**40, key=[133, -5]),
    *[call("Fingerprint", x, "farmhash64") for x in (TEXTS, GRID, sample(2, 3), np.int64([1, 2]))],
)
def test_codecs_and_hashes(op, inputs, attrs):
    check_op(op, *inputs, **attrs)


def test_parse_tensor(tf):
    serialized = tf.io.serialize_tensor(sample(2, 3)).numpy()
    parsed = OpCall("ParseTensor", serialized, out_type="float32").in_tfhost()[0]
    np.testing.assert_array_equal(parsed, sample(2, 3), strict=True)
    check_invalid("ParseTensor", serialized, out_type="int32", match="float32")


def test_a_compression_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(string_codecs, "MAX_INFLATED_BYTES", 1500)
    with pytest.raises(errors.ResourceExhaustedError):
        OpCall(
            "DecodeCompressed", [zlib.compress(bytes(1000))] * 2, compression_type="ZLIB"
        ).in_tfhost()


@table(
    call("StringLower", TEXTS, encoding="latin-1"),
    call("Substr", "abc", 4, 1),
    call("Substr", "abc", [1], 1),
    call("StringJoin", [["a"], ["b", "c"]]),
    call("ReduceJoin", GRID, 2),
    call("ReduceJoin", GRID, [0, 0]),
    call("UnsortedSegmentJoin", GRID, [0, 2], 2),
    call("StringSplit", GRID, " "),
    call("StringSplitV2", TEXTS, [" ", ","]),
    call(
        "StringNGrams",
        ["a"],
        [0, 2],
        ngram_widths=[1],
        pad_width=0,
        preserve_short_sequences=False,
        **GRAMS,
    ),
    call("StaticRegexReplace", TEXTS, pattern="(", rewrite="", match="pattern"),
    call("StaticRegexFullMatch", TEXTS, pattern="(?=a)"),
    call("UnicodeDecode", BROKEN, input_encoding="UTF-8", errors="strict"),
    call("UnicodeDecode", TEXTS, input_encoding="no such"),
    call("UnicodeEncode", [-1], [0, 1], output_encoding="UTF-8", errors="strict"),
    call("AsString", [1], precision=2),
    call("AsString", [1.0], fill="x", width=3),
    *[call("StringToNumber", text) for text in ("", "1_0", "1.5x")],
    *[call("StringToNumber", text, out_type="int32") for text in ("1.0", "2147483648")],
    call("DecodeRaw", ["ab", "abcd"], out_type="uint8"),
    call("DecodeRaw", "abc", out_type="int16"),
    *[call("DecodeBase64", text) for text in ("a", "a+b/", "YQ= ", "QAgA=")],
    *[call("DecodeCSV", text, [np.int32([]), [""]]) for text in ("1", ",a", '1,a"b', "x,a")],
    call("ParseTensor", b"\xff", out_type="float32"),
    call("StringToHashBucketFast", TEXTS, num_buckets=0),
)
def test_invalid(op, inputs, attrs):
    check_invalid(op, *inputs, **attrs)
