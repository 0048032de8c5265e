"""`load_dataset("hf_dataprep.mistral_pack", ...)`. Streaming patches this module's `open`, so it stays thin."""

from collections.abc import Iterator

import datasets
import pyarrow as pa
from datasets.builder import Key

from hf_dataprep.engine.choice import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.options import init_takes
from hf_dataprep.trainset.builder_inputs import BuilderOptions, DatasetBuilderOptions, cache_key
from hf_dataprep.trainset.job import pack_report
from hf_dataprep.trainset.packer import Packer, log_left_out

ALGORITHM_VERSION = "1"  # raise this when the packs change, or old caches would be reused


class MistralPackBuilder(datasets.ArrowBasedBuilder):
    """Gives what `hd.pack` does, with its options. The cache follows the content of the files and of the tokenizer.

    `num_proc` sets the number of threads. A stream is packed `window` chats at a time (10,000), as one shard.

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
        self._prepared: Tables | None = None  # the packs of the split that is being written
        key = cache_key(self._packer, options, ALGORITHM_VERSION)
        super().__init__(config_id=f"default-{key}", **vars(options.only(DatasetBuilderOptions)))

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(description="Chats, packed by hf_dataprep.")

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(split, {"split": split}) for split in self._files_by_split]

    def _prepare_split(
        self, split_generator: datasets.SplitGenerator, num_proc: int | None = None, **options: object
    ) -> None:
        # Packing is global, so it is done here once, where an error is not wrapped in a vaguer one.
        self._prepared = self._pack(split_generator.gen_kwargs["split"], workers=num_proc)
        try:
            super()._prepare_split(split_generator, **options)
        finally:
            self._prepared = None

    def _generate_tables(self, split: str) -> Iterator[tuple[Key, pa.Table]]:
        if self._prepared is not None:
            tables = self._prepared.load_each()
        elif self._packer.has_mix:  # a mix is shuffled whole, even for a stream
            tables = self._pack(split, workers=None).load_each()
        else:
            tables = self._packer.stream(self._files_by_split[split], Runner.choose(None))
        for number, table in enumerate(tables):
            yield Key(0, number), table

    def _pack(self, split: str, workers: int | None) -> Tables:
        packed = self._packer.pack(self._files_by_split[split], Runner.choose(workers))
        report = pack_report(self._packer, packed)
        log_left_out(report["rows_in"], report["rows_left_out"])
        if report["packs"] == 0:
            raise DataprepError(f"The split {split!r} has no chat that can be packed.")
        return packed.tables
