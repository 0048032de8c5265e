import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from transformers import AutoTokenizer

import hf_dataprep as hd
from hf_dataprep.cli.command import run_command
from hf_dataprep.pipeline.jobs import JOBS
from hf_dataprep.publish.cards import PLACEHOLDER
from hf_dataprep.tokenizer.formats import format_ranks
from tests.reference import extend as reference
from tests.support import bases
from tests.support.files import folder_bytes, write_rows
from tests.support.processes import assert_clean_error, cli, command, python
from tests.support.tokenizers import tiny_mistral


def test_add_merges(tmp_path):
    bases.rank_file(tmp_path)
    (tmp_path / "words.tsv").write_text("Shiraz\t5\nشیراز\t9\ntwo words\t1\n", encoding="utf-8")
    arguments = ["add-merges", "base.tiktoken", "new.tiktoken", "words.tsv", "--start_id", "500"]
    assert_clean_error(cli(*arguments, cwd=tmp_path), "Give --pattern")
    arguments += ["--pattern", "qwen"]
    run = cli(*arguments, cwd=tmp_path)
    assert "line 3: left out 'two words'" in run.stdout, run.stderr
    expected = reference.from_words(bases.ranks(), {"Shiraz": 5, "شیراز": 9}, 500)
    assert (tmp_path / "new.tiktoken").read_bytes() == format_ranks(expected)
    assert_clean_error(cli(*arguments, cwd=tmp_path), "--overwrite")
    assert_clean_error(cli("add-merges", __file__, "other", "words.tsv", cwd=tmp_path), "not a rank file")


def test_one_folder_holds_the_tokenizer_and_the_model_and_its_card_runs_without_us(tmp_path):
    bases.llama3().save_pretrained(tmp_path / "base")
    tiny_mistral(302).save_pretrained(tmp_path / "base")
    write_rows(tmp_path / "data.jsonl", [{"body": "سلام دنیا, hello world"}])
    options = ["--corpus", "data.jsonl", "--text-column", "body", "--new-tokens", 6, "--resize-model", "base"]
    assert_clean_error(cli("extend-vocab", "base", *options, "--out", "base", "--overwrite", cwd=tmp_path), "input")
    run = cli("extend-vocab", "base", *options, "--out", "out", cwd=tmp_path)
    assert "6 new tokens from id 302" in run.stdout, run.stderr
    card = (tmp_path / "out" / "README.md").read_text(encoding="utf-8")
    code = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1].replace(PLACEHOLDER, "out")
    found = python(code + "print([len(tokenizer), model.config.vocab_size])", tmp_path, without=["hf_dataprep"])
    assert found == [308, 308]
    assert (tmp_path / "out" / "savings.png").read_bytes().startswith(b"\x89PNG")


def test_leading_space_adds_both_forms_of_a_word(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bases.qwen2().save_pretrained("base")
    (tmp_path / "words.tsv").write_text("Shiraz\t5\n")
    command("extend-vocab base --words words.tsv --leading-space --out out")
    assert AutoTokenizer.from_pretrained("out").tokenize("Shiraz Shiraz") == ["Shiraz", "ĠShiraz"]


def test_special_tokens_of_a_rank_file(tmp_path):
    words = tmp_path / "words.tsv"
    words.write_text("zq\t1\n")
    values = {"base": str(bases.rank_file(tmp_path)), "words": str(words), "out": str(tmp_path / "out")}
    values["pattern"] = "qwen"
    with pytest.raises(hd.DataprepError, match="--special-token takes TEXT=ID"):
        run_command(JOBS["extend-vocab"], values | {"special_tokens": ["<s>"]})
    run_command(JOBS["extend-vocab"], values | {"special_tokens": ["<a=b>=310"]})
    report = json.loads((tmp_path / "out" / "report.json").read_text(encoding="utf-8"))
    assert report["options"]["special_tokens"] == {"<a=b>": 310} and report["start_id"] == 311


@pytest.fixture
def address(tmp_path):
    """Of a loopback server for the files in `tmp_path`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_password_in_the_url_of_a_word_list_is_never_shown(address, tmp_path, capsys):
    def extend(name):
        words = f"http://me:s3cret@{address}/{name}"
        run_command(JOBS["extend-vocab"], {"base": base, "words": words, "out": str(tmp_path / "out")})

    base = str(tmp_path / "base")
    bases.gpt2().save_pretrained(base)
    (tmp_path / "bad.tsv").write_text("zq\tmany\n")
    (tmp_path / "bad.json").write_text("[")
    (tmp_path / "empty.tsv").write_text("\n")
    for name in ("absent.tsv", "absent.parquet", "bad.tsv", "bad.json", "empty.tsv"):
        with pytest.raises(hd.DataprepError, match=f"http://{address}/{name}") as refusal:
            extend(name)
        assert "s3cret" not in str(refusal.value)

    (tmp_path / "words.tsv").write_text("zq\ntwo words\n")
    extend("words.tsv")
    printed = "".join(capsys.readouterr())
    assert "1 new token from" in printed and "left out 'two words'" in printed and "s3cret" not in printed
    files = folder_bytes(tmp_path / "out")
    assert not any(b"s3cret" in content for content in files.values())


def test_a_listed_word_is_never_taken_for_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hd.extend_vocab(bases.gpt2(), words=["zq"]).save("zq")
    hd.extend_vocab(bases.gpt2(), words=["zq", "unknown://x"]).save("zq", overwrite=True)
    assert json.loads((tmp_path / "zq" / "report.json").read_text(encoding="utf-8"))["rows_in"] == 2
