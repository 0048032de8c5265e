"""Faulty text is mended and counted, and text that is right is not changed by a byte."""

import html
import json
import random
import re
import unicodedata

import pyarrow as pa
import pytest

import hf_dataprep as hd
from hf_dataprep.cleaning.garbling import survey
from hf_dataprep.cleaning.repair import repair_text
from hf_dataprep.io.arrow import text_array
from tests.support.crawls import prose

FRENCH = "L’été, nous allons à la mer — c’est déjà ça."
RUSSIAN = "Мы пошли на реку, но вода была холодной, и никто не купался."
GREEK = "Το πρωί πήγαμε στην αγορά και πήραμε φρούτα για το σπίτι."
KOREAN = "오늘은 날씨가 좋아서 공원에 갔습니다."
MENU = "Home\nNews\nSport\nAbout us\nContact\nLog in\n"


def misread(text, written="utf-8", read="latin-1"):
    return text.encode(written).decode(read)


def cleaned(texts, **options):
    return hd.clean([{"text": text} for text in texts], **options)


def chat(*turns):
    return {"messages": [{"role": ["user", "assistant"][place % 2], "content": one} for place, one in enumerate(turns)]}


FAULTY = {
    "wrong encoding": [
        (misread(FRENCH), FRENCH),
        (misread(FRENCH, read="cp1252"), FRENCH),
        (misread(misread(FRENCH)), FRENCH),
        (misread(RUSSIAN), RUSSIAN),
        (misread(KOREAN), KOREAN),
        (misread(RUSSIAN, read="cp1251"), RUSSIAN),
        (misread("It’s the café’s own.", read="mac_roman"), "It’s the café’s own."),
        (misread("He said “no” – twice.", "cp1252"), "He said “no” – twice."),
        (misread(RUSSIAN, "cp1251"), RUSSIAN),
        (misread(RUSSIAN, "koi8-r"), RUSSIAN),
        (misread(GREEK, "cp1253"), GREEK),
        ("Huset är frÃ¥n 1200-talet.", "Huset är från 1200-talet."),
        ("“IRMÃ” is a canÃ§Ã£o of 410 Å².", "“IRMÃ” is a canção of 410 Å²."),
        ("Un cafÃ© noir.\n```\nx = 'thÃ©'\n```\nPuis `Ã©`.", "Un café noir.\n```\nx = 'thÃ©'\n```\nPuis `Ã©`."),
    ],
    "HTML entities": [
        ("Tom &amp; Jerry said &quot;it&#39;s fine&quot;&hellip;", 'Tom & Jerry said "it\'s fine"…'),
        (GREEK.encode("ascii", "xmlcharrefreplace").decode(), GREEK),
        ("It&amp;#x27;s so again.", "It's so again."),
        ("Fish &amp; chips, and `a &amp; b`.", "Fish & chips, and `a &amp; b`."),
    ],
    "Unicode composition": [
        (unicodedata.normalize("NFD", text), text) for text in (KOREAN, FRENCH, "Tiếng Việt rất đẹp.", "パスがほしい")
    ]
    + [("Cafe\u0301 at 5 \u212b, \u0958 and \uf900.", "Café at 5 \u212b, \u0958 and \uf900.")],
}

RIGHT = [
    "«\xa0liberté\xa0» «\xa0égalité\xa0» et «\xa0fraternité\xa0»",
    "“IRMÃ” e “MAÇÃ” e “AMANHÃ”, IRMÃ E MÃE",
    "410 Å², 12 Å³ and 1.5 Å±0.1, in a pipe of Ø½, or 3×½",
    "Úžasný den, „VÍŠ“, „Spaß“ und »groß«, à\xa0€5",
    "The letters áéíóú and äöüÄÖÜß are typed with the keys to the right of L. Hän huusi: ääää, öööö!",
    "\u212b and \u2126, \uf900\uf901, \u0958\u09df\u0a33, \ufb2a\ufb4b, \u037e \u1f71",  # NFC would change them all
    "\u05d1\u05bc\u05b8 \u0645\u0651\u064e",  # and reorder these points
    "If you see Ã© instead of é, or â€™ and Ã¼, the file was read wrongly.",
    "Mojibake looks like cafÃ©, naÃ¯ve or itâ€™s.",
    "Write &lt; for < and &amp; for &.",
    "In HTML, &nbsp; keeps two words together.",
    "<p>Fish &amp; chips</p>",
    '{"title": "A &quot;quoted&quot; word"}',
    "| a &#124; b | either |",
    "R&D; Q&A; AT&T; see /page?a=1&copy=2&reg=3 or &#0; now",
    'text = text.replace("&", "&amp;")',
    "int *p = &image;",
    "Run this:\n\n    title = 'cafÃ© &amp; the\u0301'\n",
    "\x1b[31merror\x1b[0m in \x1b[1mmain\x1b[0m, line 3",
]


@pytest.mark.parametrize(("kind", "faulty", "right"), [(kind, *pair) for kind in FAULTY for pair in FAULTY[kind]])
def test_a_fault_is_mended_and_counted(kind, faulty, right):
    result = cleaned(["Nothing is wrong here.", faulty])
    assert result.dataset["text"][:] == ["Nothing is wrong here.", right]
    assert result.report["repaired"] == {kind: 1}
    assert f"Rows repaired: {kind} 1." in str(result)


@pytest.mark.parametrize("text", RIGHT)
def test_right_text_is_kept_as_it_is(text):
    result = cleaned([text])
    assert result.dataset["text"][:] == [text]
    assert result.report["repaired"] == {}


def test_what_cannot_be_mended_is_garbled():
    texts = [misread("Привет, большой мир", "cp1251"), "G\ufffd till v\ufffdr s\ufffdng", FRENCH]
    assert cleaned(texts).removed["reason"][:] == ["garbled"] * 2


def test_repair_can_be_turned_off():
    result = cleaned([misread(RUSSIAN), misread(GREEK, "cp1253"), "Fish &amp; chips"], repair=False)
    assert result.dataset["text"][:] == ["Fish &amp; chips"]
    assert result.removed["reason"][:] == ["garbled"] * 2


def test_of_decomposed_korean_and_its_copy_the_composed_text_stays():
    assert cleaned([unicodedata.normalize("NFD", KOREAN), KOREAN]).dataset["text"][:] == [KOREAN]


def test_code_and_the_entities_of_markdown_files_stay():
    text = prose(1)[0] + " Fish &amp; chips, at the cafÃ©."
    for path, kept in {"a.py": text, "a.md": text.replace("Ã©", "é")}.items():
        assert hd.clean([{"text": text, "path": path}]).dataset["text"][:] == [kept]


def test_only_the_text_columns_change_and_every_type_stays():
    columns = {
        "doc": [{"body": "Fish &amp; chips", "url": "?a&amp;b"}],
        "title": ["A &amp; B"],
        "n": pa.array([1], "i1"),
    }
    table = pa.table(columns)
    result = hd.clean(table, text_columns="doc.body")
    assert result.dataset.to_list() == [
        {"doc": {"body": "Fish & chips", "url": "?a&amp;b"}, "title": "A &amp; B", "n": 1}
    ]
    assert result.dataset.data.schema.equals(table.schema)


def test_the_turns_of_every_form_of_chat_are_mended():
    def forms(text):
        return [
            chat(f"One: {text}", "Yes."),
            chat([{"type": "text", "text": f"Two: {text}"}], "No."),
            {"conversations": [{"from": "human", "value": "Three?"}, {"from": "gpt", "value": text}]},
            {"instruction": "Four?", "input": "", "output": text},
            {"prompt": "Five?", "chosen": "I stay at home.", "rejected": text},
        ]

    for faulty, right in zip(forms(misread(FRENCH)), forms(FRENCH), strict=True):
        assert list(hd.clean([faulty]).dataset) == [right]


def test_a_chat_whose_point_is_the_fault_stays():
    call = {"type": "function", "function": {"name": "find", "arguments": json.dumps({"name": "B&amp;Q"})}}
    with_tool = chat("Find B&amp;Q for me.", None)
    with_tool["messages"][1]["tool_calls"] = [call]
    with_tool["messages"] += [{"role": "tool", "content": "Tea &amp; cake"}, {"role": "assistant", "content": "Done."}]
    rows = [
        chat("Correct this: Le cafÃ© est fermÃ© cet Ã©tÃ©.", "Le café est fermé cet été."),
        {"prompt": "Name a dish.", "chosen": "Fish & chips", "rejected": "Fish &amp; chips"},
        with_tool,
    ]
    for row in rows:
        assert list(hd.clean([row]).dataset) == [row]


def test_the_survey_passes_over_no_text_that_repair_would_change():
    rng = random.Random(0)
    pieces = [
        *"aeE &;#é“”ÃÂÅ©²€™\x92\x01\ufffd\x1b[\n\u0301\u1100\u1161\u09c7\u09be",
        "â€",
        "&amp;",
        "&#233;",
        "вЂ",
        "íà ÷òî ïðèâåò ",
    ]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(7))) for _ in range(2000)]
    signs, faults = survey(text_array(texts))
    changed = [repair_text(text)[0] != text for text in texts]
    assert sum(changed) > 200 and (signs == 0).sum() > 200
    assert [text for text, sign, is_changed in zip(texts, signs, changed, strict=True) if is_changed and not sign] == []
    assert faults.tolist() == [len(re.findall(r"[\x01\ufffd]|\x1b(?!\[)", text)) for text in texts]


def test_entities_agree_with_pythons_own_reading():
    text = "Caf&eacute; &#8364;5 &#x1F600; &ldquo;so&rdquo; &#150; 1&nbsp;km &lt; 2"
    assert repair_text(text)[0] == html.unescape(text)


@pytest.mark.parametrize(
    "sentence",
    [
        "Այսօր եղանակը շատ լավն է, և մենք գնում ենք այգի։",
        "ዛሬ የአየሩ ሁኔታ በጣም ጥሩ ነው እና ወደ መናፈሻው እንሄዳለን።",
        "ថ្ងៃនេះអាកាសធាតុល្អណាស់ ហើយយើងទៅសួនច្បារ។",
        "วันนี้อากาศดีมากและพวกเราจะไปเดินเล่นที่สวนสาธารณะ",
        "היום מזג האוויר נעים מאוד ואנחנו הולכים לגן.\u200f",
    ],
)
def test_stripping_knows_a_sentence_in_any_script(sentence):
    def shuffled(seed):  # or the text would go as repetitive
        return sentence[0] + "".join(random.Random(seed).sample(sentence[1:-3], len(sentence) - 4)) + sentence[-3:]

    article = " ".join(map(shuffled, range(5, 11))) + "\n" + "".join(f"{shuffled(seed)}\n" for seed in range(5))
    assert cleaned([MENU + article + MENU], strip_boilerplate=True).dataset["text"][:] == [article]


def test_text_without_menus_is_not_stripped_again():
    first, second = prose(2)
    options = "".join(f"--option-{letter}\n" for letter in "abcdefghijklmnopqrstuvwxyz")
    ending = (
        "See the list above, and the next page.\nEach has a default, which it gives.\nThat is all there is to it.\n"
    )
    manual = f"Options\n{first}\n{options}{ending}"
    once = cleaned([manual, MENU + second + "\n" + MENU], strip_boilerplate=True)
    assert once.dataset["text"][:] == [manual, second + "\n"]
    assert hd.clean(once, strip_boilerplate=True).report["bytes_stripped"] == 0
