"""`tokenize`: every row of a corpus with its ids, as a dataset or as Megatron's files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_dataprep.core.options import takes
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import find_column, set_columns, text_array, text_buffers
from hf_dataprep.io.location import Location, PathOrUrl, as_path_or_url
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.origins import Marks, marks_of, trace
from hf_dataprep.pipeline.records import Origins, ResultInput
from hf_dataprep.pipeline.results import DatasetResult, records_history
from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.pipeline.tables import Tables
from hf_dataprep.publish.reports import Report, corpus_report
from hf_dataprep.tokenizer.loading import tokenizer_name
from hf_dataprep.tokenizer.megatron import Documents, IdType, id_type_for, save_megatron_files, write_megatron_files
from hf_dataprep.tokenizer.options import TokenizeOptions
from hf_dataprep.tokenizer.text_encoder import NO_END_TOKEN, TextEncoder


class TokenizedInput(ResultInput):
    """The result as another job's input. Its report tells `pack` which tokenizer gave the ids."""

    def __init__(self, report: Report, rows: Tables, locations: Sequence[Location], origins: Origins | None) -> None:
        super().__init__(rows, "<result of tokenize>", locations, origins)
        self.report = report


class Tokenized(DatasetResult):
    """`dataset` has the kept columns and `input_ids`."""

    def __init__(
        self, report: Report, inputs: Iterable[Location], rows: Tables, encoder: TextEncoder, origins: Origins
    ) -> None:
        super().__init__(report, inputs, rows, origins=origins)
        self._encoder = encoder
        self._megatron_prefix: str | None = None  # within a saved folder

    def save_megatron(self, prefix: PathOrUrl, overwrite: bool = False) -> Path | str:
        """Write PREFIX.bin and PREFIX.idx, for Megatron, with a document for each row. Both appear, or neither.

        Each document ends with the end token. Ids are uint16 for a vocabulary of up to 65,536, and otherwise int32, as
        `GPTDatasetConfig` infers. Megatron's own tools switch at 65,500, so between those sizes their files can be
        blended with these, but not merged. Returns the prefix as a `Path`, or the URL that it was given.

        Example:
            hd.tokenize("picked", "my-tokenizer", keep_columns=[]).save_megatron("data/picked")
        """
        save_megatron_files(self._megatron_documents(), prefix, overwrite, self._inputs)
        return as_path_or_url(prefix)

    def _include_megatron(self, prefix: str) -> None:
        """Have `save` write Megatron's files too."""
        self._megatron_prefix = prefix

    def _megatron_documents(self) -> Documents:
        end_id = self._encoder.end_token_id
        if end_id is None:
            raise DataprepError(NO_END_TOKEN)
        return Documents(self._rows, id_type_for(self._encoder.vocab_size), end_id)

    def _as_input(self) -> TokenizedInput:
        return TokenizedInput(self.report, self._rows, self._inputs, self._origins)

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_dataset_card

        if prefix := self._megatron_prefix:
            documents = self._megatron_documents()
            (draft.path / prefix).parent.mkdir(exist_ok=True)
            write_megatron_files(documents, draft.path / f"{prefix}.bin", draft.path / f"{prefix}.idx")
            self.report["megatron"] = {"prefix": prefix, "dtype": documents.id_type}
        super()._write(draft)
        write_dataset_card(draft, "tokenizer/tokenized.md.jinja", self.report, ["tokenized"], example=self._example)

    def __str__(self) -> str:
        return f"{super().__str__()}\n{counted(self.report['tokens'], 'token')}"


@takes(TokenizeOptions)
@records_history(text_from=["data"])
def tokenize(options: TokenizeOptions) -> Tokenized:
    """Add `input_ids` to every row, as `tokenizer(text)` gives them. A special token that the text spells stays text.

    The tokenizer may be a folder, a Hub id, or a file: `tokenizer.json`, a rank file, a `.model` file, a SentencePiece
    model or a tekken file. Give a tekken file by its path, since older releases of transformers drop the control
    tokens of one that they load. Code in a tokenizer's folder is never run.

    The report's `encoder` names what did the work:

    | Encoder | Used for |
    |---|---|
    | `kernel` | Byte-level BPE with the pattern of Mana, GPT-2, Llama 3, Qwen, tekken or o200k |
    | `fastokens` | Other BPE tokenizers that this library accepts, on the platforms that have it |
    | `tokenizers`, `transformers` | Everything else |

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
    marks: list[Marks] = []
    for scanned in corpus.scan(EncodeTexts(encoder, options.kept_columns, id_type_for(encoder.vocab_size))):
        for table in scanned.value.tables:
            rows.add(table)
        tokens += scanned.value.tokens
        text_bytes += scanned.value.text_bytes
        marks += scanned.value.marks
    if not rows.num_rows:
        raise DataprepError("The data has no readable rows. Check the files.")
    # However narrow the stored ids are, those who read the result get 32 bits.
    rows.schema = rows.schema.set(rows.schema.get_field_index("input_ids"), pa.field("input_ids", pa.list_(pa.int32())))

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
    inputs = [*corpus.locations, *options.named_locations()]
    return Tokenized(report, inputs, rows, encoder, trace(corpus, rows_held, rows, marks))


@dataclass(frozen=True)
class Encoded:
    tables: list[StoredTable]
    tokens: int
    text_bytes: int
    marks: list[Marks]  # what the columns said of the rows' origins, if some are dropped


@dataclass(frozen=True)
class EncodeTexts(Stage[Batch, Encoded]):
    label = "Encoding"
    encoder: TextEncoder
    kept_columns: list[str] | None  # None for all
    id_type: IdType  # as which they are stored: most of the scratch is ids, and writing it takes as long as encoding

    def prepare(self) -> None:
        self.encoder.encode(text_array([""]))  # which builds its engine, if the input is worth that

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Encoded]:
        ids = self.encoder.encode(batch.texts).cast(pa.list_(pa.type_for_alias(self.id_type)))
        tables = [scratch.store_table(table) for table in self._with_kept_columns(batch, ids)]
        text, _ = text_buffers(batch.texts)
        marks = [] if self.kept_columns is None else [marks_of(batch)]
        return Outcome(Encoded(tables, tokens=len(ids.values), text_bytes=len(text), marks=marks))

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
