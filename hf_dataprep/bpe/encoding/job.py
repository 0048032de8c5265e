"""`tokenize`: every row of a corpus, with its ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_dataprep.bpe.encoding import megatron_files
from hf_dataprep.bpe.encoding.options import TokenizeOptions
from hf_dataprep.bpe.encoding.text_encoder import NO_END_TOKEN, TextEncoder
from hf_dataprep.bpe.loading import tokenizer_name
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.as_input import TablesInput
from hf_dataprep.io.output.reports import Report, corpus_report
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.rows.arrow import text_array, text_buffers
from hf_dataprep.io.rows.columns import find_column, set_columns
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.scan.scratch import Scratch, StoredTable
from hf_dataprep.io.scan.stage import Outcome, Stage
from hf_dataprep.io.storage.location import Location, PathOrUrl
from hf_dataprep.io.storage.writing import Draft
from hf_dataprep.jobs.history import records_history
from hf_dataprep.jobs.results import DatasetResult
from hf_dataprep.options import takes


class TokenizedInput(TablesInput):
    """The result as another job's input. Its report tells `pack` which tokenizer gave the ids."""

    def __init__(self, report: Report, rows: Tables, locations: Sequence[Location]) -> None:
        super().__init__(rows, "<result of tokenize>", locations)
        self.report = report


class Tokenized(DatasetResult):
    """`dataset` has the kept columns and `input_ids`."""

    def __init__(self, report: Report, inputs: Iterable[Location], rows: Tables, encoder: TextEncoder) -> None:
        super().__init__(report, inputs, rows)
        self._encoder = encoder
        self._megatron_prefix: str | None = None  # within a saved folder

    def save_megatron(self, prefix: PathOrUrl, overwrite: bool = False) -> Path | str:
        """Write PREFIX.bin and PREFIX.idx, for Megatron, with a document for each row. Both appear, or neither.

        Each document ends with the end token. Returns the prefix as a `Path`, or the URL that it was given.

        Example:
            hd.tokenize("picked", "my-tokenizer", keep_columns=[]).save_megatron("data/picked")
        """
        megatron_files.save_pair(self._megatron_documents(), prefix, overwrite, self._inputs)
        return str(prefix) if "://" in str(prefix) else Path(prefix)

    def _include_megatron(self, prefix: str) -> None:
        """Have `save` write Megatron's files too."""
        self._megatron_prefix = prefix

    def _megatron_documents(self) -> megatron_files.Documents:
        end_id = self._encoder.end_token_id
        if end_id is None:
            raise DataprepError(NO_END_TOKEN)
        return megatron_files.Documents(self._rows, megatron_files.id_type_for(self._encoder.vocab_size), end_id)

    def _as_input(self) -> TokenizedInput:
        return TokenizedInput(self.report, self._rows, self._inputs)

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.cards.render import write_dataset_card

        if prefix := self._megatron_prefix:
            documents = self._megatron_documents()
            (draft.path / prefix).parent.mkdir(exist_ok=True)
            megatron_files.write_pair(documents, draft.path / f"{prefix}.bin", draft.path / f"{prefix}.idx")
            self.report["megatron"] = {"prefix": prefix, "dtype": documents.id_type}
        super()._write(draft)
        write_dataset_card(draft, "bpe/encoding/tokenized.md.jinja", self.report, ["tokenized"], example=self._example)

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.report['tokens']:,} tokens"


@takes(TokenizeOptions)
@records_history(text_from=["data"])
def tokenize(options: TokenizeOptions) -> Tokenized:
    """Add `input_ids` to every row, as `tokenizer(text)` gives them. A special token that the text spells stays text.

    Example:
        hd.tokenize("picked", "my-tokenizer", keep_columns=[], append_eos=True).save("tokens")
    """
    corpus = options.open(options.data, read_once=True)
    corpus.require_columns(options.kept_columns or ())
    corpus.check_start()
    encoder = TextEncoder(
        options.tokenizer,
        pattern=options.pattern,
        add_special_tokens=options.add_special_tokens,
        split_special_tokens=options.split_special_tokens,
        append_eos=options.append_eos,
        end_token=options.end_token,
    )

    rows = Tables(runner=corpus.runner)
    tokens = 0
    text_bytes = 0
    for scanned in corpus.scan(EncodeTexts(encoder, options.kept_columns)):
        for table in scanned.value.tables:
            rows.add(table)
        tokens += scanned.value.tokens
        text_bytes += scanned.value.text_bytes
    if not rows.num_rows:
        raise DataprepError("The data has no readable rows. Check the files.")

    settings = {
        "tokenizer": tokenizer_name(options.tokenizer),
        "tokenizer_digest": encoder.tokenizer_digest,
        **options.settings(),
        "keep_columns": options.kept_columns,
    }
    sections = {"tokens": tokens, "text_bytes": text_bytes, "encoder": encoder.engine}
    rows_held = np.delete(np.arange(corpus.ledger.num_rows), corpus.ledger.left_out_rows)
    report = corpus_report(
        "tokenize", corpus, options=settings, rows_out=rows.num_rows, rows_held=rows_held, sections=sections
    )
    return Tokenized(report, [*corpus.locations, *options.named_locations()], rows, encoder)


@dataclass(frozen=True)
class Encoded:
    tables: list[StoredTable]
    tokens: int
    text_bytes: int


@dataclass(frozen=True)
class EncodeTexts(Stage[Batch, Encoded]):
    label = "Encoding"
    encoder: TextEncoder
    kept_columns: list[str] | None  # None for all

    def prepare(self) -> None:
        self.encoder.encode(text_array([""]))  # which builds its engine, if the input is worth that

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Encoded]:
        ids = self.encoder.encode(batch.texts)
        tables = [scratch.store_table(table) for table in self._with_kept_columns(batch, ids)]
        text, _ = text_buffers(batch.texts)
        return Outcome(Encoded(tables, tokens=len(ids.values), text_bytes=len(text)))

    def _with_kept_columns(self, batch: Batch, ids: pa.Array) -> list[pa.Table]:
        if self.kept_columns is None:
            return [set_columns(batch.table, {"input_ids": ids})]
        if not self.kept_columns:
            return [pa.table({"input_ids": ids})]
        # Input by input, since each may spell a column's name in another case.
        return [
            set_columns(_select(segment.table, self.kept_columns), {"input_ids": ids.slice(start, len(segment))})
            for start, segment in batch.numbered_segments()
        ]


def _select(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """Those of the columns that the table has, spelled as they were asked for."""
    columns = {}
    for name in names:
        own_name = find_column(name, table.column_names)
        if own_name is not None:
            columns[name] = table[own_name]
    return pa.table(columns)
