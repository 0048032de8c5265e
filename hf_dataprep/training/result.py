"""What `train_model` returns."""

import math
from collections.abc import Iterable
from statistics import fmean
from typing import TYPE_CHECKING

from hf_dataprep.bpe.model_like import ModelWithTokenizer
from hf_dataprep.io.output.reports import Report
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.writing import Draft
from hf_dataprep.jobs.results import Result
from hf_dataprep.scoring.quiet import quiet_transformers

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


class TrainedModel(Result):
    """`model` and `tokenizer` are ordinary transformers objects. The result can be given to `evaluate` or `push`."""

    model: "PreTrainedModel"

    def __init__(
        self, report: Report, inputs: Iterable[Location], model: "PreTrainedModel", start: ModelWithTokenizer
    ) -> None:
        super().__init__(report, inputs)
        self.model = model
        self._start = start

    @property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        return self._start.tokenizer

    def __str__(self) -> str:
        run = self.report["training"]
        losses = [point["loss"] for point in run["losses"]]
        few = math.ceil(len(losses) / 10)  # a single step's loss says more about its batch than about the model
        reached = f"{run['packs_used']:,}" if run["epochs"] < 1 else "all"
        lines = [
            f"{run['steps']:,} steps in {run['precision']}, on {run['tokens']:,} tokens "
            f"({reached} of the {self.report['rows_in']:,} packs)",
            f"Training loss: {fmean(losses[:few]):.3f} at first, {fmean(losses[-few:]):.3f} at the end",
        ]
        if run["epochs"] > 1:
            lines[0] = f"{run['epochs']:.3g} epochs: {lines[0]}"
        if validation := run["validation"]:
            lines.append(
                f"Validation loss: {validation['loss_before']:.3f} before, {validation['loss_after']:.3f} after "
                f"({validation['packs']:,} packs)"
            )
        return "\n".join(lines)

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.bpe.editing.saved_models import save_model
        from hf_dataprep.cards.plots import plot_curve
        from hf_dataprep.cards.render import write_model_card

        with quiet_transformers():
            save_model(draft.path, self.model)
        self._start.save_tokenizer(draft.path)
        points = [(point["step"], point["loss"]) for point in self.report["training"]["losses"]]
        plot_curve(draft.path / "loss.png", points, "step", "training loss, in nats a token")
        write_model_card(draft.path, "training/trained.md.jinja", self.report, ["continued-training"])
