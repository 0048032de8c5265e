"""The texts that an extension is learned from and measured on, each reduced to the counts of its chunks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hf_dataprep.bpe.calibration.figures import CannotCalibrate
from hf_dataprep.bpe.chunks.chunk_table import ChunkTable
from hf_dataprep.bpe.editing.chunking import Chunker, CountedText
from hf_dataprep.bpe.extend.control import control_documents
from hf_dataprep.bpe.extend.options import NO_TEXT_TO_CALIBRATE_ON
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.rows.arrow import text_array
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.scan.scratch import Scratch
from hf_dataprep.io.scan.stage import CombiningStage, Outcome
from hf_dataprep.io.sources.source import Data
from hf_dataprep.jobs.options import TextOptions


@dataclass
class NamedText:
    name: str  # its role, as the report calls it
    counted: CountedText


@dataclass
class CalibrationSources:
    """What the job read, kept in case a model is calibrated later."""

    options: TextOptions
    text: Corpus | None
    control: Corpus | None
    is_text_named: bool  # as `calibration_text`, so it would be wrong to leave it unused

    def open_text(self, given: Data | None) -> Corpus:
        if given is not None:
            return self.options.open(given, read_once=True)
        if self.text is None:
            raise CannotCalibrate(NO_TEXT_TO_CALIBRATE_ON)
        if not _can_read_again(self.text):
            raise DataprepError('The corpus was a stream, and is used up. Give `calibration_text`, or `init="mean"`.')
        return self.text

    def open_control(self) -> Corpus | Sequence[str]:
        if self.control is None:
            return control_documents()
        if not _can_read_again(self.control):
            raise DataprepError("`control` was a stream, and is used up. To calibrate, give it as a list or a file.")
        return self.control


def _can_read_again(corpus: Corpus) -> bool:
    return all(one.can_be_read_again for one in corpus.inputs)


@dataclass(frozen=True)
class CountChunks(CombiningStage[Batch, CountedText]):
    label = "Counting"
    chunker: Chunker

    def prepare(self) -> None:
        self.chunker.count(text_array(["a"]))

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[CountedText]:
        return Outcome(self.chunker.count(batch.texts))

    def combine(self, values: Sequence[CountedText]) -> CountedText:
        return _add_up(values)


def count_corpus(name: str, corpus: Corpus, chunker: Chunker) -> NamedText:
    counted = _add_up(scanned.value for scanned in corpus.scan(CountChunks(chunker)))
    if len(counted.chunks.weights) == 0:
        raise DataprepError(f"The {name} is empty. Check the data and `text_columns`.")
    return NamedText(name, counted)


def built_in_control(chunker: Chunker) -> NamedText:
    return NamedText("built-in control text", chunker.count(text_array(control_documents())))


def _add_up(parts: Iterable[CountedText]) -> CountedText:
    table = ChunkTable()
    added_tokens = 0
    for part in parts:
        table.add(*part.chunks)
        added_tokens += part.added_tokens
    return CountedText(table.compact(), added_tokens)
