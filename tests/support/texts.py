"""Seeded text in many scripts, and small vocabularies learnt from it."""

import io
import random
from collections import Counter

from support import needs

WORDS = """
    The quick brown fox jumps Over lazy dogs don't U.S.A. e-mail 3.14 $100 #tag ## ##s [UNK] [CLS]
    unbelievably overparameterized tokenization Café naïve Straße İstanbul ǅungla ﬁnal Ⅻ ½ x² ™
    Ελληνικά ΟΔΥΣΣΕΥΣ Привет мир Україна עברית שָׁלוֹם العربية مَرْحَبًا ﷺ हिन्दी क़िला বাংলা தமிழ்
    ภาษาไทย น้ำ 東京 北京大学 ひらがな カタカナ ｶﾞｷﾞ Ｆｕｌｌ 한국어 Tiếng Việt ქართული Հայերեն አማርኛ
    😀 👩‍👩‍👧 🇯🇵 𠜎 𝔘𝔫𝔦 — … « » ¿ 。 、
""".split()  # noqa: RUF001, SIM905
ODDITIES = [
    *"\t\n\r\xa0\u3000\u2028\x1c\x7f\x85\xad\u200b\u200d\ufeff\ufffd\u0301\u0323\u0308\u0345",
    *("\u1112\u1161\u11ab", "e\u0301\u0323", "a" * 120, "  ", "\r\n"),
]


def sentences(count, seed=0):
    """Words run together at times, and any code point may come between them."""
    rng = random.Random(seed)

    def part():
        kind = rng.random()
        if kind < 0.08:
            point = rng.choice([rng.randrange(1, 0x3400), rng.randrange(0xE000, 0x20000)])
            return chr(point)
        return rng.choice(ODDITIES if kind < 0.2 else WORDS) + " " * (rng.random() < 0.7)

    made = ["".join(part() for _ in range(rng.randrange(14))) for _ in range(count)]
    return [text.encode() for text in ["", " ", *made]]


def wordpieces():
    """Some words are whole, most are in pieces, and some have a character that is missing."""
    forms = sorted({form for word in WORDS for form in (word, word.lower())})
    letters = [letter for letter, _ in Counter("".join(forms)).most_common(200)]
    starts = [*forms[::3], *(word[:3] for word in forms), *letters]
    ends = [*(word[-3:] for word in forms), *letters]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    return list(dict.fromkeys([*special, *starts, *(f"##{end}" for end in ends)]))


def sentencepiece_model(**options):
    model = io.BytesIO()
    needs.module("sentencepiece").SentencePieceTrainer.Train(
        sentence_iterator=(text.decode() for text in sentences(200, seed=1)),
        model_writer=model,
        vocab_size=700,
        hard_vocab_limit=False,
        character_coverage=0.98,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()
