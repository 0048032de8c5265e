"""The one rule for holding rows out, which `split` and `pack` follow: which rows stay together, and which groups go.

A document's passages, near-duplicates, a row and one that holds most of it, chats with one request, and rows with one
value of `by` are tied, and a *group* is all that ties connect. Chats are also tied by the main clause of their request,
or by their longest answer, unless that makes a large group: stock phrases would chain a whole set together.
A group is known by a digest of its texts, and groups are drawn in the order of a seeded hash of that. So a row's side
depends on neither the order of the rows nor the workers.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from hf_dataprep.cleaning.comparing import store_compared
from hf_dataprep.cleaning.containment import Contained, find_contained
from hf_dataprep.cleaning.duplicates import duplicate_groups
from hf_dataprep.cleaning.minhash import StoredShingles
from hf_dataprep.cleaning.phrases import Flags, Numbers, WordStream
from hf_dataprep.cleaning.row_parts import Part, Role, parts_of
from hf_dataprep.cleaning.words import hash_words
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Row, find_column, table_to_rows, text_array
from hf_dataprep.io.rows import NotText, look_up, row_text
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.grouping import connected
from hf_dataprep.pipeline.kept import PASSAGE_COLUMN, joined
from hf_dataprep.pipeline.origins import Marks, chats_in, marks_of, origins_of, trace
from hf_dataprep.pipeline.records import has_record
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch
from hf_dataprep.pipeline.tables import Tables

TIE_NAMES = {
    "document": "passages of a document",
    "duplicate": "duplicates",
    "overlap": "rows that overlap",
    "request": "chats with one request",
    "likeness": "chats that ask or answer alike",
}

_SOURCE = "source"  # to split by it needs no such column, since every row has a source
_NO_VALUE = 0
_THRESHOLD = 0.8  # that of `dedup`
_LEAST_REQUEST_WORDS = 3
_LEAST_CLAUSE_WORDS = 6  # as for a test question in `benchmark.py`
_LEAST_ANSWER_WORDS = 12
_END_OF_CLAUSE = re.compile(r"[.?!:;,](?:\s|$)|[\n。？！：；，]")
_MOST_TRIES = 100  # a request that more rows have, or over a tenth of them, is an instruction and not a task
_MOST_TIMES_OFF = 1.5  # either side may be this many times larger or smaller than was asked
_MISS_WORTH_A_LONE_TRY = 0.1


@dataclass(frozen=True)
class Ties:
    """What may tie one batch's rows to others."""

    shingles: StoredShingles
    marks: Marks
    values: Numbers  # digests of the `by` column
    requests: Numbers  # and of what each chat asks first
    main_clauses: Numbers  # of that request
    answers: Numbers  # the longest
    inputs_with_passages: list[int]


def require_by(corpus: Corpus, by: str | None) -> None:
    if by is not None and by != _SOURCE:
        corpus.require_columns([by.partition(".")[0]])


def read_ties(batch: Batch, scratch: Scratch, by: str | None, texts: pa.Array) -> Ties:
    """For a stage."""
    values = np.zeros(len(batch), np.int64)
    if by is not None and find_column(by.partition(".")[0], batch.columns):
        values[:] = [_digest_of_value(look_up(row, by)) for row in batch.rows]
    with_passages = [
        segment.input_number
        for segment in batch.segments
        if PASSAGE_COLUMN in segment.columns and _is_later_passage(segment.table.select([PASSAGE_COLUMN]))
    ]
    shingles = store_compared(batch, scratch, texts, np.arange(len(batch)), loosely=True)
    chats = {row: parts_of(batch.rows[row]) for row in chats_in(batch)}

    def digests(text_of: Callable[[list[Part]], str], least_words: int) -> Numbers:
        found = np.full(len(batch), _NO_VALUE)
        if chats:
            words = hash_words(text_array(list(map(text_of, chats.values()))))
            wholes = WordStream(words.values).wholes(words.bounds[:-1], words.bounds[1:]).view(np.int64)
            found[list(chats)] = np.where(words.counts >= least_words, wholes, _NO_VALUE)
        return found

    requests = digests(_request, _LEAST_REQUEST_WORDS)
    main_clauses = digests(_main_clause, _LEAST_CLAUSE_WORDS)
    answers = digests(_longest_answer, _LEAST_ANSWER_WORDS)
    return Ties(shingles, marks_of(batch), values, requests, main_clauses, answers, with_passages)


def _request(chat: list[Part]) -> str:
    return " ".join(sorted(text for role, text in chat if role == Role.QUESTION))


def _main_clause(chat: list[Part]) -> str:
    """The one that is over half of the request, if any. It leaves out a greeting and thanks."""
    clauses = [clause for role, text in chat if role == Role.QUESTION for clause in _END_OF_CLAUSE.split(text)]
    longest = max(clauses, key=len, default="")
    return longest if 2 * len(longest) > sum(map(len, clauses)) else ""


def _longest_answer(chat: list[Part]) -> str:
    return max((text for role, text in chat if role in (Role.OTHER, Role.TURN)), key=len, default="")


def text_or_ids(row: Row, text_columns: Sequence[str] | None) -> str:
    """A row that has only ids is compared by those, each as a word."""
    try:
        text = row_text(row, text_columns)
    except NotText:
        text = ""
    ids = row.get("input_ids")
    return " ".join(map(str, ids)) if not text and isinstance(ids, list) else text


def _is_later_passage(table: pa.Table) -> bool:
    return pa.types.is_integer(table[0].type) and any(row[PASSAGE_COLUMN] for row in table_to_rows(table))


def _digest_of_value(value: object) -> int:
    """A CSV file has "7" where JSON has 7, and a table with gaps has 7.0."""
    if value is None or value in ("", []) or value != value:  # the last is NaN
        return _NO_VALUE
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = json.dumps(value, sort_keys=True, default=str) if isinstance(value, dict | list) else str(value)
    return xxhash.xxh3_64_intdigest(text.encode()) >> 1


@dataclass(frozen=True)
class Groups:
    keys: Numbers  # each row's group
    rows_tied: dict[str, int]  # for each kind of tie, the rows that it ties to another
    rows_without_value: int  # of `by`
    contained: Contained  # by places in `keys`


def find_groups(corpus: Corpus, batches: Sequence[Scanned[Ties]], by: str | None, ids: Numbers | None = None) -> Groups:
    """For the rows of these batches, in order. `ids` are digests of their tokens, which tie those that are equal."""
    rows = joined((batch.row_numbers for batch in batches), np.int64)
    ties = [batch.value for batch in batches]
    if not len(rows):
        return Groups(rows, {}, 0, Contained(rows, rows, np.zeros(0)))
    if by is None:
        _check_documents_are_known(corpus, ties)

    shingles = [one.shingles for one in ties]
    contained = find_contained(corpus.workspace, shingles)
    labels = {
        "document": _documents(corpus, rows, [one.marks for one in ties]),
        "duplicate": duplicate_groups(corpus.workspace, shingles, _THRESHOLD),
        "overlap": connected(len(rows), contained.later, contained.earlier),
        "request": _tasks(joined((one.requests for one in ties), np.int64)),
    }
    rows_without_value = 0
    if by is not None:
        values = _values(corpus, rows, ties, by)
        rows_without_value = int(np.count_nonzero(values == _NO_VALUE))
        labels["by"] = np.where(values == _NO_VALUE, -1 - np.arange(len(rows)), values)
    if ids is not None:
        labels["ids"] = ids

    firsts = {name: _first_of_same(column) for name, column in labels.items()}
    everyone = np.arange(len(rows))
    groups = connected(len(rows), np.tile(everyone, len(firsts)), np.concatenate(list(firsts.values())))
    rows_tied = {name: int(np.count_nonzero(_group_sizes(first) > 1)) for name, first in firsts.items()}

    sizes_before = _group_sizes(groups)
    groups = _join_if_small(groups, joined((one.main_clauses for one in ties), np.int64))
    groups = _join_if_small(groups, joined((one.answers for one in ties), np.int64))
    rows_tied["likeness"] = int(np.count_nonzero(_group_sizes(groups) > sizes_before))

    sums = np.zeros(len(rows), np.uint64)
    np.add.at(sums, groups, joined((one.shingles.digests[:, 0] for one in ties), np.uint64))
    return Groups(sums[groups].view(np.int64), rows_tied, rows_without_value, contained)


def _first_of_same(labels: Numbers) -> Numbers:
    _, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
    return firsts[places]


def _tasks(requests: Numbers) -> Numbers:
    firsts = _first_of_same(requests)
    return np.where((requests != _NO_VALUE) & _is_in_small_group(firsts), firsts, np.arange(len(requests)))


def _group_sizes(groups: Numbers) -> Numbers:
    """For each row, the size of its group."""
    return np.bincount(groups)[groups]


def _is_in_small_group(groups: Numbers) -> Flags:
    return np.asarray(_group_sizes(groups) <= np.clip(len(groups) / 10, 2, _MOST_TRIES))


def _join_if_small(groups: Numbers, digests: Numbers) -> Numbers:
    """Both `groups` and the result have the first row of each row's group."""
    if (digests == _NO_VALUE).all():
        return groups
    larger = connected(len(groups), np.tile(np.arange(len(groups)), 2), np.append(groups, _tasks(digests)))
    return np.where(_is_in_small_group(larger), larger, groups)


def _documents(corpus: Corpus, rows: Numbers, marks: Sequence[Marks]) -> Numbers:
    stand_in = Tables()
    stand_in.add(pa.table({"": pa.nulls(len(rows))}))  # the marks have all that the rows' columns say
    return trace(corpus, rows, stand_in, marks).documents


def _check_documents_are_known(corpus: Corpus, ties: Sequence[Ties]) -> None:
    for one in ties:
        for number in () if one.marks.documents.any() else one.inputs_with_passages:
            if not has_record(corpus.inputs[number]):
                raise DataprepError(
                    f"{corpus.inputs[number].label} holds passages, but not which document each is from, so a document "
                    "would land on both sides. Give the result or the folder of the job that cut them, and not its "
                    "rows alone. Or name a column that tells documents apart, to split by."
                )


def _values(corpus: Corpus, rows: Numbers, ties: Sequence[Ties], by: str) -> Numbers:
    values = joined((one.values for one in ties), np.int64)
    is_missing = values == _NO_VALUE
    if by == _SOURCE and is_missing.any():
        sources = origins_of(corpus, rows[is_missing])[_SOURCE]
        values[is_missing] = list(map(_digest_of_value, sources.to_pylist()))
    elif is_missing.all():
        raise DataprepError(f"No row has a value in {by!r}, so there is nothing to split by. Check the name.")
    return values


def in_drawn_order(keys: Numbers, sizes: Numbers, seed: int) -> tuple[Numbers, Numbers]:
    """Given each row's group and size, each group's key and size, in the order in which they are to be held out."""
    distinct, places = np.unique(keys, return_inverse=True)
    totals = np.bincount(places, weights=sizes, minlength=len(distinct)).astype(np.int64)
    ranks = distinct.view(np.uint64) ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # as in SplitMix64
        ranks = (ranks ^ (ranks >> np.uint64(31))) * np.uint64(multiplier)
    order = np.argsort(ranks)
    return distinct[order], totals[order]


def nearest_total(sizes: Numbers, target: int) -> Numbers:
    """The positions of the first sizes that add up to about `target`. One that would overshoot it is passed over."""
    taken = np.zeros(0, np.int64)
    missing = target
    fitting = np.flatnonzero(sizes <= missing)
    while len(fitting):
        count = np.searchsorted(np.cumsum(sizes[fitting]), missing, side="right")
        taken = np.append(taken, fitting[:count])
        missing -= int(sizes[fitting[:count]].sum())
        fitting = fitting[count:][sizes[fitting[count:]] <= missing]

    # One that is under twice what is missing leaves the total nearer than it was.
    helping = np.setdiff1d(np.flatnonzero(sizes < 2 * missing), taken)[:1]
    taken = np.append(taken, helping)
    missing -= int(sizes[helping].sum())
    if abs(missing) > _MISS_WORTH_A_LONE_TRY * target and len(sizes):  # among a few, one alone may come nearer
        alone = np.abs(sizes - target).argmin()
        if abs(sizes[alone] - target) < abs(missing):
            return np.array([alone])
    return taken


def check_share(groups: Groups, sizes: Numbers, given: float, asked: float, split: str, unit: str) -> None:
    """Refuse a held-out split that is empty, all there is, or far from the share asked for. `sizes` are the rows'."""
    _, totals = in_drawn_order(groups.keys, sizes, 0)
    are_near = (1 / _MOST_TIMES_OFF <= ratio <= _MOST_TIMES_OFF for ratio in (given / asked, (1 - given) / (1 - asked)))
    if len(totals) > 1 and all(are_near):
        return
    names = {tie: f"as {name}" for tie, name in TIE_NAMES.items()} | {"by": "by the column to split by"}
    tied = [f"{groups.rows_tied[tie]:,} {name}" for tie, name in names.items() if groups.rows_tied.get(tie)]
    because = f" Rows that must stay together: {'; '.join(tied)}." if tied else ""
    if len(totals) < 2:
        raise DataprepError(
            f"A {split} split needs at least two different rows that may be apart, and the data has "
            f"{len(sizes):,} in all.{because} Give more data, or split by something finer."
        )
    raise DataprepError(
        f"Whole groups of rows cannot give a {split} split of {100 * asked:.3g}% of the {unit}. There are "
        f"{len(sizes):,} rows in {len(totals):,} groups: the shortest has {totals.min() / totals.sum():.1%}, and the "
        f"longest {totals.max() / totals.sum():.1%}.{because} Change `{split}_share`, or give more data."
    )
