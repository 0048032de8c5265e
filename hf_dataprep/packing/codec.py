"""Encodes each row by the codec for its kind, to a length that the tokenizer's model takes."""

import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_dataprep.chat.choices import MAX_LENGTH, MediaChoice
from hf_dataprep.chat.codec import ROWS_AT_ONCE, ChatCodec, EncodedRows, InputRows, is_nan
from hf_dataprep.chat.encoded_rows import is_encoded
from hf_dataprep.chat.messages import first_present
from hf_dataprep.chat.mistral.versions import tekken_header
from hf_dataprep.chat.processes import ChatProcesses
from hf_dataprep.chat.template_choice import NO_TEMPLATE, TemplateChoice, load_for_encoding
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem, Row
from hf_dataprep.io.downloads import may_be_hub_id
from hf_dataprep.io.guard import read_json
from hf_dataprep.packing.documents import PlainCodec, Reading, SeenKind
from hf_dataprep.packing.options import USUAL_MAX_LENGTH, Kind
from hf_dataprep.packing.plan import UNSTATED, Plan
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.tokenizer.identity import tokenizer_digest
from hf_dataprep.tokenizer.loading import TokenizerLike, is_location, locate
from hf_dataprep.tokenizer.snapshots import content_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_CANNOT_BE_CUT = Problem(
    "a chat cannot be concatenated", 'That would cut it in two. Use `strategy="best_fit"`.', is_fatal=True
)
_STRAY_CHAT = Problem("a chat among other rows", NO_TEMPLATE)

# What configs call a model's context.
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")
_LONGEST_WITHOUT_A_CONTEXT = 32_768  # which every Mistral model takes, whose tokenizer files state none

_BUILDING = threading.RLock()  # opening a tokenizer may import transformers, which two threads cannot do at once


class RowCodec:
    """It builds at once what `expected_kinds` need, and the rest when a row does. So documents cost no template."""

    def __init__(
        self,
        tokenizer: TokenizerLike,
        template: TemplateChoice,
        media: MediaChoice,
        plan: Plan,
        expected_kinds: Collection[SeenKind],
    ) -> None:
        # transformers' wrapper of `mistral-common` starts a text with the BOS, which its tekken file alone does not.
        self._mistral_wrapper = tokenizer if hasattr(tokenizer, "_tokenizer_path") else None
        self._tokenizer = locate(tokenizer) if is_location(tokenizer) else load_for_encoding(tokenizer)
        usual, self._longest = _choose_lengths(plan, self._tokenizer)
        self.limits = plan.limits._replace(tokens=usual)
        self._trust_ids = plan.trust_ids
        self.template = template
        self._media = media
        self._end_token = plan.end_token
        self._group_by = plan.group_by
        self._is_concatenating = plan.strategy == "concatenate"

        self._plain: PlainCodec | None = None
        self._chat: ChatCodec | None = None
        self._processes: ChatProcesses | None = None
        self._built_at_once: list[PlainCodec | ChatCodec] = []
        if plan.end_token or not {"documents", "encoded documents", "completions"}.isdisjoint(expected_kinds):
            self._built_at_once.append(self.plain)
        if template.jinja or not {"chats", "chats or completions"}.isdisjoint(expected_kinds):
            self._built_at_once.append(self.chat)
        self._for_a_later_template = (
            None if self._chat else (template, media, self.limits, _template_key(self._tokenizer))
        )

    @property
    def plain(self) -> PlainCodec:
        with _BUILDING:
            if self._plain is None:
                tokenizer = self._mistral_wrapper or self._tokenizer
                self._plain = PlainCodec(
                    tokenizer, self._end_token, self.template.reader, self.limits, self._longest, self._trust_ids
                )
            return self._plain

    @property
    def chat(self) -> ChatCodec:
        with _BUILDING:
            if self._chat is None:
                self._tokenizer = load_for_encoding(self._tokenizer)
                limits = self.limits._replace(tokens=self._longest)
                self._chat = ChatCodec(self._tokenizer, self.template, self._media, limits)
            return self._chat

    def settled(self, plan: Plan) -> Plan:
        """With the lengths that the tokenizer's model takes."""
        return replace(plan, limits=self.limits, longest=self._longest)

    def resolve(self, kind: SeenKind) -> Kind:
        if kind == "chats or completions":
            return "chats" if self.chat.template_name else "completions"
        return "documents" if kind == "encoded documents" else kind

    @property
    def tokenizer_digest(self) -> str:
        if self._plain:
            return self._plain.encoder.tokenizer_digest
        return tokenizer_digest(load_for_encoding(self._tokenizer))

    def media_layout(self, kinds: Collection[str], columns: Iterable[str], has_pictures: bool) -> str | None:
        """For packs of rows with these kinds and columns. None if they are to have no media columns."""
        return self.chat.layout.name if has_pictures or ("chats" in kinds and self.chat.has_media(columns)) else None

    def cache_key(self) -> tuple[object, ...]:
        settings = (self._longest, self._trust_ids, self._group_by, self._is_concatenating)
        return self._built_at_once, self._for_a_later_template, settings

    def __getstate__(self) -> dict[str, object]:
        """A worker may not have the tokenizer's files, so it gets the tokenizer, unless it has nothing to build."""
        is_whole = self._plain and self._chat
        return vars(self) | {"_tokenizer": None if is_whole else load_for_encoding(self._tokenizer)}

    @contextmanager
    def with_processes(self, num_bytes: int) -> Iterator[None]:
        """While it lasts, chats may be encoded in worker processes. `num_bytes` is their size, as far as is known."""
        with closing(ChatProcesses(num_bytes)) as self._processes:
            try:
                yield
            finally:
                self._processes = None

    def warm_up(self) -> None:
        for codec in self._built_at_once:
            if not (self._processes and codec is self._chat):  # it may never encode a chat here
                codec.warm_up()

    def encode_gradually(self, given: InputRows, reading: Reading, scratch: Scratch) -> Iterator[EncodedRows]:
        """Some rows at a time and in order, so that the caller can set each lot aside."""
        kinds = {position: reading.kind_of(row) for position, row in given.rows.items()}
        if len(distinct := set(kinds.values())) == 1:
            yield from self._encode_kind(distinct.pop(), given, reading, scratch)
            return

        positions = list(kinds)
        for start in range(0, len(positions), ROWS_AT_ONCE):
            rows_by_kind: defaultdict[SeenKind, dict[int, Row]] = defaultdict(dict)
            for position in positions[start : start + ROWS_AT_ONCE]:
                rows_by_kind[kinds[position]][position] = given.rows[position]
            lot = EncodedRows()
            for kind, rows in rows_by_kind.items():
                for encoded in self._encode_kind(kind, given._replace(rows=rows), reading, scratch):
                    lot.add(encoded)
            yield replace(lot, sequences=dict(sorted(lot.sequences.items())))

    def _encode_kind(
        self, seen: SeenKind, given: InputRows, reading: Reading, scratch: Scratch
    ) -> Iterator[EncodedRows]:
        kind = self.resolve(seen)
        if "input_ids" in given.columns and seen in ("chats", "encoded documents"):
            with_ids = [row for row in given.rows.values() if self._has_ids(row)]
            if with_ids:
                self.plain.check_ids(with_ids, reading.tokenizing)
        lots = (
            self._encode_chats(given, reading, scratch)
            if kind == "chats"
            else [self._encode_plain(seen, given, reading)]
        )
        for encoded in lots:
            if encoded.sequences:
                encoded.kinds.add(kind)
            if self._group_by:
                _set_groups(encoded, given, self._group_by)
            yield encoded

    def _has_ids(self, row: Row) -> bool:
        return is_encoded(row, self.template.reader.messages_column)

    def _encode_plain(self, kind: SeenKind, given: InputRows, reading: Reading) -> EncodedRows:
        if kind == "documents":
            return self.plain.encode_documents(given.rows, reading.text_columns)
        if kind == "encoded documents":
            return self.plain.read_documents(given.rows, reading.tokenizing)
        return self.plain.encode_completions(given)

    def _encode_chats(self, given: InputRows, reading: Reading, scratch: Scratch) -> Iterator[EncodedRows]:
        has_ids = {position: self._has_ids(row) for position, row in given.rows.items()}
        if reading.usual_kind != "chats" and not self.chat.template_name:
            yield EncodedRows(problems={position: _STRAY_CHAT for position in given.rows if not has_ids[position]})
            given = given._replace(rows={position: row for position, row in given.rows.items() if has_ids[position]})
        encode_gradually = self._processes.encode_gradually if self._processes else ChatCodec.encode_gradually
        for encoded in encode_gradually(self.chat, given, scratch):
            if self._is_concatenating:
                for position, sequence in encoded.sequences.items():
                    if sequence.pictures or not has_ids[position]:
                        encoded.problems[position] = _CANNOT_BE_CUT
            yield encoded


def _set_groups(encoded: EncodedRows, given: InputRows, group_by: str) -> None:
    columns = [group_by, *(column for column in given.columns if str(column).lower() == group_by.lower())]
    for position, sequence in encoded.sequences.items():
        value = first_present(given.rows[position], columns)
        if isinstance(value, list | dict):  # these cannot be hashed, so they are told apart by their text
            value = repr(value)
        sequence.group = None if is_nan(value) else value


def _choose_lengths(plan: Plan, tokenizer: "Path | PreTrainedTokenizerBase") -> tuple[int, int]:
    """The length of a pack, and the one that it may grow to."""
    context = _context_of(tokenizer)
    asked = plan.limits.tokens
    if asked == UNSTATED:
        longest = context or _LONGEST_WITHOUT_A_CONTEXT
        usual = min(USUAL_MAX_LENGTH, longest)
        return usual, usual if plan.strategy == "concatenate" else longest
    if context and asked > context:
        raise DataprepError(
            f"`max_length` is {asked:,}, and the tokenizer's model takes {context:,} tokens. Lower it. For a model "
            "whose context you have lengthened, give a folder with the tokenizer and the new config.json."
        )
    return asked, asked


def _context_of(tokenizer: "Path | PreTrainedTokenizerBase") -> int | None:
    """The model's config knows best: a tokenizer's `model_max_length` is often a leftover, or stands for no limit."""
    if isinstance(tokenizer, Path):
        config, tokenizer_config = (_json_beside(tokenizer, name) for name in ("config.json", "tokenizer_config.json"))
        stated = tokenizer_config.get("model_max_length")
    else:
        config = _config_of(str(tokenizer.name_or_path))
        stated = getattr(tokenizer, "model_max_length", None)
    text_config = config.get("text_config") or config
    lengths = [*(text_config.get(key) for key in _CONTEXT_KEYS), stated]
    return next(
        (int(length) for length in lengths if isinstance(length, int | float) and 2 <= length <= MAX_LENGTH), None
    )


def _json_beside(path: Path, name: str) -> dict[str, Any]:
    file = (path if path.is_dir() else path.parent) / name
    is_of_the_same_model = path.is_dir() or path.name.startswith(("tokenizer.", "tekken."))
    return read_json(file) if is_of_the_same_model and file.is_file() else {}


def _config_of(name_or_path: str) -> dict[str, Any]:
    """Loading a tokenizer from the Hub has put its model's config into the cache."""
    if os.path.isdir(name_or_path):
        return _json_beside(Path(name_or_path), "config.json")
    if not may_be_hub_id(name_or_path):
        return {}
    from huggingface_hub import try_to_load_from_cache

    file = try_to_load_from_cache(name_or_path, "config.json")
    return read_json(Path(file)) if isinstance(file, str) else {}


def _template_key(tokenizer: "Path | PreTrainedTokenizerBase") -> object:
    """What decides its chat format, found without opening its files."""
    if isinstance(tokenizer, Path):
        return content_of(tokenizer)
    return repr([tokenizer.chat_template, tokenizer.special_tokens_map, tekken_header(tokenizer)])
