"""What a push changes in a folder's card: the place that its code loads from, the user's choices, and the configs."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from huggingface_hub import constants

from hf_dataprep.cards.render import PLACEHOLDER, split_entries
from hf_dataprep.hub.options import PushOptions
from hf_dataprep.io.storage.card_edits import OUR_SECTION, Card, as_list

_PYTHON_BLOCK = re.compile(r"```python\n(?P<code>.*?)```", re.DOTALL)
# In a snippet, where a call names the repository. It may do so through a variable.
_LOADING_CALL = re.compile(rf'(\(|model=)"{PLACEHOLDER}"|hf_hub_download\(location, name')
_NO_FILE = "a-push-is-unfinished"  # `load_dataset` fails with this name


def for_repository(content: str, repo_id: str, revision: str | None) -> Card:
    """A folder's card, whose snippets then load from the Hub."""
    if revision not in (None, constants.DEFAULT_REVISION):
        content = _LOADING_CALL.sub(lambda call: f"{call[0]}, revision={json.dumps(revision)}", content)
    return Card.parse(content.replace(f'"{PLACEHOLDER}"', f'"{repo_id}"'), "the folder's README.md").as_pushed()


def with_choices(card: Card, options: PushOptions) -> Card:
    tags = as_list(card.metadata.get("tags"))
    choices = {
        "license": options.license,
        "language": list(options.language or ()),
        "tags": [*tags, *(tag for tag in options.tags or () if tag not in tags)],
    }
    return replace(card, metadata={**card.metadata, **{key: value for key, value in choices.items() if value}})


def default_config(card: Card, splits: Sequence[str]) -> Mapping[str, Any]:
    """Of a folder's card, where it comes first. The files are those that we send, whatever the card says by now."""
    stated = card.configs[0] if card.configs else {}
    return {**stated, "config_name": "default", "data_files": split_entries(splits)}


def with_configs(card: Card, configs: Sequence[Mapping[str, Any]]) -> Card:
    by_name = {config.get("config_name"): config for config in configs}
    # The default config's sizes are stale now, and would stop the dataset from loading.
    sizes = [entry for entry in as_list(card.metadata.get("dataset_info")) if _is_of_another_config(entry)]
    return replace(card, metadata={**card.metadata, "configs": [*by_name.values()], "dataset_info": sizes or None})


def with_splits_withdrawn(card: Card, splits: Sequence[str]) -> Card:
    default, *others = card.configs
    entries = [entry | {"path": _NO_FILE} if entry["split"] in splits else entry for entry in default["data_files"]]
    return with_configs(card, [{**default, "data_files": entries}, *others])


def usage_of(card: Card) -> str:
    """The first Python block of our section."""
    section = OUR_SECTION.search(card.text)
    block = _PYTHON_BLOCK.search(section[0]) if section else None
    return block["code"].rstrip() if block else ""


def _is_of_another_config(entry: object) -> bool:
    return isinstance(entry, dict) and entry.get("config_name", "default") != "default"
