"""`pack`: chats in, packs out."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from hf_dataprep.chat.options import EncodingOptions, PackingOptions
from hf_dataprep.engine.choice import Engine, Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.artifacts import existing_paths
from hf_dataprep.io.reports import Report, make_report, summarize_rows
from hf_dataprep.io.results import DatasetResult
from hf_dataprep.io.shards import write_shards
from hf_dataprep.keywords import takes_options
from hf_dataprep.packing.store import Chats
from hf_dataprep.packing.tables import Packs
from hf_dataprep.trainset.pipeline import Packer

logger = logging.getLogger(__name__)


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
        notes = "".join(f"\n  {count:,} changed: {note}" for note, count in report["rows_changed"].items())
        figures = (
            f"{report['packs']:,} packs, {report['fill']:.1%} full; {report['learned_share']:.1%} of tokens learned"
        )
        return f"{super().__str__()}{notes}\n{figures} (template {report['options']['template']})"


def _figures(chats: Chats, packs: Packs, max_length: int) -> dict[str, Any]:
    tokens, learned = int(packs.lengths.sum()), int(np.array(chats.learned)[packs.members].sum())
    counts, edges = np.histogram(packs.lengths, min(64, max_length), (0, max_length))
    return {
        "packs": packs.num_rows,
        "fewest_possible_packs": -(-tokens // max_length),
        "chats_packed": len(packs.members),
        "tokens": tokens,
        "fill": tokens / max(packs.num_rows * max_length, 1),
        "learned_tokens": learned,
        "learned_share": learned / max(tokens, 1),
        "pictures": sum(len(chats.pictures.get(chat, ())) for chat in packs.members.tolist()) if chats.pictures else 0,
        "rows_changed": dict(sorted(chats.notes.items())),
        "chat_lengths": {"edges": edges.tolist(), "counts": counts.tolist()},
    }


def run(packer: Packer, chats: Any, runner: Runner) -> tuple[Report, list[Path], Packs]:
    corpus, shares = packer.open(chats, runner)
    encoded, packs, not_drawn = packer.pack(corpus, shares)
    ledger, rows_out = corpus.ledger, len(np.unique(packs.members))
    left_out = dict(ledger.left_out) | {"not drawn by the mix": not_drawn, "in skipped packs": len(encoded) - rows_out}
    if not rows_out:
        reasons = "".join(f"; {reason}: {count:,}" for reason, count in left_out.items() if count)
        first = "".join(f" The first: {row['detail']}" for row in ledger.skipped[:1])
        logger.warning(f"Nothing was packed (rows in: {ledger.num_rows:,}{reasons}).{first}")
    report = make_report(
        "pack",
        options=packer.describe(),
        inputs=corpus.describe(),
        rows_in=ledger.num_rows,
        rows_out=rows_out,
        left_out=left_out,
        skipped=ledger.skipped,
        **_figures(encoded, packs, packer.codec.options.max_length or 0),
    )
    return report, corpus.local_paths + existing_paths(*encoded.media_folders), packs


@takes_options(EncodingOptions, PackingOptions)
def pack(
    chats: Any,
    tokenizer: Any,
    max_length: int = 4096,
    *,
    mix: Any = None,
    workers: int | None = None,
    engine: str | Engine = "local",
    on_error: str = "raise",
    **options: Any,
) -> Packed:
    """Encode chats and pack them into rows of at most `max_length` tokens. Only answers are learned.

    Args:
        mix: A YAML file of sources with ratios. With it, `chats` may be None.
        template: "v1", "v2", "v3", "v7", "tekken" or "chat_template". By default it is told from the tokenizer.
        strategy: "best_fit" (the default) or "in_order".
        overflow: For a chat that is too long: "skip" (the default), "truncate" by whole exchanges, or "raise".
        messages_column, label_column, system_message, system_placement, group_by, window, shuffle, seed, skip_packs:
            See docs/pack.md. The options for images and video are in docs/media.md.

    Example:
        packed = hd.pack("chats.jsonl", "mistralai/Mistral-Nemo-Instruct-2407", max_length=4096)
        trainer = Trainer(model, train_dataset=packed.dataset, data_collator=hd.PackedCollator(tokenizer))
    """
    runner = Runner.choose(workers, engine)
    packer = Packer(tokenizer, max_length, mix, on_error, options)
    report, paths, packs = run(packer, chats, runner)
    return Packed(report, paths + existing_paths(tokenizer, packer.mix, options.get("media_root")), packs)
