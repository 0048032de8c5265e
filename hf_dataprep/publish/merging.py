"""Putting our files into a repository that exists, so that all else that loaded there still does.

Beside a dataset's splits there may be other splits and configs. Beside a model, no weights may be lost or left stale.
"""

import glob
import logging
import posixpath
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.memory import MemoryFile

from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.formats.table import DOCUMENT_FORMATS, format_of
from hf_dataprep.io.guard import CARD_FILE, REPORT_FILE
from hf_dataprep.publish.contents import Contents

logger = logging.getLogger(__name__)

_DEFAULT_CONFIG = "default"

_Config = Mapping[str, Any]  # an entry of a card's `configs`
_FilesBySplit = dict[str, list[str]]

_OVERRIDING_FILE = ".huggingface.yaml"
_OLD_SIZES_FILE = "dataset_infos.json"  # its row counts would be wrong now, and `datasets` checks them
_ELSEWHERE = "Nothing was changed. Push to another repository."

_TOKENIZER_FILES = (
    "added_tokens.json",
    "special_tokens_map.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tekken.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
)
# What `save_pretrained` writes or has written, with its shards, variants and index.
_MODEL_WEIGHTS = re.compile(
    r"(model|pytorch_model|tf_model|flax_model)([.-][^/]+)?\.(safetensors|bin|h5|msgpack)(\.index(\.\w+)?\.json)?"
)
_ADAPTER = re.compile(r"adapter_config\.json|adapter_model\.(safetensors|bin)")
# Weights in any form and folder, such as an export for another runtime.
_ANY_WEIGHTS = re.compile(
    r".*\.(safetensors|bin|pt|pth|pte|ckpt|gguf|ggml|onnx|onnx_data|h5|keras|msgpack|ot|tflite|mlmodel|npz|nemo)"
)
_OF_A_TRAINER = re.compile(
    r"(last-checkpoint|checkpoint-\d+)/.*|(training_args|optimizer|scheduler|scaler|rng_state).*"
)


@dataclass(frozen=True)
class _Listing:
    """Which files `load_dataset` takes for each config and split, by the rules of `datasets` itself.

    The repository's names stand as empty files in memory, where it can search them.
    """

    root: str

    @classmethod
    @contextmanager
    def of(cls, names: Iterable[str]) -> Iterator["_Listing"]:
        filesystem = fsspec.filesystem("memory")
        root = f"/hf-dataprep-{uuid.uuid4().hex}"
        filesystem.mkdir(root)
        try:
            filesystem.store.update({f"{root}/{name}": MemoryFile(None, f"{root}/{name}", b"") for name in names})
            yield cls(root)
        finally:
            for path in [path for path in filesystem.store if path.startswith(f"{root}/")]:
                del filesystem.store[path]
            filesystem.rmdir(root)

    def files_of(self, config: _Config) -> _FilesBySplit:
        """A config without `data_files` is told by the files' names. Splits without files are left out."""
        from datasets.data_files import EmptyDatasetError, get_data_patterns, sanitize_patterns

        folder = posixpath.normpath(f"{self.root}/{config.get('data_dir') or ''}")
        if config.get("data_files") is not None:
            patterns = sanitize_patterns(config["data_files"])
        else:
            try:
                patterns = get_data_patterns(f"memory://{folder}")
            except EmptyDatasetError:
                return {}
        found = {
            str(split): [name for pattern in split_patterns for name in self._matches(str(pattern), folder)]
            for split, split_patterns in patterns.items()
        }
        if config.get("data_files") is None:  # then the patterns are wide, and also match notes and pictures
            found = {split: [name for name in names if _may_hold_rows(name)] for split, names in found.items()}
        return {split: names for split, names in found.items() if names}

    def _matches(self, pattern: str, folder: str) -> list[str]:
        from datasets.data_files import resolve_pattern

        if ":" in pattern or pattern.startswith(("/", "\\")):  # it is outside the repository, so we leave it alone
            return [pattern]
        try:
            urls = resolve_pattern(pattern.removeprefix("./"), f"memory://{folder}")
        except FileNotFoundError:
            return []
        return sorted(url.partition(f"{self.root}/")[2] for url in urls)


def _may_hold_rows(name: str) -> bool:
    return name not in (CARD_FILE, REPORT_FILE) and format_of(name) not in (None, *DOCUMENT_FORMATS)


def _config_name(config: _Config) -> str:
    return str(config.get("config_name", _DEFAULT_CONFIG))


@dataclass(frozen=True)
class RemoteDataset:
    repo_id: str
    names: Collection[str]
    configs: Sequence[_Config]  # those of its card
    pushed_before: Collection[str]  # by us
    read_schema: Callable[[str], pa.Schema]  # of a Parquet file

    def merge(self, contents: Contents, our_config: _Config) -> tuple[list[_Config], list[str]]:
        """Our splits replace those of the same names in the default config. It refuses what would break another.

        Returns the card's configs, with the default one first, and the files that are stale.
        """
        if _OVERRIDING_FILE in self.names:
            raise DataprepError(f"{self.repo_id} has a {_OVERRIDING_FILE}, which would overrule our card. {_ELSEWHERE}")
        others = [config for config in self.configs if _config_name(config) != _DEFAULT_CONFIG]
        with _Listing.of(self.names) as before:
            old_splits = self._files_of(before, self._default_config())
            other_files = [self._files_of(before, config) for config in others]
            taken_for_ours = {name for names in before.files_of(our_config).values() for name in names}

        replaced = taken_for_ours | {*self.pushed_before, _OLD_SIZES_FILE}
        stale_files = sorted(name for name in self.names if name in replaced and name not in contents.files)
        touched = {*stale_files, *contents.files}
        our_splits = [entry["split"] for entry in our_config["data_files"]]
        kept_splits = self._kept_splits(old_splits, our_splits, touched)
        self._check_kept_splits(kept_splits, pq.read_schema(contents.files[contents.data_files[0]]))

        with _Listing.of({*self.names, *contents.files}.difference(stale_files)) as after:
            for config, files in zip(others, other_files, strict=True):
                self._check_other_config(config, files, self._files_of(after, config), touched)
        if len(self.configs) == len(others) == 1:
            logger.warning(
                f"{self.repo_id}: our rows become the default. Load {_config_name(others[0])!r} by its name."
            )
        if dropped := sorted((self._default_config() or {}).keys() - {*our_config, "default"}):
            logger.warning(f"{self.repo_id}'s default config loses {', '.join(dropped)}, which was for the old rows.")

        kept = [{"split": split, "path": list(map(glob.escape, names))} for split, names in kept_splits.items()]
        return [{**our_config, "data_files": [*our_config["data_files"], *kept]}, *others], stale_files

    def _default_config(self) -> _Config | None:
        if not self.configs:
            return {}
        return next((config for config in self.configs if _config_name(config) == _DEFAULT_CONFIG), None)

    def _files_of(self, listing: _Listing, config: _Config | None) -> _FilesBySplit:
        try:
            return {} if config is None else listing.files_of(config)
        except (ValueError, TypeError) as error:
            raise DataprepError(
                f"The configs in {self.repo_id}'s README.md are invalid: {first_line(error)}. Correct them."
            ) from None

    def _kept_splits(self, old_splits: _FilesBySplit, our_splits: list[str], touched: set[str]) -> _FilesBySplit:
        kept = {}
        for split, names in old_splits.items():
            theirs = [name for name in names if name not in self.pushed_before and not name.startswith(".")]
            if split in our_splits:
                if unused := [name for name in theirs if name not in touched]:
                    logger.warning(f"{self.repo_id}: {unused[0]} stays, but is no longer part of the split {split!r}.")
            elif shared := touched.intersection(theirs):
                raise DataprepError(
                    f"{self.repo_id}'s split {split!r} needs {min(shared)}, which we would replace. {_ELSEWHERE}"
                )
            elif theirs:
                kept[split] = theirs
        return kept

    def _check_kept_splits(self, kept_splits: _FilesBySplit, our_schema: pa.Schema) -> None:
        """`datasets` reads every split of a config in the format and with the columns of the first."""
        for split, names in kept_splits.items():
            self._check_is_parquet(f"split {split!r}", names)
            try:
                columns = _columns(self.read_schema(names[0]))
            except pa.ArrowException:
                raise DataprepError(f"{self.repo_id}: {names[0]} is no Parquet file. {_ELSEWHERE}") from None
            if differing := columns.items() ^ _columns(our_schema).items():
                raise DataprepError(
                    f"{self.repo_id}'s split {split!r} differs from our rows in the column {min(differing)[0]!r}, so "
                    f"the two would not load together. {_ELSEWHERE}"
                )

    def _check_other_config(
        self, config: _Config, before: _FilesBySplit, after: _FilesBySplit, touched: set[str]
    ) -> None:
        label = f"config {_config_name(config)!r}"
        if config.get("default"):
            raise DataprepError(
                f"{self.repo_id}'s {label} is marked as the default, which our rows would be. Nothing was changed. "
                "Remove that mark from its README.md, or push to another repository."
            )
        names = [name for names in before.values() for name in names]
        if after != before or touched.intersection(names):
            raise DataprepError(f"Our files would change the rows of {self.repo_id}'s {label}. {_ELSEWHERE}")
        self._check_is_parquet(label, names)

    def _check_is_parquet(self, label: str, names: list[str]) -> None:
        for name in names:
            if not name.endswith(".parquet"):
                raise DataprepError(
                    f"{self.repo_id}'s {label} has {name}. Beside our Parquet files it would stop loading, since "
                    f"`datasets` reads a repository in one format. {_ELSEWHERE}"
                )


def _columns(schema: pa.Schema) -> dict[str, str]:
    """Each column's type, apart from the width of its offsets and the name of a list's items."""
    return {field.name: str(field.type).replace("large_", "").replace("<element:", "<item:") for field in schema}


def stale_model_files(
    repo_id: str,
    ours: Collection[str],
    theirs: Collection[str],
    pushed_before: Collection[str],
    holds: Callable[[list[str]], bool],
) -> list[str]:
    """What our last push listed, and the files of an older tokenizer or model, which would mix with ours.

    `holds` tells whether the repository has those of our files already. Exports of the same weights are not stale.
    """
    has_model = any(map(_MODEL_WEIGHTS.fullmatch, ours))
    has_adapter = any(map(_ADAPTER.fullmatch, ours))

    def is_replaced(name: str) -> bool:
        if "tokenizer.json" in ours and any(fnmatchcase(name, pattern) for pattern in _TOKENIZER_FILES):
            return True
        if has_model and (_MODEL_WEIGHTS.fullmatch(name) or name == "generation_config.json"):
            return True
        return name in pushed_before or ((has_model or has_adapter) and bool(_ADAPTER.fullmatch(name)))

    others = sorted(name for name in theirs if name not in ours)
    weights = [name for name in others if _ANY_WEIGHTS.fullmatch(name) and not _OF_A_TRAINER.fullmatch(name)]
    if has_model:
        in_the_way = [name for name in weights if not is_replaced(name)]
        trouble = "which would still hold the old weights"
    elif has_adapter:
        in_the_way = [name for name in weights if not _ADAPTER.fullmatch(name)]
        trouble = "whose place an adapter cannot take"
    else:
        in_the_way = [name for name in weights if name in pushed_before]
        trouble = "which a folder without weights would remove"
    if weights and not (has_model or has_adapter or in_the_way) and "tokenizer.json" in ours:
        _check_tokenizer_stays(repo_id, weights[0], theirs, holds)
    our_weights = list(filter(_ANY_WEIGHTS.fullmatch, ours))
    if in_the_way and not (our_weights and holds(our_weights)):
        raise DataprepError(
            f"{repo_id} has {in_the_way[0]}, {trouble}. Nothing was changed. Delete it there, or push to another "
            "repository."
        )
    return list(filter(is_replaced, others))


def _check_tokenizer_stays(
    repo_id: str, weights: str, theirs: Collection[str], holds: Callable[[list[str]], bool]
) -> None:
    """Weights that have no tokenizer yet are waiting for one, as after `model.push_to_hub`."""
    has_tokenizer = any(name in theirs for name in ("tokenizer.json", *_TOKENIZER_FILES))
    if has_tokenizer and not holds(["tokenizer.json"]):
        raise DataprepError(
            f"{repo_id} has {weights}, whose tokenizer is not ours. With ours it would get the wrong ids. Nothing was "
            "changed. Push the tokenizer with its own model, or to another repository."
        )
