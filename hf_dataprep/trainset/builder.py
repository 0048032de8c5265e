"""`load_dataset("hf_dataprep.mistral_pack", ...)`. Streaming patches this module's `open`, so it stays thin."""

from collections.abc import Iterator
from typing import Any

import datasets
from datasets.builder import Key

from hf_dataprep.chat.options import EncodingOptions, PackingOptions
from hf_dataprep.engine.choice import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.keywords import check_names, option_names, takes_options
from hf_dataprep.trainset.builder_inputs import cache_key, sources_by_split
from hf_dataprep.trainset.job import run
from hf_dataprep.trainset.pipeline import Packer, log_left_out

ALGORITHM_VERSION = "1"
_BUILDER_ARGUMENTS = ["cache_dir", "dataset_name", "config_name", "hash", "base_path", "info", "features", "token"]
_BUILDER_ARGUMENTS += ["storage_options", "writer_batch_size"]


class MistralPackBuilder(datasets.ArrowBasedBuilder):
    """Gives what `hd.pack` does, with its options. The cache follows the content of the files and of the tokenizer.

    `num_proc` sets the number of threads. A stream is packed `window` chats at a time (10,000), as one shard.

    Example:
        hd.register()
        load_dataset("hf_dataprep.mistral_pack", data_files="chats.jsonl", tokenizer="tekken.json", max_length=4096)
    """

    @takes_options(EncodingOptions, PackingOptions)
    def __init__(
        self,
        *,
        tokenizer: Any = None,
        data_files: Any = None,
        data_dir: str | None = None,
        max_length: int = 4096,
        mix: Any = None,
        on_error: str = "raise",
        **options: Any,
    ) -> None:
        arguments = {name: options.pop(name) for name in _BUILDER_ARGUMENTS if name in options}
        check_names(options, option_names(EncodingOptions, PackingOptions))
        if tokenizer is None:
            raise DataprepError("Pass tokenizer=, as an object, a folder, a Hub id or a tokenizer file.")
        self._packer = Packer(tokenizer, max_length, mix, on_error, options)
        self._sources = sources_by_split(data_files, data_dir)
        self._packs: Any = None
        key = cache_key(self._packer, self._sources, ALGORITHM_VERSION, arguments.get("features"))
        super().__init__(config_id=f"default-{key}", **arguments)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(description="Chats, packed by hf_dataprep.")

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(split, {"split": split}) for split in self._sources]

    def _pack(self, split: str, workers: int | None) -> Any:
        report, _, packs = run(self._packer, self._sources[split], Runner.choose(workers))
        log_left_out(report["rows_in"], report["rows_left_out"])
        if not packs.num_rows:
            raise DataprepError(f"The split {split!r} has no chat that can be packed.")
        return packs

    def _prepare_split(self, split_generator: Any, num_proc: int | None = None, **options: Any) -> None:
        # Packing is global, so it is done here once, where an error is not wrapped in a vaguer one.
        self._packs = self._pack(split_generator.gen_kwargs["split"], num_proc)
        try:
            super()._prepare_split(split_generator, **options)
        finally:
            self._packs = None

    def _generate_tables(self, split: str) -> Iterator[tuple[Key, Any]]:
        if self._packs is not None or self._packer.shares:  # a mix is shuffled whole, even for a stream
            tables = (self._packs or self._pack(split, None)).tables()
        else:
            tables = self._packer.stream(self._packer.open(self._sources[split], Runner.choose(None))[0])
        for number, table in enumerate(tables):
            yield Key(0, number), table
