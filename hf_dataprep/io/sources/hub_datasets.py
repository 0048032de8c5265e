"""Datasets on the Hub. Each is read at one commit, and listed once however many files it has."""

import dataclasses
import posixpath
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.names import format_of
from hf_dataprep.io.sources.source import EVERY_SPLIT, Source
from hf_dataprep.io.storage.hub_quota import patiently
from hf_dataprep.io.storage.location import Location

if TYPE_CHECKING:
    from datasets import DatasetBuilder
    from huggingface_hub import HfFileSystem
    from huggingface_hub.hf_file_system import HfFileSystemResolvedRepositoryPath

_FILE_BUILDERS = ("parquet", "arrow", "json", "csv")
# The fields of a builder's config that do not change which rows its files give.
_NEUTRAL_SETTINGS = {"name", "version", "description", "data_dir", "data_files", "features"}


class HubDataset(NamedTuple):
    builder: "DatasetBuilder"
    urls_by_split: dict[str, list[str]]  # of the splits to read

    @classmethod
    def open(cls, dataset_id: str, source: Source) -> "HubDataset":
        import datasets

        try:
            builder = patiently(
                lambda: datasets.load_dataset_builder(dataset_id, source.config, revision=source.revision)
            )
        except Exception as error:  # the libraries raise many unrelated types here
            cause = str(error).strip().partition("\nExample")[0].replace("\n", " ").rstrip(".")
            raise DataprepError(
                f"{dataset_id} is not a local path, and did not open as a Hub dataset: {cause}. "
                "The form is OWNER/NAME[:CONFIG[:SPLIT]]."
            ) from None
        urls_by_split = {str(name): list(urls) for name, urls in (builder.config.data_files or {}).items()}
        default_split = next(iter(urls_by_split)) if len(urls_by_split) == 1 else "train"
        split = source.split or default_split
        if split == EVERY_SPLIT:
            return cls(builder, urls_by_split)
        if split not in urls_by_split:
            raise DataprepError(f"{dataset_id} has no split {split!r}. Choose one of {', '.join(urls_by_split)}.")
        return cls(builder, {split: urls_by_split[split]})

    @property
    def urls(self) -> list[str]:
        return [url for urls in self.urls_by_split.values() for url in urls]

    @property
    def is_plain(self) -> bool:
        """Whether its files alone give its rows, with no setting of its card, such as a CSV's `quoting`."""
        config = self.builder.config
        usual = type(config)()
        settings = {field.name for field in dataclasses.fields(config)} - _NEUTRAL_SETTINGS
        has_usual_settings = all(getattr(config, name) == getattr(usual, name) for name in settings)
        return self.builder.name in _FILE_BUILDERS and has_usual_settings and all(map(format_of, self.urls))

    def list_files(self) -> None:
        """One listing fills the filesystem's cache, where files in many folders would cost a request each."""
        files = [file for file in map(Location.parse, self.urls) if file.is_at_hub_commit]
        folders = {posixpath.dirname(file.path) for file in files}
        if len(folders) > 1:
            filesystem = cast("HfFileSystem", files[0].filesystem)
            patiently(lambda: filesystem.find(posixpath.commonpath(list(folders))))


def at_one_commit(location: Location) -> Location:
    """A location in a Hub repository, at its present commit. A later push then changes nothing that we read."""
    if not location.is_in_hub_repository or location.is_at_hub_commit:
        return location
    from huggingface_hub import HfApi

    filesystem = cast("HfFileSystem", location.fresh_filesystem())
    named = cast("HfFileSystemResolvedRepositoryPath", filesystem.resolve_path(location.path))
    api = HfApi(endpoint=filesystem.endpoint, token=filesystem.token)
    commit = api.repo_info(named.repo_id, repo_type=named.repo_type, revision=named.revision).sha
    kind = "" if named.repo_type == "model" else f"{named.repo_type}s/"
    return replace(location, path=f"{kind}{named.repo_id}@{commit}/{named.path_in_repo}".rstrip("/"))
