"""`load_dataset("hf_dataprep.mistral_pack", ...)`. Streaming patches this module's `open`, so it stays thin."""

import logging
from collections.abc import Iterator

import datasets
import pyarrow as pa
from datasets.builder import Key

from hf_dataprep.core.options import init_takes
from hf_dataprep.core.workers import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.packing.builder_inputs import BuilderOptions, DatasetBuilderOptions, cache_key
from hf_dataprep.packing.job import pack_report, warnings_of
from hf_dataprep.packing.packer import Packer, log_left_out
from hf_dataprep.pipeline.tables import Tables

logger = logging.getLogger(__name__)

ALGORITHM_VERSION = "3"  # raise this when the packs change, or old caches would be reused


class MistralPackBuilder(datasets.ArrowBasedBuilder):
    """Gives what `hd.pack` does, with its options. The cache follows the content of the files and of the tokenizer.

    `num_proc` sets the number of threads. A stream is packed `window` rows at a time (10,000), as one shard.

    Example:
        hd.register()
        load_dataset("hf_dataprep.mistral_pack", data_files="chats.jsonl", tokenizer="tekken.json", max_length=4096)
    """

    @init_takes(BuilderOptions)
    def __init__(self, options: BuilderOptions) -> None:
        if options.tokenizer is None:
            raise DataprepError("Pass tokenizer=, as an object, a folder, a Hub id or a tokenizer file.")
        self._packer = Packer(options.tokenizer, options.max_length, options)
        self._files_by_split = options.files_by_split()
        self._holds_out = options.validation_share > 0
        if self._holds_out and list(self._files_by_split) != ["train"]:
            raise DataprepError(
                "`validation_share` is for files of the train split alone. Leave it out, or the others."
            )
        self._prepared: dict[str, Tables] = {}  # packs that wait to be written, by split
        key = cache_key(self._packer, options, ALGORITHM_VERSION)
        super().__init__(config_id=f"default-{key}", **vars(options.only(DatasetBuilderOptions)))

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
        elif self._packer.needs_all_rows:
            tables = self._pack(split, workers=None)[split].load_each()
        else:
            tables = self._packer.stream(self._files_by_split[split], Runner.choose(None))
        for number, table in enumerate(tables):
            yield Key(0, number), table

    def _pack(self, split: str, workers: int | None) -> dict[str, Tables]:
        """The packs of this split, and of the other one if both come from the same files."""
        packed = self._packer.pack(self._files_by_split["train" if self._holds_out else split], Runner.choose(workers))
        report = pack_report(self._packer, packed)
        log_left_out(report["rows_in"], report["rows_left_out"])
        for warning in warnings_of(report):
            logger.warning(warning)
        if report["packs"] == 0:
            raise DataprepError(f"The split {split!r} has no chat or document that can be packed.")
        return dict(packed.tables) if self._holds_out else {split: packed.tables["train"]}
