"""The builder's files, and the cache key that follows their content."""

import os
from collections.abc import Mapping
from typing import Any

from datasets.fingerprint import Hasher

from hf_dataprep.engine.choice import Runner
from hf_dataprep.io.parts import Part, file_digest
from hf_dataprep.trainset.pipeline import Packer


def sources_by_split(data_files: Any, data_dir: str | None) -> dict[str, Any]:
    def under_data_dir(files: Any) -> Any:
        if data_dir is None or files is None:
            return data_dir if files is None else files
        return [os.path.join(data_dir, file) for file in (files if isinstance(files, list | tuple) else [files])]

    splits = data_files if isinstance(data_files, Mapping) else {"train": data_files}
    return {str(split): under_data_dir(files) for split, files in splits.items()}


def _content(part: Part) -> Any:
    """A local file's digest. Reading a remote one would defeat streaming, so its server's word is taken."""
    if part.folder is None or not part.local_paths:
        return part.identity()
    with open(part.local_paths[0], "rb") as file:
        return file_digest(file), part.folder, part.identity()


def cache_key(packer: Packer, sources: dict[str, Any], *others: Any) -> str:
    opened = {split: packer.open(source, Runner()) for split, source in sources.items()}
    inputs = {
        split: [(_content(part), share.ratio, share.num) for part, share in zip(corpus.parts, shares, strict=True)]
        for split, (corpus, shares) in opened.items()
    }
    settings = {name: value for name, value in packer.describe().items() if name != "tokenizer"}
    return str(Hasher.hash(repr([inputs, settings, packer.codec.identity, *others])))
