"""Puts our card into a repository whose README may hold other people's text and metadata."""

import re
from collections.abc import Mapping, Sequence

import yaml
from huggingface_hub import CardData, RepoCard

from hf_dataprep.cards.render import PLACEHOLDER
from hf_dataprep.errors import DataprepError

_OUR_SECTION = re.compile(r"<!-- hf-dataprep: start.*?<!-- hf-dataprep: end -->", re.DOTALL)
_PYTHON_BLOCK = re.compile(r"```python\n(?P<code>.*?)```", re.DOTALL)


def card_for_hub(ours: str, theirs: str | None, repo_id: str, license: str | None, tags: Sequence[str]) -> str:
    """Merge the folder's README with the repository's, if that has one."""
    card = _parse(ours.replace(f'"{PLACEHOLDER}"', f'"{repo_id}"'), "the folder's README.md")
    remote_card = _parse(theirs or "", f"{repo_id}'s README.md")
    metadata = _merge_metadata(card.data.to_dict(), remote_card.data.to_dict(), license, tags)
    card.data = CardData(**metadata)  # type: ignore[arg-type]
    card.text = _merge_text(card.text, remote_card.text)
    return str(card)


def usage_of(card: str) -> str:
    """The first Python block of our section."""
    block = _PYTHON_BLOCK.search(_our_section(card))
    return block["code"].rstrip() if block else ""


def _parse(content: str, label: str) -> RepoCard:
    if not content.startswith("---"):
        content = "---\n{}\n---\n" + content  # empty metadata, or the client would warn
    try:
        return RepoCard(content)
    except (yaml.YAMLError, ValueError, TypeError) as error:  # the last two for metadata that is no mapping of names
        cause = str(error).splitlines()[0]
        raise DataprepError(f"The metadata of {label} is invalid: {cause}. Correct it.") from None


def _merge_metadata(
    ours: Mapping[str, object], theirs: Mapping[str, object], license: str | None, more_tags: Sequence[str]
) -> dict[str, object]:
    """Ours wins, but their tags, task categories and other configs stay. A key whose value is None is not written."""
    merged = {**theirs, **ours}
    if license:
        merged["license"] = license

    tags = [*_as_list(theirs.get("tags")), *_as_list(ours.get("tags")), *more_tags]
    merged["tags"] = list(dict.fromkeys(tags))
    merged["task_categories"] = theirs.get("task_categories") or ours.get("task_categories")

    if "configs" in ours:
        merged["configs"] = _as_list(ours["configs"]) + _other_configs(theirs.get("configs"))
        # The default config's sizes are stale now, and would stop the dataset from loading.
        merged["dataset_info"] = _other_configs(theirs.get("dataset_info")) or None
    return merged


def _as_list(value: object) -> list[object]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _other_configs(entries: object) -> list[object]:
    """The entries about any config but the default one, which is ours."""
    if not isinstance(entries, list):
        return []
    return [entry for entry in entries if isinstance(entry, dict) and entry.get("config_name", "default") != "default"]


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
