"""The stage that turns a block of rows into encoded chats, or into problems."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from math import isnan
from typing import Any

import numpy as np

from hf_dataprep.bpe.loading import digest
from hf_dataprep.chat.media.files import MediaReader
from hf_dataprep.chat.media.layouts import Layout
from hf_dataprep.chat.model import Chat, Unusable
from hf_dataprep.chat.options import MAX_LENGTH, EncodingOptions
from hf_dataprep.chat.reading.encoded_rows import ENCODED_IMAGES, is_encoded, read_encoded
from hf_dataprep.chat.reading.media_tags import MEDIA_COLUMNS
from hf_dataprep.chat.reading.messages import MESSAGE_COLUMNS, read_chat
from hf_dataprep.chat.reading.tools import without_nulls
from hf_dataprep.chat.templates.choice import (
    added_ids,
    build_template,
    detect_template,
    load_chat_tokenizer,
    tekken_file,
)
from hf_dataprep.chat.templates.tokenizing import MEDIA_SLOT
from hf_dataprep.io.blocks import Block
from hf_dataprep.packing.store import Encoded, StoredPicture

_SLICE_ROWS = 1000
_ALWAYS_ENCODED = 1_000_000  # characters
_Placed = tuple[np.ndarray, list[StoredPicture], int]  # a medium's signed ids, pictures and tiles


class ChatCodec:
    """Its pickled state holds all that its results depend on, and does not change with use."""

    def __init__(self, tokenizer: Any, options: EncodingOptions, group_by: str | None = None) -> None:
        loaded = load_chat_tokenizer(tokenizer)
        self.options = replace(options, template=options.template or detect_template(loaded))
        self.layout = Layout(options, added_ids(loaded), tekken_file(tokenizer))
        self._template, serialized = build_template(loaded, str(self.options.template), self.layout.is_pixtral)
        vocabulary = loaded.get_vocab()
        self._group_by, self._num_ids = group_by, 1 + max(vocabulary.values())
        self._most_characters = max(_ALWAYS_ENCODED, (options.max_length or MAX_LENGTH) * max(map(len, vocabulary)))
        self._expects_media = bool(options.media or options.media_layout or self.layout.has_markers)
        self._version = 1  # caches follow the pickled state: raise this when results change
        self.tokenizer_digest = digest(serialized or repr(sorted(vocabulary.items())))
        self.identity = digest(repr([loaded.chat_template, loaded.special_tokens_map, vars(self.layout)]))

    def warm_up(self) -> None:
        """Build the engine before the workers start, so that they do not each build one."""
        self._template.text_ids("a")

    def has_media(self, columns: Iterable[str]) -> bool:
        """Whether packs get media columns whatever they hold, which keeps the schema the same for every batch."""
        is_expected = self._expects_media or not {*MEDIA_COLUMNS, ENCODED_IMAGES}.isdisjoint(columns)
        return is_expected and self.options.media is not False

    def __call__(self, block: Block, stash: Any) -> list[tuple[int, Encoded]]:
        return [chat for chats in self.slices(block, stash, None) for chat in chats]

    def slices(self, block: Block, stash: Any, wanted: Any) -> Iterator[list[tuple[int, Encoded]]]:
        """The usable rows with their positions, some at a time, as a short row with pictures can be many tokens.

        `wanted` is a mask of the rows to look at, or None for all.
        """
        rows, reader = block.rows(), MediaReader(self.options, block.folder)
        for start in range(0, len(rows), _SLICE_ROWS):
            yield self._encode(block, dict(enumerate(rows[start : start + _SLICE_ROWS], start)), reader, stash, wanted)

    def _encode(
        self, block: Block, rows: dict[int, Any], reader: MediaReader, stash: Any, wanted: Any
    ) -> list[tuple[int, Encoded]]:
        named = (self.options.messages_column, self.options.label_column, self._group_by)
        aliases = {str(name).lower(): name for name in block.columns}  # headers may be in any case
        aliases |= {name: aliases[name.lower()] for name in named if name and name.lower() in aliases}
        aliases = {alias: name for alias, name in aliases.items() if alias != name}
        nested = (self.options.messages_column or "", *MESSAGE_COLUMNS, "tools")
        padded = [name for name in (*nested, *map(aliases.get, nested)) if name and block.has_padded_objects(name)]
        done: dict[int, Encoded] = {}
        drafts: dict[int, tuple[Chat, list[_Placed], Any]] = {}
        for position, row in rows.items():
            if row is None or (wanted is not None and not wanted[position]):
                continue
            if padded:
                row = row | {name: without_nulls(row[name]) for name in padded}
            if float in map(type, row.values()):  # pandas writes NaN for a missing value
                row = {name: None if type(value) is float and isnan(value) else value for name, value in row.items()}
            if aliases:
                row = rows[position] = {alias: row[name] for alias, name in aliases.items() if name in row} | row
            try:
                if is_encoded(row, self.options.messages_column):
                    done[position] = self._fit(read_encoded(row, stash, self.layout, self._num_ids), None, [])
                else:
                    chat = self._worth_encoding(read_chat(row, self.options, self._expects_media))
                    drafts[position] = chat, self._place_media(chat, reader, stash), self._template.draft(chat)
            except Unusable as error:
                block.problems[position] = error.problem
        encoded = self._template.tokenize([draft for _, _, draft in drafts.values()]) if drafts else []
        for (position, (chat, placed, _)), ids in zip(drafts.items(), encoded, strict=True):
            try:
                done[position] = self._fit(_with_media(ids, chat, placed), chat, placed)
            except Unusable as error:
                block.problems[position] = error.problem
        if self._group_by:
            for position, one in done.items():
                value = (rows[position] or {}).get(self._group_by)
                one.group = repr(value) if isinstance(value, list | dict) else value
        block.files_read_in = sorted(reader.folders_read)
        return sorted(done.items())

    def _place_media(self, chat: Chat, reader: MediaReader, stash: Any) -> list[_Placed]:
        placed = []
        for medium in (medium for turn in chat.turns for medium in turn.media):
            self.layout.check_tokens()
            ids, stored, newline = [], [], self._template.text_ids("\n") if not self.layout.is_pixtral else []
            for picture in reader.read(medium):
                grid, tokens = self.layout.place(medium.kind, picture.width, picture.height, newline)
                stored.append(StoredPicture(stash, stash.append(picture.data), len(picture.data), grid))
                ids += tokens
            placed.append((~np.array(ids, np.int32), stored, sum(self.layout.count_tiles(one.grid) for one in stored)))
        return placed

    def _excess(self, one: Encoded) -> tuple[str, str] | None:
        max_length, max_tiles = self.options.max_length, self.options.max_num_image
        if max_length is not None and len(one.signed_ids) > max_length:
            return "too long", f"It has {len(one.signed_ids):,} tokens, and max_length is {max_length:,}."
        if max_tiles is not None and one.tiles > max_tiles:
            return "too many images", f"It has {one.tiles:,} tiles, and max_num_image is {max_tiles:,}."
        return None

    def _fit(self, one: Encoded, chat: Chat | None, placed: list[_Placed]) -> Encoded:
        overflow = self.options.overflow
        if (excess := self._excess(one)) is None:
            if not len(one.signed_ids) or (one.signed_ids[-1] < 0 and one.signed_ids.max() < 0):
                raise Unusable("nothing to learn", "Every answer has weight 0.", is_expected=True)
            return one
        if overflow == "truncate" and chat is not None:

            def encode_up_to(end: int) -> Encoded:
                shorter = chat.cut(end)
                return _with_media(self._template.tokenize([self._template.draft(shorter)])[0], shorter, placed)

            ends = chat.exchange_ends()[:-1]
            if fitting := bisect_left(ends, True, key=lambda end: self._excess(encode_up_to(end)) is not None):
                return self._fit(encode_up_to(ends[fitting - 1]), None, [])
        raise self._overflow(*excess)

    def _overflow(self, reason: str, detail: str) -> Unusable:
        is_fatal = self.options.overflow == "raise"
        fix = " Raise that, or use --overflow skip or truncate." if is_fatal else ""
        return Unusable(reason, detail + fix, is_expected=True, is_fatal=is_fatal)

    def _worth_encoding(self, chat: Chat) -> Chat:
        """Encoding a huge text takes gigabytes, and is needless if even the longest tokens could not make it fit."""
        sizes = list(accumulate(len(turn.text) for turn in chat.turns))
        if sizes[-1] <= self._most_characters:
            return chat
        ends = [end for end in chat.exchange_ends() if sizes[end - 1] <= self._most_characters]
        if ends and self.options.overflow == "truncate":
            return chat.cut(ends[-1])
        limit = self.options.max_length or MAX_LENGTH
        raise self._overflow("too long", f"It has {sizes[-1]:,} characters, and max_length is {limit:,}.")


def _with_media(ids: np.ndarray, chat: Chat, placed: list[_Placed]) -> Encoded:
    if not placed or not (placed := placed[: sum(len(turn.media) for turn in chat.turns)]):
        return Encoded(ids, notes=chat.notes)
    slots = np.flatnonzero(ids == MEDIA_SLOT)
    if len(slots) != len(placed):
        raise Unusable("media dropped by the template", "The chat template does not show each user's turn once.")
    texts = np.split(ids, slots)
    pieces = [
        texts[0],
        *(piece for text, (blocks, _, _) in zip(texts[1:], placed, strict=True) for piece in (blocks, text[1:])),
    ]
    pictures = tuple(picture for _, stored, _ in placed for picture in stored)
    return Encoded(np.concatenate(pieces), pictures, sum(tiles for _, _, tiles in placed), notes=chat.notes)
