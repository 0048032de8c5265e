"""Which rows are labelled as bad answers, and so are never picked. `chat/preferences.py` says what a label is."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.chat.choices import AUTO
from hf_dataprep.chat.preferences import InputHints, is_labelled_bad, label_hints, preference_column
from hf_dataprep.io.arrow import table_to_rows
from hf_dataprep.pipeline.row_kinds import CHAT_COLUMNS, chat_kind, filled_fields
from hf_dataprep.pipeline.stage import Batch, Segment


class Labels(NamedTuple):
    is_bad: NDArray[np.bool_]
    hints: InputHints


def read_labels(batch: Batch, label_column: str | None) -> Labels:
    """Only chats raise the question of what a 0 means. Beside a plain text, it is a class."""
    labels = Labels(np.zeros(len(batch), bool), [])
    for start, segment in batch.numbered_segments():
        if _may_have_preferences(segment, label_column):
            labels.is_bad[start : start + len(segment)] = [is_labelled_bad(row, label_column) for row in segment.rows]
            chats = (row for row in segment.rows if chat_kind(filled_fields(row)))
            labels.hints.extend((segment.input_number, hint) for hint in sorted(label_hints(chats, label_column)))
    return labels


def _may_have_preferences(segment: Segment, label_column: str | None) -> bool:
    """Many corpora of texts have a class in `label`. One row shows that, which spares parsing them all again."""
    if not label_column or not len(segment):
        return False
    if label_column in segment.columns or (label_column in (AUTO, "label") and "kto_tag" in segment.columns):
        return True
    if label_column != AUTO or "label" not in segment.columns:
        return False
    if any(name.lower() in CHAT_COLUMNS for name in segment.columns):
        return True
    [first] = table_to_rows(segment.take([0]))
    return first.get("label") in (None, "") or preference_column(first, AUTO) is not None
