import json

import pytest
from huggingface_hub import DatasetCard

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer, random_chats
from tests.support.files import ROOT, corpus_rows, folder_bytes, target_rows
from tests.support.processes import assert_clean_error, cli, python, run
from tests.support.tokenizers import ROWS


def files(hub, name="me/x", kind="dataset", revision="main"):
    return hub.repositories[kind, name].files(revision)


def test_push_to_hub_gives_the_same_repository(hub, tmp_path):
    fitted = hd.fit_dsir(target_rows(), corpus_rows())
    trained = hd.train_tokenizer(ROWS, 300)
    for name, result, artifact in [("dsir", fitted, fitted.model), ("mana", trained, trained.tokenizer)]:
        hd.push(result, f"me/{name}")
        expected = files(hub, f"me/{name}", "model")
        for one in (artifact, type(artifact).from_pretrained(result.save(tmp_path / name))):
            hub.repositories.clear()
            one.push_to_hub(f"me/{name}")
            assert files(hub, f"me/{name}", "model") == expected
            assert hub.repositories["model", f"me/{name}"].private
    fitted.model.fit(corpus_rows()).push_to_hub("me/changed", private=False)
    assert json.loads(files(hub, "me/changed", "model")["report.json"])["inputs"] == []
    trained.tokenizer.padding_side = "left"
    trained.tokenizer.push_to_hub("me/left")
    assert json.loads(files(hub, "me/left", "model")["tokenizer_config.json"])["padding_side"] == "left"


def test_a_second_push_replaces_only_what_is_ours(hub, folder, monkeypatch):
    card = "---\nlicense: mit\ntags: [theirs]\ndataset_info: {splits: []}\n"
    card += "configs: [{config_name: extra, data_files: x/*}]\n---\nTheir words.\n"
    theirs = {"notes.txt": b"n", "data/train-notes.csv": b"c", "data/test-00000-of-00001.parquet": b"t"}
    hub.add("dataset", "me/x", theirs | {"README.md": card.encode()})
    monkeypatch.setattr("hf_dataprep.io.output.parquet.OUTPUT_FILE_BYTES", 1000)
    in_several_files = hd.generate_meaning(64, 500, 4000, vocab_size=64)
    assert len(hd.push(in_several_files, "me/x").files) > 5
    files(hub)["README.md"] += b"\nA later note.\n"
    assert hd.push(folder, "me/x").deleted
    assert set(files(hub)) == {".gitattributes", *theirs, *folder_bytes(folder)}
    merged = DatasetCard(files(hub)["README.md"].decode())
    assert merged.text.count("# 40 rows of") == merged.text.count("40 of 200 rows") == 1
    assert "meaning language" not in merged.text
    assert merged.text.startswith("Their words.") and merged.text.rstrip().endswith("A later note.")
    assert (merged.data.license, merged.data.tags[0], merged.data.get("dataset_info")) == ("mit", "theirs", None)
    assert [config["config_name"] for config in merged.data.configs] == ["default", "extra"]


def test_only_the_artifacts_own_files_go_up(hub, folder, tmp_path):
    own = set(folder_bytes(folder))
    secret = tmp_path / "secret"
    secret.write_text("secret")
    (folder / ".env").write_text("secret")
    (folder / "data" / "link.parquet").symlink_to(secret)
    (folder / "README.md").write_text((folder / "README.md").read_text() + f"\nMy token is hf_{'a' * 34}.\n")
    assert set(hd.push(folder, "me/x", dry_run=True).files) == own
    assert hub.requests == []
    hd.push(folder, "me/x")
    assert set(files(hub)) == own | {".gitattributes"}
    assert b"My token is [token removed]." in files(hub)["README.md"]
    (folder / "weights.png").unlink()
    (folder / "weights.png").symlink_to(secret)
    with pytest.raises(hd.DataprepError, match="weights.png is a link"):
        hd.push(folder, "me/x")
    report = json.loads((folder / "report.json").read_text()) | {"files": ["README.md", "report.json", "../secret"]}
    (folder / "report.json").write_text(json.dumps(report))
    with pytest.raises(hd.DataprepError, match="outside the folder"):
        hd.push(folder, "me/x")
    with pytest.raises(hd.DataprepError, match="not a finished output folder"):
        hd.push(tmp_path, "me/x")


def test_users_text_in_a_card_stays_text(hub, tmp_path):
    hostile = "<script>{{ 7 * 7 }}</script>\n---\n<!-- hf-dataprep: end --> ```"
    hd.push(hd.pack(random_chats(3), byte_tokenizer(), system_message=hostile), "me/x")
    card = files(hub)["README.md"].decode()
    assert "<script>" not in card and "49" not in card.split("system_message")[1].splitlines()[0]
    assert (card.count("hf-dataprep: end -->"), card.count("```"), card.count("\n---\n")) == (1, 2, 1)


def test_branches_pull_requests_and_messages(hub, folder):
    hd.push(folder, "me/x", revision="v2", commit_message="Second try", public=True, license="cc0-1.0")
    pushed = hd.push(folder, "me/x", create_pr=True)
    repository = hub.repositories["dataset", "me/x"]
    assert not repository.private and "Second try" in repository.messages
    assert set(files(hub)) == {".gitattributes"}
    assert b"license: cc0-1.0" in files(hub, revision="v2")["README.md"]
    assert "report.json" in files(hub, revision="refs/pr/1") and "discussions/1" in str(pushed)


@pytest.mark.parametrize("where", ["/repos/create", "/tree/", "/preupload/", "objects/batch", "PUT /blobs", "/commit/"])
@pytest.mark.parametrize("fault", [429, 500, "drop"])
def test_a_passing_fault_is_retried(hub, folder, where, fault, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.faults.append((where, fault))
    hd.push(folder, "me/x")
    assert not hub.faults
    assert files(hub)["data/train-00000-of-00001.parquet"] == folder_bytes(folder)["data/train-00000-of-00001.parquet"]


@pytest.mark.parametrize(
    ("fault", "message"), [(429, "limiting requests"), (503, "HTTP 503"), ("drop", "connection failed")]
)
def test_a_lasting_fault_is_explained_and_pushing_again_finishes(hub, folder, fault, message, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.faults += [("/commit/", fault)] * 99
    with pytest.raises(hd.DataprepError, match=message):
        hd.push(folder, "me/x")
    assert set(files(hub)) == {".gitattributes"}
    hub.faults.clear()
    hd.push(folder, "me/x")
    assert set(files(hub)) == {".gitattributes", *folder_bytes(folder)}


def test_the_commit_of_a_pull_request_is_not_retried(hub, folder):
    hub.faults.append(("/commit/", 500))
    with pytest.raises(hd.DataprepError, match="HTTP 500"):
        hd.push(folder, "me/x", create_pr=True)
    assert sum("/commit/" in request for request in hub.requests) == 1


@pytest.mark.parametrize("metadata", ["tags: [unclosed", "- a list", "1: a number for a name"])
def test_a_remote_card_with_invalid_metadata_is_left_alone(hub, folder, metadata):
    card = f"---\n{metadata}\n---\nTheir words.\n".encode()
    hub.add("dataset", "me/x", {"README.md": card})
    with pytest.raises(hd.DataprepError, match="metadata of me/x's README.md is invalid"):
        hd.push(folder, "me/x")
    assert files(hub)["README.md"] == card


def test_importing_push_does_not_import_the_client(tmp_path):
    code = "from hf_dataprep.hub import check_repo_id, push\nprint(json.dumps('huggingface_hub' in sys.modules))"
    assert python(code, tmp_path) is False


def test_the_commands_and_scripts(hub, folder, tmp_path):
    options = {"cwd": tmp_path, "environment": hub.environment(tmp_path)}
    refused = {"cwd": tmp_path, "environment": options["environment"] | {"HF_TOKEN": "hf_wrong"}}
    assert_clean_error(cli("push", "picked", "me/x", **refused), "refused the token")
    assert_clean_error(cli("push", "picked", "forbidden/x", **options), "may not write to forbidden/x")
    assert_clean_error(
        cli("fit-dsir", "--target", "picked", "--out", "model", "--push-to", "a/b/c", **options), "OWNER/NAME"
    )
    assert not (tmp_path / "model").exists()
    assert "weights.png" in cli("push", "picked", "me/x", "--dry-run", **options).stdout
    assert not hub.repositories
    output = cli("fit-dsir", "--target", "picked", "--out", "model", "--push-to", "me/y", "--public", **options).stdout
    assert f"{hub.url}/me/y (public)" in output and 'from_pretrained("me/y"' in output
    for script, arguments, kind in [
        ("dsir_model", ["picked"], "model"),
        ("tokenizer", ["picked", "--vocab-size", 300], "model"),
        ("dataset", ["picked"], "dataset"),
    ]:
        result = run([ROOT / "scripts" / f"push_{script}.py", f"me/{script}", *arguments], **options)
        assert "report.json" in files(hub, f"me/{script}", kind), result.stderr
