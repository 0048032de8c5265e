"""What long work writes to standard error when that is no terminal."""

from types import SimpleNamespace

import pytest

import hf_dataprep as hd
from hf_dataprep.core import workers
from tests.support.chats import byte_tokenizer
from tests.support.crawls import prose
from tests.support.tokenizers import tiny_mistral


def let_each_update_take(seconds, monkeypatch):
    monkeypatch.setattr(workers, "time", SimpleNamespace(monotonic=iter(range(0, 10**9, seconds)).__next__))


@pytest.mark.parametrize(
    ("seconds", "total", "unit", "lines"),
    [
        (9, 6000, " steps", []),
        (20, 6000, " steps", ["Work: 3,000 of 6,000 steps, after 1 min", "Work: 6,000 of 6,000 steps, after 2 min"]),
        (10, None, "B", ["Work: 6.0 kB, after 1 min"]),
    ],
)
def test_a_log_gets_a_line_a_minute(seconds, total, unit, lines, monkeypatch, capsys):
    let_each_update_take(seconds, monkeypatch)
    with workers.progress_bar("Work", total, unit) as bar:
        for _ in range(6):
            bar.update(1000)
    assert capsys.readouterr().err.splitlines() == lines


def test_training_and_measuring_write_such_lines(monkeypatch, capsys):
    tokenizer = byte_tokenizer()
    rows = [{"text": text} for text in prose(10)]
    packs = hd.pack(rows, tokenizer, 256, validation_share=0.3)
    model = tiny_mistral(len(tokenizer), max_position_embeddings=1024)
    let_each_update_take(60, monkeypatch)
    trained = hd.train_model(packs, (model, tokenizer), steps=2, batch_size=1, device="cpu", precision="float32")
    hd.evaluate({"ours": trained}, rows)
    log = capsys.readouterr().err
    assert all(said in log for said in ("Validating: 1 of ", "Training: 2 of 2 steps", "ours: "))
