"""What keeps a small job quick gives the same results as the long way round."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers.utils.chat_template_utils import _compile_jinja_template

import hf_dataprep as hd
from hf_dataprep.chat.jinja.rendering import environment
from hf_dataprep.core import kernels as twins
from hf_dataprep.core.cache import cached_bytes
from hf_dataprep.packing import bins
from hf_dataprep.tokenizer import snapshots
from hf_dataprep.tokenizer.loading import load_tokenizer
from tests.support.chats import byte_tokenizer, random_chats
from tests.support.files import corpus_rows, folder_bytes, target_rows, write_rows
from tests.support.processes import command, python

SLOW_IMPORTS = ["datasets", "huggingface_hub", "matplotlib", "numba", "pandas", "torch", "transformers"]
COMMANDS = {
    "picked": "select raw.jsonl --target target.jsonl --count 20",
    "tokens": "tokenize raw.jsonl --tokenizer tokenizer",
    "documents": "pack raw.jsonl --tokenizer tokenizer --max-length 128",
    "chats": "pack chats.jsonl --tokenizer tokenizer --max-length 512",
    "jinja": "pack chats.jsonl --tokenizer jinja --max-length 512 --strategy in_order",
}


def test_small_commands_import_nothing_slow_and_write_what_the_kernels_do(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"raw": corpus_rows(), "target": target_rows(), "chats": random_chats(30)}.items():
        write_rows(tmp_path / f"{name}.jsonl", rows)
    byte_tokenizer().save_pretrained("tokenizer")
    hd.train_tokenizer("raw.jsonl", 400).save("jinja")
    for name, line in COMMANDS.items():
        command(f"{line} --out kernels/{name}")

    code = f"""
from hf_dataprep.cli import app
for name, line in {COMMANDS}.items():
    app([*line.split(), "--out", f"twins/{{name}}"], standalone_mode=False)
print(json.dumps([name for name in {SLOW_IMPORTS} if name in sys.modules]))
"""
    assert python(code, tmp_path, environment={twins.ALWAYS_KERNELS: ""}) == []
    assert folder_bytes(tmp_path / "twins") == folder_bytes(tmp_path / "kernels") != {}


@pytest.mark.parametrize(
    ("job", "content", "message"),
    [
        (hd.tokenize, '{"text": "a"}\n{"text": \n', "line 2: invalid JSON"),
        (hd.tokenize, '{"body": "a"}\n', "body"),
        (hd.pack, '{"text": "a"}\n{"text": \n', "line 2: invalid JSON"),
        (hd.pack, '{"messages": [{"role": "wizard", "content": "a"}]}\n', "line 1: .*wizard"),
    ],
)
def test_bad_first_rows_are_refused_before_the_tokenizer_is_opened(tmp_path, job, content, message):
    (tmp_path / "rows.jsonl").write_text(content)
    with pytest.raises(hd.DataprepError, match=message):
        job(tmp_path / "rows.jsonl", tmp_path / "no-such-tokenizer")


def test_a_kernel_is_chosen_once_it_would_pay(monkeypatch, tmp_path):
    monkeypatch.delenv(twins.ALWAYS_KERNELS)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))

    def choice():
        return twins.TwinChoice("packing/bins.py", twin_speed=100, load_seconds=1, compile_seconds=10)

    not_compiled = choice()
    assert [not_compiled.wants_kernel(400) for _ in range(4)] == [False, False, True, True]
    with twins.expecting(2000):
        assert choice().wants_kernel(1)
    (tmp_path / "packing_0").mkdir()
    (tmp_path / "packing_0" / "bins._best_fit.nbi").touch()
    compiled = choice()
    assert [compiled.wants_kernel(60) for _ in range(2)] == [False, True]


@given(st.lists(st.integers(1, 20), min_size=1, max_size=60))
def test_the_plain_best_fit_gives_the_kernels_packs(lengths):
    lengths = np.array(lengths)
    expected = bins.assign(lengths, np.zeros_like(lengths), 20, None, "best_fit")
    assert bins._best_fit_in_python(lengths, 20).tolist() == expected.tolist()


def test_the_cache_makes_a_damaged_entry_again_and_does_without_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATAPREP_CACHE", str(tmp_path / "cache"))
    assert [cached_bytes("key", lambda content=content: content) for content in (b"one", b"two")] == [b"one", b"one"]
    [entry] = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"x")
    assert cached_bytes("key", lambda: b"three") == b"three"
    monkeypatch.setenv("HF_DATAPREP_CACHE", str(entry / "under a file"))
    assert cached_bytes("key", lambda: b"four") == b"four"


def test_a_snapshot_follows_the_content_of_its_files(tmp_path):
    byte_tokenizer().save_pretrained(tmp_path / "a")
    snapshot, loaded = snapshots.load_quickly(tmp_path / "a"), load_tokenizer(tmp_path / "a")
    assert isinstance(snapshot, snapshots.TokenizerSnapshot)
    assert (snapshot.get_vocab(), len(snapshot)) == (loaded.get_vocab(), len(loaded))

    changed = shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert snapshots.load_quickly(changed).name_or_path == str(changed)
    config = json.loads((changed / "tokenizer_config.json").read_text())
    (changed / "tokenizer_config.json").write_text(json.dumps(config | {"eos_token": "[INST]"}))
    (changed / "chat_template.jinja").write_text("{{ messages }}")
    again = snapshots.load_quickly(changed)
    assert (again.eos_token_id, again.chat_template) == (loaded.convert_tokens_to_ids("[INST]"), "{{ messages }}")


def test_templates_get_all_that_transformers_gives_them():
    source = (
        "{% set found = namespace(n=1) %}{% set found.n = dict(a='<é>', **dict.fromkeys('zb')) %}"
        "{{ found.n | tojson }}{{ found.n | tojson(indent=1, sort_keys=True) }}{{ strftime_now('%Y') }}"
    )
    theirs = _compile_jinja_template(source)
    assert environment().from_string(source).render() == theirs.render()
    for kind in ("filters", "globals"):
        assert getattr(environment(), kind).keys() == getattr(theirs.environment, kind).keys()
