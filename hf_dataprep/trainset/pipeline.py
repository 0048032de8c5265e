"""Reads and encodes a corpus of chats, then packs it: all at once, or window by window."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dataprep.bpe.loading import tokenizer_name
from hf_dataprep.chat.codec import ChatCodec
from hf_dataprep.chat.options import EncodingOptions, PackingOptions
from hf_dataprep.engine.choice import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.blocks import Block
from hf_dataprep.io.corpus import Corpus, fingerprint
from hf_dataprep.io.locations import resolve
from hf_dataprep.io.parts import public_name
from hf_dataprep.io.row_text import find_column
from hf_dataprep.io.source import as_source
from hf_dataprep.io.stashes import Stash
from hf_dataprep.keywords import check_names, option_names, pick
from hf_dataprep.packing.mix import Share, draw, read_mix
from hf_dataprep.packing.store import Chats, Encoded, summarize
from hf_dataprep.packing.tables import Packs

logger = logging.getLogger(__name__)
STREAM_WINDOW = 10_000


class Packer:
    def __init__(self, tokenizer: Any, max_length: int, mix: Any, on_error: str, options: dict[str, Any]) -> None:
        check_names(options, option_names(EncodingOptions, PackingOptions))
        if max_length is None:
            raise DataprepError("max_length must be a whole number, such as 4096.")
        self.packing, self.on_error = pick(PackingOptions, options), on_error
        self.mix = None if mix is None else as_source(mix).location
        self.shares = [] if mix is None else read_mix(mix)
        encoding = pick(EncodingOptions, options | {"max_length": max_length})
        self.codec = ChatCodec(tokenizer, encoding, self.packing.group_by)
        self._tokenizer_name = tokenizer_name(tokenizer)

    def open(self, chats: Any, runner: Runner) -> tuple[Corpus, list[Share]]:
        """The corpus, and the share of each of its parts."""
        shares = ([] if chats is None else [Share(chats)]) + self.shares
        parts = [(part, share) for share in shares for part in resolve(share.source)]
        if not parts:
            raise DataprepError("There are no chats to pack. Give files, or a mix that draws from some.")
        corpus = Corpus(
            [part for part, _ in parts],
            runner=runner,
            on_error=self.on_error,
            passes=1 + bool(self.shares),
            columns=["input_ids", self.codec.options.messages_column],
        )
        return corpus, [share for _, share in parts]

    def _check_group(self, corpus: Corpus) -> None:
        if (group_by := self.packing.group_by) not in (None, "source") and not find_column(
            str(group_by), corpus.ledger.columns
        ):
            raise DataprepError(f"No input has the column {group_by!r}. They have: {', '.join(corpus.ledger.columns)}.")

    def _encode_block(self, block: Block, stash: Any, wanted: np.ndarray | None) -> Iterator[list[tuple[int, Encoded]]]:
        mask = None if wanted is None else wanted[block.first_row :]
        for chats in self.codec.slices(block, stash, mask):
            for _, one in chats if self.packing.group_by == "source" else ():
                one.group = block.origin if one.group is None or self.shares else one.group
            yield chats
        if mask is not None:
            block.problems = {position: problem for position, problem in block.problems.items() if mask[position]}

    def encode(self, corpus: Corpus) -> Iterator[tuple[int, Encoded]]:
        """Each chat with its row's number, for a corpus that is read in this process. Pictures go with their chats."""
        self.codec.warm_up()
        for chats in corpus.scan(lambda block: list(chain(*self._encode_block(block, Stash(), None))), "Encoding"):
            yield from ((corpus.ledger.num_rows + position, one) for position, one in chats)
        self._check_group(corpus)

    def pack(self, corpus: Corpus, shares: list[Share]) -> tuple[Chats, Packs, int]:
        """The encoded chats, their packs, and how many rows the mix did not draw."""
        rows = wanted = None
        if self.shares:
            for _ in corpus.scan(_count_rows, "Counting", key="rows"):
                pass
            rows = draw(shares, corpus.ledger.part_rows, self.packing.seed)
            wanted = np.bincount(rows, minlength=corpus.ledger.num_rows) > 0

        def stage(block: Block) -> list[dict[str, Any]]:
            slices = self._encode_block(block, block.stash, wanted)
            return [summarize(some, block.stash) | {"media_folders": block.files_read_in} for some in slices]

        if not corpus.runner.is_ray:
            self.codec.warm_up()
        chats, codec = Chats(), self.codec
        key = fingerprint(codec.options, codec.tokenizer_digest, codec.identity, self.packing.group_by, wanted)
        for summaries in corpus.scan(stage, "Encoding", key=key):
            for summary in summaries:
                chats.add(summary, corpus.stash, corpus.ledger.num_rows)
        self._check_group(corpus)
        drawn = None if rows is None else np.searchsorted(chats.rows, rows[np.isin(rows, chats.rows)])
        packs = Packs(chats, codec, self.packing, codec.has_media(corpus.ledger.columns), drawn)
        packs.runner = corpus.runner
        return chats, packs, 0 if wanted is None else int((~wanted).sum())

    def stream(self, corpus: Corpus) -> Iterator[pa.Table]:
        """Packs from a window of chats at a time. `in_order` carries its open packs over, so it ignores windows."""
        window, to_skip = self.packing.window or STREAM_WINDOW, self.packing.skip_packs
        arriving = self.encode(corpus)
        carried: list[tuple[int, Encoded]] = []
        packing, number = replace(self.packing, window=None, skip_packs=0), 0
        while (new := list(islice(arriving, window))) or carried:
            held, carried = carried + new, []
            chats = Chats.of(held)
            has_media = self.codec.has_media(corpus.ledger.columns)
            packs = Packs(chats, self.codec, replace(packing, seed=packing.seed + number), has_media)
            if packing.strategy == "in_order" and new:
                is_open = _open_chats(chats, packs)
                carried = [chat for chat, waits in zip(held, is_open, strict=True) if waits]
                packs = Packs(chats, self.codec, packing, has_media, np.flatnonzero(~is_open))
            for table in packs.tables():
                if to_skip < table.num_rows:
                    yield table.slice(to_skip)
                to_skip = max(to_skip - table.num_rows, 0)
            number += 1
        log_left_out(corpus.ledger.num_rows, corpus.ledger.left_out)

    def describe(self) -> dict[str, Any]:
        encoding = asdict(self.codec.options)
        encoding["media_root"] = encoding["media_root"] and public_name(encoding["media_root"])
        tokenizer = {"tokenizer": self._tokenizer_name, "tokenizer_digest": self.codec.tokenizer_digest}
        return (
            tokenizer
            | encoding
            | asdict(self.packing)
            | {"mix": self.mix and public_name(self.mix), "on_error": self.on_error}
        )


def _count_rows(block: Block) -> None:
    block.rows()
    block.problems = {}  # a bad row matters only if it is drawn


def _open_chats(chats: Chats, packs: Packs) -> np.ndarray:
    """Mark the chats in the pack that holds each group's last chat."""
    pack_of = np.empty(len(chats), np.int64)
    pack_of[packs.members] = np.repeat(np.arange(packs.num_rows), np.diff(packs.bounds))
    last_chats = {group: number for number, group in enumerate(chats.groups)}
    return np.isin(pack_of, pack_of[list(last_chats.values())])


def log_left_out(rows_in: int, left_out: Any) -> None:
    if left_out:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
        logger.warning(f"Left out {sum(left_out.values()):,} of {rows_in:,} rows ({reasons}).")
