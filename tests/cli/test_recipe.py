import json
import shutil

import pytest
from PIL import Image

import hf_dataprep as hd
from hf_dataprep.cli.running import run_recipe
from tests.support.chats import byte_tokenizer, chat, random_chats
from tests.support.files import FIXTURES, corpus_rows, folder_bytes, target_rows, write_rows
from tests.support.processes import assert_clean_error, cli, run
from tests.support.web import serving

STEPS = ["picked", "again", "mana", "packs", "publish"]


@pytest.fixture
def recipe(tmp_path):
    write_rows(tmp_path / "raw.jsonl", corpus_rows())
    write_rows(tmp_path / "target.jsonl", target_rows())
    write_rows(tmp_path / "chats.jsonl", random_chats(9))
    (tmp_path / "mix.yaml").write_text("dataset: {all: {data_paths: [chats.jsonl]}}")
    return shutil.copyfile(FIXTURES / "recipe-v1.yaml", tmp_path / "recipe.yaml")


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_only_steps_whose_options_inputs_or_outputs_changed_run_again(recipe, capsys):
    def steps_run(**options):
        run_recipe(recipe, **options)
        reports = capsys.readouterr().out.split("/5] ")[1:]
        return [report.split()[0] for report in reports if "not run again" not in report]

    out = recipe.parent / "made"
    assert steps_run() == STEPS
    assert folder_bytes(out / "picked" / "data") == folder_bytes(out / "again" / "data")
    assert "${picked}" in (out / "packs" / "report.json").read_text()
    write_rows(recipe.parent / "raw.jsonl", corpus_rows())
    edit(recipe, "workers: 1", "workers: 2")
    assert steps_run() == ["publish"]
    edit(recipe, "vocab-size: 280", "vocab-size: 281")
    assert steps_run() == ["mana", "packs", "publish"]
    write_rows(recipe.parent / "chats.jsonl", random_chats(8))
    shutil.rmtree(out / "again")
    assert steps_run() == ["again", "packs", "publish"]
    assert steps_run(force=True) == STEPS
    (out / "mana" / "notes.txt").write_text("mine")
    assert steps_run() == ["packs", "publish"]
    (out / "mana" / "tokenizer_config.json").write_text("{}")
    with pytest.raises(hd.DataprepError, match="'mana' would replace.*--overwrite"):
        steps_run()
    assert steps_run(overwrite=True) == ["mana", "packs", "publish"]
    assert (out / "mana.kept-1" / "notes.txt").read_text() == "mine"


@pytest.fixture
def two_steps(tmp_path):
    write_rows(tmp_path / "raw.jsonl", corpus_rows(20))
    steps = "{first: {command: dedup, data: raw.jsonl}, second: {command: dedup, data: '${first}'}}"
    (tmp_path / "r.yaml").write_text(f"out: made\nsteps: {steps}")
    return tmp_path / "r.yaml"


def test_an_edited_card_stays_and_neither_blocks_nor_repeats_a_step(two_steps, capsys):
    run_recipe(two_steps)
    edit(card := two_steps.parent / "made" / "first" / "README.md", "## Use\n", "## Use\n\nMy words.\n")
    run_recipe(two_steps)
    assert capsys.readouterr().out.count("not run again") == 2
    write_rows(two_steps.parent / "raw.jsonl", corpus_rows(30))
    run_recipe(two_steps)
    assert "30 rows in" in capsys.readouterr().out and "## Use\n\nMy words.\n" in card.read_text()


def test_a_step_with_no_rows_leaves_its_last_output(two_steps):
    run_recipe(two_steps)
    before = folder_bytes(first := two_steps.parent / "made" / "first")
    (two_steps.parent / "raw.jsonl").write_text("")
    with pytest.raises(hd.DataprepError, match="step 'first': The result has no rows"):
        run_recipe(two_steps)
    assert folder_bytes(first) == before


def test_the_full_report_names_what_the_saved_one_withholds(two_steps):
    (home := two_steps.parent).joinpath("r.yaml").write_text(
        "steps: {fit: {command: fit-dsir, target: raw.jsonl, out: fit, full-report: private.json}}"
    )
    run_recipe(two_steps)
    assert json.loads((home / "private.json").read_text())["inputs"][0]["name"] == "raw.jsonl"
    assert "raw.jsonl" not in (home / "fit" / "report.json").read_text()


KILLED_AT_A_RENAME = """
import os, sys
from hf_dataprep.cli.running import run_recipe
replace = os.replace
def replace_and_die(origin, destination):
    replace(origin, destination)
    if os.path.basename(destination).startswith(sys.argv[1]) and os.path.isdir(destination):
        os._exit(9)
os.replace = replace_and_die
run_recipe("r.yaml")
"""


def test_a_recipe_that_is_killed_as_a_folder_appears_resumes(two_steps):
    home = two_steps.parent
    for rows, renamed in [(20, "first"), (30, ".first.replaced")]:
        write_rows(home / "raw.jsonl", corpus_rows(rows))
        assert run(["-c", KILLED_AT_A_RENAME, renamed], cwd=home).returncode == 9
        run_recipe(two_steps)
        assert json.loads((home / "made" / "first" / "report.json").read_text())["rows_in"] == rows
        assert sorted(path.name for path in (home / "made").iterdir()) == [".steps", "first", "second"]

    write_rows(home / "raw.jsonl", corpus_rows(50))
    assert run(["-c", KILLED_AT_A_RENAME, "first"], cwd=home).returncode == 9
    hd.dedup(corpus_rows(7)).save(home / "made" / "first", overwrite=True)
    with pytest.raises(hd.DataprepError, match="which this recipe did not write"):
        run_recipe(two_steps)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max-length:", "max-lenght:", "step 'packs': pack has no option 'max-lenght'. Did you mean 'max-length'"),
        ("command: pack", "command: pakc", "Did you mean 'pack'"),
        ("${mana}", "${manna}", "key 'tokenizer': .* no earlier step. Did you mean 'mana'"),
        ("data: ${picked}", "data: ${packs}", "no earlier step"),
        ("${picked.save-model}", "${picked.save-counts}", "no such output"),
        ("max-length: 256", "max-length: long", "key 'max-length': max-length must be a whole number"),
        ("max-length: 256", "strategy: bestfit", "Did you mean 'best_fit'"),
        ("mix: mix.yaml", "mix: gone.yaml", "gone.yaml: no such file"),
        ("    repo-id: me/packs\n", "", "needs repo-id"),
        ("workers: 1", "fraction: 0.5", "only one of --count, --fraction"),
        ("max-length: 256", "out: made/mana", "over the output of step 'mana'"),
        ("vocab-size: 280", "vocab-size: 258", "step 'mana': --vocab-size"),
        ("max-length: 256", "replay-share: 0.5", "--replay-share goes with --replay"),
        ("repo-id: me/packs", "repo-id: me/my/packs", "not a repository id"),
        ("steps:", "step:", "Did you mean 'steps'"),
        ("version: 1", "version: 2", "Upgrade"),
        ("  again:", "  picked:", "line .* repeated"),
        ("max-length: 256", "max-length: !!python/object/apply:os.getcwd []", "invalid YAML"),
    ],
)
def test_a_faulty_recipe_does_no_work(recipe, old, new, message):
    edit(recipe, old, new)
    with pytest.raises(hd.DataprepError, match=message):
        run_recipe(recipe)
    assert not (recipe.parent / "made").exists()


def test_the_command_names_the_step_that_fails(recipe):
    assert "5 steps" in cli("run", recipe, "--check").stdout
    edit(recipe, "vocab-size: 280", "vocab-size: 280\n    text-column: absent")
    assert_clean_error(cli("run", recipe), "step 'mana': ", "absent")
    edit(recipe, "\n    text-column: absent", "")
    assert cli("run", recipe).stdout.count("not run again") == 2


def test_a_step_follows_the_pictures_that_its_rows_name(tmp_path, capsys):
    byte_tokenizer(media=True).save_pretrained(tmp_path / "tokenizer")
    write_rows(tmp_path / "chats.jsonl", [chat("<image>", "a dot", image="dot.png")])
    (recipe := tmp_path / "r.yaml").write_text(
        "steps: {packs: {command: pack, data: chats.jsonl, tokenizer: tokenizer}}"
    )
    was_run = []
    for colour in ("red", "red", "blue"):
        Image.new("RGB", (8, 8), colour).save(tmp_path / "dot.png")
        run_recipe(recipe)
        was_run.append("not run again" not in capsys.readouterr().out)
    assert was_run == [True, False, True]


@pytest.mark.parametrize("has_validator", [True, False])
def test_a_step_follows_a_file_on_a_server(tmp_path, has_validator, capsys):
    def version(rows):
        return {"content": b'{"text": "a b"}\n' * rows, "headers": {"ETag": f'"{rows}"'} if has_validator else {}}

    with serving(file := version(3)) as url:
        (recipe := tmp_path / "r.yaml").write_text(f"steps: {{fit: {{command: fit-dsir, target: '{url}'}}}}")
        run_recipe(recipe)
        run_recipe(recipe)
        assert ("not run again" in capsys.readouterr().out) == has_validator
        file.update(version(9))
        run_recipe(recipe)
        assert "9 rows in" in capsys.readouterr().out


def test_a_model_s_id_needs_no_owner_but_a_missing_file_is_still_found(recipe):
    edit(recipe, "tokenizer: ${mana}", "tokenizer: gpt2")
    run_recipe(recipe, check=True)
    edit(recipe, "tokenizer: gpt2", "tokenizer: gone.json")
    with pytest.raises(hd.DataprepError, match="gone.json: no such file"):
        run_recipe(recipe, check=True)


def test_a_state_that_the_first_release_wrote_still_shows_which_outputs_are_the_recipe_s(tmp_path, capsys):
    shutil.copytree(FIXTURES / "recipe-state-v1", tmp_path, dirs_exist_ok=True)
    run_recipe(tmp_path / "recipe.yaml")
    assert "Wrote made/tiny" in capsys.readouterr().out
