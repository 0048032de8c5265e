"""Input beyond each of our limits is refused within a cap on memory and on processor time."""

import base64
import io
import json
import struct
import sys
import zlib

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from tests.support.chats import byte_tokenizer, chat
from tests.support.files import corpus_rows, write_rows
from tests.support.processes import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps need /proc and RLIMIT_AS")

# Each command may add 1.5 GB of address space and 20 s of processor time to a warm process, which is killed otherwise.
CAPPED = """
import re, resource
import torch  # before any cap, since the libraries of a CUDA build alone are larger
from hf_dataprep import DataprepError
from hf_dataprep.cli import app

def run(command):
    try:
        app([*command, "--out", "out", "--overwrite", "--workers", "1"], standalone_mode=False)
    except DataprepError as error:
        return str(error)

assert [run(command) for command in WARM] == [None] * len(WARM)
outcomes = []
for command in COMMANDS:
    size = 1024 * int(re.search(r"VmSize:\\s+(\\d+)", open("/proc/self/status").read())[1])
    resource.setrlimit(resource.RLIMIT_AS, (size + (1500 << 20), -1))
    resource.setrlimit(resource.RLIMIT_CPU, (int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 20, -1))
    outcomes.append(run(command))
print(json.dumps(outcomes))
"""


def endless(start):
    """8 GB on one line, in a few hundred kilobytes."""
    return pa.compress(start, "zstd", asbytes=True) + pa.compress(b"a" * 2**24, "zstd", asbytes=True) * 512


def picture_that_claims(side):
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + file.getvalue()[24:29]
    return file.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + file.getvalue()[33:]


DEEP = b"[" * 1_000_000 + b"]" * 1_000_000
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60))
FILES = {
    "line.jsonl.zst": endless(b'{"text": "'),
    "array.json.zst": endless(b'[{"text": "'),
    "line.csv.zst": endless(b"text\n"),
    "line.txt.zst": endless(b"a"),
    "deep.jsonl": b'{"text": "a"}\n{"text": "a", "b": %b}' % DEEP,
    "deep.json": b'[{"text": "a", "b": %b}]' % DEEP,
    "deep.csv": b"messages\n" + DEEP,
    "deep.yaml": DEEP[900_000:-900_000],
    "aliases.yaml": (ALIASES + "dataset: {a: {data_paths: [*a59]}}").encode(),
    "loop.yaml": b"dataset: &a {a: *a}",
    "doubling.model": b"minbpe v1\n\n0\n97 97\n" + b"".join(b"%d %d\n" % (i, i) for i in range(256, 320)),
    "long.tiktoken": b"AA== 0\n" + base64.b64encode(b"a" * 10**7) + b" 1\n",
    "far.tiktoken": b"AA== 0\nAQ== 99999999999\n",
    "large.png": picture_that_claims(9_000),
    "huge.png": picture_that_claims(2_000_000),
    "long.txt": b"kiwi\n" + b"word " * 10_000_000,
    "run.txt": b"b" * 60 + b"!",
    # As columns, these keys would be 60,000 × 60,000 cells.
    "keys.jsonl": "".join(json.dumps({"text": "a", "m": {i: 1}}) + "\n" for i in range(60_000)).encode(),
    "columns.jsonl": "".join(json.dumps({"text": "a", i: 1}) + "\n" for i in range(60_000)).encode(),
}
PACK, TRAIN = "pack --tokenizer bytes", "train-tokenizer run.txt --pattern"
WARM = [
    "fit-dsir --target rows.jsonl",
    f"{PACK} chat.jsonl",
    "train-tokenizer rows.jsonl",
    "meaning --start 9 --end 99 --vocab-size 8",
]
CASES = {
    "fit-dsir --target line.jsonl.zst": "line 1: row too large",
    "fit-dsir --target array.json.zst": "line 1: row too large",
    "fit-dsir --target line.csv.zst": "line 2: row too large",
    "fit-dsir --target line.txt.zst": "line 1: row too large",
    "fit-dsir --target line.txt.zst --format document": "too large (1). line.txt.zst: A document may have 256 MB",
    "extend-vocab bytes --words line.txt.zst": "over the limit of 256 MB",
    "fit-dsir --target deep.jsonl": "line 2: nested too deeply",
    "fit-dsir --target deep.json": "line 1: nested too deeply",
    f"{PACK} deep.csv": "line 2: bad message",
    f"{PACK} --mix deep.yaml": "nests too deeply",
    f"{PACK} --mix aliases.yaml": "over 100,000 values",
    f"{PACK} --mix loop.yaml": "over 100,000 values",
    f"{PACK} --mix line.txt.zst": "over the limit of 1 MB",
    f"{PACK} large.jsonl": "line 1: image too large",
    f"{PACK} huge.jsonl": "line 1: image too large",
    f"{PACK} chat.jsonl --image-token-length 10000000000": "--image-token-length must be",
    f"{PACK} chat.jsonl --max-length 10000000000": "--max-length must be",
    f"{PACK} long.jsonl --overflow raise": "line 1: too long. It has 50,000,001 characters",
    "extend-vocab bytes --words long.txt": None,
    "fit-dsir --target rows.jsonl --num-buckets 10000000000": "--num-buckets must be",
    "train-tokenizer rows.jsonl --vocab-size 10000000000": "--vocab-size must be",
    f"{TRAIN} (b|bb|bbb)+$": "The pattern took over",
    f"{TRAIN} ((a{{9999}}){{9999}}){{9999}}": "may have 50,000 parts",
    "tokenize rows.jsonl --tokenizer doubling.model": "line 16: a token may have 4,096 bytes",
    "tokenize rows.jsonl --tokenizer long.tiktoken": "line 2: a token may have 4,096 bytes",
    "tokenize rows.jsonl --tokenizer far.tiktoken": "line 2: a token may have",
    "meaning --end 2000000000 --max-subitem 30000": "memory",
    "meaning --start 9 --end 99 --vocab-size 8 --size 1000000000000": "size",
    "tokenize keys.jsonl --tokenizer bytes": None,
    "tokenize columns.jsonl --tokenizer bytes": "too many columns",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_each_limit_is_refused_under_the_caps(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    for name in ("large", "huge"):
        write_rows(tmp_path / f"{name}.jsonl", [chat("<image>", "b", image=f"{name}.png")])
    write_rows(tmp_path / "rows.jsonl", corpus_rows())
    write_rows(tmp_path / "chat.jsonl", [chat("a" * 3000, "b")])
    write_rows(tmp_path / "long.jsonl", [chat("word " * 10_000_000, "b")])
    byte_tokenizer(media=True).save_pretrained(tmp_path / "bytes")
    lists = f"WARM, COMMANDS = {[one.split() for one in WARM]}, {[one.split() for one in CASES]}"
    for (command, expected), found in zip(CASES.items(), python(lists + CAPPED, tmp_path), strict=True):
        assert found is None if expected is None else expected in str(found), (command, found)


def test_the_kernels_are_tested_with_bounds_checks():
    from hf_dataprep.selection.ngram_kernels import add_counts

    with pytest.raises(IndexError):
        add_counts(np.array([2], np.uint32), np.zeros(4, np.int64)[:2])
