"""Rows that hold a secret are not pushed, and the refusal does not repeat it."""

import json

import pyarrow as pa
import pytest

import hf_dataprep as hd
from tests.support.credentials import private_key, tokens
from tests.support.files import write_rows
from tests.support.processes import command

TOKEN = tokens()["a GitHub token"]
TEXTS = [{"text": "The first row."}, {"text": f"Log in with {TOKEN} now."}]


@pytest.mark.parametrize(
    ("kind", "secret"), [("a private key", private_key()), *tokens().items()], ids=range(len(tokens()) + 1)
)
def test_the_refusal_names_the_row_and_the_kind(hub, kind, secret):
    with pytest.raises(hd.DataprepError, match=f"row 1 holds {kind}, in the column 'text'") as refusal:
        hd.push(hd.convert([TEXTS[0], {"text": f"Use\n{secret}"}]), "me/x")
    assert not any(secret[start : start + 12] in str(refusal.value) for start in range(len(secret) - 12))
    assert not hub.repositories and not hub.blobs


@pytest.mark.parametrize(
    "column",
    [
        [None, {"calls": [{"key": TOKEN}]}],
        [1, {"key": private_key()}],  # which is stored as JSON
        ["", json.dumps({"log": f"a\n{TOKEN}"})],
    ],
    ids=["nested", "mixed", "escaped"],
)
def test_every_column_is_read_even_in_a_dry_run(column):
    rows = [{"text": f"Row {number}", "meta": value} for number, value in enumerate(column)]
    with pytest.raises(hd.DataprepError, match=r"row 1 holds .* 'meta'"):
        hd.push(hd.dedup(rows), "me/x", dry_run=True)


def test_rows_are_counted_through_the_file():
    table = pa.table({"text": [f"Row {number}" for number in range(2500)] + [TOKEN]})
    with pytest.raises(hd.DataprepError, match="row 2500 holds"):
        hd.push(hd.convert(table), "me/x", dry_run=True)


def test_words_about_secrets_and_chance_matches_are_pushed():
    texts = [private_key().partition("\n")[0], "hf_" + "x" * 34, f"ta{tokens()['an OpenAI or Anthropic key']}"]
    assert hd.push(hd.convert([{"text": text} for text in texts]), "me/x", dry_run=True).files


def test_redacting_or_insisting_lets_the_rows_through():
    assert hd.push(hd.clean(TEXTS, redact=True), "me/redacted").commit
    assert hd.push(hd.clean(TEXTS), "me/insisted", allow_secrets=True).commit


def test_commands_refuse_too(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "a.jsonl", TEXTS)
    (tmp_path / "recipe.yaml").write_text("steps:\n  b: {command: dedup, data: a.jsonl, push-to: me/x}\n")
    for line in ["clean a.jsonl --out a --push-to me/x", "push a me/x", "run recipe.yaml"]:
        with pytest.raises(hd.DataprepError, match="holds a GitHub token.*--allow-secrets"):
            command(line)
    assert not hub.repositories
    command("push a me/x --allow-secrets")
    command("convert a.jsonl --out c --push-to me/y --allow-secrets")
    assert len(hub.repositories) == 2
