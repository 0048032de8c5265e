import pytest

import hf_dataprep as hd
from tests.support.files import corpus_rows, documents
from tests.support.tokenizers import mana

PERSIAN_WORDS = ["کتاب", "یکی", "کشوری", "زندگی", "نزدیک", "کودکی", "تاریکی", "پزشکی"]
PERSIAN = [{"text": text} for text in documents(PERSIAN_WORDS, 60)]
AS_ARABIC = [{"text": row["text"].replace("ی", "ي").replace("ک", "ك")} for row in PERSIAN]


@pytest.fixture(scope="module")
def base():
    return mana()


def test_the_advised_number_of_tokens_gives_the_saving_that_was_promised(base):
    whole = hd.extend_vocab(base, corpus=PERSIAN, new_tokens=40)
    advice, savings = whole.report["advice"], whole.report["savings"]
    enough = advice["enough"]["new_tokens"]
    assert advice["is_worthwhile"]
    assert f"`new_tokens={enough}`" in str(whole)

    def share_of_saving(new_tokens):
        fewer = hd.extend_vocab(base, corpus=PERSIAN, new_tokens=new_tokens)
        return fewer.report["savings"]["share_saved"] / savings["share_saved"]

    assert share_of_saving(enough) == pytest.approx(advice["enough"]["share_of_saving"])
    assert share_of_saving(enough - 1) < 0.9 <= share_of_saving(enough)


def test_a_small_saving_is_advised_against(base, tmp_path):
    extended = hd.extend_vocab(base, corpus=PERSIAN, new_tokens=20, held_out=[*corpus_rows(), PERSIAN[0]])
    assert extended.report["advice"]["is_worthwhile"] is False
    assert "not worth it" in str(extended)
    assert "not worth it" in (extended.save(tmp_path / "out") / "README.md").read_text(encoding="utf-8")


def test_a_word_list_is_judged_only_on_running_text(base):
    alone = hd.extend_vocab(base, words=[" estoppel"])
    assert alone.report["advice"]["is_worthwhile"] is None
    assert "`held_out`" in str(alone)
    unused = hd.extend_vocab(base, words=[" زندگی"], held_out=[{"text": "a b c"}]).report["advice"]
    assert unused["is_worthwhile"] is False
    assert unused["enough"] is None


def test_folding_learns_what_folded_text_would_teach_and_changes_no_text(base):
    mixed = PERSIAN + AS_ARABIC[:30]
    assert "`fold_arabic_letters=True`" in str(hd.extend_vocab(base, corpus=mixed, new_tokens=50))
    assert "fold_arabic_letters" not in str(hd.extend_vocab(base, corpus=AS_ARABIC, new_tokens=50))

    folded = hd.extend_vocab(base, corpus=mixed, new_tokens=25, fold_arabic_letters=True)
    assert folded.new_tokens == hd.extend_vocab(base, corpus=PERSIAN + PERSIAN[:30], new_tokens=25).new_tokens
    assert folded.report["advice"]["tokens_with_arabic_letters"] == 0
    ids = folded.tokenizer([row["text"] for row in mixed])["input_ids"]
    assert folded.report["savings"]["tokens_after"] == sum(map(len, ids))
    assert folded.tokenizer.decode(ids[-1]) == mixed[-1]["text"]
    with pytest.raises(hd.DataprepError, match="is for a corpus"):
        hd.extend_vocab(base, words=["يك"], fold_arabic_letters=True)
