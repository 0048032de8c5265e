"""Which listed words can become one token, and why each of the others cannot."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

import regex

from hf_dataprep.vocab.base import Base
from hf_dataprep.vocab.chunking import SPACE_MARK
from hf_dataprep.vocab.word_lists import Entry

_MAX_WORD_BYTES = 1024
_TOO_LONG = f"over {_MAX_WORD_BYTES} bytes"
_REPEAT = "repeat"

_SCRIPT_WITHOUT_SPACES = regex.compile(
    r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
_BYTE_FALLBACK_TOKEN = re.compile(rb"<0x[0-9A-Fa-f+]{2}>")
_BEFORE_SPACE_MARK = re.compile(b"(?=%b)" % SPACE_MARK)


class LeftOutWord(TypedDict):
    """An item of the report's `skipped_rows`."""

    index: int
    input: str
    place: str
    word: str
    reason: str
    detail: str | None


@dataclass
class Choice:
    """Each accepted word is kept under the chunk that the base makes of it, which will be its token."""

    num_entries: int
    frequencies: dict[bytes, int] = field(default_factory=dict)
    words: dict[bytes, str] = field(default_factory=dict)
    left_out: list[LeftOutWord] = field(default_factory=list)

    @property
    def reasons(self) -> Counter[str]:
        return Counter(word["reason"] for word in self.left_out)


class _Candidate(NamedTuple):
    entry: Entry
    chunks: list[bytes]  # what the base's pre-tokenizer makes of the word


def choose_words(base: Base, entries: list[Entry], input_name: str, leading_space: bool) -> Choice:
    candidates = _candidates(base, [_normalized(entry) for entry in entries])
    if leading_space:
        candidates += _forms_with_space(base, candidates)

    choice = Choice(len(candidates))
    obstacles = _obstacles(base, candidates)
    for index, ((entry, chunks), obstacle) in enumerate(zip(candidates, obstacles, strict=True)):
        if obstacle is not None:
            reason = obstacle
            detail = _show_cuts(chunks)
        elif chunks[0] in choice.frequencies:
            choice.frequencies[chunks[0]] += entry.frequency
            reason = _REPEAT
            detail = "Its frequency was added to the first one's."
        else:
            choice.frequencies[chunks[0]] = entry.frequency
            choice.words[chunks[0]] = entry.word
            continue
        choice.left_out.append(
            LeftOutWord(index=index, input=input_name, place=entry.place, word=entry.word, reason=reason, detail=detail)
        )
    return choice


def _normalized(entry: Entry) -> Entry:
    """In NFC. A huge line is cut short here, before it is split or quoted in the report."""
    if len(entry.word) > _MAX_WORD_BYTES:
        return entry._replace(word=f"{entry.word[:80]}...", fault=_TOO_LONG)
    if unicodedata.is_normalized("NFC", entry.word):
        return entry
    return entry._replace(word=unicodedata.normalize("NFC", entry.word))


def _candidates(base: Base, entries: list[Entry]) -> list[_Candidate]:
    words = [entry.word for entry in entries]
    splits = _split_with_space_marks(base, words) if base.kind == "sentencepiece" else base.chunker.split(words)
    return list(map(_Candidate, entries, splits))


def _split_with_space_marks(base: Base, words: list[str]) -> list[list[bytes]]:
    """Each word gets a ▁, except in scripts without spaces, and is cut before any other ▁.

    Bases differ on whether a text's first word gets one, so the base's own is taken off first.
    """
    bare_words = [word[1:] if word.startswith((" ", "▁")) else word for word in words]
    splits = []
    for word, bare, chunks in zip(words, bare_words, base.chunker.split(bare_words), strict=True):
        if chunks:
            chunks[0] = chunks[0].removeprefix(SPACE_MARK)
            is_unspaced_script = bare[0].isalpha() and _SCRIPT_WITHOUT_SPACES.match(bare)
            if word != bare or not is_unspaced_script:
                chunks[0] = SPACE_MARK + chunks[0]
        splits.append([part for chunk in chunks for part in _BEFORE_SPACE_MARK.split(chunk) if part])
    return splits


def _forms_with_space(base: Base, candidates: list[_Candidate]) -> list[_Candidate]:
    """Each sound word with a space before it, if it has none and the base tells the two forms apart."""
    plain = [one for one in candidates if one.entry.fault is None and one.entry.word[:1].strip()]
    spaced = _candidates(base, [Entry(f" {entry.word}", entry.frequency, entry.place) for entry, _ in plain])
    return [form for form, original in zip(spaced, plain, strict=True) if form.chunks != original.chunks]


def _obstacles(base: Base, candidates: list[_Candidate]) -> list[str | None]:
    """For each word, the first reason why it cannot become a new token, or None."""
    reachable_tokens = _reachable_tokens(base, [chunks[0] for _, chunks in candidates if len(chunks) == 1])
    missing_bytes = set()
    if base.kind == "byte-level":
        missing_bytes = {byte for byte in range(256) if bytes([byte]) not in base.segmenter.ids}

    def obstacle(candidate: _Candidate, holds_added_token: bool) -> str | None:
        spelling = b"".join(candidate.chunks)
        if candidate.entry.fault:
            return candidate.entry.fault
        if not spelling:
            return "empty"
        if holds_added_token or (base.kind == "sentencepiece" and _BYTE_FALLBACK_TOKEN.search(spelling)):
            return "holds a special or added token"
        if len(candidate.chunks) > 1:
            return "split by the pre-tokenizer"
        if spelling in reachable_tokens:
            return "already a token"
        if len(spelling) > _MAX_WORD_BYTES:
            return _TOO_LONG
        if not missing_bytes.isdisjoint(spelling):
            return "holds a byte that the base lacks"
        return None

    words = [entry.word for entry, _ in candidates]
    return list(map(obstacle, candidates, base.chunker.holds_added_token(words)))


def _reachable_tokens(base: Base, chunks: list[bytes]) -> set[bytes]:
    """The chunks that the base gives one token. Being in its vocabulary is not enough: no merge may lead there."""
    known = [chunk for chunk in chunks if chunk in base.segmenter.ids]
    segmented = base.segmenter.sub_tokens(known)
    return {chunk for chunk, sub_tokens in zip(known, segmented, strict=True) if sub_tokens == (chunk,)}


def _show_cuts(chunks: list[bytes]) -> str | None:
    if len(chunks) < 2:
        return None
    return " | ".join(chunk.decode(errors="replace") for chunk in chunks)
