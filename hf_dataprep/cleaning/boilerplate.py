"""Strips a page's menus and footers.

Each line is scored: prose above zero, and what looks like a menu below. The runs of lines with the highest total stay.
Each run has a cost, which keeps a heading or a short list inside an article, and drops a lone sentence inside a menu.
"""

from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from numpy.typing import NDArray

from hf_dataprep.cleaning.phrases import WordStream
from hf_dataprep.cleaning.repair import repair_batch
from hf_dataprep.cleaning.words import decode_character, hash_words, utf8_of
from hf_dataprep.core.kernels import kernel
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.formats.names import extension_of
from hf_dataprep.io.formats.table import FORMATS, Format, format_of
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.grouping import GroupReducer, Groups, RowGroups, store_entries
from hf_dataprep.pipeline.origins import Origin, origins_in
from hf_dataprep.pipeline.scratch import Scratch, StoredBytes
from hf_dataprep.pipeline.stage import Batch, Outcome, Segment, Stage

_MARKDOWN_BLOCK = r"(?m)^(#{1,6} |```|\|[ :]*---)"  # a heading, a fence or a table

# Lengths and scores are in characters.
_MENU_LINE_COST = 30
_HEADLINE_COST = 10
_HEADLINE_LENGTH = 30
_SHORTEST_SENTENCE = 20
_PARAGRAPH_LENGTH = 150  # a longer line is prose however it ends
_WRAPPED_LENGTH = 40  # and so is one this long that starts in lower case

_SENTENCE_END = r"""[\p{Sentence_Terminal},;:"'”“’)»」،؛、，\u037e\u055d\u0f0d\u1363\u1364\u17d4]"""
_UNPUNCTUATED = r"[\p{Thai}\p{Lao}]"  # these scripts end a sentence with a space
_ENDS_SENTENCE, _IS_UNPUNCTUATED, _IS_LOWER_CASE, _IS_INVISIBLE = 1, 2, 4, 8
_LAST_CHARACTER = 0x1FFFF  # that has a role
_FIRST_WIDE_CHARACTER = 0x2E80  # Chinese, Japanese and Korean characters count double

_RUN_COST = 300
_LEAST_SHARE_OF_BEST = 0.3  # a weaker run is a teaser, a comment or a legal notice
_ALWAYS_KEPT = 1500  # a run that scores this is content, even beside a far longer one
_LEAST_PROSE = 100  # a page with no run that scores this, such as a poem, is left as it is
_LEAST_MENU_LINES = 3  # fewer are a title or a signature

# A whole page starts or ends with a menu. Text that does neither was extracted already, and its lists are content.
_EDGE_LINES = 8
_LEAST_AT_THE_TOP = 5  # of those lines, that look like a menu's
_LEAST_AT_THE_BOTTOM = 6

_LEAST_PAGES = 10  # that share a line of prose, for it to count as boilerplate

# "page" is a hash of all the page's prose, so that copies of a page count once.
_ENTRY = np.dtype([("key", np.uint64), ("row", np.int64), ("page", np.uint64)])


def format_of_source(source: str) -> Format | None:
    name = None if source.startswith(("http://", "https://")) else format_of(source)
    return FORMATS[name] if name else None


def _may_have_menus(segment: Segment) -> list[bool]:
    """Code has none, nor has what we extracted or what was written in markup. Stripping would take lists and code."""
    if isinstance(segment.input, FileInput) and segment.input.needs_extraction:
        return [extension_of(segment.input.location.path) == "wet"] * len(segment)  # which holds all of a page's text
    origins = origins_in(Batch([segment]), np.arange(len(segment)))
    if "kind" not in segment.columns or "source" not in segment.columns:
        return [origin.kind != "code" for origin in origins]
    has_markdown = pc.match_substring_regex(segment.texts, _MARKDOWN_BLOCK).to_pylist()
    return list(map(_document_may_have_menus, origins, has_markdown))


def _document_may_have_menus(origin: Origin, has_markdown: bool) -> bool:
    """Of a standard row, which an earlier job may have extracted."""
    if origin.kind == "code":
        return False
    format = format_of_source(origin.source)
    if format is not None and format.holds == "document":
        return format.name == "document"  # a scraper may have written it
    return not has_markdown  # an address does not tell a WARC's page from a WET's, but only the first becomes Markdown


@dataclass(frozen=True)
class _Lines:
    """Line i is `data[offsets[i]:offsets[i + 1]]`, with its line feed. Page j's first is line `bounds[j]`."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    bounds: NDArray[np.int64]
    scores: NDArray[np.int64]  # 0 only for a blank line

    def hashes(self) -> NDArray[np.uint64]:
        """Of each line's words, so that case and punctuation make no difference."""
        words = hash_words(_texts_from(self.data, self.offsets))
        return WordStream(words.values).phrases(words.bounds[:-1], words.counts)


def _texts_from(data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> pa.Array:
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def _split_lines(pages: pa.Array) -> _Lines:
    data, page_offsets = utf8_of(pages)
    offsets = np.sort(np.append(page_offsets, np.flatnonzero(data == ord("\n")) + 1), kind="stable")
    offsets = offsets[np.diff(offsets, prepend=-1) != 0]  # `np.union1d` takes several times as long
    return _Lines(data, offsets, np.searchsorted(offsets, page_offsets), _score_lines(data, offsets, _roles()))


@cache
def _roles() -> NDArray[np.uint8]:
    """By code point, as bits."""
    characters = np.arange(_LAST_CHARACTER + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    patterns = {
        _ENDS_SENTENCE: _SENTENCE_END,
        _IS_UNPUNCTUATED: _UNPUNCTUATED,
        _IS_LOWER_CASE: r"(?!\p{Georgian})\p{Ll}",  # Georgian has no capitals in use
        _IS_INVISIBLE: r"[\x00-\x20\p{Z}\p{Cf}]",
    }
    roles = np.zeros(len(characters), np.uint8)
    for role, pattern in patterns.items():
        roles[[match.start() for match in regex.finditer(pattern, characters)]] |= role
    return roles


@kernel
def _score_lines(data: NDArray[np.uint8], offsets: NDArray[np.int64], roles: NDArray[np.uint8]) -> NDArray[np.int64]:
    scores = np.zeros(len(offsets) - 1, np.int64)
    for line in range(len(scores)):
        length = 0
        first = last = 0  # of the characters that are no white space
        follows_space = True
        position = offsets[line]
        while position < offsets[line + 1]:
            point = int(data[np.uint64(position)])
            size = width = 1
            is_space = point <= 0x20
            if point >= 0x80:
                point, size = decode_character(data, position)
                is_space = roles[min(point, _LAST_CHARACTER)] == _IS_INVISIBLE
                width += point >= _FIRST_WIDE_CHARACTER
            position += size
            # Without branches, since the processor cannot guess where a word ends.
            length += width * (not (is_space & follows_space))
            last += (point - last) * (not is_space)
            first += last * (first == 0)
            follows_space = is_space
        if length:
            scores[line] = _score(length, roles[min(first, _LAST_CHARACTER)], roles[min(last, _LAST_CHARACTER)])
    return scores


@kernel
def _score(length: int, first_role: int, last_role: int) -> int:
    is_unpunctuated = (first_role | last_role) & _IS_UNPUNCTUATED != 0 and length >= _HEADLINE_LENGTH
    ends_sentence = last_role & _ENDS_SENTENCE != 0 or is_unpunctuated
    is_wrapped = length >= _WRAPPED_LENGTH and first_role & _IS_LOWER_CASE != 0
    if is_wrapped or (ends_sentence and length > _SHORTEST_SENTENCE):
        return length - _SHORTEST_SENTENCE
    if length >= _PARAGRAPH_LENGTH:
        return length // 2
    return -_HEADLINE_COST if ends_sentence or length >= _HEADLINE_LENGTH else -_MENU_LINE_COST


@dataclass(frozen=True)
class _HashLines(Stage[Batch, StoredBytes]):
    label = "Counting lines"
    repair: bool

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[StoredBytes]:
        lines = _split_lines((repair_batch(batch)[0] if self.repair else batch).texts)
        is_prose = lines.scores > 0
        entries = np.zeros(is_prose.sum(), _ENTRY)
        entries["key"] = lines.hashes()[is_prose]
        entries["row"] = np.repeat(np.arange(len(batch)), np.diff(lines.bounds))[is_prose]
        pages = np.zeros(len(batch), np.uint64)
        np.add.at(pages, entries["row"], entries["key"])
        entries["page"] = pages[entries["row"]]
        return Outcome(store_entries(scratch, entries))


@dataclass(frozen=True)
class _KeepRepeated(GroupReducer[np.ndarray]):
    def reduce(self, groups: Groups, scratch: Scratch) -> np.ndarray:
        keys = []
        for group in np.flatnonzero(np.diff(groups.bounds) >= _LEAST_PAGES):
            entries = groups.entries[groups.bounds[group] : groups.bounds[group + 1]]
            if len(np.unique(entries["page"])) >= _LEAST_PAGES:
                keys.append(entries["key"][0])
        return np.array(keys, np.uint64)


def find_repeated_lines(corpus: Corpus, repair: bool = False) -> NDArray[np.uint64]:
    """The ascending hashes of the lines of prose that many different pages have, such as a notice about cookies."""
    groups = RowGroups(corpus.workspace, _ENTRY)
    for scanned in corpus.scan(_HashLines(repair)):
        groups.add(scanned.value, scanned.row_numbers)
    return np.sort(np.concatenate(list(groups.reduce(_KeepRepeated()))))


def strip_boilerplate(batch: Batch, repeated_lines: NDArray[np.uint64]) -> pa.Array:
    """Its texts. Only whole lines are taken out. `repeated_lines` are ascending hashes."""
    may_have_menus = np.fromiter(chain.from_iterable(map(_may_have_menus, batch.segments)), bool)
    lines = _split_lines(batch.texts)
    is_repeated = np.zeros(len(lines.scores), bool)
    if len(repeated_lines):
        hashes = lines.hashes()
        nearest = repeated_lines.take(np.searchsorted(repeated_lines, hashes), mode="clip")
        is_repeated = (nearest == hashes) & (lines.scores > 0)
    scores = np.where(is_repeated, -np.maximum(lines.scores, _MENU_LINE_COST), lines.scores)
    is_kept = _choose_lines(scores, is_repeated, lines.bounds) | np.repeat(~may_have_menus, np.diff(lines.bounds))

    sizes = np.diff(lines.offsets)
    kept_before = np.append(0, np.cumsum(sizes * is_kept))
    return _texts_from(_join(lines.data, lines.offsets, is_kept, kept_before[-1]), kept_before[lines.bounds])


@kernel
def _join(
    data: NDArray[np.uint8], offsets: NDArray[np.int64], is_kept: NDArray[np.bool_], size: int
) -> NDArray[np.uint8]:
    joined = np.empty(size, np.uint8)
    filled = 0
    for line in range(len(is_kept)):
        if is_kept[line]:
            content = data[offsets[line] : offsets[line + 1]]
            rest = joined[filled:]
            for position in range(len(content)):
                rest[position] = content[position]
            filled += len(content)
    return joined


@kernel
def _choose_lines(
    scores: NDArray[np.int64], is_repeated: NDArray[np.bool_], bounds: NDArray[np.int64]
) -> NDArray[np.bool_]:
    is_kept = np.ones(len(scores), np.bool_)
    for page in range(len(bounds) - 1):
        start, end = bounds[page], bounds[page + 1]
        best_run = run = 0
        for score in scores[start:end]:
            run = max(run + score, 0)
            best_run = max(best_run, run)
        if best_run >= _LEAST_PROSE and (is_repeated[start:end].any() or _has_menu_at_an_edge(scores[start:end])):
            _mark_best_runs(scores[start:end], min(_RUN_COST, best_run - 1), is_kept[start:end])
            _drop_weak_runs(scores[start:end], _LEAST_SHARE_OF_BEST * best_run, is_kept[start:end])
            _keep_small_gaps(scores[start:end], is_repeated[start:end], is_kept[start:end])
    return is_kept


@kernel
def _has_menu_at_an_edge(scores: NDArray[np.int64]) -> bool:
    lines = scores[scores != 0]
    is_menu = lines == -_MENU_LINE_COST
    if is_menu[:_LEAST_MENU_LINES].all() or is_menu[-_EDGE_LINES:].sum() >= _LEAST_AT_THE_BOTTOM:
        return True
    opens_with_a_paragraph = lines[:_LEAST_MENU_LINES].max() >= _LEAST_PROSE
    return bool(is_menu[:_EDGE_LINES].sum() >= _LEAST_AT_THE_TOP and not opens_with_a_paragraph)


@kernel
def _mark_best_runs(scores: NDArray[np.int64], run_cost: int, is_kept: NDArray[np.bool_]) -> None:
    """Viterbi's algorithm with two states, which needs only the lead of "kept" over "dropped" at each line."""
    leads = np.empty(len(scores), np.int64)
    lead = -run_cost
    for line in range(len(scores)):
        lead = min(max(lead, -run_cost), 0) + scores[line]
        leads[line] = lead
    is_next_kept = False
    for line in range(len(scores) - 1, -1, -1):
        is_next_kept = leads[line] > (-run_cost if is_next_kept else 0)
        is_kept[line] = is_next_kept


@kernel
def _drop_weak_runs(scores: NDArray[np.int64], share_of_best: float, is_kept: NDArray[np.bool_]) -> None:
    least_score = min(share_of_best, _ALWAYS_KEPT)
    run_start = 0
    total = 0
    for line in range(len(scores) + 1):
        if line < len(scores) and is_kept[line]:
            total += scores[line]
            continue
        if total < least_score:
            for dropped in range(run_start, line):
                is_kept[dropped] = False
        run_start = line + 1
        total = 0


@kernel
def _keep_small_gaps(scores: NDArray[np.int64], is_repeated: NDArray[np.bool_], is_kept: NDArray[np.bool_]) -> None:
    gap_start = 0
    evidence = 0
    for line in range(len(scores) + 1):
        if line < len(scores) and not is_kept[line]:
            evidence += _LEAST_MENU_LINES if is_repeated[line] else int(scores[line] != 0)
            continue
        if evidence < _LEAST_MENU_LINES:
            for skipped in range(gap_start, line):
                is_kept[skipped] = True
        gap_start = line + 1
        evidence = 0
