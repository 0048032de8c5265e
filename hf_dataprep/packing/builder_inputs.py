"""The builder's options, its files, and the cache key that follows their content."""

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from datasets import DatasetInfo, Features

from hf_dataprep.chat.codec import ChatCodec, InputRows
from hf_dataprep.core.cache import file_digest, fingerprint
from hf_dataprep.core.options import Option, Options
from hf_dataprep.core.workers import NoProgress, Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.formats.blocks import Block
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.location import PathOrUrl
from hf_dataprep.packing.codec import RowCodec
from hf_dataprep.packing.options import CorpusPackingOptions, MaxLength
from hf_dataprep.packing.packer import Packer
from hf_dataprep.tokenizer.loading import TokenizerLike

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
        Files | Mapping[str, Files] | None, Option("The files, or a dict of them by split.", role="data")
    ] = None
    data_dir: Annotated[
        str | None, Option("The folder that `data_files` are in, or else the one to read.", role="data")
    ] = None
    max_length: MaxLength = None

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


def cache_key(packer: Packer, options: BuilderOptions, version: str) -> str:
    """It follows the content of the files and of the tokenizer, and not their times or the tokenizer's name."""
    contents = {}
    for split, files in options.files_by_split().items():
        opened = packer.open(files, Runner())
        reader = _media_reading_codec(opened.codec)
        digests = [_content_key(one, reader) for one in opened.corpus.inputs]
        entries = [replace(entry, sources=()) for entry in opened.entries]
        contents[split] = (digests, entries, opened.codec, [reading.tokenizing for reading in opened.readings])
    how_to_read = repr([options.data_files, options.mix])  # a `Source` may name an encoding, say
    return fingerprint(version, contents, how_to_read, packer.mix.tokens, options.settings(), repr(options.features))


def _media_reading_codec(codec: RowCodec) -> ChatCodec | None:
    """A chat with a picture may follow any number of documents."""
    try:
        return codec.chat if codec.chat.may_read_media else None
    except DataprepError:  # documents are packed whatever the template is like, and a chat would raise this again
        return None


def _content_key(one: Input, codec: ChatCodec | None) -> object:
    """A local file's digest. Reading a remote one would defeat streaming, so its server's word is taken.

    The pictures that rows name are known only once they are packed, so the packs of such rows are never reused.
    """
    is_local = isinstance(one, FileInput) and one.location.is_local and one.can_be_read_again
    if codec and (not is_local or _names_media(one, codec)):
        return uuid.uuid4().hex
    if is_local:
        with one.locations[0].open() as file:
            return file_digest(file), one.name, one.folder
    return one.version() or uuid.uuid4().hex


def _names_media(one: Input, codec: ChatCodec) -> bool:
    for block in one.read(None, NoProgress()):
        if isinstance(block, Block):
            parsed = block.rows()
            rows = dict(enumerate(filter(None, parsed.values)))
            if codec.names_media(InputRows(rows, parsed.columns, block.has_padded_objects)):
                return True
    return False
