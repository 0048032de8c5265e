"""The mix file: how much to draw from each of several sources, by rows or by tokens.

dataset:                                                      tokens: 50M
  general: {data_paths: [a.jsonl], ratio: 0.5, num: 10000}    dataset:
  scarce: {data_paths: [b.jsonl], ratio: 3}                     persian: {data_paths: [fa], share: 0.8}
                                                                replay: {data_paths: [en], share: 0.2}
"""

import glob
import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast, get_args

from hf_dataprep.errors import DataprepError, check_choice, check_whole, suggest
from hf_dataprep.io.location import PathOrUrl
from hf_dataprep.io.small_files import label_of, read_yaml
from hf_dataprep.io.source import Source, as_source, shared_among
from hf_dataprep.packing.options import Kind

MAX_EPOCHS = 10_000

_TOP_KEYS = ("dataset", "tokens")
_ENTRY_KEYS = ("data_paths", "ratio", "num", "share", "kind", "text_column")
_COUNT = re.compile(r"(?P<number>[\d_,]*\.?\d+(e\d+)?)\s*(?P<unit>[kmbt]|thousand|million|billion|trillion)?")
_UNITS = {"k": 10**3, "th": 10**3, "m": 10**6, "mi": 10**6, "b": 10**9, "bi": 10**9, "t": 10**12, "tr": 10**12}


@dataclass(frozen=True)
class MixEntry:
    """By rows, each input gives `ratio` times its rows, but at most `num`. By tokens, together they give `share`."""

    name: str
    sources: tuple[Source, ...] = ()
    ratio: float = 1
    num: int | None = None
    share: float | None = None  # the shares of a mix add up to 1
    kind: Kind | None = None
    text_column: str | None = None

    def rows_from(self, num_rows: int) -> int:
        count = math.floor(round(num_rows * self.ratio, 6))  # 100 × 0.29 is just under 29 in floats
        return count if self.num is None else min(count, self.num)


@dataclass(frozen=True)
class Mix:
    entries: tuple[MixEntry, ...] = ()  # only those that draw anything
    tokens: int | None = None  # the budget of a mix by tokens
    leader: MixEntry | None = None  # or the entry that is used exactly once, to which the others are scaled

    @classmethod
    def with_replay(cls, share: float) -> "Mix":
        """Its entries have no sources, since the job is given those apart."""
        data = MixEntry("data", share=1 - share)
        return cls((data, MixEntry("replay", share=share)), leader=data)

    @property
    def is_by_tokens(self) -> bool:
        return any(entry.share is not None for entry in self.entries)

    @property
    def sources(self) -> list[Source]:
        return [source for entry in self.entries for source in entry.sources]


def read_mix(file: PathOrUrl | Source) -> Mix:
    """The reading options of a `Source` also hold for the files that it lists."""
    source = as_source(file)
    label = label_of(source)
    content = read_yaml(source)
    if not isinstance(content, dict) or not isinstance(content.get("dataset"), dict):
        raise DataprepError(f"{label} needs the key 'dataset', which maps names to data_paths and a share or a ratio.")
    for key in content:
        if key not in _TOP_KEYS:
            hint = suggest(str(key).lower(), _TOP_KEYS) or " A mix has only 'dataset', and its budget in 'tokens'."
            raise DataprepError(f"{label}: unknown key {key!r}.{hint}")

    entries = []
    for name, entry in content["dataset"].items():
        try:
            entries.append(_read_entry(str(name), entry, source))
        except DataprepError as error:
            raise DataprepError(f"{label}, entry {name!r}: {error}") from None
    listed = [one.location for entry in entries for one in entry.sources]
    entries = [replace(entry, sources=tuple(shared_among(one, listed) for one in entry.sources)) for entry in entries]
    entries = [entry for entry in entries if 0 not in (entry.ratio, entry.num, entry.share)]

    shares = [entry.share for entry in entries if entry.share is not None]
    if not shares:
        if content.get("tokens") is not None:
            raise DataprepError(f"{label}: tokens is divided by shares. Give each entry a share, or remove tokens.")
        return Mix(tuple(entries))
    if len(shares) < len(entries):
        lacking = next(entry.name for entry in entries if entry.share is None)
        raise DataprepError(f"{label}, entry {lacking!r}: it has no share, and others do. Give one to every entry.")
    if abs(sum(shares) - 1) > 0.011:  # three of 0.33 will do
        raise DataprepError(f"{label}: the shares add up to {sum(shares):g}. Make them add up to 1, or to 100%.")
    scaled = [replace(entry, share=share / sum(shares)) for entry, share in zip(entries, shares, strict=True)]
    return Mix(tuple(scaled), _read_budget(content.get("tokens"), label))


def _read_budget(given: object, label: str) -> int | None:
    if given is None:
        return None
    count = _COUNT.fullmatch(str(given).strip().lower())
    # 1,5M may be a decimal, and 1,500 is not.
    if count and re.fullmatch(r"[^,]*(,\d{3})*[^,\d]*|[^,]*", count["number"]):
        budget = float(re.sub("[_,]", "", count["number"])) * _UNITS.get((count["unit"] or "")[:2], 1)
        if 1 <= budget < 2**62:
            return round(budget)
    raise DataprepError(f"{label}: tokens must be a count, such as 50000000 or 50M; got {given!r:.80}.")


def _read_entry(name: str, entry: object, mix: Source) -> MixEntry:
    if not isinstance(entry, dict) or not entry.get("data_paths"):
        raise DataprepError("it needs data_paths, a list of files.")
    for key in entry:
        if key not in _ENTRY_KEYS:
            raise DataprepError(f"Unknown option {key!r}.{suggest(str(key), _ENTRY_KEYS)}")
    given = {key: value for key, value in entry.items() if value is not None}
    if "share" in given and not given.keys().isdisjoint(["ratio", "num"]):
        raise DataprepError("give it either a share of the tokens, or a ratio and a num of rows.")
    if "kind" in given:
        check_choice("kind", given["kind"], get_args(Kind))

    paths = given["data_paths"] if isinstance(given["data_paths"], list) else [given["data_paths"]]
    return MixEntry(
        name,
        sources=tuple(_locate(str(path), mix) for path in paths),
        ratio=_in_range("ratio", given.get("ratio", 1), MAX_EPOCHS),
        num=check_whole("num", _as_number(given["num"]), 0) if "num" in given else None,
        share=_in_range("share", given["share"], 1) if "share" in given else None,
        kind=cast(Kind | None, given.get("kind")),
        text_column=str(given["text_column"]) if "text_column" in given else None,
    )


def _in_range(name: str, value: object, most: int) -> float:
    number = _as_number(value)
    if not isinstance(number, int | float) or not 0 <= number <= most:
        raise DataprepError(f"{name} must be a number from 0 to {most:,}, or a percentage; got {value!r}.")
    return number


def _as_number(value: object) -> object:
    """Our YAML reader leaves `0.50`, `10_000` and `80%` as text, since they could be names."""
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value)
        with suppress(ValueError):
            return float(value[:-1]) / 100 if value.endswith("%") else float(value)
    return value


def _locate(path: str, mix: Source) -> Source:
    """Look beside the mix file first. If nothing is there, the path means what it would anywhere else."""
    mix_folder = os.path.dirname(os.path.expanduser(mix.location))
    beside_mix = os.path.join(mix_folder, path)
    is_there = os.path.exists(beside_mix) or glob.glob(beside_mix)
    return replace(mix, location=beside_mix if is_there else path)
