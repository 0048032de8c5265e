"""The packer against mistral-common and TRL.

Usage: python scripts/benchmarks/benchmark_pack.py [agreement|fill]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import datasets
import numpy as np
import pyarrow as pa
from measuring import (
    DATA,
    read_rows,
    run_named,
    show,
)
from trl import pack_dataset

import hf_dataprep as hd
from tests.support.chats import compare_with_oracle
from tests.support.tokenizers import EVERY_MISTRAL, mistral

FILES = sorted(DATA.glob("chat/*/*.zst"))
datasets.disable_progress_bars()


def agreement():
    """Every shared chat that `mistral-common` accepts, under each version. `pack` is kept from importing it.

    It ships no tekken file after v3, so those for v7 to v15 are made from the first 3,000 ranks of that one.
    """
    outcomes = []
    rows = [row for file in FILES for row in read_rows(file)]
    for version in EVERY_MISTRAL:
        of_version = list(compare_with_oracle(version, rows))
        print(f"{version}: {sum(of_version):,} identical of {len(of_version):,}", file=sys.stderr)
        outcomes += of_version
    show("Mistral's chat formats, v1 to v15", "`mistral-common`", f"{sum(outcomes):,} of {len(outcomes):,} identical")


def rows_of_lengths(lengths):
    """A dataset for TRL to pack, with one byte for each id."""
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    input_ids = pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int8))
    return datasets.Dataset(pa.table({"input_ids": input_ids}), fingerprint="0")


def fill():
    """The shared chats, in packs of 4,096 tokens. TRL gets the same lengths."""
    packed = hd.pack(FILES, mistral("tekken"), 4096, on_error="skip")
    length_of_row = {}
    for pack in packed.dataset.select_columns(["source_rows", "seq_lengths"]):
        length_of_row.update(zip(pack["source_rows"], pack["seq_lengths"], strict=True))
    lengths = [length_of_row[row] for row in sorted(length_of_row)]
    theirs = len(pack_dataset(rows_of_lengths(lengths), 4096))

    report = packed.report
    figure = f"{report['packs']:,} against {theirs:,}; the least possible is {report['fewest_possible_packs']:,}"
    show("The number of packs", "TRL", figure)


if __name__ == "__main__":
    run_named(agreement, fill)
