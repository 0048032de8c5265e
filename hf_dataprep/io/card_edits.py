"""A card, and how a new one takes over what people have written in the one that it replaces, in a folder or on the Hub.

Our text lies between two marks, and ends with a stamp: a comment with a checksum of each paragraph and metadata value
as we wrote it. Whatever differs from the stamp is somebody's edit.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import Any

import msgspec
import xxhash
import yaml

from hf_dataprep.errors import DataprepError, first_line

OUR_SECTION = re.compile(
    r"(?P<start><!-- hf-dataprep: start.*?-->\n?)(?P<body>.*?)<!-- hf-dataprep: end -->", re.DOTALL
)
_END_MARK = "<!-- hf-dataprep: end -->"
_STAMP = re.compile(r"<!-- hf-dataprep: as written (?P<json>.*?) -->\n?")
_PARAGRAPH = re.compile(r"(?:^```.*\n(?:.*\n)*?```.*\n|^.*\S.*\n)+", re.MULTILINE)  # code may hold blank lines

# Metadata that jobs write. The first three describe one artifact, so they never hold for the next.
_OF_ONE_ARTIFACT = ("base_model_relation", "pipeline_tag", "size_categories")
_OF_A_JOB = (*_OF_ONE_ARTIFACT, "base_model", "language", "library_name", "tags", "task_categories")


@dataclass(frozen=True)
class _Stamp:
    metadata: dict[str, str]
    default_config: str
    paragraphs: str  # with spaces between them
    whole: str = ""  # none once it is pushed, since `paragraphs` then counts the folder's edits as ours


@dataclass(frozen=True)
class Card:
    metadata: Mapping[str, Any]
    text: str

    @classmethod
    def parse(cls, content: str, label: str) -> "Card":
        from huggingface_hub.repocard import REGEX_YAML_BLOCK, RepoCard

        if not REGEX_YAML_BLOCK.search(content):  # the client would warn
            return cls({}, content)
        try:
            card = RepoCard(content)
        except (yaml.YAMLError, ValueError, TypeError) as error:  # the last two for what is no mapping of names
            raise DataprepError(f"The metadata of {label} is invalid: {first_line(error)}. Correct it.") from None
        return cls(card.data.to_dict(), card.text)

    @classmethod
    def just_written(cls, content: str) -> "Card":
        """A job's own card, with its stamp. The client's parser would cost every command 0.2 s to import."""
        header, _, text = content.removeprefix("---\n").partition("\n---\n")
        card = cls(yaml.safe_load(header), text)
        return card._with_stamp(replace(card._new_stamp(), whole=_checksum(str(card))))

    def __str__(self) -> str:
        stated = {key: value for key, value in self.metadata.items() if value is not None}
        return f"---\n{yaml.safe_dump(stated, sort_keys=False, allow_unicode=True)}---\n{self.text}"

    @property
    def configs(self) -> list[Mapping[str, Any]]:
        return [entry for entry in as_list(self.metadata.get("configs")) if isinstance(entry, dict)]

    def as_pushed(self) -> "Card":
        """Its text counts as ours from here on, so that only what is edited on the Hub stands out."""
        stamp = self._new_stamp()
        return self._with_stamp(replace(self._stamp or stamp, paragraphs=stamp.paragraphs, whole=""))

    @property
    def _stamp(self) -> _Stamp | None:
        return _stamp_in(self.text)

    @property
    def _paragraphs(self) -> list[str]:
        """Of our section."""
        section = OUR_SECTION.search(self.text)
        return _PARAGRAPH.findall(_STAMP.sub("", section["body"]) + "\n") if section else []

    @property
    def _default_config(self) -> list[Mapping[str, Any]]:
        return [config for config in self.configs if config.get("config_name", "default") == "default"]

    def _new_stamp(self) -> _Stamp:
        metadata = {key: _checksum(value) for key, value in self.metadata.items() if key in _OF_A_JOB}
        return _Stamp(metadata, _checksum(self._default_config), " ".join(map(_checksum, self._paragraphs)))

    def _with_stamp(self, stamp: _Stamp) -> "Card":
        line = f"<!-- hf-dataprep: as written {msgspec.json.encode(stamp).decode()} -->\n"
        return replace(self, text=_STAMP.sub("", self.text).replace(_END_MARK, line + _END_MARK, 1))

    def _edited_metadata(self) -> dict[str, Any]:
        """A key that was removed has the value None."""
        written = self._stamp.metadata if self._stamp else {}
        values = {key: self.metadata.get(key) for key in (*self.metadata, *written) if key != "configs"}
        return {key: value for key, value in values.items() if _checksum(value) != written.get(key)}


def is_unedited(content: str) -> bool:
    stamp = _stamp_in(content)
    return stamp is not None and stamp.whole == _checksum(_STAMP.sub("", content))


@dataclass
class Merge:
    """`new`, with the edits that were made to `old`."""

    new: Card
    old: Card
    clashes: list[str] = field(default_factory=list, init=False)  # a sentence for each edit that `new` contradicts
    card: Card = field(init=False)

    def __post_init__(self) -> None:
        self.card = Card(self._metadata(), self._text())

    @property
    def has_every_edit(self) -> bool:
        """Without a stamp there is no telling. The default config must be ours, as it names the new files."""
        stamp = self.old._stamp
        return stamp is not None and bool(stamp.whole) and stamp.default_config == _checksum(self.old._default_config)

    @property
    def replaces_unstamped_text(self) -> bool:
        return self.old._stamp is None and bool(self.old._paragraphs)

    def _metadata(self) -> dict[str, Any]:
        new, old = self.new, self.old
        metadata = dict(new.metadata)
        stated_by_hand = new._edited_metadata()
        for key, value in old._edited_metadata().items():
            ours = new.metadata.get(key)
            is_as_before = old._stamp is not None and old._stamp.metadata.get(key) == _checksum(ours)
            if value == ours or (key in _OF_ONE_ARTIFACT and self.replaces_unstamped_text):
                continue
            if is_as_before or ours is None:
                metadata[key] = value
            elif key == "tags":
                metadata[key] = [*as_list(value), *(tag for tag in as_list(ours) if tag not in as_list(value))]
            elif key == "task_categories" and key not in stated_by_hand:  # ours is only a guess
                metadata[key] = value
            elif key in stated_by_hand or old._stamp is None:
                self.clashes.append(f"{key} was {value}, and becomes {ours}.")
            else:
                metadata[key] = value
                self.clashes.append(f"{key} stays as it was edited, though for this result it would be {ours}.")

        names = [config.get("config_name") for config in new.configs]
        others = [one for one in old.configs if one not in old._default_config and one.get("config_name") not in names]
        return metadata | {"configs": [*new.configs, *others] or None}

    def _text(self) -> str:
        """Our section takes the place of our earlier one, or else follows their text."""
        ours, theirs = self.new.text, self.old.text
        if not theirs.strip():
            return ours
        section = OUR_SECTION.search(ours)
        around = [ours[: section.start()], ours[section.end() :]] if section else [ours]
        merged_section = self._section(section) if section else ""
        if earlier := OUR_SECTION.search(theirs):
            text = theirs[: earlier.start()] + merged_section + theirs[earlier.end() :]
        else:
            text = f"{theirs.rstrip()}\n\n{merged_section}\n"
        for addition in map(str.strip, around):
            if addition not in text:
                text += f"\n{addition}\n"
        return text

    def _section(self, section: re.Match[str]) -> str:
        if self.old._stamp is None:
            return section[0]
        paragraphs = self._merged_paragraphs(self.old._stamp.paragraphs.split())
        if paragraphs == self.new._paragraphs:
            return section[0]
        stamp = _STAMP.search(section[0])
        return section["start"] + "\n".join(paragraphs) + (stamp[0] if stamp else "") + _END_MARK

    def _merged_paragraphs(self, written: list[str]) -> list[str]:
        """A three-way merge. Where both sides changed a paragraph both stay, so the new figures are never missing."""
        edited = self.old._paragraphs
        checksums = list(map(_checksum, edited))
        successors, added_before = _changes(written, self.new._paragraphs, edited)
        merged: list[str] = []
        for change, start, end, edited_start, edited_end in _differences(written, checksums):
            for index in range(start, end):
                merged += added_before[index]
                if change == "equal":
                    merged += successors[index]
                elif change == "replace" and written[index] not in checksums:
                    changed = [one for one in successors[index] if _checksum(one) != written[index]]
                    merged += changed
                    for paragraph in changed:
                        opening = paragraph.partition("\n")[0][:60]
                        self.clashes.append(f"{opening!r} was both edited and renewed, so it is there twice. Keep one.")
            if change != "equal":
                for paragraph in edited[edited_start:edited_end]:
                    was_moved = _checksum(paragraph) in written
                    merged += successors[written.index(_checksum(paragraph))] if was_moved else [paragraph]
        return merged + added_before[len(written)]


def _changes(
    written: list[str], new: Sequence[str], edited: Sequence[str]
) -> tuple[dict[int, list[str]], dict[int, list[str]]]:
    """For each paragraph that we wrote before: the one, if any, that takes its place, and those that come before it."""
    successors: dict[int, list[str]] = defaultdict(list)
    added_before: dict[int, list[str]] = defaultdict(list)
    for change, start, end, new_start, new_end in _differences(written, list(map(_checksum, new))):
        for index, paragraph in enumerate(new[new_start:new_end], start):
            if change != "equal" and paragraph in edited and _checksum(paragraph) not in written:
                continue  # both sides made this edit
            if index < end:
                successors[index].append(paragraph)
            else:
                added_before[end].append(paragraph)
    return successors, added_before


def _differences(first: list[str], second: list[str]) -> Sequence[tuple[str, int, int, int, int]]:
    return SequenceMatcher(None, first, second, autojunk=False).get_opcodes()


def _stamp_in(text: str) -> _Stamp | None:
    line = _STAMP.search(text)
    try:
        return msgspec.json.decode(line["json"], type=_Stamp) if line else None
    except msgspec.DecodeError:
        return None


def _checksum(value: object) -> str:
    return xxhash.xxh32_hexdigest(json.dumps(value, default=str, skipkeys=True).encode())


def as_list(value: object) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []
