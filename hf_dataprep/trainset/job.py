"""`pack`: documents or chats in, packs out."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from hf_dataprep.chat.options import CHATS, MEDIA, PIXTRAL, TILED, ChatOptions
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.parquet import write_parquet
from hf_dataprep.io.output.reports import Report, summarize_rows
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.writing import Draft
from hf_dataprep.jobs.history import records_history
from hf_dataprep.jobs.options import named_locations
from hf_dataprep.jobs.results import DatasetResult
from hf_dataprep.options import takes
from hf_dataprep.options.declaration import declarations
from hf_dataprep.trainset.options import PackOptions
from hf_dataprep.trainset.packer import Packer
from hf_dataprep.trainset.reporting import contents, pack_report, summary_lines

if TYPE_CHECKING:
    from datasets import Dataset


class Packed(DatasetResult):
    """`dataset` has a row for each pack to train on."""

    def __init__(
        self, report: Report, inputs: Iterable[Location], splits: dict[str, Tables], other_files: Collection[str]
    ) -> None:
        super().__init__(report, inputs, splits["train"], other_files)
        self._splits = splits

    @cached_property
    def validation(self) -> "Dataset | None":
        """The packs that `validation_share` set aside, or None if it was not given."""
        return self._splits["validation"].to_dataset() if "validation" in self._splits else None

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.cards.plots import plot_histogram
        from hf_dataprep.cards.render import write_dataset_card

        if not self.report["packs"]:
            raise DataprepError(f"There are no packs to write. {summarize_rows(self.report)}")
        for name, tables in self._splits.items():
            write_parquet(draft, tables, f"data/{name}")

        name = contents(self.report)
        lengths = self.report["chat_lengths"]
        plot_histogram(draft.path / "lengths.png", lengths["edges"], lengths["counts"], "length in tokens", name)
        tags = ["pretraining" if self.report["kinds"] == ["documents"] else "sft", "packed"]
        write_dataset_card(
            draft,
            "trainset/packs.md.jinja",
            self.report,
            tags,
            list(self._splits),
            contents=name,
            idle_options=_idle_options(self.report),
        )

    def __str__(self) -> str:
        return "\n".join([super().__str__(), *summary_lines(self.report)])


def _idle_options(report: Report) -> set[str]:
    """Those for kinds of row that the packs do not hold. `overflow` is listed with chats, but acts on any row."""
    topics = set() if report["pictures"] else {MEDIA, TILED, PIXTRAL}
    if report["kinds"] == ["documents"]:
        topics.add(CHATS)
    idle = {name for name, declared in declarations(ChatOptions).items() if declared.option.topic in topics}
    return idle - {"overflow"}


@takes(PackOptions)
@records_history(text_from=["chats", "replay"])
def pack(options: PackOptions) -> Packed:
    """Encode documents or chats, and pack them into rows of at most `max_length` tokens.

    A document is learned whole, and cut into pieces if it is long. Of a chat, only the answers are learned.

    Example:
        packed = hd.pack("picked", "HuggingFaceTB/SmolLM2-135M", max_length=1024, validation_share=0.02)
        collator = hd.PackedCollator(tokenizer, model=model)
        trainer = Trainer(model, train_dataset=packed.dataset, data_collator=collator)
    """
    packer = Packer(options.tokenizer, options.max_length, options)
    packed = packer.pack(options.chats, options.runner)
    corpus = packed.opened.corpus
    inputs = [*corpus.locations, *options.named_locations(), *named_locations(packed.findings.media_folders)]
    return Packed(pack_report(packer, packed), inputs, packed.tables, corpus.other_files)
