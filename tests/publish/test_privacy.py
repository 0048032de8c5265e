"""Marked words and file names are planted in every input of every job, and every push is searched for them."""

import io
import json
import random
import re
import shutil
import zipfile
from contextlib import chdir
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import hf_dataprep as hd
from hf_dataprep.pipeline.jobs import JOBS
from tests.support.files import FIXTURES, FOOD, LAW, folder_bytes, target_rows, write_rows
from tests.support.processes import command
from tests.support.tokenizers import tiny_mistral

# Every mark starts with one of these, and ends with the input that it was planted in.
MARK = re.compile(r"zq(?:word|name)[a-z]+")
TEXTS = ["raw", "target", "like", "bench", "other", "heldout", "control", "replay", "notes"]

# Each command, and the marks that it may send: those of the rows that it holds, or of the text of its vocabulary.
RAW = {"zqwordraw", "zqnameraw"}
SKIP = "--on-error skip"
COMMANDS = {
    "converted": (f"convert {{raw}} {{blank}} {SKIP}", RAW),
    "cleaned": (f"clean {{raw}} {{junk}} --like {{like}} --exclude {{bench}} --drop source=zqwordx {SKIP}", RAW),
    "unique": (f"dedup {{raw}} --against {{other}} {SKIP}", RAW),
    "parts": (f"split {{raw}} {SKIP}", RAW),
    "picked": (f"select {{raw}} {{junk}} --target {{target}} --count 9 --save-model zqnamescorer {SKIP}", RAW),
    "by-model": (f"select {{raw}} --model zqnamescorer --count 9 {SKIP}", RAW),
    "dsir": (f"fit-dsir --target {{column}} --target-text-column zqwordkey --raw {{raw}} {SKIP}", set()),
    "mana": (f"train-tokenizer {{notes}} --vocab-size 400 --held-out {{heldout}} --compare zqnamebase {SKIP}", set()),
    "tokens": (f"tokenize {{raw}} --tokenizer zqnamebase {SKIP}", RAW),
    "extended": (
        "extend-vocab zqnamebase --corpus {notes} --new-tokens 40 --held-out {heldout} --control {control} "
        f"--resize-model zqnamebase --init calibrated --calibration-tokens 2000 {SKIP}",
        set(),
    ),
    "listed": (f"extend-vocab zqnamebase --words zqnamewords.tsv --control {{control}} {SKIP}", set()),
    "pruned": (
        "prune-vocab zqnamebase --corpus {notes} --vocab-size 280 --held-out {heldout} --control {control} "
        f"--resize-model zqnamebase {SKIP}",
        set(),
    ),
    "zqnamepacks": (
        f"pack {{notes}} --replay {{replay}} --tokenizer extended --max-length 64 {SKIP}",
        {"zqnamenotes", "zqnamereplay"},
    ),
    "mixed": (f"pack --mix zqnamemix.yaml --tokenizer zqnamebase --max-length 64 {SKIP}", {"zqnameraw"}),
    "chats": (
        "pack zqnamechats.jsonl --tokenizer zqnamebase --media-root zqnamemedia --max-length 256",
        {"zqnamechats"},
    ),
    "trained": ("train zqnamepacks --model extended --steps 1", set()),
    "measured": (f"evaluate zqnamebase trained --text {{heldout}} --max-bytes 600 --window-bytes 50 {SKIP}", set()),
    "meaning": ("meaning --start 64 --end 500 --size 20 --vocab-size 64", set()),
}
VOCABULARIES = {"mana": "notes", "extended": "notes", "trained": "notes", "listed": "listed"}


def plant(folder, name, count=130, topic=LAW, column="text"):
    """A file whose name and folder are marked, as are its rows and, differently, its bad rows."""
    generator = random.Random(name)
    words = [*topic, "the", "of", "and", *[f"zqword{name}"] * 3]
    rows = [{column: " ".join(generator.choices(words, k=45)) + "."} for _ in range(count)]
    (folder / f"zqname{name}").mkdir()
    file = write_rows(folder / f"zqname{name}" / f"zqname{name}.jsonl", rows)
    with file.open("a") as stream:
        stream.write('{"zqwordbad": "zqwordbad\n"zqwordbad"\n')
    return file.relative_to(folder).as_posix()


def write_inputs(folder):
    files = {name: plant(folder, name) for name in TEXTS}
    files["column"] = plant(folder, "column", column="zqwordkey")
    files["junk"] = write_rows(folder / "zqnamejunk.jsonl", [{"text": "zqwordjunk " * 200, "zqwordcolumn": 1}]).name
    files["blank"] = write_rows(folder / "zqnameblank.jsonl", [{"text": " ", "id": "zqwordblank"}]).name
    (folder / "zqnamewords.tsv").write_text("zqwordlisted\t9\nzqwordsplit, in two\t3\n")
    (folder / "zqnamemix.yaml").write_text(
        f"dataset:\n  law:\n    data_paths: [{files['raw']}]\n"
        f"  zqnameunused:\n    data_paths: [{files['other']}]\n    ratio: 0.001\n"
    )
    (folder / "zqnamemedia").mkdir()
    write_rows(folder / "zqnamechats.jsonl", [{"prompt": "Who?", "completion": "zqwordchats"}])

    tokenizer = hd.train_tokenizer(target_rows(LAW + FOOD), 300).tokenizer
    tokenizer.save_pretrained(folder / "zqnamebase")
    tiny_mistral(len(tokenizer)).save_pretrained(folder / "zqnamebase")
    return files


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zqnamework")
    files = write_inputs(folder)
    with chdir(folder):
        for name, (line, _) in COMMANDS.items():
            command(f"{line.format(**files)} --out {name}")
    return folder


def marks_in(files):
    """By file. A Parquet file is searched both as bytes and as its rows."""
    found = {}
    for name, content in files.items():
        text = f"{name} {content.decode(errors='replace')}"
        if name.endswith((".parquet", ".pq")):
            text += str(pq.read_table(io.BytesIO(content)).to_pylist())
        if marks := set(MARK.findall(text.lower())):
            found[name] = marks
    return found


def push(hub, artifact, name="me/it"):
    pushed = hd.push(artifact, name)
    repository = hub.repositories["dataset" if "/datasets/" in pushed.url else "model", name]
    return pushed, repository.files() | {"the messages": " ".join(repository.messages).encode()}


def test_every_job_that_writes_a_folder_is_tried():
    tried = {line.split()[0] for line, _ in COMMANDS.values()}
    assert tried == {name for name, job in JOBS.items() if job.function} - {"push", "inspect"}


@pytest.mark.parametrize("name", [*COMMANDS, "zqnamescorer"])
def test_a_push_sends_marks_only_with_the_rows_that_hold_them(name, made, hub, monkeypatch):
    monkeypatch.chdir(made)
    pushed, sent = push(hub, name)
    for files in sent, folder_bytes(name):
        found = marks_in(files)
        if name in VOCABULARIES:
            assert all(f"zqword{VOCABULARIES[name]}".startswith(mark) for mark in found.pop("tokenizer.json"))
        assert set().union(*found.values()) == COMMANDS.get(name, ("", set()))[1], found

    holds_a_vocabulary = name in [*VOCABULARIES, "pruned"]
    for text in str(pushed), sent["README.md"].decode():
        assert ("A vocabulary is made of its text" in text) == holds_a_vocabulary


def test_objects_in_python_are_pushed_as_discreetly(made, hub, monkeypatch):
    monkeypatch.chdir(made)
    picked = hd.select("cleaned", "zqnametarget", 5, on_error="skip")
    assert "zqwordtarget" not in str(picked.dataset[:]) and "zqnametarget" in json.dumps(picked.report)
    assert not marks_in(push(hub, picked.model, "me/fitted")[1])
    assert not marks_in(push(hub, hd.DSIRModel.from_pretrained("zqnamescorer"), "me/opened")[1])

    tokenizer = hd.ManaTokenizer.from_pretrained("zqnamebase")
    tokenizer.padding_side = "left"
    assert not marks_in(push(hub, tokenizer, "me/tokenizer")[1])


def test_the_words_that_decided_a_selection_are_shown_but_not_saved(tmp_path):
    patient = "maria gonzalez has lymphoma"
    raw = [{"text": f"{patient} and takes a walk"}, *target_rows(FOOD)]
    picked = hd.select(raw, [{"text": patient}] * 5, 2)
    assert "'lymphoma'" in picked.examples()
    assert json.loads((picked.save(tmp_path / "out") / "report.json").read_text())["ngrams"] == {}


def test_an_evaluation_keeps_the_labels_that_the_user_gave(made, tmp_path):
    measured = hd.evaluate({"before": made / "zqnamebase"}, made / "cleaned", max_bytes=300, window_bytes=50)
    saved = json.loads((measured.save(tmp_path / "out") / "report.json").read_text())
    [figure] = measured.report["bits_per_byte"]["before"].values()
    assert saved["bits_per_byte"] == {"before": {"text 1": figure}}


def test_a_path_that_looks_like_a_hub_id_is_no_lineage(made, tmp_path, monkeypatch):
    shutil.copytree(made / "zqnamebase", tmp_path / "zqnameowner" / "zqnamemodel")
    monkeypatch.chdir(tmp_path)
    extended = hd.extend_vocab("zqnameowner/zqnamemodel", ["zebra"])
    monkeypatch.chdir(made)
    assert not marks_in(folder_bytes(extended.save(tmp_path / "out")))


@pytest.mark.parametrize(
    ("name", "private"),
    [("selection-v1", "onion"), ("trained-v1", "ab cd"), ("trained-v1", "rows.jsonl"), ("extended-v1", "tokenizer-v1")],
)
def test_a_folder_from_an_earlier_release_is_pushed_without_what_it_quotes(name, private, hub, tmp_path):
    stored = shutil.copytree(FIXTURES / name, tmp_path / name)
    with zipfile.ZipFile(FIXTURES / "saved-code-v1.zip") as code:
        code.extractall(tmp_path)
    with (stored / "README.md").open("a") as card:
        card.write("\nMy own remark.\n")
    before = folder_bytes(stored)
    sent = push(hub, stored)[1]

    for file in "README.md", "report.json":
        assert private in Path(stored, file).read_text() and private not in sent[file].decode()
    assert "My own remark." in sent["README.md"].decode()
    assert folder_bytes(stored) == before
