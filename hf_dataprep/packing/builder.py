"""`load_dataset("hf_dataprep.mistral_pack", ...)`, with a cache that follows the content of its files.

Streaming patches `open` and `os.path` in this module, so the reading itself is done elsewhere.
"""

import logging
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import datasets
import pyarrow as pa
from datasets.builder import Key

from hf_dataprep.chat.codec import ChatCodec, InputRows
from hf_dataprep.core.cache import file_digest, fingerprint
from hf_dataprep.core.options import Option, Options, init_takes
from hf_dataprep.core.workers import NoProgress, Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.formats.blocks import Block
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.location import PathOrUrl
from hf_dataprep.packing.codec import RowCodec
from hf_dataprep.packing.job import pack_report, warnings_of
from hf_dataprep.packing.options import CorpusPackingOptions, MaxLength
from hf_dataprep.packing.packer import Packer, log_left_out
from hf_dataprep.packing.plan import media_of, plan_of, template_of
from hf_dataprep.pipeline.tables import Tables
from hf_dataprep.tokenizer.loading import TokenizerLike

logger = logging.getLogger(__name__)

ALGORITHM_VERSION = "5"  # raise this when the packs change, or old caches would be reused

Files = PathOrUrl | Sequence[PathOrUrl]

_PASSED_ON = Option("As for any `DatasetBuilder`.", role="runtime")


@dataclass(frozen=True, kw_only=True)
class _DatasetBuilderOptions(Options):
    """What `load_dataset` gives every builder."""

    cache_dir: Annotated[PathOrUrl | None, _PASSED_ON] = None
    dataset_name: Annotated[str | None, _PASSED_ON] = None
    config_name: Annotated[str | None, _PASSED_ON] = None
    hash: Annotated[str | None, _PASSED_ON] = None
    base_path: Annotated[str | None, _PASSED_ON] = None
    info: Annotated[datasets.DatasetInfo | None, _PASSED_ON] = None
    features: Annotated[datasets.Features | None, _PASSED_ON] = None
    token: Annotated[bool | str | None, _PASSED_ON] = None
    storage_options: Annotated[dict[str, object] | None, _PASSED_ON] = None
    writer_batch_size: Annotated[int | None, _PASSED_ON] = None


@dataclass(frozen=True, kw_only=True)
class BuilderOptions(_DatasetBuilderOptions, CorpusPackingOptions):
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


class MistralPackBuilder(datasets.ArrowBasedBuilder):
    """Gives what `hd.pack` does, with its options. The cache follows the content of the files and of the tokenizer.

    `num_proc` sets the number of threads. A stream is packed `window` rows at a time (10,000), as one shard. Packs
    that hold pictures are made anew each time, as are those of a remote file whose server gives it no version.

    Example:
        hd.register()
        load_dataset("hf_dataprep.mistral_pack", data_files="chats.jsonl", tokenizer="tekken.json", max_length=4096)
    """

    @init_takes(BuilderOptions)
    def __init__(self, options: BuilderOptions) -> None:
        if options.tokenizer is None:
            raise DataprepError("Pass tokenizer=, as an object, a folder, a Hub id or a tokenizer file.")
        plan = plan_of(options, options.max_length)
        self._packer = Packer(options.tokenizer, template_of(options), media_of(options), plan)
        self._files_by_split = options.files_by_split()
        self._holds_out = options.validation_share > 0
        if self._holds_out and list(self._files_by_split) != ["train"]:
            raise DataprepError(
                "`validation_share` is for files of the train split alone. Leave it out, or the others."
            )
        self._prepared: dict[str, Tables] = {}  # packs that wait to be written, by split
        key = _cache_key(self._packer, options)
        super().__init__(config_id=f"default-{key}", **vars(options.only(_DatasetBuilderOptions)))

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(description="Documents or chats, packed by hf_dataprep.")

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        splits = [*self._files_by_split, *(["validation"] if self._holds_out else [])]
        return [datasets.SplitGenerator(split, {"split": split}) for split in splits]

    def _prepare_split(
        self, split_generator: datasets.SplitGenerator, num_proc: int | None = None, **options: object
    ) -> None:
        # Packing is global, so it is done here once, where an error is not wrapped in a vaguer one.
        split = split_generator.gen_kwargs["split"]
        if split not in self._prepared:
            self._prepared = self._pack(split, workers=num_proc)
        try:
            super()._prepare_split(split_generator, **options)
        finally:
            del self._prepared[split]

    def _generate_tables(self, split: str) -> Iterator[tuple[Key, pa.Table]]:
        if split in self._prepared:
            tables = self._prepared[split].load_each()
        elif self._packer.plan.mix.entries or self._holds_out:  # these need all the rows, even for a stream
            tables = self._pack(split, workers=None)[split].load_each()
        else:
            tables = self._packer.open(self._files_by_split[split], Runner.choose(None)).stream()
        for number, table in enumerate(tables):
            yield Key(0, number), table

    def _pack(self, split: str, workers: int | None) -> dict[str, Tables]:
        """The packs of this split, and of the other one if both come from the same files."""
        opened = self._packer.open(self._files_by_split["train" if self._holds_out else split], Runner.choose(workers))
        splits, tables = opened.pack()
        report = pack_report(opened, splits, settings={"overflow": opened.plan.limits.overflow})
        log_left_out(report["rows_in"], report["rows_left_out"])
        for warning in warnings_of(report):
            logger.warning(warning)
        if report["packs"] == 0:
            raise DataprepError(f"The split {split!r} has no chat or document that can be packed.")
        return tables if self._holds_out else {split: tables["train"]}


def _cache_key(packer: Packer, options: BuilderOptions) -> str:
    """It follows the content of the files and of the tokenizer, and not their times or the tokenizer's name."""
    contents = {}
    for split, files in options.files_by_split().items():
        opened = packer.open(files, Runner())
        reader = _media_reading_codec(opened.codec)
        digests = [_content_key(one, reader) for one in opened.corpus.inputs]
        entries = [replace(entry, sources=()) for entry in opened.entries]
        contents[split] = (digests, entries, opened.codec, [reading.tokenizing for reading in opened.readings])
    how_to_read = repr([options.data_files, options.mix])  # a `Source` may name an encoding, say
    settings = [packer.plan.mix.tokens, options.settings(), repr(options.features)]
    return fingerprint(ALGORITHM_VERSION, contents, how_to_read, settings)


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
    is_whole_file = isinstance(one, FileInput) and one.location in one.locations  # and no member of an archive
    is_local = is_whole_file and one.locations[0].is_local and one.can_be_read_again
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
