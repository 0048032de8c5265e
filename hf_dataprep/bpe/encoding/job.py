"""`tokenize` and `TextEncoder`: texts to Arrow lists of ids, with any Hugging Face tokenizer."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from hf_dataprep.bpe.chunks.patterns import PROBES
from hf_dataprep.bpe.engines.bulk import BulkEncoder, Flat, as_lists, flatten
from hf_dataprep.bpe.loading import digest, load_tokenizer, read_plain_folder, serialize, tokenizer_name
from hf_dataprep.engine.choice import Engine, Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.artifacts import existing_paths
from hf_dataprep.io.blocks import Block
from hf_dataprep.io.corpus import Corpus, fingerprint
from hf_dataprep.io.map_batches import add_columns, batch_texts, set_columns
from hf_dataprep.io.results import DatasetResult
from hf_dataprep.io.row_text import as_column_list, block_texts, check_text_columns, find_column
from hf_dataprep.io.shards import write_shards
from hf_dataprep.io.spool import Spool
from hf_dataprep.io.stashes import stash_table


class TextEncoder:
    """A batched `.map` function that adds `input_ids`: what `tokenizer(text)` gives, only faster.

    Args:
        tokenizer: An object, a folder, a Hub id or a tokenizer file.
        add_special_tokens, split_special_tokens: As in transformers.
        append_eos: End each row with the end token, unless the tokenizer already does.

    Example:
        dataset.map(hd.TextEncoder("openai-community/gpt2", append_eos=True), batched=True)
    """

    def __init__(
        self,
        tokenizer: Any,
        *,
        text_columns: str | Sequence[str] | None = None,
        add_special_tokens: bool = True,
        split_special_tokens: bool | None = None,
        append_eos: bool = False,
    ) -> None:
        self._version = 1  # `.map` caches by pickled state: raise this when results change
        self._text_columns, self._add_special_tokens = as_column_list(text_columns), add_special_tokens
        loaded, generic = None, read_plain_folder(tokenizer)
        if generic is None:
            loaded = load_tokenizer(tokenizer)
        self._serialized = generic.serialized if generic else serialize(loaded)
        config = generic._asdict() if generic else {}
        as_text = config.get("split_special_tokens") or getattr(loaded, "split_special_tokens", False)
        self._as_text = bool(as_text if split_special_tokens is None else split_special_tokens)
        self._slow: Any = loaded
        self._around: tuple[list[int], list[int]] = ([], [])
        end_id = getattr(loaded, "eos_token_id", None)
        if self._serialized:
            backend = _open(self._serialized, tokenizer)
            backend.encode_special_tokens = self._as_text
            around = _surroundings(backend) if add_special_tokens else ([], [])
            expected = [around[0] + backend.encode(text, add_special_tokens=False).ids + around[1] for text in PROBES]
            if loaded is None or expected == self._call_tokenizer(PROBES):  # some classes do more than their file says
                self._slow, self._around = None, around
            if end := config.get("eos_token"):
                end_id = backend.token_to_id(end)
        if append_eos and end_id is None:
            raise DataprepError("append_eos needs a tokenizer with an end token. Set its eos_token.")
        ending = self._around[1] if self._slow is None else self._call_tokenizer(["a"])[0]
        if append_eos and end_id is not None and ending[-1:] != [end_id]:
            self._around[1].append(end_id)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_bulk"}

    @cached_property
    def _bulk(self) -> BulkEncoder:
        return BulkEncoder(str(self._serialized), self._as_text)

    @property
    def engine(self) -> str:
        """What does the encoding: "kernel", "fastokens", "tokenizers" or "transformers"."""
        return "transformers" if self._slow is not None else self._bulk.engine

    def _call_tokenizer(self, texts: list[str]) -> list[list[int]]:
        options = {"add_special_tokens": self._add_special_tokens, "verbose": False}
        if self._as_text != bool(getattr(self._slow, "split_special_tokens", False)):  # not every class has the option
            options["split_special_tokens"] = self._as_text
        return list(self._slow(texts, **options)["input_ids"]) if texts else []

    def _ids(self, texts: pa.Array) -> Flat:
        before, after = self._around
        ids, offsets = self._bulk(texts) if self._slow is None else flatten(self._call_tokenizer(texts.to_pylist()))
        if before or after:
            places = np.stack([offsets[:-1]] * len(before) + [offsets[1:]] * len(after), axis=1).ravel()
            ids = np.insert(ids, places, np.tile(before + after, len(texts)))
            offsets = offsets + np.arange(len(offsets)) * len(before + after)
        return ids, offsets

    def encode(self, texts: pa.Array | Sequence[str]) -> pa.Array:
        """An Arrow list of int32 ids for each text."""
        texts = texts.cast(pa.large_string()) if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string())
        return as_lists(self._ids(texts.fill_null("") if texts.null_count else texts))

    def __call__(self, batch: Any) -> Any:
        return add_columns(batch, {"input_ids": self.encode(batch_texts(batch, self._text_columns))})


def _open(serialized: str, tokenizer: Any) -> Tokenizer:
    try:
        return Tokenizer.from_str(serialized)
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise DataprepError(f"{tokenizer_name(tokenizer)} is damaged: {error}. Fetch or write it again.") from None


def _surroundings(backend: Tokenizer) -> tuple[list[int], list[int]]:
    """The ids that the post-processor puts before and after a text."""
    encoding = backend.encode("a")
    own = [place for place, sequence in enumerate(encoding.sequence_ids) if sequence is not None] or [0]
    return encoding.ids[: own[0]], encoding.ids[own[-1] + 1 :]


def _select(table: pa.Table, names: Sequence[str]) -> pa.Table:
    found = {name: own for name in names if (own := find_column(name, table.column_names)) is not None}
    return pa.table({name: table[own] for name, own in found.items()})


class Tokenized(DatasetResult):
    """`dataset` has the kept columns and `input_ids`."""

    def _write(self, folder: Path) -> None:
        from hf_dataprep.cards.render import write_dataset_card

        write_shards(folder, self._rows)
        write_dataset_card(folder, "bpe/encoding/tokenized.md.jinja", self.report, ["tokenized"])

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.report['tokens']:,} tokens, encoded by {self.report['encoder']}"


def tokenize(
    data: Any,
    tokenizer: Any,
    *,
    text_columns: str | Sequence[str] | None = None,
    keep_columns: Sequence[str] | None = None,
    add_special_tokens: bool = True,
    split_special_tokens: bool | None = None,
    append_eos: bool = False,
    workers: int | None = None,
    engine: str | Engine = "local",
    on_error: str = "raise",
) -> Tokenized:
    """Encode every row, keeping all its columns or just `keep_columns`. The other options are `TextEncoder`'s.

    Example:
        hd.tokenize("picked", "my-tokenizer", keep_columns=[], append_eos=True).save("tokens")
    """
    columns = as_column_list(text_columns)
    kept = None if keep_columns is None else as_column_list(keep_columns) or []
    corpus = Corpus(data, runner=Runner.choose(workers, engine), on_error=on_error, columns=columns)
    options = {
        "add_special_tokens": add_special_tokens,
        "split_special_tokens": split_special_tokens,
        "append_eos": append_eos,
    }
    encoder = TextEncoder(tokenizer, **options)  # type: ignore[arg-type]
    encoder.encode([""])  # before the workers start, so that they do not each build the engine

    def encode(block: Block) -> list[Any]:
        texts = block_texts(block, columns)
        good = [position for position in range(block.num_rows) if position not in block.problems]
        ids = encoder.encode(texts.take(pa.array(good, pa.int64())) if block.problems else texts)
        table = block.take(good) if kept != [] else pa.table({})
        table = table if kept is None else _select(table, kept)
        table = set_columns(table, {"input_ids": ids}) if table.num_columns else pa.table({"input_ids": ids})
        return [stash_table(block.stash, table), len(ids.values), pc.sum(pc.binary_length(texts)).as_py() or 0]

    rows, tokens, size = Spool(runner=corpus.runner), 0, 0
    key = encoder._serialized and fingerprint(encoder.__getstate__(), columns, kept)
    for place, count, text_bytes in corpus.scan(
        encode, "Encoding", partial(check_text_columns, text_columns=columns), key=key
    ):
        rows.append_stashed(corpus.stash, place)
        tokens, size = tokens + count, size + text_bytes
    if missing := [name for name in kept or () if find_column(name, corpus.ledger.columns) is None]:
        raise DataprepError(f"No input has the column {missing[0]!r}. They have: {', '.join(corpus.ledger.columns)}.")
    if not rows.num_rows:
        raise DataprepError("The data has no readable rows. Check the files.")
    name = {
        "tokenizer": tokenizer_name(tokenizer),
        "tokenizer_digest": encoder._serialized and digest(encoder._serialized),
    }
    report = corpus.report(
        "tokenize",
        name | options | {"text_columns": columns, "keep_columns": kept},
        tokens=tokens,
        text_bytes=size,
        encoder=encoder.engine,
    )
    return Tokenized(report, corpus.local_paths + existing_paths(tokenizer), rows)
