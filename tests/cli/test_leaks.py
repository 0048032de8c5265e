"""A recipe that would train on its own test text is refused."""

import pytest

import hf_dataprep as hd
from hf_dataprep.cli.running import run_recipe
from tests.support.chats import byte_tokenizer, chat
from tests.support.crawls import prose
from tests.support.files import folder_bytes, write_rows
from tests.support.processes import python
from tests.support.tokenizers import tiny_mistral

TEXTS = prose(30, sentences=4)


@pytest.fixture
def run(tmp_path):
    """It runs a recipe that packs, trains and measures, with further steps before and between those."""
    tokenizer = byte_tokenizer()
    tokenizer.save_pretrained(tmp_path / "base")
    tiny_mistral(len(tokenizer), max_position_embeddings=1024).save_pretrained(tmp_path / "base")
    (tmp_path / "data").mkdir()
    write_rows(tmp_path / "data" / "corpus.jsonl", [{"text": text} for text in TEXTS[:25]])
    write_rows(tmp_path / "data" / "held.jsonl", [{"text": text} for text in TEXTS[25:]])
    write_rows(tmp_path / "copy.jsonl", [{"text": f"{TEXTS[0]} {text}"} for text in TEXTS[23:27]])
    write_rows(tmp_path / "chats.jsonl", [chat("Say something.", text) for text in TEXTS[23:27]])
    (tmp_path / "mix.yaml").write_text("dataset: {all: {data_paths: [copy.jsonl]}}")

    def run(packed, before=(), between=(), text="data/held.jsonl", **options):
        steps = [
            *before,
            *([f"packs: {{command: pack, tokenizer: base, max-length: 512, {packed}}}"] if packed else []),
            f"trained: {{command: train, packs: '{'${packs}' if packed else 'given'}', model: base, steps: 1}}",
            *between,
            f"measured: {{command: evaluate, models: [base, '${{trained}}'], text: '{text}'}}",
        ]
        (tmp_path / "r.yaml").write_text("\n  ".join(["out: made\nsteps:", *steps]))
        try:
            run_recipe(tmp_path / "r.yaml", **options)
        except hd.DataprepError:
            assert not (tmp_path / "made" / "trained").exists()
            raise

    return run


@pytest.mark.parametrize(
    ("packed", "said"),
    [
        ("data: 'data/*.jsonl'", r"data/\*.jsonl \(in data/held.jsonl\) holds 5 of the 5 rows of data/held.jsonl"),
        ("data: data", "holds 5 of the 5"),
        ("data: copy.jsonl", "copy.jsonl holds 2 of the 5.*'measured'.*'exclude: data/held.jsonl'"),
        ("data: chats.jsonl", "chats.jsonl holds 2 of the 5"),
        ("data: data/corpus.jsonl, replay: copy.jsonl", "copy.jsonl holds 2"),
        ("mix: mix.yaml", "copy.jsonl holds 2"),
    ],
)
def test_files_that_hold_the_test_text_are_refused_even_by_a_check(run, packed, said):
    with pytest.raises(hd.DataprepError, match=f"step 'trained': it would train on its test text.*{said}"):
        run(packed, check=True)


@pytest.mark.parametrize("step", ["command: clean", "command: tokenize, tokenizer: base"])
def test_the_text_is_followed_through_other_steps(run, step):
    with pytest.raises(hd.DataprepError, match="holds 5 of the 5"):
        run("data: '${made}'", [f"made: {{{step}, data: data}}"])


def test_packs_from_elsewhere_are_read(run, tmp_path):
    hd.pack(tmp_path / "copy.jsonl", tmp_path / "base", 512).save(tmp_path / "given")
    with pytest.raises(hd.DataprepError, match="given holds 2 of the 5"):
        run(None)


def test_test_text_that_a_later_step_makes_is_made_first(run):
    with pytest.raises(hd.DataprepError, match=r"holds 2 of the 5.*'exclude: \$\{tidy\}'"):
        run("data: copy.jsonl", between=["tidy: {command: clean, data: data/held.jsonl}"], text="${tidy}")


def test_a_recipe_that_excludes_its_test_text_runs(run, capsys):
    run("data: '${safe}'", ["safe: {command: clean, data: [data, copy.jsonl], exclude: data/held.jsonl}"])
    assert "None of the text measured was found" in capsys.readouterr().out


def test_a_split_passes_only_with_its_test_side_held_out(run, tmp_path):
    steps = ["parts: {command: split, data: data, test-share: 0.3}", "tidy: {command: clean, data: '${parts}'}"]
    for packed in ("data: data", "data: ['${tidy}', '${parts}:test']"):
        with pytest.raises(hd.DataprepError, match="it would train on its test text"):
            run(packed, steps, text="${parts}:test")
    run("data: '${tidy}'", steps, text="${parts}:test")
    assert (tmp_path / "made" / "measured").exists()


def test_a_split_that_was_made_and_packed_elsewhere_passes(run, hub, tmp_path):
    """Each page quotes a note, which is too short for `split` to keep the two together."""
    notes = [" ".join(text.split()[:10]) for text in TEXTS]
    parts = hd.split([{"text": text} for text in [*TEXTS, *notes]], test_share=0.3)
    assert len(hd.dedup(parts, against=parts.test).removed)
    parts.save(tmp_path / "parts")
    hd.clean(parts).save(tmp_path / "tidy")
    run("data: tidy", text="parts:test", check=True)
    hub.add("dataset", "me/parts", folder_bytes(tmp_path / "parts"))
    recipe = (tmp_path / "r.yaml").read_text().replace("tidy", "me/parts").replace("parts:test", "me/parts::test")
    (tmp_path / "hub.yaml").write_text(recipe)
    code = "from hf_dataprep.cli.running import run_recipe\nrun_recipe('hub.yaml', check=True)\nprint(1)"
    assert python(code, tmp_path, environment=hub.environment(tmp_path)) == 1
    with pytest.raises(hd.DataprepError, match="it would train on its test text"):
        run("data: data", text="parts:test", check=True)
    hd.pack(parts, tmp_path / "base", 512).save(tmp_path / "given")
    run(None, text="parts:test")
    assert (tmp_path / "made" / "measured").exists()
