"""Which files hold test or validation rows, told by their names. Names have slashes between their parts."""

import logging
import re
from collections.abc import Sequence

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.names import PROSE_FORMATS, extension_of, format_of, names_held_out_split, words_of_name
from hf_dataprep.io.sources.source import EVERY_SPLIT

logger = logging.getLogger(__name__)

_TRAIN_WORDS = {"train", "training"}
_FILLER_WORDS = {"set", "data", "dataset", "split", "part", "shard", "of"}


def of_split(names: Sequence[str], label: str, split: str | None, saved: Sequence[str] = ()) -> list[str]:
    """The files of `split`, or with None those to train on. `saved` are the splits of a saved `DatasetDict`."""
    if split == EVERY_SPLIT:
        return list(names)
    if split:
        return _named_split(names, label, split, saved)
    other_saved_splits = tuple(f"{name}/" for name in saved if name != "train" and "train" in saved)
    held_out = held_out_among(names) | {name for name in names if name.startswith(other_saved_splits)}
    if len(held_out) == len(names):  # then they are what the user named
        return list(names)
    if held_out:
        listed = ", ".join(sorted(held_out)[:5]) + (f" and {len(held_out) - 5:,} more" if len(held_out) > 5 else "")
        logger.warning("%s: not reading %s, named as held out from training. To read one, name it.", label, listed)
    return [name for name in names if name not in held_out]


def _named_split(names: Sequence[str], label: str, split: str, saved: Sequence[str]) -> list[str]:
    """As `train/a.csv`, `train.jsonl`, `data/train-00000.parquet` and `news_train.txt` are of the train split."""
    if split in saved:
        return [name for name in names if name.startswith(f"{split}/")]
    pattern = re.compile(rf"(^|[/._-]){re.escape(split)}([/._-]|\d)", re.IGNORECASE)
    chosen = [name for name in names if pattern.search(name)]
    if not chosen:
        raise DataprepError(f"{label} has no files of the split {split!r}. Check it, or leave it out.")
    return chosen


def held_out_among(names: Sequence[str]) -> set[str]:
    """Documents have titles, such as `blood-test-results.txt`, so there the split must be the last word.

    That does not hold beside a `train.txt`, which shows that the text files are a dataset.
    """
    is_dataset = any(_last_word(_stem(name)) in _TRAIN_WORDS for name in names if "train" in name.lower())
    held_out = set()
    for name in filter(names_held_out_split, names):
        folders = name.split("/")[:-1]
        # A folder such as `train_test_split` holds both.
        parts = [*(folder for folder in folders if _TRAIN_WORDS.isdisjoint(words_of_name(folder))), _stem(name)]
        if format_of(name) in PROSE_FORMATS and not is_dataset:
            parts = list(map(_last_word, parts))
        if any(map(names_held_out_split, parts)):
            held_out.add(name)
    return held_out


def _stem(name: str) -> str:
    base = name.rpartition("/")[2]
    extension = extension_of(base)
    return base[: base.lower().rindex(f".{extension}")] if extension else base


def _last_word(part: str) -> str:
    return next((word for word in reversed(words_of_name(part)) if word not in _FILLER_WORDS), "")
