import json
import re
import shlex
import zipfile

import pytest

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer
from tests.support.files import FIXTURES, write_rows
from tests.support.processes import command

ENGLISH = "The committee met on Tuesday to discuss the new library, and agreed to open it before the end of the year."
GREEK = "Η επιτροπή συνεδρίασε την Τρίτη για να συζητήσει τη νέα βιβλιοθήκη και συμφώνησε να την ανοίξει φέτος."
LETTER = "Please write to maria.keller@posteo.de if the parcel has not come by Friday, and we will send another."
CALL = {"type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
AGENT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "What is the weather like in Oslo this morning?"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "content": "rain"},
        {"role": "assistant", "content": "It is raining there, so take an umbrella with you."},
    ],
    "tools": [{"type": "function", "function": {"name": "weather", "parameters": {}}}],
}
SMALL_TALK = {"messages": [{"role": "user", "content": "How are you?"}, {"role": "assistant", "content": "Well."}]}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_the_suggestion(capsys, *arguments):
    command(["inspect", *arguments])
    label, program, *words = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert (label, program) == ("Next:", "hf-dataprep")
    command(words)
    capsys.readouterr()
    return words


def test_a_small_corpus_is_counted_exactly(tmp_path):
    texts = [ENGLISH, GREEK, LETTER, ENGLISH, ENGLISH + " Yes."]
    rows = [
        {"text": text, "url": f"https://{site}.example/{text[:3]}"} for text, site in zip(texts, "aabbb", strict=True)
    ]
    file = write_rows(tmp_path / "pages.jsonl", rows)
    file.write_text(file.read_text(encoding="utf-8") + "{broken\n", encoding="utf-8")
    (tmp_path / "tool.py").write_text("print(1)\n")

    seen = hd.inspect([file, "tool.py"], byte_tokenizer())
    report = seen.report
    num_bytes = len("".join(texts).encode()) + 9
    assert (report["rows"], report["text_bytes"], report["tokens"]) == (6, num_bytes, num_bytes)
    assert report["unreadable_rows"] == {"invalid JSON": 1}
    assert (report["characters"]["min"], report["characters"]["max"]) == (9, len(texts[-1]))
    assert sum(report["characters"]["counts"]) == 6
    assert report["languages"] == {"en": 4, "el": 1}
    assert report["kinds"] == {"prose": 5, "code": 1}
    assert report["sources"] == {"b.example": 3, "a.example": 2, "tool.py": 1}
    assert report["duplicates"] == {"exact duplicate": 1, "near duplicate": 1}
    assert report["personal_data"] == {"e-mail address": 1}
    assert report["estimated"] == [] and "~" not in str(seen) and "Sampled" not in str(seen)
    assert json.loads(json.dumps(report)) == report
    with pytest.raises(hd.DataprepError, match="pages.jsonl, row 6: invalid JSON"):
        hd.inspect(file, on_error="raise")


def test_a_file_that_gives_many_rows_is_not_hidden_in_its_folder():
    paths = [*(f"src/{folder}/{number}.py" for folder in "ab" for number in range(20)), *["src/CHANGES.md"] * 9]
    report = hd.inspect([{"text": ENGLISH, "source": path} for path in paths]).report
    assert report["sources"] == {"src/a/": 20, "src/b/": 20, "src/CHANGES.md": 9}


def test_chats_have_roles_turns_and_tools():
    seen = hd.inspect([AGENT, SMALL_TALK])
    chats = seen.report["chats"]
    assert chats["roles"] == {"assistant": 3, "user": 2, "system": 1, "tool": 1}
    assert (chats["turns"]["min"], chats["turns"]["max"]) == (2, 5)
    assert (chats["calls"], chats["rows_with_calls"], chats["rows_with_tools"]) == ({"weather": 1}, 1, 1)
    assert "50% of chats list some, and 50% call one" in str(seen)
    assert str(seen).endswith("Next: hd.clean(data)")


def test_each_suggestion_runs(tmp_path, capsys):
    """From an awkwardly named and saved file, all the way to packs."""
    name = "-it's $a; table.dat"
    lines = [f"{number}\tRéunion {number} met {number * 7} times in room {number * 13}." for number in range(120)]
    (tmp_path / name).write_text("\n".join(["id\tbody", *lines, f"0\t{LETTER}"]), encoding="cp1252")
    (tmp_path / "cleaned").mkdir()
    byte_tokenizer().save_pretrained("my tokenizer")

    reading = ["--format", "csv", "--encoding", "cp1252", "--delimiter", r"\t", "--text-column", "body"]
    words = run_the_suggestion(capsys, *reading, "--", name)
    assert words[0] == "clean" and "--redact" in words and words[-1] == "cleaned-2"
    assert run_the_suggestion(capsys, "cleaned-2")[0] == "split"
    assert run_the_suggestion(capsys, "parts", "--tokenizer", "my tokenizer")[0] == "pack"
    assert hd.inspect("packs").report["next"] == "hf-dataprep train --help"


def test_the_suggestion_passes_bad_rows_and_keeps_tools(tmp_path, capsys):
    file = write_rows(tmp_path / "chats.jsonl", [AGENT, SMALL_TALK])
    file.write_text(file.read_text(encoding="utf-8") + "{broken\n", encoding="utf-8")
    byte_tokenizer().save_pretrained("bytes")
    assert "--on-error" in run_the_suggestion(capsys, "chats.jsonl")
    assert "tools" in run_the_suggestion(capsys, "cleaned", "--tokenizer", "bytes")

    packed = json.loads((tmp_path / "packs" / "report.json").read_text())
    report = hd.inspect("packs").report
    assert (report["tokens"], report["learned_tokens"]) == (packed["tokens"], packed["learned_tokens"])
    assert 0 < report["learned_tokens"] < report["tokens"] / 2


def test_every_folder_of_an_earlier_release_opens(tmp_path):
    with zipfile.ZipFile(FIXTURES / "release-47ebd10.zip") as release:
        release.extractall(tmp_path)
    reports = [*tmp_path.glob("*/report.json"), *FIXTURES.glob("*-v1/report.json")]
    reports = [file for file in reports if "command" in json.loads(file.read_bytes())]
    assert len(reports) > 15
    for number, file in enumerate(reports):
        saved = json.loads(file.read_text(encoding="utf-8"))
        seen = hd.inspect(file.parent)
        assert re.search(rf"{saved['command']}: {saved['rows_in']:,} rows? in", str(seen))
        assert ("rows" in seen.report) == (file.parent / "data").is_dir()
        page = seen.save_html(f"{number}.html").read_text(encoding="utf-8")
        assert f"made by {saved['command']}" in page and "<article" in page


def test_it_is_a_step_of_a_recipe(tmp_path, capsys):
    write_rows(tmp_path / "rows.jsonl", [{"text": ENGLISH}] * 2)
    unique = {"command": "dedup", "data": "rows.jsonl"}
    seen = {"command": "inspect", "data": "${unique}", "html": "made/unique.html"}
    (tmp_path / "recipe.yaml").write_text(json.dumps({"out": "made", "steps": {"unique": unique, "seen": seen}}))
    command("run recipe.yaml")
    assert "dedup: 2 rows in, 1 out" in capsys.readouterr().out
    assert "rows.jsonl, row 2" in (tmp_path / "made" / "unique.html").read_text(encoding="utf-8")


def test_nothing_to_measure(tmp_path):
    (tmp_path / "empty.jsonl").touch()
    seen = hd.inspect("empty.jsonl")
    assert seen.report["rows"] == 0 and "<h1>" in seen.save_html("page.html").read_text(encoding="utf-8")
    with pytest.raises(hd.DataprepError, match="has no column 'text'. Its columns are: body"):
        hd.inspect([{"body": "Hello"}])


def test_personal_data_is_found_in_any_column():
    inspection = hd.inspect([{"text": ENGLISH, "author": "maria.keller@posteo.de"}, {"text": GREEK, "author": None}])
    assert inspection.report["personal_data"] == {"e-mail address": 1}
    assert "redact=True" in inspection.report["next"]


def test_a_saved_result_shows_the_passages_that_went():
    hd.clean([{"text": f"{ENGLISH}\n\n{ENGLISH}\n\n"}], passage_length=120).save("cut")
    assert "2 passages in, 1 out\n" in str(hd.inspect("cut"))


def test_no_suggestion_goes_on_from_an_empty_result():
    hd.clean([{"text": ENGLISH}], min_length=1000).save("empty")
    assert hd.inspect("empty").report["next"] == "hf-dataprep clean --help"


def test_a_file_that_is_half_of_the_text_is_named(tmp_path):
    for number in range(40):
        (tmp_path / "manual" / "notes").mkdir(parents=True, exist_ok=True)
        (tmp_path / "manual" / "notes" / f"{number}.md").write_text(ENGLISH)
    (tmp_path / "manual" / "notes" / "list.md").write_text(ENGLISH * 60)
    seen = hd.inspect("manual")
    assert seen.report["text_by_source"] == {"notes/list.md": 60 * len(ENGLISH), "notes/": 40 * len(ENGLISH)}
    assert "notes/list.md 60% of the text, notes/ 40%" in str(seen)
    assert "Text by source" in seen.save_html("page.html").read_text(encoding="utf-8")
