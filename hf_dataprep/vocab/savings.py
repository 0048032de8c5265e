"""What an extension saves on a text, what it changes in one that it should leave alone, and whether it is worth it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.wording import counted
from hf_dataprep.tokenizer.chunk_table import Counts
from hf_dataprep.vocab.chunking import CountedText
from hf_dataprep.vocab.segmenting import Extension, Segmented, Segmenter

# Persian is often typed with Arabic yeh and kaf, so that one word has two spellings and may get two tokens.
# Each letter has two bytes, so folding moves no bound.
_PERSIAN_FORMS = {
    "\N{ARABIC LETTER YEH}".encode(): "\N{ARABIC LETTER FARSI YEH}".encode(),
    "\N{ARABIC LETTER KAF}".encode(): "\N{ARABIC LETTER KEHEH}".encode(),
}

_CURVE_STEPS = 40
_EXAMPLES = 10

_WORTHWHILE_SAVING = 0.1  # a rule of thumb: below it, retraining the model is unlikely to pay
_MOST_OF_THE_SAVING = 0.9
_MANY_ARABIC_FORMS = 0.02  # as a share of the new tokens


class CurvePoint(TypedDict):
    new_tokens: int
    tokens: int  # in the text, with only that many of the new tokens


class UnusedToken(TypedDict):
    id: int
    token: str


class Savings(TypedDict):
    """The report's `savings`."""

    text: str
    tokens_before: int
    tokens_after: int
    share_saved: float
    curve: list[CurvePoint]
    unused_tokens: list[UnusedToken]


class Changes(TypedDict):
    """The report's `control`."""

    text: str
    tokens_before: int
    tokens_after: int
    tokens_changed: int
    share_changed: float
    examples: list[str]


@dataclass
class Comparison:
    """A base's segmenter without and with an extension."""

    old: Segmenter
    new: Segmenter
    extension: Extension

    def savings(self, name: str, text: CountedText) -> Savings:
        before, after = self._segment(text)
        tokens_before = _count_tokens(text, before)
        tokens_after = _count_tokens(text, after)
        uses_before = before.uses(text.chunks.weights, self.extension.end_id)
        uses_after = after.uses(text.chunks.weights, self.extension.end_id)

        tokens_with_first = tokens_before - np.cumsum([0, *self._saved_by_each_token(uses_after - uses_before)])
        tokens_with_first[-1] = tokens_after
        steps = np.unique(np.linspace(0, len(self.extension.tokens), _CURVE_STEPS + 1).round().astype(int))

        start_id = self.extension.start_id
        unused = np.flatnonzero(uses_after[start_id:] == 0).tolist()
        return Savings(
            text=name,
            tokens_before=tokens_before,
            tokens_after=tokens_after,
            share_saved=1 - tokens_after / tokens_before if tokens_before else 0.0,
            curve=[CurvePoint(new_tokens=step, tokens=int(tokens_with_first[step])) for step in steps.tolist()],
            unused_tokens=[UnusedToken(id=start_id + at, token=_readable(self.extension.tokens[at])) for at in unused],
        )

    def changes(self, name: str, text: CountedText) -> Changes:
        """A token counts as changed if any token of its chunk is."""
        data, bounds, weights = text.chunks
        before, after = self._segment(text)
        new_ids_so_far = np.append(0, np.cumsum(after.ids >= self.extension.start_id))
        holds_new_id = np.diff(new_ids_so_far[after.bounds]) > 0
        changed = np.flatnonzero(holds_new_id | (before.lengths != after.lengths))

        tokens_before = _count_tokens(text, before)
        tokens_changed = int(before.lengths[changed] @ weights[changed])
        commonest = changed[np.argsort(-weights[changed], kind="stable")[:_EXAMPLES]]
        return Changes(
            text=name,
            tokens_before=tokens_before,
            tokens_after=_count_tokens(text, after),
            tokens_changed=tokens_changed,
            share_changed=tokens_changed / max(tokens_before, 1),
            examples=[_readable(data[bounds[chunk] : bounds[chunk + 1]].tobytes()) for chunk in commonest],
        )

    def _segment(self, text: CountedText) -> tuple[Segmented, Segmented]:
        data, bounds, _ = text.chunks
        return self.old.segment(data, bounds), self.new.segment(data, bounds)

    def _saved_by_each_token(self, gained_uses: NDArray[np.int64]) -> list[int]:
        """What each new token saves on top of those before it, from how many more uses each id has than before.

        No text is segmented again. The merges are undone instead, last first: each use of a merge's token becomes a
        use of its two parts, and that is one more token in the text.
        """
        extension = self.extension
        ids = self.new.ids
        uses = gained_uses.tolist()
        saved = [0] * len(extension.tokens)
        remaining = len(extension.tokens)  # the new tokens that are not undone yet
        for left, right in reversed(extension.merges):
            token_id = ids[left + right]
            count = uses[token_id]
            if count > 0:
                uses[ids[left]] += count
                uses[ids[right]] += count
                if remaining > 0:  # a merge that spells an old token counts towards the new token before it
                    saved[remaining - 1] += count
            if token_id >= extension.start_id:
                remaining -= 1
        # The tokens that no merge made are characters. Each takes the place of one fallback token for each byte.
        for at, character in enumerate(extension.tokens[:remaining]):
            saved[at] += uses[extension.start_id + at] * (len(character) - 1)
        return saved


def _count_tokens(text: CountedText, segmented: Segmented) -> int:
    return int(segmented.lengths @ text.chunks.weights) + text.added_tokens


def _readable(token: bytes) -> str:
    return token.decode(errors="backslashreplace")


class Enough(TypedDict):
    """The first point of the curve that has most of the saving."""

    new_tokens: int
    share_of_saving: float


class Advice(TypedDict):
    """The report's `advice`."""

    is_worthwhile: bool | None  # None if no running text was measured
    enough: Enough | None
    tokens_with_arabic_letters: int
    notes: list[str]


def advise(tokens: Sequence[bytes], savings: Savings, *, is_from_corpus: bool, is_held_out: bool) -> Advice:
    """`savings` are on held-out text, or else on the corpus or the word list that `tokens` were learned from."""
    notes = []
    is_worthwhile = savings["share_saved"] >= _WORTHWHILE_SAVING if is_from_corpus or is_held_out else None
    if is_worthwhile is False:
        notes.append(
            f"Extending is probably not worth it: it saves {savings['share_saved']:.1%} of the tokens of the "
            f"{savings['text']}, and a model is worse with new tokens until it is trained on them. Below "
            f"{_WORTHWHILE_SAVING:.0%}, keep the base tokenizer, unless you need these words as single tokens."
        )
    elif tokens and not is_held_out:
        notes.append(f"The saving is on the {savings['text']} itself. Give `held_out` to see what other text gains.")

    enough = _enough_tokens(savings)
    if enough and is_from_corpus and enough["new_tokens"] < len(tokens):
        notes.append(
            f"The first {enough['new_tokens']:,} of the {len(tokens):,} new tokens give "
            f"{enough['share_of_saving']:.0%} of the saving: `new_tokens={enough['new_tokens']}` learns just those."
        )

    arabic = _count_holding(_PERSIAN_FORMS.keys(), tokens)
    is_mostly_persian = _count_holding(_PERSIAN_FORMS.values(), tokens) > arabic
    if is_from_corpus and is_mostly_persian and arabic >= _MANY_ARABIC_FORMS * len(tokens):
        notes.append(
            f"{counted(arabic, 'new token holds', 'new tokens hold')} an Arabic yeh or kaf. If the text is Persian, "
            "and you will write those as the Persian letters, `fold_arabic_letters=True` spends no tokens on them."
        )
    return Advice(is_worthwhile=is_worthwhile, enough=enough, tokens_with_arabic_letters=arabic, notes=notes)


def _enough_tokens(savings: Savings) -> Enough | None:
    whole_saving = savings["tokens_before"] - savings["tokens_after"]
    if whole_saving <= 0:
        return None
    points = (
        Enough(
            new_tokens=point["new_tokens"], share_of_saving=(savings["tokens_before"] - point["tokens"]) / whole_saving
        )
        for point in savings["curve"]
    )
    return next(point for point in points if point["share_of_saving"] >= _MOST_OF_THE_SAVING)


def _count_holding(letters: Collection[bytes], tokens: Sequence[bytes]) -> int:
    return sum(any(letter in token for letter in letters) for token in tokens)


def fold_arabic_letters(chunks: Counts) -> Counts:
    """The same chunks with the Persian letters. Some may then be equal."""
    content = chunks.data.tobytes()
    for arabic, persian in _PERSIAN_FORMS.items():
        content = content.replace(arabic, persian)
    return chunks._replace(data=np.frombuffer(bytearray(content), np.uint8))
