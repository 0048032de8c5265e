"""What `train_model` returns."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from hf_dataprep.io.output.reports import Report
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.writing import Draft
from hf_dataprep.jobs.results import Result
from hf_dataprep.training.tokenizer_files import save_tokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


class TrainedModel(Result):
    """`model` and `tokenizer` are ordinary transformers objects. The result can be given to `evaluate` or `push`."""

    model: "PreTrainedModel"

    def __init__(
        self,
        report: Report,
        inputs: Iterable[Location],
        model: "PreTrainedModel",
        tokenizer: "PreTrainedTokenizerBase",
        tokenizer_folder: Path | None,
    ) -> None:
        super().__init__(report, inputs)
        self.model = model
        self._tokenizer = tokenizer
        self._tokenizer_folder = tokenizer_folder

    @property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        return self._tokenizer

    def __str__(self) -> str:
        run = self.report["training"]
        lines = [
            f"{run['steps']:,} steps on {run['tokens']:,} tokens in {run['precision']}: "
            f"{run['epochs']:.2f} epochs of {self.report['rows_in']:,} packs",
            f"Training loss: {run['losses'][0]['loss']:.3f} at first, {run['losses'][-1]['loss']:.3f} at the end",
        ]
        if validation := run["validation"]:
            lines.append(
                f"Validation loss on {validation['packs']:,} packs: {validation['loss_before']:.3f} before, "
                f"{validation['loss_after']:.3f} after"
            )
        return "\n".join(lines)

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.bpe.editing.saved_models import save_model
        from hf_dataprep.cards.plots import plot_curve
        from hf_dataprep.cards.render import write_model_card

        save_model(draft.path, self.model, [])
        save_tokenizer(draft.path, self._tokenizer, self._tokenizer_folder)
        points = [(point["step"], point["loss"]) for point in self.report["training"]["losses"]]
        plot_curve(draft.path / "loss.png", points, "step", "training loss, in nats a token")
        write_model_card(draft.path, "training/trained.md.jinja", self.report, ["continued-training"])
