"""The token ids that a config names, such as `eos_token_id`. Pruning must keep them, and renumber them."""

import re
from collections.abc import Iterator, Mapping

from hf_dataprep.errors import DataprepError

IdMap = Mapping[int, int]  # from each kept token's old id to its new one
Settings = Mapping[str, object]  # of a config, some of which name token ids, as `eos_token_id` does

_NAMES_IDS = re.compile(
    r"token_(ids?|index|idx)$|^(bos|eos|pad|unk|mask|padding)_(id|index|idx)$"
    r"|^(bad_words_ids|force_words_ids|sequence_bias)$"
)
_NAMES_BANNED_IDS = re.compile(r"suppress_tokens$")  # a token that is gone needs no ban


def needed_ids(settings: Settings) -> set[int]:
    """The ids that must stay for these settings to keep their meaning."""
    return {token_id for name, value in settings.items() if _NAMES_IDS.search(name) for token_id in _ids_in(value)}


def renumbered_settings(settings: Settings, id_map: IdMap, old_size: int) -> dict[str, object]:
    """New values for the settings that name ids. A number outside `range(old_size)` named no token, and stays."""
    changes: dict[str, object] = {}
    for name, value in settings.items():
        if _NAMES_BANNED_IDS.search(name) and isinstance(value, list | tuple):
            changes[name] = [id_map[old_id] for old_id in value if old_id in id_map]
        elif _NAMES_IDS.search(name):
            for old_id in _ids_in(value):
                if 0 <= old_id < old_size and old_id not in id_map:
                    raise DataprepError(
                        f"The config's {name} is {old_id}, which the pruned tokenizer lacks. Prune again with that id "
                        "in `keep_ids`, or unset it if it is no token of the base."
                    )
            changes[name] = _renumbered(value, id_map)
        elif name == "forced_decoder_ids" and value:
            raise DataprepError("The config has forced_decoder_ids, which cannot be renumbered. Unset it.")
    return {name: value for name, value in changes.items() if value != settings[name]}


def _ids_in(value: object) -> Iterator[int]:
    if type(value) is int:
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _ids_in(item)
    elif isinstance(value, dict):  # `sequence_bias`, by tuples of ids
        yield from _ids_in(list(value.items()))


def _renumbered(value: object, id_map: IdMap) -> object:
    if type(value) is int:
        return id_map.get(value, value)
    if isinstance(value, list | tuple):
        return type(value)(_renumbered(item, id_map) for item in value)
    if isinstance(value, dict):
        return {_renumbered(key, id_map): _renumbered(item, id_map) for key, item in value.items()}
    return value
