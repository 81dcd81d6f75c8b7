"""tensorflow-text's ops, through its own Python classes."""

import itertools

import numpy as np
import pytest

from support import needs, texts
from support.exports import arrays, check_export, export_function
from support.oracle import OpCall, check_op
from support.tracing import check_function
from tfhost import errors
from tfhost.graph import catalog
from tfhost.graph.protos.graph_pb2 import OpDef
from tfhost.graph.signature import OpSignature
from tfhost.ops.core.registry import registered_ops

TEXTS = texts.sentences(300)
WORDS = [b"", *(word for text in TEXTS[:150] for word in text.split())]
BROKEN = [b"a\xffb \xe2\x82 c\xc3", b"\x80\xf0\x9f\x98 \xc3\xa9\xed\xa0\x80", b"a\0b c"]


@pytest.fixture(scope="module")
def text(tf):
    return needs.module("tensorflow_text")


@pytest.fixture(scope="module")
def unigram():
    return texts.sentencepiece_model()


def vocabulary_table(tf):
    pieces = texts.wordpieces()
    ids = np.arange(len(pieces))
    return tf.lookup.StaticVocabularyTable(tf.lookup.KeyValueTensorInitializer(pieces, ids), 1)


def test_the_signatures_are_tensorflow_texts(text):
    from tensorflow.python.framework import op_def_registry

    names = [op.name for op in registered_ops() if catalog.library_of(op.name)]
    assert len(names) > 20
    for name in names:
        theirs = OpDef.FromString(op_def_registry.get(name).SerializeToString())
        expected = OpSignature.from_op_def(theirs).to_op_def()
        assert catalog.find_signature(name).to_op_def() == expected, name


def test_the_script_of_every_code_point():
    check_op("UnicodeScript", np.arange(-2, 0x110002, dtype=np.int32))
    check_op("UnicodeScript", 0x3042)


def test_normalization(host, text):
    def normalize(x):
        forms = ["NFC", "NFD", "nfkc", "NFKD"]
        return [text.case_fold_utf8(x), *(text.normalize_utf8(x, form) for form in forms)]

    points = [*range(0xD800), *range(0xE000, 0x20000), *range(0x2F800, 0x2FA20)]
    every = [
        "".join(map(chr, points[start : start + 500])).encode()
        for start in range(0, len(points), 500)
    ]
    check_function(host, normalize, TEXTS + BROKEN + every)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_offsets_before_normalization(host, tf, text, form):
    def sources(x):
        normalized, maps = text.normalize_utf8_with_offsets_map(x, form)
        offsets = tf.ragged.range(tf.cast(tf.strings.length(normalized), tf.int64) + 2)
        return normalized, text.find_source_offsets(maps, offsets)

    check_function(host, sources, TEXTS)


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [(r"\s", ""), (r"\s+|\p{P}", r"\p{P}"), (r"^\w|\b(o)|e$", ".*"), (r" ?\pL+|\pN+", r".*\pL")],
)
def test_regex_split(host, text, pattern, kept):
    check_function(host, lambda x: text.regex_split_with_offsets(x, pattern, kept), TEXTS + BROKEN)


def test_a_delimiter_cannot_be_empty():
    with pytest.raises(errors.InvalidArgumentError, match="matches the empty string"):
        OpCall("RegexSplitWithOffsets", ["ab"], "x*", "").in_tfhost()


def test_tokenizers_without_a_vocabulary(host, tf, text):
    from tensorflow_text.python.ops.whitespace_tokenizer import gen_whitespace_tokenizer

    def tokenize(x):
        points = tf.strings.unicode_decode(x, "UTF-8")
        _, starts, ends = words = text.WhitespaceTokenizer().tokenize_with_offsets(x)
        return [
            words,
            gen_whitespace_tokenizer.whitespace_tokenize_with_offsets(
                points.values, points.row_splits
            ),
            text.UnicodeScriptTokenizer().tokenize_with_offsets(x),
            text.UnicodeScriptTokenizer(keep_whitespace=True).tokenize_with_offsets(x),
            text.UnicodeCharTokenizer().tokenize_with_offsets(x),
            text.ByteSplitter().split_with_offsets(x),
            text.ByteSplitter().split_by_offsets(x, starts, ends),
            text.ngrams(words[0], 2, reduction_type=text.Reduction.STRING_JOIN),
            text.ngrams(tf.reshape(x[:8], [2, 4]), 3, reduction_type=text.Reduction.STRING_JOIN),
        ]

    check_function(host, tokenize, TEXTS)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_bytes_per_word": 9, "max_chars_per_token": 2},
        {"unknown_token": None, "max_bytes_per_word": 12},
        {"split_unknown_characters": True},
        {"split_unknown_characters": True, "unknown_token": None, "suffix_indicator": ""},
    ],
    ids=str,
)
def test_wordpiece(host, tf, text, options):
    def tokenize(x):
        table = vocabulary_table(tf)
        tokenizer = text.WordpieceTokenizer(table, token_out_type=tf.string, **options)
        return tokenizer.tokenize_with_offsets(x)

    check_function(host, tokenize, WORDS)


@pytest.mark.parametrize(
    "options", [{"lower_case": True}, {"normalization_form": "NFKC", "keep_whitespace": True}]
)
def test_bert(host, tf, text, options):
    def tokenize(x):
        return text.BertTokenizer(vocabulary_table(tf), **options).tokenize_with_offsets(x)

    check_function(host, tokenize, TEXTS + BROKEN)


@pytest.mark.parametrize(
    "options",
    [{}, {"max_bytes_per_word": 9}, {"no_pretokenization": True}, {"token_out_type": "string"}],
    ids=str,
)
def test_fast_wordpiece(host, tf, text, options):
    def tokenize(x):
        tokenizer = text.FastWordpieceTokenizer(
            texts.wordpieces(), support_detokenization=True, **options
        )
        ids = tf.ragged.constant([[], range(4, 90), range(len(texts.wordpieces()) - 1, 0, -7)])
        return tokenizer.tokenize_with_offsets(x), tokenizer.detokenize(ids)

    check_function(host, tokenize, WORDS if "no_pretokenization" in options else TEXTS + BROKEN)


@pytest.mark.parametrize("lower", [False, True])
def test_fast_bert(host, text, lower):
    def tokenize(x):
        tokenizer = text.FastBertTokenizer(texts.wordpieces(), lower_case_nfd_strip_accents=lower)
        normalizer = tokenizer._fast_bert_normalizer
        normalized = normalizer.normalize(x), normalizer.normalize_with_offsets(x)
        return normalized, tokenizer.tokenize_with_offsets(x)

    check_function(host, tokenize, TEXTS + BROKEN)


@pytest.mark.parametrize("model", [b"", b"\xff" * 64, b"\x08\0\0\0" + b"\x7f" * 60])
def test_a_corrupt_model_is_refused(model):
    call = OpCall("FastWordpieceTokenizeWithOffsets", ["a"], np.frombuffer(model, np.uint8))
    with pytest.raises(errors.InvalidArgumentError, match="model is corrupt"):
        call.in_tfhost()
    with pytest.raises(errors.InvalidArgumentError, match="model cannot be read"):
        OpCall("SentencepieceOp", model=model).in_tfhost()


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_sentencepiece(host, tf, text, unigram, kind):
    is_unigram = kind == "unigram"
    model = (
        unigram if is_unigram else texts.sentencepiece_model(model_type=kind, byte_fallback=True)
    )
    choices = [{}, {"add_bos": True, "add_eos": True}, {"add_eos": True, "reverse": True}]
    choices += [{"nbest_size": 3, "return_nbest": True}] * is_unigram

    def tokenize(x):
        results = []
        for options, out_type in itertools.product(choices, [tf.int32, tf.string]):
            tokenizer = text.SentencepieceTokenizer(model, out_type, **options)
            tokens = tokenizer.tokenize(x)
            results += [tokens, tokenizer.tokenize_with_offsets(x), tokenizer.detokenize(tokens)]
        pieces = tokenizer.id_to_string(tf.range(tokenizer.vocab_size()))
        return results, pieces, tokenizer.string_to_id(tf.concat([pieces, x], 0))

    check_function(host, tokenize, TEXTS[:100] + BROKEN)


def test_fast_sentencepiece(host, text, unigram):
    unprefixed = texts.sentencepiece_model(add_dummy_prefix=False, remove_extra_whitespaces=False)

    def tokenize(x):
        plain = text.FastSentencepieceTokenizer(unigram)
        marked = text.FastSentencepieceTokenizer(unigram, reverse=True, add_bos=True, add_eos=True)
        ids = plain.tokenize(x)
        bare = text.FastSentencepieceTokenizer(unprefixed)
        return ids, marked.tokenize(x), plain.detokenize(ids), bare.detokenize(bare.tokenize(x))

    check_function(host, tokenize, TEXTS + BROKEN)


def test_trimming(host, tf, text):
    def trim(lengths):
        segments = [tf.ragged.range(row) for row in tf.unstack(lengths)]
        trimmers = list(map(text.RoundRobinTrimmer, [0, 1, 7, 100, 12]))
        results = [(each.trim(segments), each.generate_mask(segments)) for each in trimmers]
        joined, kinds = text.combine_segments(results[-1][0], 101, 102)
        return results, text.pad_model_inputs(joined, 16), kinds

    check_function(host, trim, np.random.default_rng(0).integers(0, 9, (3, 60), np.int32))


@pytest.mark.filterwarnings("error::tfhost.errors.TfhostWarning")
def test_a_saved_model_of_tokenizers(host, tf, text, unigram, tmp_path):
    table = vocabulary_table(tf)
    bert = text.BertTokenizer(table, lower_case=True)
    fast = text.FastWordpieceTokenizer(texts.wordpieces())
    sentencepiece = text.SentencepieceTokenizer(unigram, add_eos=True)

    def serve(x):
        return {
            "bert": bert.tokenize(x).merge_dims(1, 2).to_tensor(),
            "fast": fast.tokenize(x).to_tensor(),
            "sentencepiece": sentencepiece.tokenize(x).to_tensor(),
        }

    inputs = arrays(x=TEXTS[:20])
    export_function(tmp_path / "model", serve, inputs, owned=[table, sentencepiece])
    check_export(host, tmp_path / "model", inputs)
