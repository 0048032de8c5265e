"""The texts that a change is learned from and measured on, each reduced to the counts of its chunks.

The control that is used when none is given is a page of everyday English, and Python's own manual and code.
"""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import text_array
from hf_dataprep.io.location import Location
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.options import TextOptions
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, CombiningStage, Outcome
from hf_dataprep.tokenizer.chunk_table import ChunkTable
from hf_dataprep.vocab.chunking import Chunker, CountedText

# The roles of the texts, as the reports name them.
TRAINING = "training text"
CORPUS = "corpus"  # that a vocabulary is pruned to
HELD_OUT = "held-out text"
CONTROL = "control text"
CALIBRATION = "calibration text"

_MODULES = ("calendar", "heapq", "textwrap")

_EVERYDAY_PAGE = '''\
The town council met on Tuesday evening to discuss the budget for the coming year. Members agreed to repair the old
bridge, hire two more teachers, and keep the library open until 9 p.m. on weekdays. "We can't do everything at once,"
the mayor said, "but this is a start." The plan will cost about $4.2 million, or 3% more than in 2023.

Water expands when it freezes, which is why ice floats and why pipes burst in winter. Researchers measured the
temperature of 148 lakes over twenty years and found that most of them now thaw earlier in spring. Their results,
published last month, suggest that fish and other animals are already changing where they live and what they eat.

She put down her coffee, looked out of the window, and wondered whether the train would be late again. It had rained
all night. Somewhere below, a neighbour was calling his dog; a child laughed, a door closed, and then the street was
quiet. There was still time to write the letter, if only she knew how to begin.

Could you explain how compound interest works? Of course! If you save 1,000 dollars at 5 percent, you'll have 1,050
after one year and 1,102.50 after two, because the second year's interest is paid on the first year's as well.

To install the program, download the latest version from https://example.com/downloads and follow these steps:

1. Open a terminal and change to the project's directory.
2. Run the tests (they should take less than a minute).
3. Report any problems, including the full error message.

def average(values):
    """Return the mean of a list of numbers."""
    if not values:
        raise ValueError("the list is empty")
    return sum(values) / len(values)

for (let i = 0; i < items.length; i++) { console.log(items[i].name); }
SELECT name, COUNT(*) FROM orders WHERE total >= 100 GROUP BY name;
'''


@dataclass
class NamedText:
    name: str  # its role, as the report calls it
    counted: CountedText


class Texts:
    """Those of a job's `sources` that were given, by role."""

    def __init__(self, options: TextOptions, sources: Mapping[str, Data | None], *, read_once: bool) -> None:
        self._read_once = read_once
        self.corpora = {
            role: options.open(source, read_once=read_once) for role, source in sources.items() if source is not None
        }

    @property
    def locations(self) -> list[Location]:
        return [location for corpus in self.corpora.values() for location in corpus.locations]

    def is_used_up(self, corpus: Corpus) -> bool:
        """Once it has been counted. A stream's rows are kept only without `read_once`."""
        return self._read_once and not all(one.can_be_read_again for one in corpus.inputs)

    def count(self, chunker: Chunker) -> dict[str, NamedText]:
        """There is always a control among them."""
        counted = {role: _count_corpus(role, corpus, chunker) for role, corpus in self.corpora.items()}
        if CONTROL not in counted:
            counted[CONTROL] = NamedText("built-in control text", chunker.count(text_array(control_documents())))
        return counted

    def describe(self, *, without: str | None = None) -> list[dict[str, object]]:
        """Their entries among the report's inputs."""
        corpora = {role: corpus for role, corpus in self.corpora.items() if role != without}
        return [{"role": role, **entry} for role, corpus in corpora.items() for entry in corpus.describe()]

    def skipped_rows(self, *, without: str) -> dict[str, object]:
        return {role: corpus.ledger.skipped for role, corpus in self.corpora.items() if role != without}


@dataclass(frozen=True)
class _CountChunks(CombiningStage[Batch, CountedText]):
    label = "Counting"
    chunker: Chunker

    def prepare(self) -> None:
        self.chunker.count(text_array(["a"]))

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[CountedText]:
        return Outcome(self.chunker.count(batch.texts))

    def combine(self, values: Sequence[CountedText]) -> CountedText:
        return _add_up(values)


def _count_corpus(role: str, corpus: Corpus, chunker: Chunker) -> NamedText:
    counted = _add_up(scanned.value for scanned in corpus.scan(_CountChunks(chunker)))
    if len(counted.chunks.weights) == 0:
        raise DataprepError(f"The {role} is empty. Check the data and `text_columns`.")
    return NamedText(role, counted)


def _add_up(parts: Iterable[CountedText]) -> CountedText:
    table = ChunkTable()
    added_tokens = 0
    for part in parts:
        table.add(*part.chunks)
        added_tokens += part.added_tokens
    return CountedText(table.compact(), added_tokens)


@cache
def control_documents() -> tuple[str, ...]:
    """About half a megabyte, which differs a little between versions of Python. The everyday page comes first."""
    from pydoc_data.topics import topics

    # Some topics repeat others, paragraph for paragraph.
    seen: set[str] = set()
    manual = []
    for topic in topics.values():
        paragraphs = [paragraph for paragraph in topic.split("\n\n") if paragraph not in seen]
        seen.update(paragraphs)
        manual.append("\n\n".join(map(_unwrapped, paragraphs)))
    code = [inspect.getsource(import_module(name)) for name in _MODULES]
    return (_EVERYDAY_PAGE, *filter(None, manual), *code)


def _unwrapped(paragraph: str) -> str:
    """Prose as it is usually stored, on one line. Indented examples keep their lines."""
    return paragraph if paragraph.startswith(" ") else " ".join(paragraph.split())
