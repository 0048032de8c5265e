import json

import pytest
from huggingface_hub import DatasetCard

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer, random_chats
from tests.support.files import ROOT, corpus_rows, folder_bytes, target_rows, write_rows
from tests.support.processes import assert_clean_error, cli, command, python, run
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
    hub.add("dataset", "me/x", theirs | {"README.md": card.encode()}, private=True)
    monkeypatch.setattr("hf_dataprep.pipeline.tables.OUTPUT_FILE_BYTES", 1000)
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
    pushed = hd.push(folder, "me/x", create_pr=True, public=True)
    repository = hub.repositories["dataset", "me/x"]
    assert not repository.private and "Second try" in repository.messages
    assert set(files(hub)) == {".gitattributes"}
    assert b"license: cc0-1.0" in files(hub, revision="v2")["README.md"]
    assert "report.json" in files(hub, revision="refs/pr/1") and "discussions/1" in str(pushed)


@pytest.mark.parametrize("options", [{}, {"revision": "v2"}, {"create_pr": True}], ids=str)
def test_nothing_goes_to_a_public_repository_unless_that_was_asked(hub, folder, options):
    hub.add("dataset", "me/x", {})
    with pytest.raises(hd.DataprepError, match="me/x is public, so nothing was sent. Give `public=True`"):
        hd.push(folder, "me/x", **options)
    repository = hub.repositories["dataset", "me/x"]
    assert (len(repository.commits), list(repository.refs), hub.blobs) == (1, ["main"], {})
    assert not hd.push(folder, "me/x", public=True, **options).is_private


def test_push_to_hub_names_its_own_way_to_publish(hub):
    hub.add("model", "me/x", {})
    with pytest.raises(hd.DataprepError, match="`private=False`"):
        hd.train_tokenizer(ROWS, 300).tokenizer.push_to_hub("me/x")


def test_a_result_with_no_rows_is_not_pushed(hub, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hd.push(folder, "me/x")
    before = folder_bytes(folder), dict(files(hub))
    (tmp_path / "empty.jsonl").touch()
    for out in ("picked --overwrite", "new"):
        with pytest.raises(hd.DataprepError, match="has no rows"):
            command(f"clean empty.jsonl --out {out} --push-to me/x")
    assert (folder_bytes(folder), files(hub)) == before


@pytest.mark.parametrize(("start", "line_end"), [("\n", "\n"), ("\r\n  \r\n", "\r\n"), ("\ufeff", "\n")], ids=repr)
def test_their_metadata_stays_however_their_card_starts(hub, folder, start, line_end):
    lines = ["---", "license: mit", "extra_gated_prompt: Agree", "configs: [{config_name: b, data_files: b/*}]", "---"]
    card = start + line_end.join([*lines, "Their words."])
    hub.add("dataset", "me/x", {"README.md": card.encode()}, private=True)
    hd.push(folder, "me/x")
    merged = DatasetCard(files(hub)["README.md"].decode())
    assert (merged.data.license, merged.data["extra_gated_prompt"]) == ("mit", "Agree")
    assert [config["config_name"] for config in merged.data.configs] == ["default", "b"]
    assert merged.text.startswith("Their words.")


def test_edits_made_in_the_folder_and_on_the_hub_both_stay(hub, folder, caplog):
    def edited(card, old, new):
        assert old in card
        return card.replace(old, new, 1)

    local = folder / "README.md"
    local.write_text(edited(local.read_text(), "## Use\n", "## Use\n\nFrom the folder.\n"))
    hd.push(folder, "me/x", license="mit")
    card = edited(files(hub)["README.md"].decode(), "## Limits\n", "## Limits\n\nFrom the Hub.\n")
    files(hub)["README.md"] = edited(card, "- n<1K", "- n>1T").encode()

    local.write_text(edited(local.read_text(), "From the folder.", "Corrected."))
    for _ in range(2):
        hd.select(corpus_rows(), target_rows(), 30).save(folder, overwrite=True)
        hd.push(folder, "me/x")
        merged = DatasetCard(files(hub)["README.md"].decode())
        counts = [merged.text.count(words) for words in ("From the Hub.", "Corrected.", "From the folder", "40 of 200")]
        assert counts == [1, 1, 0, 0] and "30 of 200" in merged.text
        assert (merged.data.license, merged.data.size_categories) == ("mit", ["n>1T"])
    assert "README.md" not in caplog.text


def model_folder(path, *names):
    """A job's folder, with files of these names for weights."""
    folder = hd.train_tokenizer(ROWS, 300).save(path)
    report = json.loads((folder / "report.json").read_text())
    for name in names:
        (folder / name).write_text(f"{name} of {path.name}")
    (folder / "report.json").write_text(json.dumps(report | {"files": [*report["files"], *names]}))
    return folder


MODEL = ("config.json", "model.safetensors")
ADAPTER = ("adapter_config.json", "adapter_model.safetensors")


def test_a_model_replaces_the_weights_that_transformers_would_load(hub, tmp_path):
    stale = [
        *ADAPTER,
        "flax_model.msgpack",
        "generation_config.json",
        "model-00001-of-00002.safetensors",
        "model.fp16.safetensors",
        "model.safetensors.index.json",
        "pytorch_model-00001-of-00002.bin",
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
        "tf_model.h5",
    ]
    theirs = ["training_args.bin", "checkpoint-500/model.safetensors", "notes.txt"]
    hub.add("model", "me/x", dict.fromkeys([*stale, *theirs], b"old"), private=True)
    pushed = hd.push(model_folder(tmp_path / "new", *MODEL), "me/x")
    assert pushed.deleted == stale and "flax_model.msgpack" in str(pushed)
    assert set(files(hub, kind="model")) == {".gitattributes", *theirs, *pushed.files}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *((MODEL, name) for name in ("q4.gguf", "onnx/model.onnx", "original/consolidated.00.pth", "rust_model.ot")),
        *((ADAPTER, name) for name in ("model.safetensors", "pytorch_model.bin", "model-00001-of-00002.safetensors")),
    ],
)
def test_weights_that_a_push_cannot_replace_stop_it(hub, tmp_path, ours, theirs):
    hub.add("model", "me/x", {theirs: b"old"}, private=True)
    with pytest.raises(hd.DataprepError, match=f"me/x has {theirs}, .* Nothing was changed"):
        hd.push(model_folder(tmp_path / "new", *ours), "me/x")
    assert len(hub.repositories["model", "me/x"].commits) == 1


def test_our_own_weights_give_way_only_to_a_model(hub, tmp_path):
    hd.push(model := model_folder(tmp_path / "model", *MODEL), "me/x")
    for name, weights in {"adapter": ADAPTER, "tokenizer": ()}.items():
        with pytest.raises(hd.DataprepError, match="model.safetensors.* Nothing was changed"):
            hd.push(model_folder(tmp_path / name, *weights), "me/x")
    files(hub, kind="model")["q4.gguf"] = b"made from these very weights"
    assert not hd.push(model, "me/x", license="mit").deleted
    with pytest.raises(hd.DataprepError, match="q4.gguf"):
        hd.push(model_folder(tmp_path / "retrained", *MODEL), "me/x")

    hub.add("model", "me/y", {"model.safetensors": b"theirs"}, private=True)  # as after `model.push_to_hub`
    assert not hd.push(tmp_path / "tokenizer", "me/y").deleted
    assert not hd.push(tmp_path / "tokenizer", "me/y", license="mit").deleted  # the same tokenizer again
    for number, name in enumerate(["tokenizer.json", "vocab.json"]):
        hub.add("model", f"me/other{number}", {"model.safetensors": b"theirs", name: b"{}"}, private=True)
        with pytest.raises(hd.DataprepError, match="model.safetensors, whose tokenizer is not ours"):
            hd.push(tmp_path / "tokenizer", f"me/other{number}")
    hub.add("model", "me/z", {"adapter_model.bin": b"old"}, private=True)
    assert hd.push(tmp_path / "adapter", "me/z").deleted == ["adapter_model.bin"]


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
    hub.add("dataset", "me/x", {"README.md": card}, private=True)
    with pytest.raises(hd.DataprepError, match="metadata of me/x's README.md is invalid"):
        hd.push(folder, "me/x")
    assert files(hub)["README.md"] == card


def test_importing_push_does_not_import_the_client(tmp_path):
    code = "from hf_dataprep.publish.push import push\nprint(json.dumps('huggingface_hub' in sys.modules))"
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
        words = [ROOT / "scripts" / f"push_{script}.py", f"me/{script}", *arguments]
        hub.requests.clear()
        assert "report.json" in run([*words, "--dry-run"], **options).stdout and not hub.requests
        result = run(words, **options)
        assert "report.json" in files(hub, f"me/{script}", kind), result.stderr


def test_rows_that_are_read_back_from_the_hub_keep_their_origins(hub, tmp_path):
    cleaned = hd.clean(write_rows(tmp_path / "rows.jsonl", corpus_rows(5, words=100)), passage_length=200)
    hd.push(cleaned, "me/x")
    for name in "me/x", "hf://datasets/me/x":
        assert hd.tokenize(name, byte_tokenizer()).origins[:] == cleaned.origins[:]
