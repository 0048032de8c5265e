"""The builder's options, its files, and the cache key that follows their content."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from datasets import DatasetInfo, Features
from datasets.fingerprint import Hasher

from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.engine.choice import Runner
from hf_dataprep.io.parts import Part, file_digest
from hf_dataprep.io.storage.location import PathOrUrl
from hf_dataprep.options import Option, Options
from hf_dataprep.trainset.options import DEFAULT_MAX_LENGTH, CorpusPackingOptions, MaxLength
from hf_dataprep.trainset.packer import Packer

Files = PathOrUrl | Sequence[PathOrUrl]

_PASSED_ON = Option("As for any `DatasetBuilder`.", role="runtime")


@dataclass(frozen=True, kw_only=True)
class DatasetBuilderOptions(Options):
    """What `load_dataset` gives every builder."""

    cache_dir: Annotated[PathOrUrl | None, _PASSED_ON] = None
    dataset_name: Annotated[str | None, _PASSED_ON] = None
    config_name: Annotated[str | None, _PASSED_ON] = None
    hash: Annotated[str | None, _PASSED_ON] = None
    base_path: Annotated[str | None, _PASSED_ON] = None
    info: Annotated[DatasetInfo | None, _PASSED_ON] = None
    features: Annotated[Features | None, _PASSED_ON] = None
    token: Annotated[bool | str | None, _PASSED_ON] = None
    storage_options: Annotated[dict[str, object] | None, _PASSED_ON] = None
    writer_batch_size: Annotated[int | None, _PASSED_ON] = None


@dataclass(frozen=True, kw_only=True)
class BuilderOptions(DatasetBuilderOptions, CorpusPackingOptions):
    tokenizer: Annotated[
        TokenizerLike | None, Option("An object, a folder, a Hub id or a tokenizer file.", role="artifact")
    ] = None
    data_files: Annotated[
        Files | Mapping[str, Files] | None, Option("The chats, or a dict of them by split.", role="data")
    ] = None
    data_dir: Annotated[
        str | None, Option("The folder that `data_files` are in, or else the one to read.", role="data")
    ] = None
    max_length: MaxLength = DEFAULT_MAX_LENGTH

    def files_by_split(self) -> dict[str, Files | None]:
        if isinstance(self.data_files, Mapping):
            return {str(split): self._under_data_dir(files) for split, files in self.data_files.items()}
        return {"train": self._under_data_dir(self.data_files)}

    def _under_data_dir(self, files: Files | None) -> Files | None:
        if files is None:
            return self.data_dir
        if self.data_dir is None:
            return files
        listed = [files] if isinstance(files, str | os.PathLike) else files
        return [os.path.join(self.data_dir, file) for file in listed]


def cache_key(packer: Packer, files_by_split: Mapping[str, Files | None], *others: object) -> str:
    inputs = {}
    for split, files in files_by_split.items():
        corpus, quotas = packer.open(files, Runner())
        inputs[split] = [(_content_key(found), quota) for found, quota in zip(corpus.parts, quotas, strict=True)]
    settings = packer.settings()
    del settings["tokenizer"]  # its content counts, and its name does not
    return str(Hasher.hash(repr([inputs, settings, packer.codec.cache_key(), *others])))


def _content_key(part: Part) -> Any:
    """A local file's digest. Reading a remote one would defeat streaming, so its server's word is taken."""
    if part.folder is None or not part.local_paths:
        return part.identity()
    with open(part.local_paths[0], "rb") as file:
        return file_digest(file), part.folder, part.identity()
