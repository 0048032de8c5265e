"""Reads and encodes a corpus of chats, then packs it: all at once, or a window at a time."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.bpe.loading import tokenizer_name
from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.chat.codec import ChatCodec, EncodedRows
from hf_dataprep.chat.options import EncodingOptions
from hf_dataprep.engine.choice import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.blocks import Block
from hf_dataprep.io.corpus import Corpus, fingerprint
from hf_dataprep.io.locations import resolve
from hf_dataprep.io.rows.columns import find_column
from hf_dataprep.io.source import as_source
from hf_dataprep.io.spool import Tables
from hf_dataprep.io.stashes import Stash
from hf_dataprep.io.storage.names import public_name
from hf_dataprep.packing.arranging import Arrangement, PackLimits, arrange
from hf_dataprep.packing.mix import Quota, draw_rows, read_mix
from hf_dataprep.packing.options import PackingOptions
from hf_dataprep.packing.sequences import StoredPicture
from hf_dataprep.packing.store import NumberedSequence, SequenceStore, SetAside, StoredBatch, set_aside
from hf_dataprep.packing.streaming import stream_packs
from hf_dataprep.packing.tables import ExtraColumns, pack_tables
from hf_dataprep.trainset.options import CorpusPackingOptions

logger = logging.getLogger(__name__)

SOURCE_GROUP = "source"  # to group by it needs no such column, since the name of a row's input stands in


class OpenedChats(NamedTuple):
    corpus: Corpus
    quotas: list[Quota]  # for each of its inputs


@dataclass(frozen=True)
class PackedChats:
    store: SequenceStore
    arrangement: Arrangement
    tables: Tables
    rows_not_drawn: int
    media_folders: set[str]


class Packer:
    """What `pack`, the builder and the preview share."""

    def __init__(self, tokenizer: TokenizerLike, max_length: int, options: CorpusPackingOptions) -> None:
        self._packing = options.only(PackingOptions)
        self._on_error = options.on_error
        self._mix_name = None if options.mix is None else public_name(as_source(options.mix).location)
        self._mix = [] if options.mix is None else read_mix(options.mix)
        self._tokenizer_name = tokenizer_name(tokenizer)
        self.codec = ChatCodec(tokenizer, options.only(EncodingOptions), options.group_by)
        self.limits = PackLimits(max_length, options.max_num_image)

    @property
    def has_mix(self) -> bool:
        return bool(self._mix)

    def settings(self) -> dict[str, object]:
        """The options as the report records them."""
        media_root = self.codec.options.media_root
        return {
            "tokenizer": self._tokenizer_name,
            "tokenizer_digest": self.codec.tokenizer_digest,
            **self.codec.options.settings(),
            "media_root": media_root and public_name(media_root),
            **self._packing.settings(),
            "mix": self._mix_name,
            "on_error": self._on_error,
        }

    def open(self, chats: Any, runner: Runner) -> OpenedChats:
        """`chats` come first, and are taken whole. Then come the files of the mix."""
        sources = [] if chats is None else [(chats, Quota())]
        sources += [(entry.source, entry.quota) for entry in self._mix]
        inputs = []
        quotas = []
        for source, quota in sources:
            for found in resolve(source):
                inputs.append(found)
                quotas.append(quota)
        if not inputs:
            raise DataprepError("There are no chats to pack. Give files, or a mix that draws from some.")
        corpus = Corpus(
            inputs,
            runner=runner,
            on_error=self._on_error,
            passes=2 if self.has_mix else 1,
            columns=["input_ids", self.codec.options.messages_column],
        )
        return OpenedChats(corpus, quotas)

    def pack(self, opened: OpenedChats) -> PackedChats:
        corpus = opened.corpus
        drawn_rows = None
        is_drawn = None
        if self.has_mix:
            for _ in corpus.scan(_count_rows, "Counting", key="rows"):
                pass
            drawn_rows = draw_rows(opened.quotas, corpus.ledger.part_rows, self._packing.seed)
            is_drawn = np.bincount(drawn_rows, minlength=corpus.ledger.num_rows) > 0

        def stage(block: Block) -> list[Any]:
            return [
                (
                    vars(set_aside([NumberedSequence(*item) for item in some.sequences.items()], block.stash))
                    | {
                        "pictures": {
                            i: [p[1:] for p in s.pictures] for i, s in enumerate(some.sequences.values()) if s.pictures
                        }
                    },
                    sorted(some.media_folders),
                )
                for some in self._encode(block, block.stash, is_drawn)
            ]

        media_folders: set[str] = set()

        def batches() -> Iterator[StoredBatch]:
            for values in corpus.scan(stage, "Encoding", key=fingerprint(self.codec.cache_key(), is_drawn)):
                for fields, folders in values:
                    media_folders.update(folders)
                    fields["pictures"] = {
                        i: tuple(StoredPicture(corpus.stash, p[0], p[1], tuple(p[2])) for p in ps)
                        for i, ps in fields["pictures"].items()
                    }
                    yield StoredBatch(SetAside(**fields), corpus.stash, corpus.ledger.num_rows)

        if not corpus.runner.is_ray:
            self.codec.warm_up()
        store = SequenceStore(batches())
        self._check_group_column(corpus)

        drawn = None if drawn_rows is None else store.from_rows(drawn_rows)
        arrangement = arrange(store, self.limits, self._packing, drawn)
        tables = pack_tables(store, arrangement, self._extra_columns(corpus))
        tables.runner = corpus.runner
        rows_not_drawn = 0 if is_drawn is None else int((~is_drawn).sum())
        return PackedChats(store, arrangement, tables, rows_not_drawn, media_folders)

    def stream(self, corpus: Corpus) -> Iterator[pa.Table]:
        """Packs from a window of chats at a time."""
        yield from stream_packs(self.sequences(corpus), self.limits, self._packing, lambda: self._extra_columns(corpus))
        log_left_out(corpus.ledger.num_rows, corpus.ledger.left_out)

    def sequences(self, corpus: Corpus) -> Iterator[NumberedSequence]:
        """Each usable chat in turn, from a corpus that is read in this process."""
        self.codec.warm_up()
        for values in corpus.scan(lambda block: list(self._encode(block, Stash(), None)), "Encoding"):
            for some in values:
                for position, sequence in some.sequences.items():
                    yield NumberedSequence(corpus.ledger.num_rows + position, sequence)
        self._check_group_column(corpus)

    def _encode(self, block: Block, scratch: Any, is_drawn: NDArray[np.bool_] | None) -> Iterator[EncodedRows]:
        wanted = None
        if is_drawn is not None:
            wanted = set(np.flatnonzero(is_drawn[block.first_row : block.first_row + block.known_rows]).tolist())
        for some in self.codec.encode_gradually(block, scratch, wanted):
            block.problems |= some.problems
            if self._packing.group_by == SOURCE_GROUP:
                for sequence in some.sequences.values():
                    if sequence.group is None or self.has_mix:
                        sequence.group = block.origin
            yield some
        if wanted is not None:
            block.problems = {position: problem for position, problem in block.problems.items() if position in wanted}

    def _extra_columns(self, corpus: Corpus) -> ExtraColumns:
        expects_media = self.codec.has_media(corpus.ledger.columns)
        return ExtraColumns(self._packing.group_by, self.codec.layout.name, expects_media)

    def _check_group_column(self, corpus: Corpus) -> None:
        group_by = self._packing.group_by
        columns = corpus.ledger.columns
        if group_by is not None and group_by != SOURCE_GROUP and not find_column(group_by, columns):
            raise DataprepError(f"No input has the column {group_by!r}. They have: {', '.join(columns)}.")


def _count_rows(block: Block) -> None:
    block.rows()
    block.problems = {}  # a bad row matters only if it is drawn


def log_left_out(rows_in: int, left_out: Mapping[str, int]) -> None:
    """For the builder, which has no report."""
    if left_out:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
        logger.warning(f"Left out {sum(left_out.values()):,} of {rows_in:,} rows ({reasons}).")
