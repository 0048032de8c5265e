"""Pushing and reading under the real Hub's rules. `load_dataset` is the judge of what a repository holds."""

import io
import json
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import load_dataset
from fsspec.implementations.http import HTTPFileSystem
from transformers import AutoTokenizer

import hf_dataprep as hd
from tests.support.files import corpus_rows, folder_bytes, write_rows
from tests.support.processes import assert_clean_error, cli, command
from tests.support.tokenizers import ROWS
from tests.support.web import serving


def parquet(texts, column="text"):
    file = io.BytesIO()
    pq.write_table(pa.table({column: texts}), file)
    return file.getvalue()


def card(**metadata):
    return f"---\n{json.dumps(metadata)}\n---\nTheir words.\n".encode()


def ours(count=10, prefix="new"):
    return hd.dedup([{"text": f"{prefix} {number}"} for number in range(count)])


@pytest.fixture
def load(tmp_path):
    def load(name="me/x", config=None, **options):
        splits = load_dataset(name, config, cache_dir=str(tmp_path / uuid.uuid4().hex), **options)
        return {split: list(rows["text"]) for split, rows in splits.items()}

    return load


@pytest.fixture
def file_for_each_row(monkeypatch):
    monkeypatch.setattr("hf_dataprep.io.formats.blocks.BLOCK_BYTES", 1)
    monkeypatch.setattr("hf_dataprep.io.formats.blocks.TINY_BLOCK_BYTES", 0)
    monkeypatch.setattr("hf_dataprep.pipeline.tables.OUTPUT_FILE_BYTES", 1)


NEW = [f"new {number}" for number in range(10)]
TRAIN = "data/train-00000-of-00001.parquet"
TEST = "data/test-00000-of-00001.parquet"


def test_old_rows_under_an_older_file_name_are_replaced(hub, load):
    sizes = {"default": {"splits": {"train": {"name": "train", "num_examples": 3, "num_bytes": 1}}}}
    old = {"data/train-00000-of-00001-a09b74b3ef9c3b56.parquet": parquet(["a", "b", "c"])}
    hub.add("dataset", "me/x", old | {"dataset_infos.json": json.dumps(sizes).encode()}, private=True)
    hd.push(ours(), "me/x")
    assert load() == {"train": NEW}


@pytest.mark.parametrize("is_in_card", [False, True])
def test_their_test_split_still_loads(hub, load, is_in_card):
    splits = [{"split": "train", "path": "data/train-*"}, {"split": "test", "path": "data/test-*"}]
    readme = {"README.md": card(configs=[{"config_name": "default", "data_files": splits}])} if is_in_card else {}
    hub.add("dataset", "me/x", {TRAIN: parquet(["old"]), TEST: parquet(["theirs"])} | readme, private=True)
    for _ in range(2):
        hd.push(ours(), "me/x")
        assert load() == {"train": NEW, "test": ["theirs"]}


def test_their_other_config_still_loads(hub, load, caplog):
    readme = card(configs=[{"config_name": "extra", "data_files": "extra/*"}])
    hub.add("dataset", "me/x", {"README.md": readme, "extra/a.parquet": parquet(["theirs"], "text")}, private=True)
    hd.push(ours(), "me/x")
    assert (load(), load(config="extra")) == ({"train": NEW}, {"train": ["theirs"]})
    assert "Load 'extra' by its name" in caplog.text


def test_a_setting_for_the_old_rows_does_not_go_unsaid(hub, load, caplog):
    readme = card(configs=[{"config_name": "default", "data_files": "data/train-*", "columns": ["question"]}])
    hub.add("dataset", "me/x", {"README.md": readme, TRAIN: parquet(["old"], "question")}, private=True)
    hd.push(ours(), "me/x")
    assert load() == {"train": NEW} and "loses columns" in caplog.text


def test_our_own_earlier_split_goes(hub):
    hd.push(hd.generate_meaning(64, 500, 40, vocab_size=64, validation_share=0.2), "me/x")
    assert "data/validation-00000-of-00001.parquet" in hd.push(ours(), "me/x").deleted


WOULD_BREAK = {
    "one format": ({"config_name": "lines", "data_files": "a.jsonl"}, {"a.jsonl": b'{"text": "a"}'}),
    "marked as the default": (
        {"config_name": "main", "data_files": "a.parquet", "default": True},
        {"a.parquet": parquet(["a"])},
    ),
    "would change the rows": ({"config_name": "all", "data_files": "data/*"}, {"data/a.parquet": parquet(["a"])}),
    "differs from our rows in the column": (None, {TEST: parquet(["a"], "question")}),
    "split 'test' has test.csv": (None, {"test.csv": b"text\na\n"}),
    ".gitignore matches data/train": (None, {".gitignore": b"*.parquet\n"}),
    "the Hub refuses": (None, {"README.md": card(language="Persian")}),
    "are invalid": ({"config_name": "default", "data_files": [{"path": "a"}]}, {}),
}


@pytest.mark.parametrize("message", WOULD_BREAK)
def test_a_push_that_would_break_something_changes_nothing(hub, message):
    config, files = WOULD_BREAK[message]
    hub.add("dataset", "me/x", files | ({"README.md": card(configs=[config])} if config else {}), private=True)
    with pytest.raises(hd.DataprepError, match=message):
        hd.push(ours(), "me/x")
    assert len(hub.repositories["dataset", "me/x"].commits) == 1


def test_an_older_tokenizers_files_do_not_change_ours(hub):
    old = {
        "special_tokens_map.json": b'{"eos_token": "</s>"}',
        "added_tokens.json": b'{"</s>": 900}',
        "notes.txt": b"theirs",
    }
    hub.add("model", "me/t", old, private=True)
    trained = hd.train_tokenizer(ROWS, 300)
    assert sorted(hd.push(trained, "me/t").deleted) == ["added_tokens.json", "special_tokens_map.json"]
    loaded = AutoTokenizer.from_pretrained("me/t", trust_remote_code=False)
    assert (loaded.eos_token_id, len(loaded)) == (trained.tokenizer.eos_token_id, 300)


def test_a_licence_is_taken_in_any_case_and_an_unknown_one_fails_first(hub, tmp_path, monkeypatch):
    for given, stated in {"Apache-2.0": "apache-2.0", "Added-Last-Week-1.0": "added-last-week-1.0"}.items():
        hd.push(ours(), "me/x", license=given)
        assert f"license: {stated}\n".encode() in hub.repositories["dataset", "me/x"].files()["README.md"]
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "a.jsonl", corpus_rows(5))
    with pytest.raises(hd.DataprepError, match="--license: 'apache2' is not .* Did you mean 'apache-2.0'"):
        command("dedup a.jsonl --out out --push-to me/y --license apache2")
    with pytest.raises(hd.DataprepError, match='refuses: "language"'):
        hd.push(ours(), "me/y", language="Persian")
    assert not (tmp_path / "out").exists() and ("dataset", "me/y") not in hub.repositories


@pytest.mark.parametrize("where", ["/validate-yaml", "/repos/create", "GET /api/datasets/me/x", "/commit/"])
def test_a_push_waits_as_long_as_the_hub_asks(hub, waits, where, load):
    hub.faults.append((where, "quota"))
    hd.push(ours(), "me/x")
    assert waits == [201] and load() == {"train": NEW}


@pytest.mark.parametrize("skipped", [0, 1], ids=["our check", "the client's check"])
def test_an_error_page_from_card_validation_is_retried(hub, skipped):
    hub.faults += [("/validate-yaml", None)] * skipped + [("/validate-yaml", "html")]
    hd.push(ours(), "me/x")
    assert not hub.faults and TRAIN in hub.repositories["dataset", "me/x"].files()


def test_a_stalled_commit_is_given_up_and_retried(hub, monkeypatch, caplog):
    monkeypatch.setattr("hf_dataprep.publish.requests.SECONDS_OF_SILENCE", 0.5)
    hub.faults.append(("/commit/", "stall"))
    hd.push(ours(), "me/x")
    assert "did not answer in time" in caplog.text and TRAIN in hub.repositories["dataset", "me/x"].files()


@pytest.mark.parametrize(("status", "message"), [(400, "HF_HUB_DISABLE_XET=1"), (403, "does not let the token write")])
def test_a_failure_of_the_real_xet_client_is_explained(hub, xet, status, message):
    hub.xet_status = status
    with pytest.raises(hd.DataprepError, match=message):
        hd.push(ours(), "me/x")
    assert any("/xet/" in request for request in hub.requests)
    assert len(hub.repositories["dataset", "me/x"].commits) == 1


def rows_at(commit, load):
    """What `load_dataset` makes of one commit, or None if it refuses."""
    try:
        return load(revision=commit)["train"]
    except FileNotFoundError as error:
        assert "a-push-is-unfinished" in str(error)
        return None


def test_no_commit_of_a_large_push_mixes_old_and_new_rows(hub, load, file_for_each_row, monkeypatch):
    monkeypatch.setattr("hf_dataprep.publish.upload.MOST_IN_ONE_COMMIT", 8)
    hub.add("dataset", "me/x", {TEST: parquet(["theirs"])}, private=True)
    hd.push(ours(12, "old"), "me/x")
    repository = hub.repositories["dataset", "me/x"]
    before = len(repository.commits)

    hub.faults += [("/commit/", None), ("/commit/", 400)]
    with pytest.raises(hd.DataprepError, match="HTTP 400.* does not load until a push finishes"):
        hd.push(ours(), "me/x")
    with pytest.raises(hd.DataprepError, match="not finished"):
        hd.dedup("hf://datasets/me/x")
    with pytest.raises(hd.DataprepError):
        hd.dedup("me/x")
    pushed = hd.push(ours(), "me/x")

    *between, last = list(repository.commits)[before:]
    assert [rows_at(commit, load) for commit in between] == [None] * len(between)
    assert load(revision=last) == {"train": NEW, "test": ["theirs"]}
    assert set(repository.files()) == {".gitattributes", TEST, *pushed.files}


@pytest.fixture
def many_files(tmp_path):
    """A dataset of 700 files, each of one row."""
    folder = ours().save(tmp_path / "many")
    (folder / TRAIN).unlink()
    names = [f"data/train-{number:05}-of-00700.parquet" for number in range(700)]
    for name in names:
        (folder / name).write_bytes(parquet([name]))
    report = json.loads((folder / "report.json").read_text())
    (folder / "report.json").write_text(json.dumps(report | {"files": ["README.md", "report.json", *names]}))
    return folder


def test_many_files_take_few_commits_and_a_retry_goes_on(hub, xet, many_files):
    hub.most_files_in_a_commit = 1000
    hub.faults += [("/commit/", None)] * 2 + [("/commit/", 400)] * 99
    with pytest.raises(hd.DataprepError, match="HTTP 400"):
        hd.push(many_files, "me/x")
    repository = hub.repositories["dataset", "me/x"]
    arrived = {name for name in repository.files() if name.startswith("data/")}
    assert len(arrived) >= 200

    hub.faults.clear()
    hub.committed.clear()
    hd.push(many_files, "me/x")
    assert not arrived.intersection(hub.committed) and len(repository.commits) <= 8
    rows = {f"data/{name}": content for name, content in folder_bytes(many_files / "data").items()}
    assert {name: content for name, content in repository.files().items() if "/" in name} == rows

    hub.committed.clear()
    hd.push(many_files, "me/x", license="mit")
    assert hub.committed == ["README.md"]


def test_many_files_go_up_as_one_pull_request_in_commits_that_the_hub_can_take(hub, xet, many_files, waits):
    pushed = hd.push(many_files, "me/x", create_pr=True)
    repository = hub.repositories["dataset", "me/x"]
    assert set(repository.refs) == {"main", "refs/pr/1"} and set(repository.files()) == {".gitattributes"}
    assert set(repository.files("refs/pr/1")) == {".gitattributes", *pushed.files}
    assert 'revision="refs/pr/1"' in pushed.usage and "discussions/1" in str(pushed)


@pytest.mark.parametrize("source", ["me/x", "hf://datasets/me/x", "hf://datasets/me/x/*/*.jsonl"])
def test_300_files_are_read_with_a_few_calls(hub, source):
    texts = [f"row {number}" for number in range(300)]
    files = {
        f"p{number % 3}/{number:03}.jsonl": json.dumps({"text": text}).encode() for number, text in enumerate(texts)
    }
    hub.add("dataset", "me/x", files)
    hub.page_size = 100
    assert sorted(hd.dedup(source).dataset["text"]) == sorted(texts)
    assert sum("/api/" in request for request in hub.requests) < 30


@pytest.mark.parametrize("source", ["me/x", "hf://datasets/me/x"])
def test_reading_waits_whenever_the_quota_runs_out(hub, waits, source):
    hub.add("dataset", "me/x", {"data/a.jsonl": b'{"text": "a"}', "data/b.jsonl": b'{"text": "b"}'})
    hub.quota = 3
    hub.faults.append(("/api/", "quota"))
    assert list(hd.dedup(source).dataset["text"]) == ["a", "b"]
    assert waits and set(waits) == {201}


@pytest.mark.parametrize("settings", [{"quoting": 3}, {"skiprows": 1, "names": ["text"]}, {"names": ["text"]}], ids=str)
def test_a_csv_configs_settings_are_obeyed(hub, load, settings):
    readme = card(configs=[{"config_name": "default", "data_files": "a.csv", **settings}])
    hub.add("dataset", "me/x", {"README.md": readme, "a.csv": b'text\n"one\ntwo"\nthree\n'})
    assert list(hd.dedup("me/x").dataset["text"]) == load()["train"]


def test_saving_to_a_repository_says_to_push(hub):
    with pytest.raises(hd.DataprepError, match="Save to a folder and `push`"):
        ours().save("hf://datasets/me/x")
    assert hub.requests == []


def test_the_snippet_of_a_branch_loads_that_branch(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    hd.push(ours(3, "old"), "me/x")
    names = {}
    exec(hd.push(ours(), "me/x", revision="v2").usage, names)
    assert list(names["dataset"]["text"]) == NEW
    assert b'revision="v2"' in hub.repositories["dataset", "me/x"].files("v2")["README.md"]


def test_servers_that_ignore_ranges(hub, monkeypatch):
    rows = [{"text": f"{number} {'word ' * 20}"} for number in range(3000)]
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    monkeypatch.setattr("fsspec.spec.AbstractBufferedFile.DEFAULT_BLOCK_SIZE", 50_000)
    monkeypatch.setattr("hf_dataprep.io.formats.streams.READ_BYTES", 20_000)
    hub.add("dataset", "me/x", {"a.jsonl": content})
    hub.serves_ranges = False
    assert hd.dedup("hf://datasets/me/x/a.jsonl", threshold=1).dataset.to_list() == rows

    monkeypatch.setattr("fsspec.implementations.http.DEFAULT_BLOCK_SIZE", 50_000, raising=False)
    HTTPFileSystem.clear_instance_cache()
    with serving({"content": content, "headers": {}}) as url, pytest.raises(hd.DataprepError, match="Download it"):
        hd.dedup(url)


def test_a_command_says_so_without_a_traceback(hub, tmp_path):
    hub.add("dataset", "me/x", {".gitignore": b"*.parquet"}, private=True)
    ours().save(tmp_path / "out")
    assert_clean_error(cli("push", "out", "me/x", cwd=tmp_path, environment=hub.environment(tmp_path)), ".gitignore")
