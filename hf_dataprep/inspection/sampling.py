"""A sample of rows from all of a corpus's length, at a cost that hardly grows with the corpus.

It is drawn in three steps: some inputs, some cuts of each, and some of those cuts' rows. Each row that is drawn has a
weight, the number of the corpus's rows that it stands for, so that every figure is a weighted sum.
"""

from collections import Counter
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hf_dataprep.cleaning.showing import is_one_document
from hf_dataprep.core.options import OnErrorChoice
from hf_dataprep.core.processes import stop_idle_workers
from hf_dataprep.core.workers import NoProgress, Progress, Runner, map_ordered, progress_bar
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem, number_array, text_array, text_buffers
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.formats.blocks import Block, Parsed, TableBlock, check_text_columns, read_texts
from hf_dataprep.io.inputs import Input, MemoryInput, Span, is_dataset
from hf_dataprep.pipeline.origins import sources_of
from hf_dataprep.pipeline.stage import Batch, Segment
from hf_dataprep.pipeline.tables import TablesInput

if TYPE_CHECKING:
    from datasets import Dataset

IDS_COLUMN = "input_ids"

READ_BYTES = 32 << 20  # as they are stored
SAMPLE_BYTES = 12 << 20
SAMPLE_ROWS = 20_000
_LEAST_SAMPLE_ROWS = 200
LARGE_SHARE = 0.1  # of the text. A file or a row with so much of it is named, whether or not it is drawn

_EXTRACTION_COST = 4  # of a byte of a page or a PDF, beside one of plain text
_MOST_FILES = 5000
_MOST_EXTRACTED_FILES = 400
_LEAST_FILES = 32

_MOST_WINDOWS = 512
_MOST_GROUPS = 64
_ENOUGH_STARTS = 8  # so many files or row groups show the corpus's length by their starts alone
_LEAST_START_BYTES = 4 << 20  # a shorter start would misjudge how well its file is compressed
_STREAM_BYTES = 256 << 20  # of something that may never end


@dataclass
class Sample:
    batch: Batch
    places: list[str]  # of each row in its input
    weights: NDArray[np.float64]
    rows: int  # that are readable, in the whole corpus
    text_bytes: int
    text_by_source: Counter[str]  # in bytes
    are_rows_counted: bool  # or else estimated
    is_all_read: bool
    is_only_a_start: bool
    unreadable: Counter[str]
    has_bad_rows: bool  # at which a job would stop

    @property
    def is_whole(self) -> bool:
        return self.is_all_read and len(self.places) == self.rows


@dataclass
class _Cut:
    """Blocks that were read of one input. They stand for `rows` rows if that is known, or else for `scale` as many."""

    blocks: list[Block]
    scale: float = 1
    rows: float | None = None
    shares: Sequence[float] = ()  # how far into the input each block is, if they are not its first ones
    is_only_a_start: bool = False


class _Read(NamedTuple):
    number: int  # of its input
    block: Block
    texts: Parsed[pa.Array]
    weight: float  # of each row
    first_row: int | None
    share: float

    def place(self, position: int) -> str:
        return f"at {self.share:.0%}" if self.first_row is None else f"row {self.first_row + position + 1}"


@dataclass
class _Meter:
    """Counts the stored bytes that were read."""

    bar: Progress
    amount: int = field(default=0, init=False)

    def update(self, amount: int, /) -> None:
        self.amount += amount
        self.bar.update(amount)


def spread(sizes: NDArray, count: int, generator: np.random.Generator) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """About `count` items, each as likely as it is large, and for each how many times its own size it stands for.

    The items lie end to end, and one point falls at random in each of `count` equal steps, so that no stretch is missed
    and no rhythm in the data is followed. An item that is larger than a step is taken for certain.
    """
    if len(sizes) <= count:
        return np.arange(len(sizes)), np.ones(len(sizes))
    is_certain = sizes >= sizes.sum() / count
    factors = is_certain.astype(np.float64)
    ends = np.cumsum(np.where(is_certain, 0, sizes), dtype=np.float64)
    if ends[-1]:
        steps = max(count - int(is_certain.sum()), 1)
        step = ends[-1] / steps
        hits = np.searchsorted(ends, (np.arange(steps) + generator.random(steps)) * step, "right")
        np.add.at(factors, hits, step / sizes[hits])
    chosen = np.flatnonzero(factors)
    return chosen, factors[chosen]


def _spread_with_the_largest(
    sizes: NDArray, count: int, generator: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """As `spread`, but the items are equally likely, apart from those with a large share, which are certain."""
    is_large = sizes >= LARGE_SHARE * sizes.sum()
    others = np.flatnonzero(~is_large)
    drawn, of_drawn = spread(np.ones(len(others)), count, generator)
    factors = is_large.astype(np.float64)
    factors[others[drawn]] = of_drawn
    chosen = np.flatnonzero(factors)
    return chosen, factors[chosen]


class Sampler:
    def __init__(
        self, inputs: Sequence[Input], text_columns: Sequence[str] | None, on_error: OnErrorChoice, seed: int
    ) -> None:
        self._inputs = inputs
        self._text_columns = text_columns
        self._on_error = on_error
        self._generator = np.random.default_rng(seed)
        self._are_rows_counted = True
        self._is_only_a_start = False

    def draw(self) -> Sample:
        try:
            with progress_bar("Sampling", None) as bar:
                cuts = self._cuts(bar)
                parsed = map_ordered(self._parse, cuts, Runner.choose(None).threads)
                reads = sorted((read for some in parsed for read in some), key=lambda read: read.number)
        finally:
            stop_idle_workers()
        self._check_columns(reads)
        return self._sample_of(reads)

    def _cuts(self, bar: Progress) -> Iterator[tuple[int, _Cut, float]]:
        """Each after its input's number, and before the factor by which that input stands for others."""
        strata: dict[tuple[bool, bool], list[int]] = {}
        for number, one in enumerate(self._inputs):
            strata.setdefault((is_one_document(one), one.needs_extraction), []).append(number)

        for (are_documents, are_extracted), numbers in strata.items():
            sizes = np.array([max(self._inputs[number].size or READ_BYTES // len(numbers), 1) for number in numbers])
            share = READ_BYTES / (_EXTRACTION_COST if are_extracted else 1) / sizes.sum()
            most = _MOST_EXTRACTED_FILES if are_extracted else _MOST_FILES
            count = int(np.clip(len(numbers) * share, _LEAST_FILES, most))
            if are_documents and not are_extracted:  # so a file's size is that of its text
                chosen, factors = _spread_with_the_largest(sizes, count, self._generator)
            else:
                chosen, factors = spread(np.ones(len(sizes)) if are_documents else sizes, count, self._generator)
            self._are_rows_counted &= are_documents or len(chosen) == len(numbers)

            for place, factor in zip(chosen.tolist(), factors.tolist(), strict=True):
                one = self._inputs[numbers[place]]
                allowance = int(max(sizes[place] * factor * share, READ_BYTES / _MOST_WINDOWS))
                if are_documents:
                    cuts = [_Cut(list(_blocks_of(one, None, bar)))]
                else:
                    cuts = self._cut(one, allowance, len(chosen) >= _ENOUGH_STARTS, bar)
                yield from ((numbers[place], cut, factor) for cut in cuts)

    def _cut(self, one: Input, allowance: int, is_one_of_many: bool, bar: Progress) -> list[_Cut]:
        """About `allowance` of an input's bytes, in the cheapest way that reaches all of its length."""
        cuts = None
        if isinstance(one, MemoryInput):
            cuts = _slices_of_dataset(one, allowance)
        elif one.size and one.size > allowance and (groups := _row_groups(one)) is not None:
            if is_one_of_many or len(groups) >= _ENOUGH_STARTS:
                cuts = self._starts_of_groups(one, groups, allowance)
            else:
                cuts = [_streamed(one, allowance, None, bar)]
                cuts[0].rows = int(groups[:, 1].sum())
        elif one.size and one.size > allowance and one.can_be_read_again and one.spans(one.size // 2 + 1):
            cuts = self._windows(cast(FileInput, one), allowance, bar)
        if cuts:
            return cuts
        start_bytes = max(4 * allowance, _LEAST_START_BYTES) if is_one_of_many else None
        return [_streamed(one, allowance, start_bytes, bar)]

    def _starts_of_groups(self, one: Input, groups: NDArray[np.int64], allowance: int) -> list[_Cut]:
        count = max(_MOST_GROUPS * allowance // READ_BYTES, 1)
        chosen, factors = spread(groups[:, 1], count, self._generator)
        cuts = []
        for (offset, rows), factor in zip(groups[chosen].tolist(), factors.tolist(), strict=True):
            first_block = islice(_blocks_of(one, Span(offset, offset + 1), NoProgress()), 1)
            cuts.append(_Cut(list(first_block), rows=rows * factor))
        return cuts

    def _windows(self, file: FileInput, allowance: int, bar: Progress) -> list[_Cut]:
        """A window gives the rows that start in it, so a long row is no likelier than a short one."""
        size = cast(int, file.size)
        count = max(_MOST_WINDOWS * allowance // READ_BYTES, 1)
        step, width = size // count, allowance // count
        starts = np.arange(count) * step + self._generator.integers(step - width + 1, size=count)
        if count > 1:
            starts[0] = 0  # where a reader refuses a file that is not what its name says

        cuts = []
        for start in starts.tolist():
            bounds = [start, start + width]
            if find_cuts := file._format.find_cuts:
                with file.location.open() as stored:
                    bounds = find_cuts(stored, bounds)
            blocks = list(_blocks_of(file, Span(*bounds), bar)) if len(bounds) == 2 else []
            cuts.append(_Cut(blocks, size / (count * width), shares=[start / size] * len(blocks)))
        return cuts if any(cut.blocks for cut in cuts) else []

    def _parse(self, item: tuple[int, _Cut, float]) -> list[_Read]:
        number, cut, factor = item
        texts = [self._texts_of(block) for block in cut.blocks]
        lengths = [len(one.values) for one in texts]
        weight = factor * (cut.scale if cut.rows is None else cut.rows / max(sum(lengths), 1))
        if cut.rows is None and cut.scale != 1:
            self._are_rows_counted = False
        if cut.is_only_a_start:
            self._is_only_a_start = True

        reads = []
        for index, block in enumerate(cut.blocks):
            counted = None if cut.shares else sum(lengths[:index])
            first_row = counted if block.first_row is None else block.first_row
            reads.append(_Read(number, block, texts[index], weight, first_row, cut.shares[index] if cut.shares else 0))
        return reads

    def _texts_of(self, block: Block) -> Parsed[pa.Array]:
        if isinstance(block, TableBlock) and self._are_ids(block._table.column_names):
            return Parsed(text_array([""] * block._table.num_rows), block._table.column_names, {})
        return read_texts(block, self._text_columns)

    def _are_ids(self, columns: Sequence[str]) -> bool:
        return IDS_COLUMN in columns and "text" not in columns and not self._text_columns

    def _check_columns(self, reads: Sequence[_Read]) -> None:
        by_input: dict[int, dict[str, None]] = {}
        for read in reads:
            by_input.setdefault(read.number, {}).update(dict.fromkeys(read.texts.columns))
        for number, columns in by_input.items():
            if columns and not self._are_ids(list(columns)):
                check_text_columns(self._inputs[number].label, columns, self._text_columns)

    def _check_problem(self, read: _Read, position: int, problem: Problem) -> None:
        if problem.is_fatal or (self._on_error == "raise" and not problem.is_expected):
            label = self._inputs[read.number].label
            raise DataprepError(f"{label}, {read.place(position)}: {problem.reason}. {problem.detail}")

    def _sample_of(self, reads: Sequence[_Read]) -> Sample:
        unreadable: Counter[str] = Counter()
        for read in reads:
            for position, problem in read.texts.problems.items():
                self._check_problem(read, position, problem)
                unreadable[problem.reason] += read.weight  # type: ignore[assignment]

        readable = [np.delete(np.arange(len(read.texts.values)), list(read.texts.problems)) for read in reads]
        counts = list(map(len, readable))
        weights = np.repeat([read.weight for read in reads], counts)
        row_sizes = [np.diff(text_buffers(read.texts.values)[1]) for read in reads]
        sizes = [int(of_read.sum()) for of_read in row_sizes]
        bytes_read = sum(size or read.block.size for size, read in zip(sizes, reads, strict=True))
        count = int(np.clip(len(weights) * SAMPLE_BYTES / max(bytes_read, 1), _LEAST_SAMPLE_ROWS, SAMPLE_ROWS))
        chosen, factors = spread(weights, count, self._generator)

        batch, places = self._take(reads, readable, chosen)

        # The large rows count as they are, and the sample divides the rest of the text.
        row_bytes = weights * np.concatenate([[], *map(np.take, row_sizes, readable)])
        large = np.flatnonzero(row_bytes > LARGE_SHARE * row_bytes.sum())
        large_batch, _ = self._take(reads, readable, large)
        text_by_source = _sum_by_source(large_batch, row_bytes[large])
        row_bytes[large] = 0
        if (drawn_bytes := row_bytes[chosen] * factors).any():
            text_by_source += _sum_by_source(batch, drawn_bytes * (row_bytes.sum() / drawn_bytes.sum()))

        is_all_read = self._are_rows_counted and all(read.weight == 1 for read in reads)
        return Sample(
            batch,
            places,
            weights[chosen] * factors,
            rows=round(weights.sum()),
            text_bytes=round(sum(size * read.weight for size, read in zip(sizes, reads, strict=True))),
            text_by_source=text_by_source,
            are_rows_counted=is_all_read or (self._are_rows_counted and not unreadable),
            is_all_read=is_all_read,
            is_only_a_start=self._is_only_a_start,
            unreadable=Counter({reason: round(rows) for reason, rows in unreadable.items()}),
            has_bad_rows=any(not one.is_expected for read in reads for one in read.texts.problems.values()),
        )

    def _take(
        self, reads: Sequence[_Read], readable: Sequence[NDArray[np.int64]], rows: NDArray[np.int64]
    ) -> tuple[Batch, list[str]]:
        """These rows, which are numbered through all the readable ones, and the place of each in its input."""
        segments = []
        places: list[str] = []
        firsts = np.cumsum([0, *map(len, readable)])
        for index, of_read in enumerate(np.split(rows, np.searchsorted(rows, firsts[1:-1]))):
            if len(of_read):
                positions = readable[index][of_read - firsts[index]]
                segments.append(self._segment(reads[index], positions))
                places += map(reads[index].place, positions.tolist())
        return Batch(segments), places

    def _segment(self, read: _Read, positions: NDArray[np.int64]) -> Segment:
        one = self._inputs[read.number]
        table = read.block.take(positions.tolist())
        return Segment(
            input_number=read.number,
            input_name=one.name,
            folder=one.folder,
            offset=0,
            columns=table.column_names,
            positions=np.arange(len(positions)),
            _block=TableBlock(table),
            _text_columns=self._text_columns,
            _parsed_texts=Parsed(read.texts.values.take(number_array(positions)), table.column_names, {}),
            input=one,
            rows_in_input=None if read.first_row is None else read.first_row + positions,
        )


def _sum_by_source(batch: Batch, amounts: NDArray[np.float64]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for source, amount in zip(sources_of(batch), amounts.tolist(), strict=True):
        totals[source] += amount
    return totals


def _blocks_of(one: Input, span: Span | None, progress: Progress) -> Iterator[Block]:
    return (item for item in one.read(span, progress) if isinstance(item, Block))


def _streamed(one: Input, allowance: int, start_bytes: int | None, bar: Progress) -> _Cut:
    """Of what cannot be cut. It keeps every second block, or every fourth, and so on, and parses no others."""
    meter = _Meter(bar)
    kept: list[tuple[Block, int]] = []  # each with its offset
    stride = 1
    total = held = first_size = first_amount = 0
    stopped = False
    room = allowance * (4 if one.needs_decoding and not one.needs_extraction else 2)
    for number, block in enumerate(_blocks_of(one, None, meter)):
        if number % stride == 0:
            kept.append((block, total))
            held += block.size
        total += block.size
        if number == 0:
            first_size, first_amount = total, meter.amount
        if held > room and len(kept) > 1:
            kept = kept[::2]
            held = sum(block.size for block, _ in kept)
            stride *= 2
        is_endless = not one.can_be_read_again and total >= _STREAM_BYTES
        has_start = start_bytes is not None and start_bytes <= meter.amount - first_amount < (one.size or 0) // 2
        if stopped := is_endless or has_start:
            break

    whole: float = total
    if stopped and one.size:  # a decompressor reads ahead, about as far at the first block as at the last
        whole = one.size * (total - first_size) / (meter.amount - first_amount)
    shares = [offset / whole for _, offset in kept] if stride > 1 else []
    scale = whole / held if held else 1
    return _Cut([block for block, _ in kept], scale, shares=shares, is_only_a_start=stopped and not one.size)


def _row_groups(one: Input) -> NDArray[np.int64] | None:
    """The offset and the rows of each table that can be read alone. None if the input is not made of such."""
    if isinstance(one, TablesInput):
        offsets = np.cumsum([0, *(table.nbytes for table in one._tables)])[:-1]
        rows = [table.num_rows for table in one._tables]
    elif isinstance(one, FileInput) and one._format.name == "parquet":
        try:
            with one._open() as file:
                footer = pq.read_metadata(file)
        except (pa.ArrowException, OSError):  # reading its rows says what is wrong
            return None
        groups = list(map(footer.row_group, range(footer.num_row_groups)))
        offsets = np.maximum.accumulate([group.column(0).data_page_offset for group in groups])
        rows = [group.num_rows for group in groups]
    else:
        return None
    return np.array([pair for pair in zip(offsets, rows, strict=True) if pair[1]], np.int64).reshape(-1, 2)


def _slices_of_dataset(one: MemoryInput, allowance: int) -> list[_Cut]:
    """A `Dataset` may be mapped from more files than could be read."""
    if not is_dataset(one._data) or not isinstance(one._data, Sized):
        return []
    dataset = cast("Dataset", one._data)
    row_bytes = dataset.data.nbytes / max(dataset.data.num_rows, 1)
    if len(dataset) * row_bytes <= allowance or len(dataset) < _MOST_WINDOWS:
        return []
    bounds = np.linspace(0, len(dataset), 2 * _MOST_GROUPS + 1).astype(np.int64).tolist()
    width = max(int(allowance / row_bytes / len(bounds)), 1)
    cuts = []
    for start, end in pairwise(bounds):
        blocks = _blocks_of(MemoryInput(dataset.select(range(start, start + width))), None, NoProgress())
        first_block = next(blocks)
        first_block.first_row = start
        cuts.append(_Cut([first_block], rows=end - start))
    return cuts
