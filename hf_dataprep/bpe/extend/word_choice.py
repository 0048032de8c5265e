"""Which listed words can become one token, and why each of the others cannot."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from unicodedata import is_normalized, normalize

import regex

from hf_dataprep.bpe.editing.bases import Base
from hf_dataprep.bpe.editing.chunking import MARK
from hf_dataprep.bpe.extend.word_files import Entry, WordList

MAX_WORD_BYTES = 1024
_TOO_LONG = f"over {MAX_WORD_BYTES} bytes"
_UNSPACED = regex.compile(
    r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
_BYTE_PIECE = re.compile(rb"<0x[0-9A-Fa-f+]{2}>")
_SINGLE_BYTES = [bytes([byte]) for byte in range(256)]


@dataclass
class Choice:
    """Accepted words, each under the chunk that the base makes of it."""

    rows: int
    frequencies: dict[bytes, int] = field(default_factory=dict)
    texts: dict[bytes, str] = field(default_factory=dict)
    left_out: list[dict[str, Any]] = field(default_factory=list)

    @property
    def reasons(self) -> Counter[str]:
        return Counter(row["reason"] for row in self.left_out)


def _prepared(entry: Entry) -> Entry:
    """In NFC. A huge line is cut here, before it is split or quoted in the report."""
    if len(entry.word) > MAX_WORD_BYTES:
        return entry._replace(word=f"{entry.word[:80]}...", fault=_TOO_LONG)
    return entry if is_normalized("NFC", entry.word) else entry._replace(word=normalize("NFC", entry.word))


def choose_words(base: Base, listed: WordList, leading_space: bool) -> Choice:
    entries = list(map(_prepared, listed.entries))
    splits = _split(base, [entry.word for entry in entries])
    if leading_space:
        spaced = _split(base, [f" {entry.word}" for entry in entries])
        for (word, count, place, fault), own, other in zip(entries[:], splits[:], spaced, strict=True):
            if word[:1].strip() and fault is None and other != own:
                entries.append(Entry(f" {word}", count, place))
                splits.append(other)
    ids, choice = base.segmenter.ids, Choice(len(entries))
    known = [chunks[0] for chunks in splits if len(chunks) == 1 and chunks[0] in ids]
    # Being in the vocabulary is not enough: some tokens are out of reach of the base's merges.
    tokens = {chunk for chunk, pieces in zip(known, base.segmenter.pieces(known), strict=True) if pieces == (chunk,)}
    missing = {single[0] for single in _SINGLE_BYTES if base.kind == "byte-level" and single not in ids}
    is_added = base.chunker.holds_added_token([entry.word for entry in entries])
    for index, ((word, count, place, fault), chunks) in enumerate(zip(entries, splits, strict=True)):
        chunk = b"".join(chunks)
        if fault:
            reason = fault
        elif not chunk:
            reason = "empty"
        elif is_added[index] or (base.kind == "sentencepiece" and _BYTE_PIECE.search(chunk)):
            reason = "holds a special or added token"
        elif len(chunks) > 1:
            reason = "split by the pre-tokenizer"
        elif chunk in tokens:
            reason = "already a token"
        elif len(chunk) > MAX_WORD_BYTES:
            reason = _TOO_LONG
        elif not missing.isdisjoint(chunk):
            reason = "holds a byte that the base lacks"
        elif chunk in choice.frequencies:
            reason = "repeat"
            choice.frequencies[chunk] += count
        else:
            choice.frequencies[chunk], choice.texts[chunk] = count, word
            continue
        row = {"index": index, "input": listed.name, "place": place, "word": word, "reason": reason}
        choice.left_out.append(row | {"detail": _detail(reason, chunks)})
    return choice


def _detail(reason: str, chunks: list[bytes]) -> str | None:
    if reason == "repeat":
        return "Its frequency was added to the first one's."
    return " | ".join(chunk.decode(errors="replace") for chunk in chunks) if len(chunks) > 1 else None


def _split(base: Base, words: list[str]) -> list[list[bytes]]:
    if base.kind != "sentencepiece":
        return base.chunker.split(words)
    # Bases differ on whether a text's first word gets a mark, so take the base's off and put our own on.
    bare = [word[1:] if word.startswith((" ", "▁")) else word for word in words]
    splits = []
    for word, text, chunks in zip(words, bare, base.chunker.split(bare), strict=True):
        if chunks:
            mark = MARK if word != text or not (text[0].isalpha() and _UNSPACED.match(text)) else b""
            chunks[0] = mark + chunks[0].removeprefix(MARK)
        splits.append([part for chunk in chunks for part in re.split(b"(?=%b)" % MARK, chunk) if part])
    return splits
