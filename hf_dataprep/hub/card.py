"""Puts our card into a repository whose README may hold other people's text and metadata."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml
from huggingface_hub import CardData, RepoCard, constants

from hf_dataprep.cards.render import PLACEHOLDER, split_entries
from hf_dataprep.errors import DataprepError

_OUR_SECTION = re.compile(r"<!-- hf-dataprep: start.*?<!-- hf-dataprep: end -->", re.DOTALL)
_PYTHON_BLOCK = re.compile(r"```python\n(?P<code>.*?)```", re.DOTALL)
# In a snippet, where a call names the repository. It may do so through a variable.
_LOADING_CALL = re.compile(rf'(\(|model=)"{PLACEHOLDER}"|hf_hub_download\(location, name')
# These describe one artifact, so those of an earlier push do not hold for the next.
_OUR_KEYS = ("base_model_relation", "pipeline_tag", "size_categories")


@dataclass(frozen=True)
class Card:
    metadata: Mapping[str, Any]
    text: str

    @classmethod
    def parse(cls, content: str, label: str) -> "Card":
        if not content.startswith("---"):
            content = "---\n{}\n---\n" + content  # empty metadata, or the client would warn
        try:
            card = RepoCard(content)
        except (yaml.YAMLError, ValueError, TypeError) as error:  # the last two for what is no mapping of names
            cause = str(error).splitlines()[0]
            raise DataprepError(f"The metadata of {label} is invalid: {cause}. Correct it.") from None
        return cls(card.data.to_dict(), card.text)

    @classmethod
    def for_repository(cls, content: str, repo_id: str, revision: str | None) -> "Card":
        """A folder's card, whose snippets then load from the Hub."""
        if revision not in (None, constants.DEFAULT_REVISION):
            content = _LOADING_CALL.sub(lambda call: f"{call[0]}, revision={json.dumps(revision)}", content)
        return cls.parse(content.replace(f'"{PLACEHOLDER}"', f'"{repo_id}"'), "the folder's README.md")

    def __str__(self) -> str:
        header = CardData(**self.metadata).to_yaml(line_break="\n")
        return f"---\n{header}\n---\n{self.text}"

    @property
    def configs(self) -> list[Mapping[str, Any]]:
        return [entry for entry in _as_list(self.metadata.get("configs")) if isinstance(entry, dict)]

    def default_config(self, splits: Sequence[str]) -> Mapping[str, Any]:
        """Of a folder's card, where it comes first. The files are those that we send, whatever the card says by now."""
        stated = self.configs[0] if self.configs else {}
        return {**stated, "config_name": "default", "data_files": split_entries(splits)}

    def with_choices(self, license: str | None, languages: Sequence[str], tags: Sequence[str]) -> "Card":
        stated = {name: value for name, value in {"license": license, "language": list(languages)}.items() if value}
        metadata = {**self.metadata, **stated, "tags": [*_as_list(self.metadata.get("tags")), *tags]}
        return Card(metadata, self.text)

    def with_configs(self, configs: Sequence[Mapping[str, Any]]) -> "Card":
        by_name = {config.get("config_name"): config for config in configs}
        # The default config's sizes are stale now, and would stop the dataset from loading.
        sizes = [entry for entry in _as_list(self.metadata.get("dataset_info")) if _is_of_another_config(entry)]
        return replace(self, metadata={**self.metadata, "configs": [*by_name.values()], "dataset_info": sizes or None})

    def with_splits_in(self, folder: str, splits: Sequence[str]) -> "Card":
        default, *others = self.configs
        kept = [entry for entry in default["data_files"] if entry["split"] not in splits]
        return self.with_configs([{**default, "data_files": [*split_entries(splits, f"{folder}/"), *kept]}, *others])

    def merged_into(self, theirs: "Card") -> "Card":
        """Ours wins, but their tags and tasks stay. A key whose value is None is not written."""
        inherited = dict(theirs.metadata)
        if _OUR_SECTION.search(theirs.text):
            inherited = {key: value for key, value in inherited.items() if key not in _OUR_KEYS}
        metadata = {**inherited, **self.metadata}
        tags = [*_as_list(theirs.metadata.get("tags")), *_as_list(self.metadata.get("tags"))]
        metadata["tags"] = list(dict.fromkeys(tags))
        metadata["task_categories"] = theirs.metadata.get("task_categories") or self.metadata.get("task_categories")
        return Card(metadata, _merge_text(self.text, theirs.text))


def usage_of(text: str) -> str:
    """The first Python block of our section."""
    block = _PYTHON_BLOCK.search(_our_section(text))
    return block["code"].rstrip() if block else ""


def _as_list(value: object) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _is_of_another_config(entry: object) -> bool:
    return isinstance(entry, dict) and entry.get("config_name", "default") != "default"


def _merge_text(ours: str, theirs: str) -> str:
    """Our section takes the place of our earlier one, or else follows their text."""
    if not theirs.strip():
        return ours

    section = _our_section(ours)
    earlier = _OUR_SECTION.search(theirs)
    if earlier:
        text = theirs[: earlier.start()] + section + theirs[earlier.end() :]
    else:
        text = f"{theirs.rstrip()}\n\n{section}\n"

    # The user may have written around our section in the folder's own card.
    for addition in _OUR_SECTION.split(ours):
        if addition.strip() not in text:
            text += f"\n{addition.strip()}\n"
    return text


def _our_section(text: str) -> str:
    section = _OUR_SECTION.search(text)
    return section.group() if section else ""
