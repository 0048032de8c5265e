"""The ways of getting from the heap to rows to train on. Each picks the fewest rows that hold enough tokens."""

import random
import subprocess
import sys
from bisect import bisect_left
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pypdfium2
import trafilatura
from data_selection import HashedNgramDSIR
from nltk import WordPunctTokenizer
from tasks import MODEL, ROOT, read_rows, write_heap, write_rows
from transformers import AutoTokenizer

import hf_dataprep as hd

sys.path.insert(0, str(ROOT / "scripts" / "benchmarks"))

from installing import python_apart


def usual_text(file):
    """What FineWeb gets from a page. It has no reader for the other files, so they are read in the plainest way."""
    if file.suffix == ".pdf":
        return "\n".join(page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(file))
    text = file.read_text(encoding="utf-8-sig")
    if file.suffix == ".html":
        return trafilatura.extract(text, favor_precision=True, include_comments=False)
    return text


@cache
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL).backend_tokenizer


@cache
def tokens_in(text):
    return len(tokenizer().encode(text))


def enough_of(pick, tokens):
    """`pick` takes a count. With one seed, a larger count only adds rows, so the count can be bisected."""

    def is_enough(count):
        return sum(tokens_in(row["text"]) for row in pick(count)) >= tokens

    too_few, enough = 0, 128
    while not is_enough(enough):
        too_few, enough = enough, enough * 2
    return pick(bisect_left(range(enough), True, lo=too_few + 1, key=is_enough))


class Picker:
    """What does not depend on the seed is made once, and the slow parts are kept in `folder`."""

    def __init__(self, task, folder):
        self.task = task
        self.folder = folder

    @cached_property
    def heap(self):
        heap = self.folder / "heap"
        if not (heap / "corpora.jsonl").exists():
            write_heap(heap)
        return [heap / "files", heap / "corpora.jsonl"]

    @cached_property
    def extracted(self):
        out = self.folder / "extracted.jsonl"
        if not out.exists():
            files, corpora = self.heap
            paths = sorted(filter(Path.is_file, files.rglob("*")))
            rows = [{"text": usual_text(path), "source": path.relative_to(files).as_posix()} for path in paths]
            write_rows(out, [row for row in rows if row["text"]] + read_rows(corpora))
        return out

    @cached_property
    def filtered(self):
        out = self.folder / "filtered.jsonl"
        if not out.exists():
            script = Path(__file__).with_name("fineweb.py")
            subprocess.run([python_apart(), script, self.extracted, self.task.language, out], check=True)
        return out

    @cached_property
    def data_selection(self):
        target = write_rows(self.folder / "target.jsonl", self.task.target)
        peer = HashedNgramDSIR([str(self.filtered)], [target], str(self.folder / "weights"), num_proc=1)
        peer.tokenizer = WordPunctTokenizer().tokenize
        peer.fit_importance_estimator(num_tokens_to_fit="all")
        peer.compute_importance_weights()
        return peer

    @cached_property
    def cleaned(self):
        return hd.clean(self.heap)

    def _selected(self, rows, seed):
        def pick(count):
            return hd.select(rows, self.task.target, count, seed=seed).dataset.to_list()

        return enough_of(pick, self.task.picked_tokens)

    def random_rows(self, seed):
        rows = read_rows(self.extracted)
        random.Random(seed).shuffle(rows)
        return enough_of(lambda count: rows[:count], self.task.picked_tokens)

    def usual_tools(self, seed):
        def pick(count):
            with TemporaryDirectory() as scratch:
                np.random.seed(seed)
                self.data_selection.resample(f"{scratch}/picks", count)
                return [row for file in sorted(Path(scratch).glob("picks/*.jsonl")) for row in read_rows(file)]

        return enough_of(pick, self.task.picked_tokens)

    def usual_filters_and_select(self, seed):
        return self._selected(self.filtered, seed)

    def ours(self, seed):
        return self._selected(self.cleaned, seed)

    def ours_without_menus(self, seed):
        return self._selected(hd.clean(self.heap, strip_boilerplate=True), seed)
