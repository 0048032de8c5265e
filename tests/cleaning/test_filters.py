"""A user's own filter: from Python, a command and a recipe."""

import json
import os
import sys
import threading
import time

import numpy as np
import pytest
from datasets import load_dataset

import hf_dataprep as hd
from tests.support.crawls import prose
from tests.support.files import folder_bytes, write_rows
from tests.support.processes import command

TEXTS = ["Rest eases a sore joint.", "BUY NOW", "", "ha " * 99, "Rest eases a sore joint.", "Ask the NHS"]
ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]

# What it removes depends on its own code, on a module beside it, and on a file.
BANNED = """
from pathlib import Path
import hf_dataprep as hd
from secret_helpers import words_of

class Banned(hd.Filter):
    reason = "banned"
    most = 0

    def score(self, texts):
        banned = set(Path("model.txt").read_text().split())
        return [len(banned & set(words_of(text))) for text in texts]
"""


class Shouting(hd.Filter):
    reason = "shouting"
    column = "capitals"
    most = 0.5

    def score(self, texts):
        return [sum(map(str.isupper, text)) / len(text) for text in texts]


def changed(**attributes):
    """A class with no source file, as in a notebook."""
    return type("Mine", (Shouting,), {"__module__": "__main__"} | attributes)


def kept_ids(folder):
    return hd.dedup(folder).dataset["id"][:]


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    write_rows(folder / "rows.jsonl", ROWS)
    (folder / "secret_rules.py").write_text(BANNED)
    (folder / "secret_helpers.py").write_text("words_of = str.split\n")
    (folder / "model.txt").write_text("BUY x")
    return folder


@pytest.mark.parametrize("filters", [[Shouting], [Shouting()], Shouting, [changed()]])
def test_it_joins_our_filters_and_adds_its_score(filters):
    result = hd.clean(ROWS, filters=filters)
    assert result.dataset.to_list() == [ROWS[0] | {"capitals": 1 / 24}, ROWS[5] | {"capitals": 4 / 11}]
    assert result.removed[0] == {"row": 1, "reason": "shouting", "figure": 6 / 7, "match": None, "match_in": None}
    assert result.report["rows_left_out"] == {"exact duplicate": 1, "no text": 1, "repetitive": 1, "shouting": 1}
    assert result.report["bytes_left_out"]["shouting"] == 7


def test_it_is_named_in_the_summary_the_examples_the_report_and_the_card(tmp_path):
    result = hd.clean(ROWS, filters=[Shouting])
    assert "1 left out: shouting (7 bytes)" in str(result) and "shouting: score of Shouting above 0.5" in str(result)
    assert "Kept, closest to the limit for: shouting (0.5)\n  <list>, row 6 (0.3636)" in result.examples(1)
    files = folder_bytes(result.save(tmp_path / "out"))
    report = json.loads(files["report.json"])
    assert report["options"]["filters"] == ["Shouting"]
    assert report["limits"]["shouting"].items() >= {"class": "Shouting", "column": "capitals", "limit": 0.5}.items()
    assert "that of Shouting" in files["README.md"].decode() and "“capitals”" in files["README.md"].decode()
    assert load_dataset(str(tmp_path / "out"), split="train").to_list() == result.dataset.to_list()


def test_it_sees_only_the_passages_that_passed_so_far():
    seen = []
    first, second = (f"{text}\n\n" for text in prose(2, seed=1))
    length = changed(reason="long", column="length", most=9999, score=lambda _, texts: map(len, texts))
    spy = changed(column=None, score=lambda _, texts: seen.extend(texts) or [0] * len(texts))
    result = hd.clean([{"text": first + "spam " * 130 + "\n\n" + second}], filters=[length, spy], passage_length=900)
    assert seen == [first, second]
    assert result.dataset.to_dict() == {"text": seen, "passage": [0, 2], "length": [len(first), len(second)]}
    assert hd.clean([{"text": ""}], filters=[changed(score=None)]).dataset.column_names == ["text", "capitals"]


@pytest.mark.parametrize("limit", [{"most": None, "least": -5}, {"most": -5}, {"most": 1e-9}])
def test_any_limit_and_any_scores_can_be_plotted(tmp_path, limit):
    scores = [-np.inf, -5, np.inf, 1e300]
    result = hd.clean([{"text": word} for word in "abcd"], filters=changed(score=lambda *_: scores, **limit))
    assert result.indices.tolist() == ([1, 2, 3] if "least" in limit else [0, 1])
    report = json.loads((result.save(tmp_path / "out") / "report.json").read_text())
    assert sum(report["limits"]["shouting"]["counts"]["data"]) == 4


def test_threads_take_turns(tmp_path, small_blocks):
    busy = threading.Lock()

    def score(self, texts):
        assert busy.acquire(blocking=False)
        time.sleep(0.002)
        busy.release()
        return [0] * len(texts)

    file = write_rows(tmp_path / "rows.jsonl", [{"text": text} for text in prose(60)])
    assert len(hd.clean(file, filters=[changed(score=score)], workers=4).indices) == 60


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("hf_dataprep.cleaning.users_filters._MOST_SECONDS_WAITED", 0)


def process_ids(texts):
    return [os.getpid()] * len(texts)


def test_only_a_filter_that_may_be_copied_and_is_waited_for_leaves_the_process(small_blocks, monkeypatch):
    def score(self, texts):
        time.sleep(0.05)
        return process_ids(texts)

    def scorers(**options):
        mine = changed(score=score, most=1e9, may_be_copied=options.pop("may_be_copied"))
        return set(hd.clean([{"text": text} for text in prose(8)], filters=mine, **options).dataset["capitals"][:])

    monkeypatch.setattr("hf_dataprep.cleaning.users_filters._MOST_SECONDS_WAITED", 0.01)
    assert scorers(may_be_copied=False, workers=2) == scorers(may_be_copied=True, workers=1) == {os.getpid()}
    copies = scorers(may_be_copied=True, workers=2) - {os.getpid()}
    assert 1 <= len(copies) <= 2
    with pytest.raises(ProcessLookupError):
        os.kill(int(copies.pop()), 0)


def test_a_copy_of_a_named_filter_has_the_files_beside_it(project, impatient, caplog):
    (project / "secret_rules.py").write_text(BANNED.replace("most = 0", "most = 0\n    may_be_copied = True"))
    command("clean rows.jsonl --filter secret_rules:Banned --out out")
    assert kept_ids("out") == [0, 5]
    assert "this process alone" not in caplog.text and not (project / "__pycache__").exists()


def test_a_filter_that_cannot_be_copied_stays_with_a_warning(impatient, caplog):
    mine = changed(may_be_copied=True, lock=threading.Lock())
    assert hd.clean(ROWS, filters=mine).indices.tolist() == [0, 5]
    assert "The filter Mine runs in this process alone" in caplog.text and "lock" in caplog.text


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda *_: 1 / 0, r"The filter Mine raised ZeroDivisionError at test_filters.py, line \d+"),
        (lambda *_: os._exit(3), "The filter Mine ended its worker process, with status 3"),
    ],
)
def test_a_faulty_copy_gets_a_short_error(impatient, score, message):
    with pytest.raises(hd.DataprepError, match=message):
        hd.clean(ROWS, filters=changed(score=score, may_be_copied=True))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (changed(score=lambda *_: 1 / 0), r"rows.jsonl: The filter Mine raised ZeroDivisionError at test_filters.py"),
        (changed(score=lambda *_: [0]), "returned 1 score for 4 texts"),
        (changed(score=lambda *_: None), "returned None for 4 texts"),
        (changed(score=lambda _, texts: texts), "did not return numbers"),
        (changed(score=lambda *_: [0, np.nan, 0, 0]), "NaN or None for the text 'BUY NOW'"),
        (changed(score=hd.Filter.score), "has no method score"),
        (changed(most=None), "sets no limit"),
        (changed(least=0), "sets both"),
        (changed(most=np.nan), "finite number"),
        (changed(reason=""), "needs a `reason`"),
        (changed(reason="garbled"), "reason 'garbled', which is taken"),
        (changed(column="text"), "column 'text', which the data has"),
        (changed(__init__=lambda self, model: None), "Making the filter Mine raised TypeError"),
        (len, "takes subclasses of hd.Filter"),
        ("secret_rules", "Write it as module:Class"),
        ("secret_rules:Baned", "Did you mean 'Banned'"),
        ("absent:Banned", "neither in .* nor installed"),
        ("absent.py:Banned", "there is no file"),
    ],
)
def test_a_faulty_filter_gets_a_short_error(project, given, message):
    with pytest.raises(hd.DataprepError, match=message) as caught:
        hd.clean("rows.jsonl", filters=[given])
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["secret_rules:Banned", "{}/secret_rules.py:Banned"])
def test_a_command_imports_it_and_publishes_only_its_class(project, name):
    path_before = list(sys.path)
    command(f"clean rows.jsonl --filter {name.format(project)} --out out")
    assert kept_ids("out") == [0, 5]
    files = folder_bytes(project / "out")
    assert b"Banned" in files["README.md"] and b"secret" not in b"".join(files.values())
    assert sys.path == path_before and "secret_helpers" not in sys.modules


def changes_to(project):
    """Each keeps its file's size, and comes with the rows that are then kept."""
    yield [0, 5]
    for name, old, new, kept in [
        ("model.txt", "BUY x", "NHS W", [0, 1]),
        ("secret_rules.py", "most = 0", "least= 1", [5]),
        ("secret_helpers.py", "str.split", "str.upper", [1]),
    ]:
        (project / name).write_text((project / name).read_text().replace(old, new))
        yield kept


def test_no_change_is_answered_from_checkpoints(project):
    engine = hd.Engine(work_dir=project / "work")
    for kept in changes_to(project):
        assert hd.clean("rows.jsonl", filters=["secret_rules:Banned"], engine=engine).indices.tolist() == kept
    one = Shouting()
    for one.most, kept in [(0.5, [0, 5]), (0.9, [0, 1, 5])]:
        assert hd.clean("rows.jsonl", filters=[one], engine=engine).indices.tolist() == kept


def test_a_recipe_imports_it_from_its_own_folder_and_always_runs_it(project, monkeypatch, capsys):
    steps = {
        "mine": {"command": "clean", "data": "rows.jsonl", "filter": "secret_rules:Banned"},
        "later": {"command": "dedup", "data": "${mine}"},
    }
    (project / "recipe.yaml").write_text(json.dumps({"out": "out", "steps": steps}))
    monkeypatch.chdir(project.parent)
    for kept in changes_to(project):
        command("run project/recipe.yaml")
        assert kept_ids("project/out/later") == kept
    assert "not run again" not in capsys.readouterr().out
    command("run project/recipe.yaml")
    assert capsys.readouterr().out.count("not run again") == 1
