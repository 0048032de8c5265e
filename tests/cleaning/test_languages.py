"""`languages`, and the languages that a sample sets."""

import random
import unicodedata

import pytest

import hf_dataprep as hd
from hf_dataprep.core import languages
from hf_dataprep.publish.cards import detect_languages
from tests.support.crawls import prose

PERSIAN = "امروز هوا خوب بود و ما پیاده به کنار دریا رفتیم تا کشتی‌های بزرگ را ببینیم."
TEXTS = {
    "en": "The weather was fine, so we walked to the harbour.\x07",
    "de": "Das Wetter war schön, also gingen wir zum Hafen.",
    "he": "מזג האוויר היה נאה, אז הלכנו ברגל אל הנמל.",
    "nb": "Jeg vet ikke hva hun sa, men vi gikk hjem fra kirken sammen etterpå.",
    "nn": "Eg veit ikkje kva ho sa, men vi gjekk heim frå kyrkja saman etterpå.",
    "kurmanji": "Îro hewa xweş bû, ji ber vê yekê em bi peyatî çûn bajêr û me hevalên xwe dîtin.",
    "sorani": "ئەمڕۆ کەشوهەوا خۆش بوو، بۆیە بە پێ چووینە شارەکە و هاوڕێکانمان بینی.",
    "ar": "كان الطقس جميلا اليوم، فمشينا إلى الميناء لنرى السفن الكبيرة.",
    "fa": PERSIAN,
    "fa, from an old keyboard": PERSIAN.replace("ی", "ي").replace("ک", "ك"),
    "fa, from a PDF": PERSIAN.translate(
        {
            ord(plain): shaped
            for shaped in range(0xFB50, 0xFEFD)
            if len(plain := unicodedata.normalize("NFKC", chr(shaped))) == 1
        }
    ),
    "en, shouted": "THE WEATHER WAS FINE, AND WE ALL WALKED DOWN THERE. Yes.",
}


def kept(texts, **options):
    rows = [{"name": name, "text": text} for name, text in texts.items()]
    removed = {row["row"] for row in hd.clean(rows, **options).removed if "duplicate" not in row["reason"]}
    return [name for number, name in enumerate(texts) if number not in removed]


@pytest.mark.parametrize(
    ("codes", "names"),
    [
        (["EN", "he"], ["en", "he", "en, shouted"]),
        ("de,ar", ["de", "ar"]),
        ("fa", ["fa", "fa, from an old keyboard", "fa, from a PDF"]),
        ("ku", ["kurmanji", "sorani"]),
        ("no", ["nb", "nn"]),
        ("nb", ["nb"]),
        ("nn", ["nn"]),
    ],
)
def test_a_code_keeps_all_of_its_language(codes, names):
    assert kept(TEXTS, languages=codes) == names


@pytest.mark.parametrize(
    ("code", "fix"), [("German", "It knows these codes: .* de "), ("pt-BR", "Write 'pt'"), ("ti", "lacks")]
)
def test_a_code_that_the_detector_lacks_is_refused(code, fix):
    with pytest.raises(hd.DataprepError, match=fix):
        kept(TEXTS, languages=code)


def test_a_long_text_is_judged_by_most_of_its_prose():
    english = "The weather was fine, so we walked to the harbour and watched boat number {} come in. "
    german = "Das Wetter war schön, also gingen wir zum Hafen und sahen Boot Nummer {} einlaufen. "
    texts = {count: "".join((english if n < count else german).format(n) for n in range(20)) for count in (20, 16, 4)}
    code = "".join(f"vektor_{n} = np.linalg.norm(matriz[{n}])\n" for n in range(60))
    texts |= {"code": code, "en docs": f"{english * 2}\n```\n{code}```", "de docs": f"{german * 2}\n{code}"}
    assert kept(texts, languages="en") == [20, 16, "code", "en docs"]


def korean(count, seed):
    """Its words take endings, so few of them are common."""
    rng = random.Random(seed)
    nouns = (
        "정부 시장 학교 사람 경제 기술 문화 역사 도시 회사 연구 사회 정책 지역 교육 환경 문제 결과 계획 시민".split()
    )
    verbs = "발표했다 설명했다 조사했다 강조했다 준비하고있다 지원한다 살펴보았다 밝혔다".split()

    def sentence():
        words = ["".join(rng.sample(nouns, 2)) + ending for ending in ("에서는", "의", "과", "에도", "들을")]
        return f"{' '.join(words)} {rng.choice(verbs)}."

    return [" ".join(sentence() for _ in range(12)) for _ in range(count)]


def test_a_small_korean_sample_keeps_the_korean_of_an_english_crawl():
    wanted = korean(20, seed=1)
    result = hd.clean([{"text": text} for text in prose(60) + wanted], like=[{"text": text} for text in korean(110, 0)])
    assert result.dataset["text"][:] == wanted
    assert result.report["rows_left_out"] == {"other language": 60}
    assert all(limit["limit"] > 0 for limit in result.report["limits"].values())


def test_a_card_names_the_main_languages_whatever_the_cache_holds(tmp_path, monkeypatch):
    text = f"{TEXTS['de']} " * 20 + f"{PERSIAN} " * 6
    assert detect_languages(text) == ["de", "fa"]
    assert detect_languages("12 34") == detect_languages(" ") == []

    model = languages._model()
    monkeypatch.setenv("HF_DATAPREP_CACHE", str(tmp_path))
    monkeypatch.setattr(languages, "_unpacked", lambda: model)
    languages._model.__wrapped__()
    [file] = tmp_path.glob("*-costs.npy")
    file.write_bytes(file.read_bytes()[:1000])
    assert languages._model.__wrapped__() is model
    assert (languages._model.__wrapped__().costs == model.costs).all() and file.stat().st_size > 1000
