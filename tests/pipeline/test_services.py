"""On a real two-node Ray cluster, and against an S3-compatible server."""

import json
import time

import psutil
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support.chats import byte_tokenizer, chat, random_chats
from tests.support.files import FOOD, ROOT, corpus_rows, folder_bytes, target_rows, write_rows
from tests.support.jobs import command_line, corpus_jobs, save_example_model
from tests.support.services import ADDRESS, Services, free_port, ray_cluster, why_no_namespace
from tests.support.warcs import page, response, write_warc

pytestmark = pytest.mark.xdist_group("services")

# Commands run in one process, with shards small enough that these files have several.
DRIVER = f"""
import json, sys
sys.path.insert(0, {str(ROOT)!r})
from hf_dataprep.pipeline import grouping, shards, tables
from tests.support.jobs import add_example_jobs
from tests.support.processes import command
add_example_jobs()
shards.SHARD_BYTES = tables.OUTPUT_FILE_BYTES = 20_000
grouping.PARTITION_BYTES = 2000
for line in json.loads(sys.argv[1]):
    command(line)
"""
RAY = f"--engine ray --ray-address {ADDRESS}"


@pytest.fixture(scope="module")
def cluster():
    if reason := why_no_namespace():
        pytest.skip(reason)
    with ray_cluster(with_s3=True) as inside:
        yield inside


@pytest.fixture
def folder(tmp_path):
    write_rows(tmp_path / "raw.jsonl", [*corpus_rows(200), "bad", *corpus_rows(100)])
    write_rows(tmp_path / "target.jsonl", target_rows())
    write_rows(tmp_path / "chats.jsonl", [*random_chats(200), chat("<image>", "a", image="a.png")])
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    byte_tokenizer(media=True).save_pretrained(tmp_path / "tokenizer")
    save_example_model(tmp_path / "model")
    return tmp_path


def commands(source, out, flags="", names=None):
    return [f"{command_line(name, source)} --out {out}/{name} {flags}" for name in names or corpus_jobs()]


def test_ray_writes_the_same_files_as_the_local_engine(cluster, folder):
    # Reading in the driver is made to fail, so the text can only have been read by Ray's workers.
    guard = "from hf_dataprep.io.files import FileInput; read = FileInput.read\n"
    guard += "FileInput.read = lambda file, *how: read(file, *how) if 'target' in file.name else 1 / 0\n"
    cluster.succeed("-c", DRIVER, json.dumps(commands("", "local")), cwd=folder)
    cluster.succeed("-c", guard + DRIVER, json.dumps(commands("", "ray", RAY)), cwd=folder)
    for name in corpus_jobs():
        assert folder_bytes(folder / "ray" / name) == folder_bytes(folder / "local" / name) != {}
    failed = cluster.python(
        "-m", "hf_dataprep", *f"fit-dsir --target target.jsonl --raw raw.jsonl --out x {RAY}".split(), cwd=folder
    )
    assert "error: raw.jsonl, line 201: not a JSON object" in failed.communicate(timeout=200)[1]


def test_ray_extracts_each_document_once(cluster, folder):
    texts = [row["text"] for row in corpus_rows(120)]
    pages = [response(f"http://a.test/{number}", page(text)) for number, text in enumerate(texts[:100])]
    write_warc(folder / "raw.warc.gz", [*pages, response("http://a.test/gone", "", status="404 Not Found")])
    for number, text in enumerate(texts[100:]):
        (folder / f"{number}.pdf").write_text(f"{folder / 'noted'} {text}")
    # A file takes its format along to the workers, so there too the PDFs' extractor is one that notes each.
    noting = "from hf_dataprep.io.formats.table import FORMATS, Format\n"
    noting += "FORMATS['pdf'] = Format.of_documents('pdf', ['pdf'], 'tests.support.extractors:note')\n"
    select = "select raw.warc.gz '*.pdf' --target target.jsonl --count 60 --out"
    cluster.succeed("-c", noting + DRIVER, json.dumps([f"{select} local", f"{select} ray {RAY}"]), cwd=folder)
    assert folder_bytes(folder / "ray") == folder_bytes(folder / "local") != {}
    assert sorted((folder / "noted").read_text().splitlines()) == sorted(2 * texts[100:])


CHAINS = f"""
import sys, traceback
import hf_dataprep as hd
from hf_dataprep.pipeline import scratch, shards
from tests.support.processes import command
shards.SHARD_BYTES = 20_000
name = sys.argv[1]
engine = {{"engine": hd.Engine("ray", address="{ADDRESS}") if name == "ray" else "local"}}
load, sampled = scratch.StoredTable.load, []

def load_no_rows(stored):
    if not {{"text", "messages", "input_ids"}}.isdisjoint(stored.schema.names):
        callers = {{frame.name for frame in traceback.extract_stack()}}
        assert callers & {{"_sample_texts", "peek_at_columns"}}, "The driver loaded rows."
        sampled.append(stored)
    return load(stored)

if name == "ray":
    scratch.StoredTable.load = load_no_rows
rows = hd.convert(["chats.jsonl"], **engine)
cut = hd.clean(["long.jsonl", "notes.jsonl", "code.py"], passage_length=100, **engine)
kept = hd.clean(hd.dedup(cut, **engine), drop="source=notes*", **engine)
parts = hd.split([kept, rows], test_share=0.3, **engine)
ids = hd.tokenize(hd.select(parts, "target.jsonl", 100, **engine), "tokenizer", **engine)
packs = hd.pack(rows, "tokenizer", 512, replay=ids, **engine)
for step, result in {{"kept": kept, "parts": parts, "ids": ids, "packs": packs}}.items():
    result.save(f"{{name}}/{{step}}")
command(f"run {{name}}.yaml")
assert sampled or name == "local"
"""


def test_a_chain_on_ray_passes_no_rows_through_the_driver(cluster, folder):
    write_rows(folder / "long.jsonl", corpus_rows(150, words=60))
    write_rows(folder / "notes.jsonl", [{"document": n // 2, **row} for n, row in enumerate(target_rows(FOOD))])
    (folder / "code.py").write_text("def double(number):\n    return 2 * number\n")
    for name, engine in {"local": {}, "ray": {"engine": "ray", "ray-address": ADDRESS}}.items():
        steps = {
            "copied": {"command": "convert", "data": f"{name}/parts", **engine},
            "code": {"command": "clean", "data": "${copied}", "drop": "kind=chat", **engine},
        }
        (folder / f"{name}.yaml").write_text(json.dumps({"out": f"{name}/recipe", "steps": steps}))
        cluster.succeed("-c", CHAINS, name, cwd=folder)

    for step in ("kept", "parts", "ids", "packs", "recipe/code/data"):
        assert folder_bytes(folder / "ray" / step) == folder_bytes(folder / "local" / step) != {}, step
    files = (folder / "ray/parts/origins" / f"{side}-00000-of-00001.pq" for side in ("train", "test"))
    train, test = (pq.read_table(file).to_pylist() for file in files)
    assert {row["document"] for row in train}.isdisjoint(row["document"] for row in test)
    assert len({row["document"] for row in train}) < len(train)
    assert {row["source"] for row in train + test} == {"long.jsonl", "code.py", "chats.jsonl"}
    assert [row["source"] for row in train + test if row["kind"] == "code"] == ["code.py"]


def test_a_worker_killed_midway_changes_nothing(cluster, folder):
    write_rows(folder / "raw.jsonl", corpus_rows(3000))
    cluster.succeed("-c", DRIVER, json.dumps(commands("", "local", names=["tokenize"])), cwd=folder)
    job = cluster.python("-c", DRIVER, json.dumps(commands("", "ray", RAY, ["tokenize"])), cwd=folder)
    killed = []
    while not killed and job.poll() is None:
        for process in cluster.children() if any(folder.glob("ray/.hf-dataprep-work/runs/*/*/*.checkpoint")) else ():
            try:
                if " ".join(process.cmdline()).startswith("ray::Map"):
                    killed.append(process.kill())
            except psutil.NoSuchProcess:
                continue
        time.sleep(0.005)
    errors = job.communicate(timeout=300)[1]
    assert killed and job.returncode == 0, errors[-3000:]
    assert folder_bytes(folder / "ray" / "tokenize") == folder_bytes(folder / "local" / "tokenize")


def check_object_storage(services, folder, flags):
    s3 = "import s3fs; fs = s3fs.S3FileSystem()\n"
    services.succeed(
        "-c",
        s3 + "for name in ('raw.jsonl', 'chats.jsonl', 'a.png'): fs.put_file(name, 'bucket/in/' + name)",
        cwd=folder,
    )
    names = ["select", "train-tokenizer", "pack"]
    both = commands("", "local", names=names) + commands("s3://bucket/in/", "s3://bucket/out", flags, names)
    services.succeed("-c", DRIVER, json.dumps(both), cwd=folder)
    services.succeed("-c", s3 + "fs.get('bucket/out', 'copy', recursive=True)", cwd=folder)
    for name in names:
        ours, expected = (folder_bytes(folder / place / name) for place in ("copy", "local"))
        assert ours.keys() == expected.keys()
        for file in ours.keys() - {"README.md", "report.json"}:
            if file.startswith("origins/"):  # these name their inputs too
                tables = [pq.read_table(folder / place / name / file) for place in ("copy", "local")]
                assert tables[0].drop_columns("source") == tables[1].drop_columns("source")
            else:
                assert ours[file] == expected[file], file
    assert not [name for name in folder_bytes(folder / "copy") if "/runs/" in name or name.endswith(".lock")]


def test_ray_reads_and_writes_object_storage(cluster, folder):
    check_object_storage(cluster, folder, RAY)


def test_the_local_engine_reads_writes_and_guards_object_storage(folder):
    with Services() as services:
        services.start_s3(free_port())
        check_object_storage(services, folder, "")
        script = """
import json, s3fs, hf_dataprep as hd
fs, result = s3fs.S3FileSystem(), hd.select("s3://bucket/out/select", "target.jsonl", 5)
fs.pipe("bucket/.busy.lock", json.dumps({"host": "another", "pid": 1}).encode())
fs.pipe({"bucket/cut/UNFINISHED": b"", "bucket/cut/data/train-00000-of-00002.parquet": b""})
def outcome(call, *arguments):
    try:
        return str(call(*arguments))
    except hd.DataprepError as error:
        return str(error)
print(outcome(hd.fit_dsir, "s3://bucket/cut"))
for name, overwrite in [("out/train-tokenizer", False), ("out/select", True), ("busy", False), ("cut", False)]:
    print(outcome(result.save, f"s3://bucket/{name}", overwrite))
print(fs.find("bucket/cut") == [f"bucket/cut/{name}" for name in result.report["files"]])
"""
        lines = services.succeed("-c", script, cwd=folder).splitlines()
    expected = [
        "was not finished",
        "already exists",
        "would replace the input",
        "Another run",
        "s3://bucket/cut",
        "True",
    ]
    assert [wanted for wanted, line in zip(expected, lines, strict=True) if wanted not in line] == []


RULES = """
import functools, importlib.util, os
import hf_dataprep as hd
import our_helpers

class Thirds(hd.Filter):
    reason = "a third"
    column = "remainder"
    least = 1

    @functools.cached_property
    def model(self):
        assert os.getpid() != int(os.environ.get("DRIVER_PID", 0)) and not importlib.util.find_spec("our_helpers")
        return our_helpers.remainder

    def score(self, texts):
        return [self.model(text) for text in texts]
"""
USE_RULES = f"""
import json, os, sys
import hf_dataprep as hd
os.environ["DRIVER_PID"] = str(os.getpid())

def clean(given):
    try:
        return hd.clean("rows.jsonl", filters=[given], engine=hd.Engine("ray", address="{ADDRESS}")).dataset.to_list()
    except hd.DataprepError as error:
        return str(error)

by_name = clean("rules/our_rules.py:Thirds")
sys.path.append(os.path.abspath("rules"))
from our_rules import Thirds

class InANotebook(Thirds):
    least = 2

class Faulty(Thirds):
    def score(self, texts):
        return []

print(json.dumps([by_name, clean(InANotebook()), clean(Faulty)]))
"""


def test_a_users_filter_runs_on_workers_that_lack_its_module(cluster, tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules" / "our_rules.py").write_text(RULES)
    (tmp_path / "rules" / "our_helpers.py").write_text("def remainder(text): return len(text) % 3")
    write_rows(tmp_path / "rows.jsonl", [{"text": text} for text in ("a", "bb", "ccc")])
    by_name, in_a_notebook, faulty = json.loads(cluster.succeed("-c", USE_RULES, cwd=tmp_path).splitlines()[-1])
    assert by_name == [{"text": "a", "remainder": 1}, {"text": "bb", "remainder": 2}]
    assert in_a_notebook == by_name[1:]
    assert "The filter Faulty returned 0 scores for 3 texts" in faulty
