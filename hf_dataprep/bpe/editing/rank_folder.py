"""The files for tiktoken that are saved beside a tokenizer whose base was ranks."""

from pathlib import Path
from typing import NamedTuple

from hf_dataprep.bpe.editing.bases import RankBase
from hf_dataprep.bpe.editing.extension import Extension
from hf_dataprep.bpe.formats.ranks import format_ranks, read_ranks
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.json_files import read_json, write_json

NEW_RANKS = "new.tiktoken"
ALL_RANKS = "extended.tiktoken"
RANK_SETTINGS = "tiktoken_config.json"
FORMAT_VERSION = 1


class RankFolder(NamedTuple):
    ranks: dict[bytes, int]
    pattern: str
    special_tokens: dict[str, int]


def write_rank_folder(folder: Path, base: RankBase, extension: Extension) -> None:
    (folder / NEW_RANKS).write_bytes(format_ranks(extension.ids))
    (folder / ALL_RANKS).write_bytes(format_ranks(base.extended_ranks(extension)))
    settings = {"format_version": FORMAT_VERSION, "pattern": base.pattern, "special_tokens": base.added}
    write_json(folder / RANK_SETTINGS, settings)


def read_rank_folder(folder: Path) -> RankFolder:
    file = folder / RANK_SETTINGS
    settings = read_json(file)
    version = settings.get("format_version")
    if version != FORMAT_VERSION:
        raise DataprepError(f"{file} has format {version}; we read {FORMAT_VERSION}. Upgrade hf_dataprep.")
    pattern = settings.get("pattern")
    special_tokens = settings.get("special_tokens")
    if not isinstance(pattern, str) or not isinstance(special_tokens, dict):
        raise DataprepError(f"{file} is damaged: it lacks its pattern or special tokens. Fetch or write it again.")
    return RankFolder(read_ranks(folder / ALL_RANKS), pattern, special_tokens)
