import html
import json
import os
import re
import shutil
import subprocess

import pytest
from selectolax.lexbor import LexborHTMLParser

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer
from tests.support.files import write_rows
from tests.support.processes import command

HARBOUR = (
    "The harbour freezes in January, so the ferries stop and the islanders walk across the ice to the market, where "
    "they sell smoked fish and woollen socks until the spring comes and the first boat of the year sounds its horn."
)
PERSIAN = "کتابخانهٔ شهر هر روز از ساعت هشت صبح باز است و دانشجویان برای خواندن کتاب به آنجا می‌روند."
MARKUP = '</script></div><img src=x onerror="window.ran=1"><script>window.ran=1</script> {{ 7 * 7 }} \u202e end'
DOCUMENTS = {
    "docs/harbour.md": HARBOUR,
    "docs/library.md": PERSIAN,
    "docs/markup.md": MARKUP,
    "old/copy.md": HARBOUR,
    "old/harbour.md": HARBOUR.replace("horn", "bell"),
    "old/spam.md": "Welcome. " + "buy cheap pills " * 200,
    "tool.py": "def add(a, b):\n    return a + b\n",
}


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hf_dataprep.cleaning.whereabouts.cache_folder", lambda: tmp_path / "cache")
    for name, text in DOCUMENTS.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_text(text, encoding="utf-8")
    return tmp_path / "site"


def page_of(seen):
    return LexborHTMLParser(seen.save_html("page.html", overwrite=True).read_text(encoding="utf-8"))


def cards(page, tab):
    """For each of a tab's rows, by name: its marked stretches and then its match's, or None if it has no text."""
    return {
        card.css_first("strong").text(): [mark.text() for mark in card.css("mark")] if card.css(".text") else None
        for card in page.css(f'article[data-tab="{tab}"]')
    }


def test_a_saved_folder_shows_what_the_result_shows(site):
    result = hd.clean(site)
    in_memory = page_of(hd.inspect(result))
    assert cards(in_memory, "Duplicates") == {"old/copy.md": [], "old/harbour.md": ["bell", "horn"]}
    assert cards(in_memory, "Removed")["old/spam.md"][0].startswith("buy cheap pills buy")
    assert "old/spam.md" in cards(in_memory, "Near a limit") and in_memory.css(".chip.kept")

    saved = page_of(hd.inspect(result.save("cleaned")))
    for tab in ("Removed", "Duplicates", "Near a limit", "Kept"):
        assert list(cards(saved, tab).values()) == list(cards(in_memory, tab).values()) != []
    assert list(cards(saved, "Duplicates")) == list(cards(in_memory, "Duplicates"))
    assert not saved.css(".note")


def test_inputs_that_moved_or_changed(site, tmp_path):
    hd.clean(site).save("cleaned")
    moved = site.rename(tmp_path / "moved")
    lost = page_of(hd.inspect("cleaned"))
    assert cards(lost, "Removed") == {"row 6 of the inputs": None}
    assert "--made-from" in lost.css_first(".note").text()
    assert cards(page_of(hd.inspect("cleaned", made_from=moved)), "Removed")["old/spam.md"]

    (moved / "old/spam.md").write_text(DOCUMENTS["old/spam.md"].replace("pills", "walls"))
    changed = page_of(hd.inspect("cleaned", made_from=moved))
    assert "walls" not in changed.html and cards(changed, "Removed") == {"row 6 of the inputs": None}
    assert cards(changed, "Duplicates")["old/harbour.md"] == ["bell", "horn"]


def test_passages_and_a_benchmark_are_read_again(tmp_path):
    question = "How many ferries leave the northern harbour on a frozen Sunday morning in January?"
    text = f"{HARBOUR}\n\n{PERSIAN * 2}\n\nQuiz. {question} Nobody knows."
    write_rows(
        tmp_path / "rows.jsonl", [{"text": "Hello there."}, {"text": f"{HARBOUR}\n\n" + "ha " * 80}, {"text": text}]
    )
    write_rows(tmp_path / "quiz.jsonl", [{"question": question, "answer": "None"}])
    hd.clean("rows.jsonl", exclude="quiz.jsonl", passage_length=250).save("cleaned")
    removed = cards(page_of(hd.inspect("cleaned")), "Removed")
    assert set(removed["rows.jsonl, row 2, passage 1"][0].split()) == {"ha"}
    assert [question[:-1]] * 2 in removed.values()


def test_a_folder_from_elsewhere_finds_its_input_by_name(tmp_path):
    write_rows(tmp_path / "rows.jsonl", [{"text": text} for text in DOCUMENTS.values()])
    hd.dedup("rows.jsonl").save("unique")
    shutil.rmtree(tmp_path / "cache")
    assert cards(page_of(hd.inspect("unique")), "Duplicates")["rows.jsonl, row 5"] == ["bell", "horn"]


def test_what_was_redacted_is_not_on_the_page():
    page = page_of(hd.inspect(hd.clean([{"text": f"{HARBOUR} Ask maria.keller@posteo.de."}] * 2, redact=True)))
    assert len(cards(page, "Duplicates")) == 1 and "posteo" not in page.html


def test_picks_by_source_and_weight(site):
    for file in site.rglob("*.*"):
        file.write_text(file.read_text(encoding="utf-8") * 20, encoding="utf-8")
    picked = hd.select(site, [{"text": HARBOUR * 20}], count=3)
    page = page_of(hd.inspect(picked))
    weights = [float(note.text().split()[1]) for note in page.css('article[data-tab="Picks"] small')]
    assert weights == pytest.approx(sorted(picked.dataset["dsir_weight"], reverse=True), rel=0.001)
    assert {bar.attributes["value"] for bar in page.css('.bar[data-filter="source"]')} == set(picked.origins["source"])


def test_learned_tokens(tmp_path):
    tokenizer = byte_tokenizer()
    turns = [{"role": "user", "content": "Is it cold?"}, {"role": "assistant", "content": "Very."}]
    hd.pack(write_rows(tmp_path / "chats.jsonl", [{"messages": turns}]), tokenizer).save("packs")
    [learned] = cards(page_of(hd.inspect("packs", tokenizer)), "Learned tokens")["chats.jsonl"]
    assert "Very." in learned and "cold" not in learned
    assert "--tokenizer" in page_of(hd.inspect("packs")).css_first(".note").text()
    tokenizer.add_tokens(["cold"])
    with pytest.raises(hd.DataprepError, match="was not made with this"):
        page_of(hd.inspect("packs", tokenizer))


def test_the_page_is_never_published(site, tmp_path):
    folder = hd.clean(site).save("cleaned")
    (tmp_path / "link").symlink_to(folder / "data")
    for path in ["cleaned/page.html", "cleaned/new/page.html", "link/page.html"]:
        with pytest.raises(hd.DataprepError, match="a job's folder"):
            command(["inspect", "site", "--html", path])
    command("inspect cleaned --html site/page.html")
    assert hd.convert(site).report["rows_left_out"] == {"page of inspect": 1}

    from hf_dataprep.publish.contents import Contents

    shutil.copy(site / "page.html", folder)
    assert "page.html" not in Contents.read(folder, None).files
    shutil.copy(site / "page.html", folder / "limits.png")
    with pytest.raises(hd.DataprepError, match="limits.png is a page of private rows"):
        hd.push(folder, "me/rows", dry_run=True)


USE_THE_PAGE = """
<iframe id="page" src="page.html" width="1366" height="768"></iframe>NOTEBOOK<pre id="seen"></pre>
<script>
onload = () => {
  const frame = document.getElementById("page").contentWindow, page = frame.document;
  const all = (selector) => [...page.querySelectorAll(selector)];
  const shown = () => all(".side:first-child strong").filter((one) => one.offsetHeight).map((one) => one.textContent);
  const set = (id, value, event) => {
    page.getElementById(id).value = value;
    page.getElementById(id).dispatchEvent(new Event(event));
    return shown();
  };
  const firstLetter = () => {
    const text = all("article:not([hidden]) .text")[0], range = page.createRange();
    range.setStart(text.firstChild, 0);
    range.setEnd(text.firstChild, 1);
    return (range.getBoundingClientRect().left - text.getBoundingClientRect().left) / text.offsetWidth;
  };
  const seen = { first: shown(), search: set("search", "BELL ferries", "input") };
  seen.none = set("search", "zebra", "input");
  set("search", "", "input");
  all("nav button").find((tab) => tab.value === "Kept").click();
  seen.kept = shown();
  seen.language = set("language", "fa", "change");
  seen.firstLetter = firstLetter();
  set("language", "", "change");
  seen.source = set("source", "docs/markup.md", "change");
  seen.markup = all("article:not([hidden]) .text")[0].textContent;
  set("source", "", "change");
  all(".bar").find((bar) => bar.value === "exact duplicate").click();
  seen.reason = shown();
  seen.font = frame.getComputedStyle(all('[data-source="tool.py"] .code')[0]).fontFamily;
  seen.elements = all("script, img").length;
  seen.ran = "ran" in frame;
  seen.overflows = page.documentElement.scrollWidth > 1366;
  seen.notebook = [frames.length, document.querySelectorAll("iframe")[1].contentDocument];
  document.getElementById("seen").textContent = JSON.stringify(seen);
};
</script>
"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser(site, tmp_path):
    seen = hd.inspect(hd.clean(site))
    page = seen.save_html("page.html").read_text(encoding="utf-8")
    assert "default-src 'none'" in page
    (tmp_path / "user.html").write_text(USE_THE_PAGE.replace("NOTEBOOK", seen._repr_html_()), encoding="utf-8")

    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom user-data-dir=profile"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    words = ["chromium", *(f"--{flag}" for flag in flags.split()), (tmp_path / "user.html").as_uri()]
    dumped = subprocess.run(words, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    found = json.loads(html.unescape(re.search('<pre id="seen">(.*?)</pre>', dumped)[1]))

    assert found.pop("firstLetter") > 0.9
    assert "monospace" in found.pop("font")
    assert found == {
        "first": ["old/spam.md"],
        "search": ["old/harbour.md"],
        "none": [],
        "kept": ["docs/harbour.md", "docs/library.md", "docs/markup.md", "tool.py"],
        "language": ["docs/library.md"],
        "source": ["docs/markup.md"],
        "markup": MARKUP.replace("\u202e", r"\u202e"),
        "reason": ["old/copy.md"],
        "elements": 1,
        "ran": False,
        "overflows": False,
        "notebook": [2, None],
    }


def test_files_that_were_passed_over_are_named_and_the_page_has_them_all(site, tmp_path):
    pictures = [f"{number}.png" for number in range(5)]
    unknown = ["<b>minutes.odt", "to ingrid@harbour.se .odt"]
    for name in pictures + unknown:
        (site / name).write_text("Words.")
    seen = hd.inspect(site)
    assert seen.report["passed_over"] == {"picture": pictures, "unknown format": unknown}
    assert all(name in str(seen) for name in [*unknown, "2.png", "and 2 more"])
    page = LexborHTMLParser(seen.save_html(tmp_path / "page.html").read_text(encoding="utf-8"))
    assert [item.text() for item in page.css("header li")] == pictures + unknown

    redacted = str(hd.inspect(hd.clean(site, redact=True)))
    assert "minutes.odt" in redacted and "ingrid" not in redacted
