"""From rows to sequences of ids: read each chat, lay out its media, tokenize it, and make it fit."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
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
from hf_dataprep.chat.reading import MESSAGE_COLUMNS, ChatReader, with_messages_parsed
from hf_dataprep.chat.template import MEDIA_SLOT, Template, added_ids, special_ids
from hf_dataprep.chat.template_choice import NO_TEMPLATE, TemplateChoice, load_for_encoding
from hf_dataprep.chat.windows import WindowTally, all_windows, first_window
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem, Row
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.tokenizer.loading import TokenizerLike, digest, serialize

_SPELLED_OUT = "special token in the text spelled out"
TOO_LONG = "too long"
TRUNCATED = "truncated"
_SPLIT = "split into several sequences"
TOO_MANY_IMAGES = "too many images"

ROWS_AT_ONCE = 1000  # a short row with pictures can be many tokens, so a batch's size does not bound its ids
_ALWAYS_ENCODED = 1_000_000  # characters
_VERSION = 6  # raise this when results change


class NeedsScratch(Exception):
    """A row has pictures, and there is nowhere to put them."""


class InputRows(NamedTuple):
    """Rows from one input, by their positions in a batch."""

    rows: Mapping[int, Row]
    columns: Sequence[str]
    has_padded_objects: Callable[[str], bool]  # whether a column's objects hold nulls for the keys of other rows
    folder: str | None = None  # from which media paths start

    def tidied(self, reader: ChatReader) -> Iterator[tuple[int, Row]]:
        """The rows without what storage did to them: headers in another case, padded objects, NaN, JSON as text."""
        named = [name for name in (reader.messages_column, reader.label_column) if name]
        # A name that is asked for, and a column that has it in another case.
        aliases = [
            (alias, column)
            for column in self.columns
            for alias in (str(column).lower(), *named)
            if alias != column and alias.lower() == str(column).lower()
        ]
        nested = [name for name in (reader.messages_column, *MESSAGE_COLUMNS, "tools", "functions") if name]
        nested += [column for alias, column in aliases if alias in nested]
        padded_columns = [name for name in nested if self.has_padded_objects(name)]

        for position, row in self.rows.items():
            if padded_columns:
                row = row | {name: without_nulls(row[name]) for name in padded_columns}
            if float in map(type, row.values()):  # pandas writes NaN for a missing value
                row = {name: None if is_nan(value) else value for name, value in row.items()}
            if aliases:
                row = {alias: row[column] for alias, column in aliases if column in row} | row
            yield position, with_messages_parsed(row)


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
    tally: WindowTally = field(default_factory=WindowTally)

    def add(self, later: "EncodedRows") -> None:
        self.sequences |= later.sequences
        self.problems |= later.problems
        self.media_folders |= later.media_folders
        self.media_files |= later.media_files
        self.tokens_left_out += later.tokens_left_out
        self.label_hints |= later.label_hints
        self.kinds |= later.kinds
        self.tally.add(later.tally)


class _PlacedMedium(NamedTuple):
    """An image or a video, with the tokens that stand for it."""

    signed_ids: SignedIds
    pictures: list[StoredPicture]


class _ReadyChat(NamedTuple):
    """A chat that waits to be tokenized with others."""

    chat: Chat
    media: list[_PlacedMedium]
    draft: object  # whatever its template makes of it, or None if it is too long to be worth that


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
    def is_light(self) -> bool:
        """Whether it has a template, and another process can load it without transformers."""
        return self._built_template is not None and self._built_template.serialized is not None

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

    def encode_gradually(self, given: InputRows, scratch: Scratch | None) -> Iterator[EncodedRows]:
        """A thousand rows at a time, so that the caller can set each lot aside. Pictures go to `scratch`.

        Without one, a row that may have pictures raises `NeedsScratch` before any is opened.
        """
        rows = given.tidied(self._reader)
        while lot := dict(islice(rows, ROWS_AT_ONCE)):
            yield self._encode_rows(lot, MediaReader(self._media, given.folder), scratch)

    def _encode_rows(self, rows: Mapping[int, Row], files: MediaReader, scratch: Scratch | None) -> EncodedRows:
        encoded = EncodedRows(media_folders=files.folders_read, media_files=files.files_sought)
        ready: dict[int, _ReadyChat] = {}
        for position, row in rows.items():
            try:
                if is_encoded(row, self._reader.messages_column):
                    sequence = read_encoded(row, _needed(scratch), self.layout, self._num_ids)
                    may_be_cut = self._limits.overflow == "split" and not sequence.pictures
                    encoded.sequences[position] = self._checked(sequence, may_be_cut, encoded)
                else:
                    ready[position] = self._prepare(row, files, scratch)
            except Unusable as error:
                encoded.problems[position] = error.problem

        # One call for all the chats, because the engine is far faster on many texts than on one.
        drafts = [one.draft for one in ready.values() if one.draft is not None]
        all_ids = iter(self._template.tokenize(drafts) if drafts else [])
        for position, (chat, media, draft) in ready.items():
            encoded.tally.count_calls(chat)
            try:
                whole = None if draft is None else self._with_media(self._labelled(next(all_ids)), chat, media)
                if whole is None or self._excess(whole):
                    encoded.sequences[position] = self._made_to_fit(whole, chat, media, encoded)
                else:
                    encoded.sequences[position] = self._checked(whole, True, encoded)
            except Unusable as error:
                encoded.problems[position] = error.problem

        unencoded = (row for row in rows.values() if not is_encoded(row, self._reader.messages_column))
        hints = label_hints(unencoded, self._reader.label_column)
        return replace(encoded, sequences=dict(sorted(encoded.sequences.items())), label_hints=hints)

    def _prepare(self, row: Row, files: MediaReader, scratch: Scratch | None) -> _ReadyChat:
        chat = self._reader.read(row, self._expects_media)
        if self._learn == "last":
            chat = chat.with_last_answer_learned()
        media = [self._place(medium, files, _needed(scratch)) for turn in chat.turns for medium in turn.media]
        texts = [turn.text for turn in chat.turns]
        if any(map(self._spelled_out.search, texts)):
            chat.notes.add(_SPELLED_OUT)
        is_huge = sum(map(len, texts)) > self._most_characters  # encoding it could take gigabytes
        return _ReadyChat(chat, media, None if is_huge else self._template.draft(chat))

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

    def _labelled(self, ids: SignedIds, is_later_window: bool = False) -> SignedIds:
        """All text is learned but media, and the first token, which in a pack would be learned from the chat before."""
        if self._learn != "all":
            return ids
        learned = np.where((ids < 0) & (ids != MEDIA_SLOT), ~ids, ids)
        context = int((ids >= 0).argmax()) if is_later_window else 1
        learned[:context] = ids[:context]
        return learned

    def _with_media(self, ids: SignedIds, chat: Chat, media: list[_PlacedMedium]) -> EncodedSequence:
        """Put each medium's tokens in the slot that the template left for it."""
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

    def _made_to_fit(
        self, whole: EncodedSequence | None, chat: Chat, media: list[_PlacedMedium], encoded: EncodedRows
    ) -> EncodedSequence:
        """The windows of a chat that is too long, end to end. What that costs is counted in `encoded`."""
        try:
            windows = self._windows(chat, media)
            all_ids = self._template.tokenize(list(map(self._template.draft, windows))) if windows else []
        except Unusable:  # the template takes the chat only whole
            windows, all_ids = [], []
        answers_left_out_before = encoded.tally.answers_left_out
        encoded.tally.count_loss(chat, windows)
        if not windows:
            if whole is not None:
                self._checked(whole, False, encoded)
            detail = f"It has {_characters(chat):,} characters, and max_length is {self._limits.tokens:,}."
            raise self._overflow(TOO_LONG, detail)

        parts = [self._labelled(ids, is_later_window=number > 0) for number, ids in enumerate(all_ids)]
        sequence = self._with_media(np.concatenate(parts), windows[0], media)
        sequence.cuts = tuple(accumulate(map(len, parts[:-1])))
        lost_answers = encoded.tally.answers_left_out > answers_left_out_before
        if sequence.cuts:
            sequence.notes.add(_SPLIT)
        if lost_answers or not sequence.cuts:
            sequence.notes.add(TRUNCATED)

        if whole is not None:
            shortfall = len(whole.signed_ids) - len(sequence.signed_ids)
            unlearned = _count_learned(whole) - _count_learned(sequence) if lost_answers else 0
            left_out = max(shortfall, unlearned, 0)
            encoded.tokens_left_out[TRUNCATED] += left_out
            encoded.tally.tokens_repeated += left_out - shortfall
        return sequence

    def _windows(self, chat: Chat, media: list[_PlacedMedium]) -> list[Chat]:
        """Each try is rendered afresh, since a template may move the system text."""
        max_length, max_tiles, overflow = self._limits

        def fullness(window: Chat) -> float:
            if _characters(window) > self._most_characters:
                return math.inf
            [ids] = self._template.tokenize([self._template.sketch(replace(window, notes=set()))])
            sequence = self._with_media(ids, window, media)
            return max(len(sequence.signed_ids) / max_length, sequence.tiles / (max_tiles or math.inf))

        if overflow in ("skip", "raise"):
            return []
        if overflow == "split" and not media:  # a row's pictures all go into one pack
            return list(all_windows(chat, fullness))
        return list(filter(None, [first_window(chat, fullness)]))

    def _checked(self, sequence: EncodedSequence, may_be_long: bool, encoded: EncodedRows) -> EncodedSequence:
        """Refuse a sequence that does not fit, or that teaches nothing, and count its tokens in `encoded`."""
        fault = None if may_be_long else self._excess(sequence)
        ids = sequence.signed_ids
        # One of the last tokens is nearly always learned, which spares a look at the others.
        if not fault and not (len(ids) > 0 and (max(ids[-3:].tolist()) >= 0 or ids.max() >= 0)):
            fault = Unusable("nothing to learn", "Every answer has weight 0.", is_expected=True)
        if fault:
            encoded.tokens_left_out[fault.problem.reason] += len(ids)
            raise fault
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
        fix = 'Raise that, or use `overflow="split"` or `overflow="truncate"`.'
        return Unusable(reason, f"{detail} {fix}", is_expected=True, is_fatal=True)


def _needed(scratch: Scratch | None) -> Scratch:
    if scratch is None:
        raise NeedsScratch
    return scratch


def _characters(chat: Chat) -> int:
    return sum(len(turn.text) for turn in chat.turns)


def _count_learned(sequence: EncodedSequence) -> int:
    return int(np.count_nonzero(sequence.signed_ids >= 0))


def is_nan(value: object) -> bool:
    return type(value) is float and math.isnan(value)
