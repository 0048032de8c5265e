"""`pack`: chats in, packs out."""

import logging
import math
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from hf_dataprep.engine.choice import Engine, Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.artifacts import existing_paths
from hf_dataprep.io.reports import Report, make_report, summarize_rows
from hf_dataprep.io.results import DatasetResult
from hf_dataprep.io.shards import write_shards
from hf_dataprep.io.source import as_source
from hf_dataprep.options import Option, takes
from hf_dataprep.trainset.options import DEFAULT_MAX_LENGTH, CorpusPackingOptions, MaxLength, Tokenizer
from hf_dataprep.trainset.packer import OpenedChats, PackedChats, Packer

logger = logging.getLogger(__name__)

_HISTOGRAM_BINS = 64


@dataclass(frozen=True)
class PackOptions(CorpusPackingOptions):
    chats: Annotated[Any, Option("Files, globs, folders, URLs or Hub datasets. A mix needs none.", role="data")]
    tokenizer: Tokenizer
    max_length: MaxLength = DEFAULT_MAX_LENGTH
    _: KW_ONLY
    workers: Annotated[int | None, Option("Threads.", role="runtime")] = None
    engine: Annotated[str | Engine, Option("Where to run.", role="runtime")] = "local"


class Packed(DatasetResult):
    """`dataset` has a row for each pack."""

    def _write(self, folder: Path) -> None:
        from hf_dataprep.cards.plots import plot_histograms
        from hf_dataprep.cards.render import write_dataset_card

        if not self.report["packs"]:
            raise DataprepError(f"There are no packs to write. {summarize_rows(self.report)}")
        lengths = self.report["chat_lengths"]
        write_shards(folder, self._rows)
        plot_histograms(folder / "lengths.png", lengths["edges"], {"chats": lengths["counts"]}, "tokens")
        write_dataset_card(folder, "trainset/packs.md.jinja", self.report, ["sft", "packed"])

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
    runner = Runner.choose(options.workers, options.engine)
    packer = Packer(options.tokenizer, options.max_length, options)
    opened = packer.open(options.chats, runner)
    packed = packer.pack(opened)
    mix = options.mix and as_source(options.mix).location
    paths = existing_paths(*packed.media_folders, options.tokenizer, mix, options.media_root)
    return Packed(pack_report(packer, opened, packed), opened.corpus.local_paths + paths, packed.tables)


def pack_report(packer: Packer, opened: OpenedChats, packed: PackedChats) -> Report:
    """It also warns if no row was packed."""
    ledger = opened.corpus.ledger
    rows_out = len(np.unique(packed.arrangement.members))  # a mix may repeat a row
    left_out = {
        **ledger.left_out,
        "not drawn by the mix": packed.rows_not_drawn,
        "in skipped packs": len(packed.store) - rows_out,
    }
    report = make_report(
        "pack",
        options=packer.settings(),
        inputs=opened.corpus.describe(),
        rows_in=ledger.num_rows,
        rows_out=rows_out,
        left_out=left_out,
        skipped=ledger.skipped,
        **_figures(packed, packer.limits.tokens),
    )
    if rows_out == 0:
        _warn_of_no_packs(report)
    return report


def _figures(packed: PackedChats, max_length: int) -> dict[str, Any]:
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
