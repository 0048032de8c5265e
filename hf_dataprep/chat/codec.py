"""From rows to sequences of ids: read each chat, lay out its media, tokenize it, and make it fit."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np

from hf_dataprep.chat.chat_format import ChatFormat
from hf_dataprep.chat.choices import Limits, MediaChoice
from hf_dataprep.chat.encoded_rows import ENCODED_IMAGES, is_encoded, read_encoded
from hf_dataprep.chat.jinja.rendering import any_token_pattern
from hf_dataprep.chat.media import MEDIA_COLUMNS, MediaReader
from hf_dataprep.chat.media_layouts import Layout
from hf_dataprep.chat.messages import Chat, EncodedSequence, Media, SignedIds, StoredPicture, Unusable, without_nulls
from hf_dataprep.chat.mistral.versions import tekken_header
from hf_dataprep.chat.preferences import LabelHint, label_hints
from hf_dataprep.chat.reading import ChatReader
from hf_dataprep.chat.template import MEDIA_SLOT, Template, added_ids, special_ids
from hf_dataprep.chat.template_choice import NO_TEMPLATE, TemplateChoice, load_for_encoding
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem, Row
from hf_dataprep.io.rows import TURN_COLUMNS
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.tokenizer.loading import TokenizerLike, digest, serialize

_SPELLED_OUT = "special token in the text spelled out"
TOO_LONG = "too long"
TOO_MANY_IMAGES = "too many images"

ROWS_AT_ONCE = 1000  # a short row with pictures can be many tokens, so a batch's size does not bound its ids
_ALWAYS_ENCODED = 1_000_000  # characters
_VERSION = 4  # raise this when results change


class InputRows(NamedTuple):
    """Rows from one input, by their positions in a batch."""

    rows: Mapping[int, Row]
    columns: Sequence[str]
    has_padded_objects: Callable[[str], bool]  # whether a column's objects hold nulls for the keys of other rows
    folder: str | None = None  # from which media paths start

    def tidied(self, reader: ChatReader) -> Iterator[tuple[int, Row]]:
        """The rows without what storage did to them: headers in another case, padded objects and NaN."""
        named = [name for name in (reader.messages_column, reader.label_column) if name]
        # A name that is asked for, and a column that has it in another case.
        aliases = [
            (alias, column)
            for column in self.columns
            for alias in (str(column).lower(), *named)
            if alias != column and alias.lower() == str(column).lower()
        ]
        nested = [name for name in (reader.messages_column, *TURN_COLUMNS, "tools") if name]
        nested += [column for alias, column in aliases if alias in nested]
        padded_columns = [name for name in nested if self.has_padded_objects(name)]

        for position, row in self.rows.items():
            if padded_columns:
                row = row | {name: without_nulls(row[name]) for name in padded_columns}
            if float in map(type, row.values()):  # pandas writes NaN for a missing value
                row = {name: None if is_nan(value) else value for name, value in row.items()}
            if aliases:
                row = {alias: row[column] for alias, column in aliases if column in row} | row
            yield position, row


@dataclass
class EncodedRows:
    """What became of some rows, by their positions in the batch."""

    sequences: dict[int, EncodedSequence] = field(default_factory=dict)  # in order
    problems: dict[int, Problem] = field(default_factory=dict)
    media_folders: set[str] = field(default_factory=set)  # those that were read from, which no output may replace
    media_files: set[str] = field(default_factory=set)  # those that were read or looked for
    tokens_left_out: Counter[str] = field(default_factory=Counter)  # of rows that were encoded, by reason
    label_hints: set[LabelHint] = field(default_factory=set)
    kinds: set[str] = field(default_factory=set)  # of the sequences

    def add(self, later: "EncodedRows") -> None:
        self.sequences |= later.sequences
        self.problems |= later.problems
        self.media_folders |= later.media_folders
        self.media_files |= later.media_files
        self.tokens_left_out += later.tokens_left_out
        self.label_hints |= later.label_hints
        self.kinds |= later.kinds


class _PlacedMedium(NamedTuple):
    """An image or a video, with the tokens that stand for it."""

    signed_ids: SignedIds
    pictures: list[StoredPicture]


class _ReadyChat(NamedTuple):
    """A chat that waits to be tokenized with others."""

    chat: Chat
    media: list[_PlacedMedium]
    draft: object  # whatever its template makes of it


class ChatCodec:
    """Encodes chats for one tokenizer.

    Caches follow its pickled state, so that state holds all that its results depend on, and does not change with use.
    """

    def __init__(self, tokenizer: TokenizerLike, template: TemplateChoice, media: MediaChoice, limits: Limits) -> None:
        loaded = load_for_encoding(tokenizer)
        vocabulary = loaded.get_vocab()
        self.template_name = template.name_for(loaded)
        self._sources = template.sources_for(loaded)
        source = self._sources or loaded.chat_template
        header = tekken_header(loaded)
        self.layout = Layout(media.layout, added_ids(loaded), header["image"] if header else {}, str(source))
        self._built_template: Template[Any] | None = None  # rows that already have ids need none
        if self.template_name:
            self._built_template = template.build(loaded, self.template_name, self.layout.is_pixtral)

        self._reader = template.reader
        self._learn = template.learn
        self._media = media
        self._limits = limits
        allowed = template.allowed_tokens(loaded)
        self._spelled_out = any_token_pattern([token for token in special_ids(loaded) if token not in allowed])
        self._num_ids = 1 + max(vocabulary.values())
        self._expects_media = bool(self._reader.reads_media or media.layout.name or self.layout.has_markers)
        # A chat with more characters could not fit even if it were made of the longest token.
        self._most_characters = max(_ALWAYS_ENCODED, limits.tokens * max(map(len, vocabulary)))

        serialized = self._built_template.serialized if self._built_template else serialize(loaded)
        today = date.today() if "strftime_now" in str(source) else None  # some templates show it
        chat_format = [self.template_name, source, today, loaded.special_tokens_map, header, vars(self.layout)]
        tokenizer_digest = digest(serialized or repr(sorted(vocabulary.items())))
        self._key = (_VERSION, template, media, limits, tokenizer_digest, digest(repr(chat_format)))

    @property
    def may_read_media(self) -> bool:
        return self._reader.reads_media is not False and (self.layout.has_markers or self.layout.is_pixtral)

    @property
    def _template(self) -> Template[Any]:
        if self._built_template is None:
            raise DataprepError(NO_TEMPLATE)
        return self._built_template

    @property
    def chat_format(self) -> ChatFormat | None:
        template = self._built_template
        return None if template is None else ChatFormat(self._sources, template.stop_ids)

    def cache_key(self) -> tuple[object, ...]:
        return self._key

    def warm_up(self) -> None:
        """Build the engine before the workers start, so that they do not each build one."""
        if self._built_template:
            self._built_template.text_ids("a")

    def names_media(self, given: InputRows) -> bool:
        """Whether any of the rows has a picture or a video. None is opened."""
        for _, row in given.tidied(self._reader):
            with suppress(Unusable):
                if any(turn.media for turn in self._reader.read(row, self._expects_media).turns):
                    return True
        return False

    def has_media(self, columns: Iterable[str]) -> bool:
        """Whether packs get media columns whatever they hold, which keeps the schema the same for every batch."""
        if self._reader.reads_media is False:
            return False
        return self._expects_media or not {*MEDIA_COLUMNS, ENCODED_IMAGES}.isdisjoint(columns)

    def encode_gradually(self, given: InputRows, scratch: Scratch) -> Iterator[EncodedRows]:
        """A thousand rows at a time, so that the caller can set each lot aside. Pictures go to `scratch`."""
        rows = given.tidied(self._reader)
        while lot := dict(islice(rows, ROWS_AT_ONCE)):
            yield self._encode_rows(lot, MediaReader(self._media, given.folder), scratch)

    def _encode_rows(self, rows: Mapping[int, Row], files: MediaReader, scratch: Scratch) -> EncodedRows:
        sequences: dict[int, EncodedSequence] = {}
        problems: dict[int, Problem] = {}
        tokens_left_out: Counter[str] = Counter()

        def keep_if_fit(position: int, sequence: EncodedSequence, may_be_cut: bool = False) -> None:
            try:
                sequences[position] = self._checked(sequence, may_be_cut)
            except Unusable as error:
                problems[position] = error.problem
                tokens_left_out[error.problem.reason] += len(sequence.signed_ids)

        ready: dict[int, _ReadyChat] = {}
        for position, row in rows.items():
            try:
                if is_encoded(row, self._reader.messages_column):
                    sequence = read_encoded(row, scratch, self.layout, self._num_ids)
                    keep_if_fit(position, sequence, self._limits.overflow == "split" and not sequence.pictures)
                else:
                    ready[position] = self._prepare(row, files, scratch)
            except Unusable as error:
                problems[position] = error.problem

        # One call for all the chats, because the engine is far faster on many texts than on one.
        all_ids = self._template.tokenize([chat.draft for chat in ready.values()]) if ready else []
        for (position, (chat, media, _)), ids in zip(ready.items(), all_ids, strict=True):
            try:
                whole = self._with_media(ids, chat, media)
                sequence = self._truncated(whole, chat, media)
            except Unusable as error:
                problems[position] = error.problem
                continue
            if sequence is not whole:
                tokens_left_out["truncated"] += len(whole.signed_ids) - len(sequence.signed_ids)
            keep_if_fit(position, sequence)

        in_order = dict(sorted(sequences.items()))
        unencoded = (row for row in rows.values() if not is_encoded(row, self._reader.messages_column))
        hints = label_hints(unencoded, self._reader.label_column)
        return EncodedRows(in_order, problems, files.folders_read, files.files_sought, tokens_left_out, hints)

    def _prepare(self, row: Row, files: MediaReader, scratch: Scratch) -> _ReadyChat:
        chat = self._worth_encoding(self._reader.read(row, self._expects_media))
        media = [self._place(medium, files, scratch) for turn in chat.turns for medium in turn.media]
        if any(self._spelled_out.search(turn.text) for turn in chat.turns):
            chat.notes.add(_SPELLED_OUT)
        return _ReadyChat(chat, media, self._draft(chat))

    def _draft(self, chat: Chat) -> object:
        return self._template.draft(chat.with_last_answer_learned() if self._learn == "last" else chat)

    def _worth_encoding(self, chat: Chat) -> Chat:
        """Cut or refuse a chat that cannot fit, before encoding it takes gigabytes."""
        characters_so_far = list(accumulate(len(turn.text) for turn in chat.turns))
        if characters_so_far[-1] <= self._most_characters:
            return chat
        ends = [end for end in chat.exchange_ends() if characters_so_far[end - 1] <= self._most_characters]
        if ends and self._limits.overflow == "truncate":
            return chat.cut(ends[-1])
        detail = f"It has {characters_so_far[-1]:,} characters, and max_length is {self._limits.tokens:,}."
        raise self._overflow(TOO_LONG, detail)

    def _place(self, medium: Media, files: MediaReader, scratch: Scratch) -> _PlacedMedium:
        self.layout.check_tokens()
        newline = [] if self.layout.is_pixtral else self._template.text_ids("\n")
        ids = []
        pictures = []
        for picture in files.read(medium):  # an image, or each frame of a video
            grid, picture_ids = self.layout.place(medium.kind, picture.width, picture.height, newline)
            ids += picture_ids
            pictures.append(StoredPicture(scratch.store_bytes(picture.data), grid))
        return _PlacedMedium(~np.array(ids, np.int32), pictures)  # none of them is learned

    def _truncated(self, whole: EncodedSequence, chat: Chat, media: list[_PlacedMedium]) -> EncodedSequence:
        if self._limits.overflow == "truncate" and self._excess(whole):
            return self._longest_fitting_start(chat, media) or whole
        return whole

    def _with_media(self, ids: SignedIds, chat: Chat, media: list[_PlacedMedium]) -> EncodedSequence:
        """Put each medium's tokens in the slot that the template left for it."""
        if self._learn == "all":
            ids = _all_learned(ids)
        if media:  # a chat that was cut has only the first of them
            media = media[: sum(len(turn.media) for turn in chat.turns)]
        if not media:
            return EncodedSequence(ids, notes=chat.notes)

        slots = np.flatnonzero(ids == MEDIA_SLOT)
        if len(slots) != len(media):
            raise Unusable("media dropped by the template", "The chat template does not show each user's turn once.")
        runs = []
        text_start = 0
        for slot, medium in zip(slots, media, strict=True):
            runs += [ids[text_start:slot], medium.signed_ids]
            text_start = slot + 1
        runs.append(ids[text_start:])

        pictures = tuple(picture for medium in media for picture in medium.pictures)
        tiles = sum(self.layout.count_tiles(picture.grid) for picture in pictures)
        return EncodedSequence(np.concatenate(runs), pictures, tiles, notes=chat.notes)

    def _longest_fitting_start(self, chat: Chat, media: list[_PlacedMedium]) -> EncodedSequence | None:
        """The most whole exchanges that fit. Each try is encoded afresh, since a template may move the system text."""

        def encode_up_to(end: int) -> EncodedSequence:
            shorter = chat.cut(end)
            [ids] = self._template.tokenize([self._draft(shorter)])
            return self._with_media(ids, shorter, media)

        def overflows(end: int) -> bool:
            return self._excess(encode_up_to(end)) is not None

        ends = chat.exchange_ends()[:-1]  # the last is that of the whole chat
        num_fitting = bisect_left(ends, True, key=overflows)
        return encode_up_to(ends[num_fitting - 1]) if num_fitting else None

    def _checked(self, sequence: EncodedSequence, may_be_cut: bool) -> EncodedSequence:
        """Refuse a sequence that does not fit, or that teaches nothing."""
        excess = self._excess(sequence)
        if excess and not may_be_cut:
            raise excess
        ids = sequence.signed_ids
        # The last token is nearly always learned, which spares a look at the others.
        learns = len(ids) > 0 and (ids[-1] >= 0 or ids.max() >= 0)
        if not learns:
            raise Unusable("nothing to learn", "Every answer has weight 0.", is_expected=True)
        return sequence

    def _excess(self, sequence: EncodedSequence) -> Unusable | None:
        length = len(sequence.signed_ids)
        max_length, max_tiles, _ = self._limits
        if length > max_length:
            return self._overflow(TOO_LONG, f"It has {length:,} tokens, and max_length is {max_length:,}.")
        if max_tiles is not None and sequence.tiles > max_tiles:
            detail = f"It has {sequence.tiles:,} tiles, and max_num_image is {max_tiles:,}."
            return self._overflow(TOO_MANY_IMAGES, detail)
        return None

    def _overflow(self, reason: str, detail: str) -> Unusable:
        if self._limits.overflow != "raise":
            return Unusable(reason, detail, is_expected=True)
        fix = 'Raise that, or use `overflow="skip"` or `overflow="truncate"`.'
        return Unusable(reason, f"{detail} {fix}", is_expected=True, is_fatal=True)


def _all_learned(ids: SignedIds) -> SignedIds:
    """But for media, and the first token, which in a pack would be learned from the chat before."""
    learned = np.where((ids < 0) & (ids != MEDIA_SLOT), ~ids, ids)
    learned[0] = ids[0]
    return learned


def is_nan(value: object) -> bool:
    return type(value) is float and math.isnan(value)
