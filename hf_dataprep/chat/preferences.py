"""Whether a row's label marks a bad answer, as in KTO's data, or only names a class.

`kto_tag`, a column that the user names, and a `label` that is true or false are preferences. A `label` of 0 may be
either, and only the rest of its column can tell: beside a 2 it is a class, and among just 0 and 1 the user must say.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, TypeVar

from hf_dataprep.chat.choices import AUTO
from hf_dataprep.chat.messages import Fields, Unusable
from hf_dataprep.errors import DataprepError

_BAD = frozenset(["false", "0", "0.0", "bad", "rejected"])
_GOOD = frozenset(["true", "1", "1.0", "good", "chosen", "accepted"])
_HOW_TO_ANSWER = 'If it marks bad answers, set `label_column="label"`. If it is a class, set `label_column=""`.'

LabelHint = Literal["bad or a class", "a class"]  # what one row says of its `label` column
InputHints = list[tuple[int, LabelHint]]  # each with the number of its input
_Batch = TypeVar("_Batch")


def check_label(row: Fields, label_column: str | None) -> None:
    """Leave out a row that is marked as a bad answer for certain."""
    if not label_column:
        return
    columns = ("label", "kto_tag") if label_column in (AUTO, "label") else (label_column,)
    for column in columns:
        bad_values = {"false"} if label_column == AUTO and column == "label" else _BAD
        if _spelling(row.get(column)) in bad_values:
            fix = 'If that column does not mark bad answers, set `label_column=""`.'
            raise Unusable("labelled as bad", f"Its {column} is {row[column]!r}. {fix}", is_expected=True)


def preference_column(row: Fields, label_column: str | None) -> str | None:
    """The column that says whether the row's answer is good, if one does so for certain."""
    if not label_column:
        return None
    for column in ("kto_tag", "label") if label_column in (AUTO, "label") else (label_column,):
        values = {"true", "false"} if label_column == AUTO and column == "label" else _BAD | _GOOD
        if _spelling(row.get(column)) in values:
            return column
    return None


def is_labelled_bad(row: Fields, label_column: str | None) -> bool:
    try:
        check_label(row, label_column)
    except Unusable:
        return True
    return False


def label_hints(rows: Iterable[Fields], label_column: str | None) -> set[LabelHint]:
    """Where a row has a `kto_tag`, that is its preference, so its `label` is not."""
    if label_column != AUTO:
        return set()
    labels = {_spelling(row["label"]) for row in rows if "label" in row and row.get("kto_tag") is None}
    labels -= {"", "false", *_GOOD}
    return {"bad or a class" if label in _BAD else "a class" for label in labels}


def once_labels_are_clear(
    batches: Iterable[_Batch],
    hints_of: Callable[[_Batch], InputHints],
    input_labels: Sequence[str],
    most_held: int | None = None,
) -> Iterator[_Batch]:
    """The same batches, each held back until its rows are known not to be bad answers. Else the user is asked.

    Each input is judged alone, since one file of a mix may hold preferences and the next one classes.
    """
    with_classes: set[int] = set()
    in_doubt: set[int] = set()
    held: list[_Batch] = []
    for batch in batches:
        hints = hints_of(batch)
        with_classes.update(number for number, hint in hints if hint == "a class")
        in_doubt = in_doubt.union(number for number, _ in hints) - with_classes
        held.append(batch)
        if not in_doubt:
            yield from held
            held.clear()
        elif most_held is not None and len(held) > most_held:
            break
    if in_doubt:
        question = "its label column has only 0 and 1, or good and bad, which may be a preference or a class."
        raise DataprepError(f"{input_labels[min(in_doubt)]}: {question} {_HOW_TO_ANSWER}")


def check_labels_of_lone_batch(hints: set[LabelHint]) -> None:
    """For `.map`. What else is in a batch is chance, so it may not decide what a 0 means."""
    if "bad or a class" in hints:
        question = "A row's label is 0 or bad, and one batch cannot show whether that is a preference or a class."
        raise DataprepError(f"{question} {_HOW_TO_ANSWER}")


def _spelling(label: object) -> str:
    return "" if label is None else str(label).strip().lower()
