"""`pack`: chats in, packs out."""

import logging
import math

import numpy as np

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.reports import Report, corpus_report, summarize_rows
from hf_dataprep.io.storage.writing import Draft
from hf_dataprep.jobs.options import named_locations
from hf_dataprep.jobs.results import DatasetResult
from hf_dataprep.options import takes
from hf_dataprep.trainset.options import PackOptions
from hf_dataprep.trainset.packer import PackedChats, Packer

logger = logging.getLogger(__name__)

_HISTOGRAM_BINS = 64


class Packed(DatasetResult):
    """`dataset` has a row for each pack."""

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.cards.plots import plot_histograms
        from hf_dataprep.cards.render import write_dataset_card

        if not self.report["packs"]:
            raise DataprepError(f"There are no packs to write. {summarize_rows(self.report)}")
        lengths = self.report["chat_lengths"]
        super()._write(draft)
        plot_histograms(draft.path / "lengths.png", lengths["edges"], {"chats": lengths["counts"]}, "tokens")
        write_dataset_card(draft.path, "trainset/packs.md.jinja", self.report, ["sft", "packed"])

    def __str__(self) -> str:
        report = self.report
        changes = [f"  {count:,} changed: {note}" for note, count in report["rows_changed"].items()]
        figures = (
            f"{report['packs']:,} packs, {report['fill']:.1%} full; {report['learned_share']:.1%} of tokens learned "
            f"(template {report['options']['template']})"
        )
        return "\n".join([super().__str__(), *changes, figures])


@takes(PackOptions)
def pack(options: PackOptions) -> Packed:
    """Encode chats and pack them into rows of at most `max_length` tokens. Only answers are learned.

    Example:
        packed = hd.pack("chats.jsonl", "mistralai/Mistral-Nemo-Instruct-2407", max_length=4096)
        trainer = Trainer(model, train_dataset=packed.dataset, data_collator=hd.PackedCollator(tokenizer))
    """
    packer = Packer(options.tokenizer, options.max_length, options)
    packed = packer.pack(options.chats, options.runner)
    inputs = [*packed.corpus.locations, *options.named_locations(), *named_locations(packed.media_folders)]
    return Packed(pack_report(packer, packed), inputs, packed.tables, packed.corpus.other_files)


def pack_report(packer: Packer, packed: PackedChats) -> Report:
    """It also warns if no row was packed."""
    rows_out = len(np.unique(packed.arrangement.members))  # a mix may repeat a row
    report = corpus_report(
        "pack",
        packed.corpus,
        options=packer.settings(),
        rows_out=rows_out,
        also_left_out={"not drawn by the mix": packed.rows_not_drawn, "in skipped packs": len(packed.store) - rows_out},
        sections=_figures(packed, packer.limits.tokens),
    )
    if rows_out == 0:
        _warn_of_no_packs(report)
    return report


def _figures(packed: PackedChats, max_length: int) -> dict[str, object]:
    store = packed.store
    members = packed.arrangement.members
    num_packs = packed.arrangement.num_packs
    lengths = store.lengths[members]
    tokens = int(lengths.sum())
    learned_tokens = int(store.learned[members].sum())
    counts, edges = np.histogram(lengths, bins=min(_HISTOGRAM_BINS, max_length), range=(0, max_length))
    return {
        "packs": num_packs,
        "fewest_possible_packs": math.ceil(tokens / max_length),
        "chats_packed": len(members),
        "tokens": tokens,
        "fill": tokens / max(num_packs * max_length, 1),
        "learned_tokens": learned_tokens,
        "learned_share": learned_tokens / max(tokens, 1),
        "pictures": len(store.pictures_of(members)),
        "rows_changed": dict(sorted(store.notes.items())),
        "chat_lengths": {"edges": edges.tolist(), "counts": counts.tolist()},
    }


def _warn_of_no_packs(report: Report) -> None:
    counts = [f"{name}: {count:,}" for name, count in {"rows in": report["rows_in"], **report["rows_left_out"]}.items()]
    message = f"Nothing was packed ({'; '.join(counts)})."
    if report["skipped_rows"]:
        message += f" The first: {report['skipped_rows'][0]['detail']}"
    logger.warning(message)
