import random
import unicodedata

import pyarrow as pa
import pytest

from hf_dataprep.cleaning.words import fold_words, hash_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't pay ۱۲ €, Zoë!", "don t pay 12 zoe\u0308"),
        ("STRAßE ﬁn Ｆｕｌｌ co\u00adop ΟΔΟΣ οδος", "strasse fin full coop οδοσ οδοσ"),
        ("10³ 2½ ﾊﾞス", "10³ 2½ ハ\u3099 ス"),
        ("كِتاب عـلي می\u200cرود", "کتاب علی می رود"),
        ("GPU是图形a。ไทย", "gpu 是 图 形 a ไ ท ย"),
        ("किताब कातिब", "किताब कातिब"),
        (" ... 😀\ufe0f ", ""),
    ],
)
def test_folding(text, words):
    assert fold_words(text) == words.split()


def test_composed_and_decomposed_text_have_the_same_words():
    text = "Tiếng Việt, 한국어 문장, がぎ, آب"
    assert fold_words(unicodedata.normalize("NFD", text)) == fold_words(text)


def test_the_kernel_agrees_with_its_twin():
    rng = random.Random(0)
    alphabet = "aAbsS1  .\n\0ßéÉe\u0301ﬁ۱يی\u200c\u00ad漢字ก😀𝐚한ハバ\u3099³" + "".join(
        chr(rng.randrange(0xD000)) for _ in range(30)
    )
    texts = ["".join(rng.choices(alphabet, k=rng.randrange(30))) for _ in range(2000)] + ["a", "a漢" * 50]
    words = hash_words(pa.array(["sliced off", *texts])[1:])
    pairs = set()
    for row, text in enumerate(texts):
        pairs.update(zip(fold_words(text), words.row(row).tolist(), strict=True))
    assert len(pairs) == len({word for word, _ in pairs}) == len({value for _, value in pairs})


def test_empty_rows_and_no_rows():
    assert hash_words(pa.array(["a b", "", "?"])).counts.tolist() == [2, 0, 0]
    assert len(hash_words(pa.array([], pa.large_string()))) == 0
