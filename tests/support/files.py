"""Test data: the shared folder where it is present, and small files of our own."""

import json
import os
import random
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.tiers import only_in_full_suite

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
LAW = "court statute section shall party appeal judge contract clause liable pursuant hereby".split()
FOOD = "onion butter simmer flour pepper oven whisk garlic dough sauce bake salt".split()


def shared(name):
    only_in_full_suite("it reads the shared corpora")
    path = ROOT / os.environ.get("HF_DATAPREP_TEST_DATA", "../shared") / name
    if not path.exists():
        pytest.skip(f"{name} is absent; set HF_DATAPREP_TEST_DATA to the shared data")
    return path.resolve()


def golden(name):
    return json.loads((FIXTURES / "golden" / name).read_text(encoding="utf-8"))


def read_rows(path):
    with pa.input_stream(str(path)) as stream:
        return [json.loads(line) for line in stream.read().splitlines()]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def folder_bytes(folder):
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def documents(topic, count, words=30, seed=0):
    generator = random.Random(seed)
    return [" ".join(generator.choices([*topic, "the", "of", "and", "."], k=words)) for _ in range(count)]


def corpus_rows(count=200, words=30):
    """Every fourth row is about law."""
    law, food = documents(LAW, count, words, seed=1), documents(FOOD, count, words, seed=2)
    return [{"id": f"{i:03}", "text": food[i] if i % 4 else law[i]} for i in range(count)]


def target_rows(topic=LAW, count=20):
    return [{"text": text} for text in documents(topic, count, seed=3)]
