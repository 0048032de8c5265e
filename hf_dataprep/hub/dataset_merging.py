"""Putting our splits into a dataset repository, so that all else that loaded from it still does."""

import glob
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.hub.configs import DEFAULT_CONFIG, Config, FilesBySplit, Listing, config_name
from hf_dataprep.hub.contents import Contents

logger = logging.getLogger(__name__)

_OVERRIDING_FILE = ".huggingface.yaml"
_OLD_SIZES_FILE = "dataset_infos.json"  # its row counts would be wrong now, and `datasets` checks them
_ELSEWHERE = "Nothing was changed. Push to another repository."


@dataclass(frozen=True)
class Merged:
    configs: list[Config]  # for the card, with the default one first
    stale_files: list[str]


@dataclass(frozen=True)
class RemoteDataset:
    repo_id: str
    names: Collection[str]
    configs: Sequence[Config]  # those of its card
    pushed_before: Collection[str]  # by us
    read_schema: Callable[[str], pa.Schema]  # of a Parquet file

    def merge(self, contents: Contents, our_config: Config) -> Merged:
        """Our splits replace those of the same names in the default config. It refuses what would break another."""
        if _OVERRIDING_FILE in self.names:
            raise DataprepError(f"{self.repo_id} has a {_OVERRIDING_FILE}, which would overrule our card. {_ELSEWHERE}")
        others = [config for config in self.configs if config_name(config) != DEFAULT_CONFIG]
        with Listing.of(self.names) as before:
            old_splits = self._files_of(before, self._default_config())
            other_files = [self._files_of(before, config) for config in others]
            taken_for_ours = {name for names in before.files_of(our_config).values() for name in names}

        replaced = taken_for_ours | {*self.pushed_before, _OLD_SIZES_FILE}
        stale_files = sorted(name for name in self.names if name in replaced and name not in contents.files)
        touched = {*stale_files, *contents.files}
        our_splits = [entry["split"] for entry in our_config["data_files"]]
        kept_splits = self._kept_splits(old_splits, our_splits, touched)
        self._check_kept_splits(kept_splits, pq.read_schema(contents.files[contents.data_files[0]]))

        with Listing.of({*self.names, *contents.files}.difference(stale_files)) as after:
            for config, files in zip(others, other_files, strict=True):
                self._check_other_config(config, files, self._files_of(after, config), touched)
        if len(self.configs) == len(others) == 1:
            logger.warning(f"{self.repo_id}: our rows become the default. Load {config_name(others[0])!r} by its name.")
        if dropped := sorted((self._default_config() or {}).keys() - {*our_config, "default"}):
            logger.warning(f"{self.repo_id}'s default config loses {', '.join(dropped)}, which was for the old rows.")

        kept = [{"split": split, "path": list(map(glob.escape, names))} for split, names in kept_splits.items()]
        return Merged([{**our_config, "data_files": [*our_config["data_files"], *kept]}, *others], stale_files)

    def _default_config(self) -> Config | None:
        if not self.configs:
            return {}
        return next((config for config in self.configs if config_name(config) == DEFAULT_CONFIG), None)

    def _files_of(self, listing: Listing, config: Config | None) -> FilesBySplit:
        try:
            return {} if config is None else listing.files_of(config)
        except (ValueError, TypeError) as error:
            raise DataprepError(
                f"The configs in {self.repo_id}'s README.md are invalid: {first_line(error)}. Correct them."
            ) from None

    def _kept_splits(self, old_splits: FilesBySplit, our_splits: list[str], touched: set[str]) -> FilesBySplit:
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

    def _check_kept_splits(self, kept_splits: FilesBySplit, our_schema: pa.Schema) -> None:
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

    def _check_other_config(self, config: Config, before: FilesBySplit, after: FilesBySplit, touched: set[str]) -> None:
        label = f"config {config_name(config)!r}"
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
