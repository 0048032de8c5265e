"""What an extension's figures mean for the user: whether it is worth having, and how much of it."""

from collections.abc import Sequence
from typing import TypedDict

from hf_dataprep.bpe.extend.arabic_letters import holds_arabic_form, holds_persian_form
from hf_dataprep.bpe.extend.figures import Savings

_WORTHWHILE_SAVING = 0.1  # a rule of thumb: below it, retraining the model is unlikely to pay
_MOST_OF_THE_SAVING = 0.9
_MANY_ARABIC_FORMS = 0.02  # as a share of the new tokens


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

    arabic = sum(map(holds_arabic_form, tokens))
    is_mostly_persian = sum(map(holds_persian_form, tokens)) > arabic
    if is_from_corpus and is_mostly_persian and arabic >= _MANY_ARABIC_FORMS * len(tokens):
        notes.append(
            f"{arabic:,} new tokens hold an Arabic yeh or kaf. If the text is Persian, and you will write those as "
            "the Persian letters, `fold_arabic_letters=True` spends no tokens on them."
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
