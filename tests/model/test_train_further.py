"""`train_model` with a template, with LoRA, after an interruption and in several processes."""

import copy
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import hf_dataprep as hd
from hf_dataprep.publish.reports import read_report
from scripts import model_folders
from scripts import sweep_architectures as sweep
from scripts.model_folders import edit_json, tensors_in
from tests.model.chat_models import CHATML, chat_model, tool_chat
from tests.model.stopping import stopped_after
from tests.model.test_train import EXACT, VOCAB_SIZE, tiny_gpt2, weights
from tests.support import bases
from tests.support.chats import byte_tokenizer, random_chats
from tests.support.crawls import prose
from tests.support.files import corpus_rows, write_rows
from tests.support.processes import command
from tests.support.services import why_no_namespace
from tests.support.tiers import only_in_full_suite
from tests.support.tokenizers import mana, tiny_mistral

pytestmark = pytest.mark.usefixtures("in_a_folder")


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tokenizer():
    return mana(VOCAB_SIZE)


@pytest.fixture(scope="module")
def packs(tokenizer):
    """Five, of different lengths."""
    rows = [{"text": row["text"][: 50 + 3 * number]} for number, row in enumerate(corpus_rows(5))]
    packed = hd.pack([row | {"own": number} for number, row in enumerate(rows)], tokenizer, 96, group_by="own")
    assert packed.report["packs"] == 5
    return packed


def save_pair(folder, pair):
    for part in pair:
        part.save_pretrained(folder)
    return Path(folder)


OTHER_TEMPLATE = CHATML.replace("{{ message.content }}", "{{ message.content }} ")


@pytest.mark.parametrize(
    ("given_as", "template"),
    [("folder", OTHER_TEMPLATE), ("older folder", "tools"), ("pair", "tools"), ("result", OTHER_TEMPLATE)],
    ids=lambda value: value[:12],
)
def test_the_saved_model_has_the_template_and_the_stop_that_it_was_trained_with(given_as, template):
    model, tokenizer = given = chat_model()
    if given_as == "result":
        given = hd.extend_vocab(tokenizer, words=["zq"], resize_model=model)
        tokenizer = given.tokenizer
    elif given_as != "pair":
        given = save_pair("base", given)
    if given_as == "older folder":
        (given / "chat_template.jinja").unlink()
        edit_json(given / "tokenizer_config.json", chat_template=CHATML)
        (given / "additional_chat_templates").mkdir()
        (given / "additional_chat_templates" / "tool_use.jinja").write_text(CHATML)

    row = tool_chat(1) if template == "tools" else random_chats(1)[0]
    packed = hd.pack([row], tokenizer, chat_template=template)
    trained = hd.train_model(packed if given_as == "pair" else packed.save("packs"), given, steps=1, **EXACT)
    folder = trained.save("trained")
    if template == "tools":
        function = row["messages"][1]["tool_calls"][0]["function"]
        function["arguments"] = json.loads(function["arguments"])
    for one in (trained.tokenizer, AutoTokenizer.from_pretrained(folder)):
        ids = one.apply_chat_template(row["messages"], tools=row.get("tools"), return_dict=False)
        assert ids == packed.dataset[0]["input_ids"]
    stops = [tokenizer.convert_tokens_to_ids("<|im_end|>"), tokenizer.eos_token_id]
    assert sorted(GenerationConfig.from_pretrained(folder).eos_token_id) == sorted(stops)
    assert "chat_template" not in json.loads((folder / "tokenizer_config.json").read_text())
    assert tokenizer.chat_template == CHATML
    assert "apply_chat_template" in (folder / "README.md").read_text()


def test_a_format_that_cannot_be_saved_with_the_model_is_named(caplog):
    tokenizer = byte_tokenizer()
    packed = hd.pack(random_chats(1), tokenizer, template="v1")
    hd.train_model(packed, (tiny_mistral(len(tokenizer)), tokenizer), steps=1, **EXACT)
    assert "Mistral's format v1" in caplog.text


@pytest.mark.parametrize(
    ("is_tied", "dtype", "route"),
    [
        (True, torch.float32, "result"),
        (False, torch.bfloat16, "saved"),
        (False, torch.float32, "config says tied"),
        (True, torch.float32, "extended twice and pruned"),
        (False, torch.float32, "only the report tells"),
        (False, torch.float32, "resized by hand"),
    ],
)
def test_lora_trains_the_new_rows_and_no_old_one(is_tied, dtype, route):
    rows = [{"text": f"zq xj {number} zq"} for number in range(4)]
    model = tiny_mistral(301, tie_word_embeddings=is_tied).to(dtype)
    given = hd.extend_vocab(bases.gpt2(), words=["zq"], resize_model=model)
    new_tokens = ["zq"]
    if route == "extended twice and pruned":
        given = hd.extend_vocab(given, words=["xj"], resize_model=True, init="mean").save("twice")
        given = hd.prune_vocab(given, rows, 280, resize_model=True)
        new_tokens.append("xj")
    tokenizer, model = given.tokenizer, given.model
    if route in ("saved", "only the report tells"):
        given = given.save("extended")
    if route == "only the report tells":
        edit_json(given / "config.json", new_token_rows=[])
    if route == "config says tied":
        model.config.tie_word_embeddings = True
    if route == "resized by hand":
        tiny_mistral(301).save_pretrained("base")
        model = AutoModelForCausalLM.from_pretrained("base")
        model.resize_token_embeddings(302, mean_resizing=False)
        given = (model, tokenizer)

    before = copy.deepcopy(model.state_dict())
    precision = str(dtype).removeprefix("torch.")
    result = hd.train_model(
        hd.pack(rows, tokenizer, 32), given, lora=2, steps=3, learning_rate=0.02, precision=precision
    )
    after = result.model.state_dict()
    assert after.keys() == before.keys() and {tensor.dtype for tensor in after.values()} == {dtype}
    for name, tensor in after.items():
        changed = (tensor != before[name]).reshape(len(tensor), -1).any(1).nonzero().flatten().tolist()
        if name.endswith(("embed_tokens.weight", "lm_head.weight")):
            assert changed == tokenizer.convert_tokens_to_ids(new_tokens)
        else:
            assert bool(changed) == ("_proj" in name)
    assert (result.model.lm_head.weight is result.model.model.embed_tokens.weight) == is_tied
    assert all(weight.requires_grad for weight in result.model.parameters())
    count = "1 new token" if new_tokens == ["zq"] else "2 new tokens"
    assert f"rank 2 and the rows of {count} were trained" in str(result)


@pytest.mark.parametrize("name", ["MistralForCausalLM", "GPT2LMHeadModel", "MixtralForCausalLM"])
def test_a_model_trained_with_lora_is_saved_whole(name, tmp_path):
    base = model_folders.write_base(tmp_path / model_folders.PRIVATE, sweep.tiny_model(name))
    packed = hd.pack(model_folders.ROWS, base, 16)
    result = hd.train_model(packed, base, lora=2, steps=2, learning_rate=0.01, **EXACT).save("out")
    model_folders.check_result(base, result, "train")
    assert "LoRA adapters of rank 2 were trained" in (result / "README.md").read_text()


def test_merging_gives_what_the_adapters_computed(packs, tokenizer):
    ours = hd.train_model(packs, (tiny_mistral(VOCAB_SIZE), tokenizer), lora=2, steps=3, learning_rate=0.02, **EXACT)
    model = tiny_mistral(VOCAB_SIZE)
    torch.manual_seed(0)
    own = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_alpha=4, target_modules="all-linear"))
    theirs = hd.train_model(packs, (own, tokenizer), steps=3, learning_rate=0.02, **EXACT)
    ids = torch.arange(9)[None]
    torch.testing.assert_close(ours.model(ids).logits, own(ids).logits)
    assert not torch.allclose(own(ids).logits, tiny_mistral(VOCAB_SIZE)(ids).logits, atol=0.01)

    card = (theirs.save("adapter") / "README.md").read_text()
    count, _ = own.get_nb_trainable_parameters()
    assert f"Only an adapter was trained ({count:,} weights)" in card and "Every weight" not in card
    reopened = peft.PeftModel.from_pretrained(tiny_mistral(VOCAB_SIZE), "adapter")
    assert "PeftModel.from_pretrained" in card and torch.equal(reopened(ids).logits, own(ids).logits)
    with pytest.raises(hd.DataprepError, match="has an adapter already"):
        hd.train_model(packs, (own, tokenizer), lora=2)
    with pytest.raises(hd.DataprepError, match="is_trainable"):
        hd.train_model(packs, (reopened, tokenizer))


def test_the_card_of_a_partly_frozen_model_says_so(packs, tokenizer):
    model = tiny_mistral(VOCAB_SIZE).requires_grad_(False)
    model.lm_head.requires_grad_(True)
    card = (hd.train_model(packs, (model, tokenizer), steps=1, **EXACT).save("out") / "README.md").read_text()
    assert f"4,800 of its {model.num_parameters():,} weights were trained" in card


def run(packs, tokenizer, model=None, **options):
    """Two epochs of three steps."""
    usual = {"epochs": 2, "batch_size": 1, "accumulate": 2, "learning_rate": 0.01, "checkpoint_minutes": 0}
    return hd.train_model(packs, (model or tiny_gpt2(), tokenizer), **EXACT | usual | options)


@pytest.mark.parametrize(
    ("make_model", "lora", "steps"),
    [
        (tiny_gpt2, None, 3),  # at the end of an epoch
        (tiny_gpt2, None, 4),
        (tiny_gpt2, 2, 2),
        (lambda: sweep.tiny_model("MixtralForCausalLM"), None, 1),  # its tensors are renamed when it is saved
    ],
)
def test_a_resumed_run_ends_in_the_same_weights_and_report(packs, tokenizer, make_model, lora, steps):
    start = make_model()
    whole = run(packs, tokenizer, copy.deepcopy(start), lora=lora, checkpoint_minutes=5)
    stopped = copy.deepcopy(start)
    with stopped_after(steps):
        run(packs, tokenizer, stopped, lora=lora)
    assert [one.name for one in Path().glob(".hf-dataprep-work/*/*")] == [f"checkpoint-{steps}"]
    resumed = run(packs.save("packs"), tokenizer, stopped if lora else start, lora=lora)
    assert torch.equal(weights(resumed.model), weights(whole.model))
    assert resumed.report["training"] == whole.report["training"] | {"resumed_at": steps}
    assert os.listdir() == ["packs"]


def test_no_run_goes_on_from_the_checkpoint_of_another(packs, tokenizer):
    with stopped_after(1):
        run(packs, tokenizer, epochs=1)
    nudged = tiny_gpt2()
    nudged.transformer.ln_f.bias.data[0] += 1e-6
    other_packs = hd.pack([{"text": "Other words."}], tokenizer, 96)
    for other_run in [
        {"packs": other_packs},
        {"model": nudged},
        {"model": tiny_gpt2(resid_pdrop=0.3)},
        {"learning_rate": 0.02},
        {"lora": 2},
    ]:
        result = run(**{"packs": packs, "tokenizer": tokenizer, "epochs": 1, "checkpoint_minutes": 5} | other_run)
        assert result.report["training"]["resumed_at"] is None
    assert run(packs, tokenizer, epochs=1).report["training"]["resumed_at"] == 1


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("name", ["trained.safetensors", "optimizer.pt", "digests.json"])
def test_a_damaged_checkpoint_is_never_opened(packs, tokenizer, name, caplog):
    with stopped_after(1):
        run(packs, tokenizer, epochs=1)
    [file] = Path().glob(f".hf-dataprep-work/*/*/{name}")
    file.write_bytes(pickle.dumps(MakesAFolder()))
    assert run(packs, tokenizer, epochs=1).report["training"]["resumed_at"] is None
    assert "is damaged" in caplog.text and os.listdir() == []


LINE = "train packs --model base --epochs 2 --learning-rate 0.01 --precision float32 --device cpu"


def test_the_command_resumes_and_leaves_no_checkpoint(packs, tokenizer):
    save_pair("base", (tiny_gpt2(), tokenizer))
    packs.save("packs")
    line = f"{LINE} --batch-size 2 --checkpoint-minutes 0 --out made/trained"
    with stopped_after(2):
        command(line)
    assert os.listdir("made") == [".hf-dataprep-work"]
    command(line)
    report = read_report(Path("made/trained"))
    assert report["training"]["resumed_at"] == 2 and os.listdir("made") == ["trained"]
    assert sorted(os.listdir("made/trained")) == report["files"]
    assert not [name for name in report["files"] if name.endswith((".pt", ".pth", ".bin"))]


IN_TWO_PROCESSES = f"""
import hf_dataprep as hd
from tests.model.stopping import stopped_after
from tests.support.processes import command

line = "{LINE} --batch-size 1 --accumulate 2 --checkpoint-minutes 0"
command(f"{{line}} --out two")
with stopped_after(3):
    command(f"{{line}} --lora 2 --out two-with-lora")
command(f"{{line}} --lora 2 --out two-with-lora")
hd.train_model("packs", "base", steps=1).save("from-python")
"""


def test_two_processes_make_the_updates_of_one_and_only_one_writes(packs, tokenizer):
    """Each epoch ends in an update with one pack, so that a process has none."""
    only_in_full_suite("it starts processes")
    if reason := why_no_namespace():
        pytest.skip(f"{reason}, and the launcher listens on every address")
    save_pair("base", (tiny_mistral(VOCAB_SIZE), tokenizer))
    packs.save("packs")
    Path("script.py").write_text(IN_TWO_PROCESSES)
    # Whatever its name, --multi_gpu starts several processes, which use gloo where there is no GPU.
    launch = f"{sys.executable} -m accelerate.commands.launch --multi_gpu --num_processes 2 script.py"
    environment = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path(__file__).parents[2]), "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        ["unshare", "-n", "sh", "-c", f"ip link set lo up && exec {launch}"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count("Training loss") == done.stdout.count("Wrote") == 2
    assert done.stderr.count("Going on from step 3") == 1
    assert sorted(os.listdir()) == ["base", "from-python", "packs", "script.py", "two", "two-with-lora"]

    for folder, flags in {"two": "", "two-with-lora": "--lora 2"}.items():
        command(f"{LINE} --batch-size 4 {flags} --overwrite --out one")
        torch.testing.assert_close(tensors_in(Path(folder)), tensors_in(Path("one")), atol=1e-4, rtol=0)
        two, one = (read_report(Path(name))["training"] for name in (folder, "one"))
        assert (two["processes"], two["tokens"], two["epochs"]) == (2, one["tokens"], 2)
        assert [point["loss"] for point in two["losses"]] == pytest.approx(
            [point["loss"] for point in one["losses"]], rel=1e-5
        )


def test_the_agent_recipe_ends_in_a_better_model():
    only_in_full_suite("it runs every job of a recipe")
    save_pair("base", chat_model())
    Path("chats").mkdir()
    rows = [tool_chat(number) for number in range(30)]
    for row, question in zip(rows, prose(30, seed=0, sentences=1), strict=True):
        row["messages"][0]["content"] = question
    write_rows(Path("chats", "tools.jsonl"), rows)
    recipe = (Path(__file__).parents[2] / "recipes" / "agent.yaml").read_text(encoding="utf-8")
    Path("agent.yaml").write_text(recipe.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "base"), encoding="utf-8")
    command("run agent.yaml")
    report = read_report(Path("measured"))
    assert report["differences"]["model 2"]["model 1"]["text 1"]["bits_per_byte"] < 0
    assert report["generation"]["model 2"]["text 1"]["right_arguments"]["of"] == report["rows_in"] > 0
