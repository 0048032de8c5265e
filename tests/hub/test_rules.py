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
    monkeypatch.setattr("hf_dataprep.io.output.parquet.OUTPUT_FILE_BYTES", 1)


NEW = [f"new {number}" for number in range(10)]
TRAIN = "data/train-00000-of-00001.parquet"
TEST = "data/test-00000-of-00001.parquet"


def test_old_rows_under_an_older_file_name_are_replaced(hub, load):
    sizes = {"default": {"splits": {"train": {"name": "train", "num_examples": 3, "num_bytes": 1}}}}
    old = {"data/train-00000-of-00001-a09b74b3ef9c3b56.parquet": parquet(["a", "b", "c"])}
    hub.add("dataset", "me/x", old | {"dataset_infos.json": json.dumps(sizes).encode()})
    hd.push(ours(), "me/x")
    assert load() == {"train": NEW}


@pytest.mark.parametrize("is_in_card", [False, True])
def test_their_test_split_still_loads(hub, load, is_in_card):
    splits = [{"split": "train", "path": "data/train-*"}, {"split": "test", "path": "data/test-*"}]
    readme = {"README.md": card(configs=[{"config_name": "default", "data_files": splits}])} if is_in_card else {}
    hub.add("dataset", "me/x", {TRAIN: parquet(["old"]), TEST: parquet(["theirs"])} | readme)
    for _ in range(2):
        hd.push(ours(), "me/x")
        assert load() == {"train": NEW, "test": ["theirs"]}


def test_their_other_config_still_loads(hub, load, caplog):
    readme = card(configs=[{"config_name": "extra", "data_files": "extra/*"}])
    hub.add("dataset", "me/x", {"README.md": readme, "extra/a.parquet": parquet(["theirs"], "text")})
    hd.push(ours(), "me/x")
    assert (load(), load(config="extra")) == ({"train": NEW}, {"train": ["theirs"]})
    assert "Load 'extra' by its name" in caplog.text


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
    hub.add("dataset", "me/x", files | ({"README.md": card(configs=[config])} if config else {}))
    with pytest.raises(hd.DataprepError, match=message):
        hd.push(ours(), "me/x")
    assert len(hub.repositories["dataset", "me/x"].commits) == 1


def test_an_older_tokenizers_files_do_not_change_ours(hub):
    old = {
        "special_tokens_map.json": b'{"eos_token": "</s>"}',
        "added_tokens.json": b'{"</s>": 900}',
        "notes.txt": b"theirs",
    }
    hub.add("model", "me/t", old)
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
    monkeypatch.setattr("hf_dataprep.hub.validation.SECONDS_OF_SILENCE", 0.5)
    hub.faults.append(("/commit/", "stall"))
    hd.push(ours(), "me/x")
    assert "did not answer in time" in caplog.text and TRAIN in hub.repositories["dataset", "me/x"].files()


@pytest.mark.parametrize(("status", "message"), [(400, "HF_HUB_DISABLE_XET=1"), (403, "does not let the token write")])
def test_a_failure_of_the_real_xet_client_is_explained(hub, monkeypatch, tmp_path, status, message):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    hub.xet_status = status
    with pytest.raises(hd.DataprepError, match=message):
        hd.push(ours(), "me/x")
    assert any("/xet/" in request for request in hub.requests)
    assert len(hub.repositories["dataset", "me/x"].commits) == 1


def rows_at(repository, commit, tmp_path):
    """What `load_dataset` makes of the files of one commit."""
    folder = tmp_path / commit
    for name, content in repository.files(commit).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return [row["text"] for row in load_dataset(str(folder), split="train", streaming=True)]


def test_no_commit_of_a_large_push_mixes_old_and_new_rows(hub, tmp_path, file_for_each_row, monkeypatch):
    monkeypatch.setattr("hf_dataprep.hub.commits.MOST_OPERATIONS", 8)
    old, new = (list(ours(12, prefix).dataset["text"]) for prefix in ("old", "new"))
    hd.push(ours(12, "old"), "me/x")
    repository = hub.repositories["dataset", "me/x"]
    before = len(repository.commits)

    # The fifth commit fails for good, in the middle of `data/`. Pushing again finishes.
    hub.faults += [("/commit/", None)] * 4 + [("/commit/", 400)]
    with pytest.raises(hd.DataprepError, match="HTTP 400"):
        hd.push(ours(12), "me/x")
    with pytest.raises(hd.DataprepError, match="not finished"):
        hd.dedup("hf://datasets/me/x")
    assert list(hd.dedup("me/x").dataset["text"]) == new
    hd.push(ours(12), "me/x")

    seen = [rows_at(repository, commit, tmp_path) for commit in list(repository.commits)[before:]]
    assert seen[:2] == [old] * 2 and seen[2:] == [new] * (len(seen) - 2)
    assert set(repository.files()) == {".gitattributes", *folder_bytes(ours(12).save(tmp_path / "local"))}


def test_300_files_go_up_in_small_commits_as_one_pull_request(hub, file_for_each_row):
    pushed = hd.push(ours(300), "me/x", create_pr=True)
    repository = hub.repositories["dataset", "me/x"]
    assert len(pushed.files) > 300 and set(repository.refs) == {"main", "refs/pr/1"}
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
    hub.add("dataset", "me/x", {".gitignore": b"*.parquet"})
    ours().save(tmp_path / "out")
    assert_clean_error(cli("push", "out", "me/x", cwd=tmp_path, environment=hub.environment(tmp_path)), ".gitignore")
