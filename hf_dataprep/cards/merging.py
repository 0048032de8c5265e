"""Putting our card into a repository whose README may hold other people's text and metadata."""

import re
from typing import Any

from huggingface_hub import RepoCard

from hf_dataprep.cards.render import PLACEHOLDER
from hf_dataprep.errors import DataprepError

_OURS = re.compile(r"<!-- hf-dataprep: start.*?<!-- hf-dataprep: end -->", re.DOTALL)


def _parse(content: str, where: str) -> RepoCard:
    try:
        return RepoCard(content if content.startswith("---") else f"---\n{{}}\n---\n{content}")
    except Exception as error:  # YAML errors, and ValueError for metadata that is no mapping
        raise DataprepError(f"The metadata of {where} is invalid: {str(error).splitlines()[0]}. Correct it.") from None


def _other_configs(entries: Any) -> list[Any]:
    listed = entries if isinstance(entries, list) else []
    return [entry for entry in listed if isinstance(entry, dict) and entry.get("config_name", "default") != "default"]


def card_for_hub(ours: str, theirs: str | None, repo_id: str, license: str | None, tags: list[str]) -> str:
    """Our section takes the place of our earlier one, or follows their text."""
    card = _parse(ours.replace(f'"{PLACEHOLDER}"', f'"{repo_id}"'), "the folder's README.md")
    old = _parse(theirs or "", f"{repo_id}'s README.md")
    new_data, old_data = card.data.to_dict(), old.data.to_dict()
    old_tags = old_data.get("tags") or []
    data = old_data | new_data | ({"license": license} if license else {})
    data["tags"] = list(
        dict.fromkeys([*(old_tags if isinstance(old_tags, list) else [old_tags]), *data.get("tags", ()), *tags])
    )
    data["task_categories"] = old_data.get("task_categories") or data.get("task_categories")
    if "configs" in new_data:
        data["configs"] = new_data["configs"] + _other_configs(old_data.get("configs"))
        data["dataset_info"] = _other_configs(old_data.get("dataset_info")) or None  # stale sizes would stop it loading
    text = card.text
    if old.text.strip():
        section = found[0] if (found := _OURS.search(card.text)) else ""
        text = (
            _OURS.sub(lambda _: section, old.text, 1)
            if _OURS.search(old.text)
            else f"{old.text.rstrip()}\n\n{section}\n"
        )
        for addition in map(str.strip, _OURS.split(card.text)):  # what the user wrote in the folder's own card
            text += "" if addition in text else f"\n{addition}\n"
    card.data, card.text = type(card.data)(**data), text
    return str(card)


def usage_of(card: str) -> str:
    """The first Python block of our section."""
    section = _OURS.search(card)
    block = re.search(r"```python\n(.*?)```", section[0] if section else "", re.DOTALL)
    return block[1].rstrip() if block else ""
