"""`train_model`: packs and a model in, a trained model out."""

import tempfile
from pathlib import Path

from hf_dataprep.bpe.model_like import ModelWithTokenizer, model_name
from hf_dataprep.io.output.reports import make_report
from hf_dataprep.jobs.history import records_history
from hf_dataprep.jobs.options import named_locations
from hf_dataprep.options import takes
from hf_dataprep.scoring.quiet import quiet_transformers
from hf_dataprep.training.options import TrainModelOptions
from hf_dataprep.training.packs import Packs
from hf_dataprep.training.result import TrainedModel


@takes(TrainModelOptions)
@records_history(text_from=["packs"], model_from=["model"])
def train_model(options: TrainModelOptions) -> TrainedModel:
    """Train a causal model on packs with `Trainer`, on one device. A model that is already loaded is changed in place.

    It is for short runs, and keeps no checkpoints. For more, give the packs to your own trainer.

    Example:
        packs = hd.pack("picked", "HuggingFaceTB/SmolLM2-135M", max_length=1024, validation_share=0.02)
        hd.train_model(packs, "HuggingFaceTB/SmolLM2-135M", steps=500).save("trained")
    """
    name = model_name(options.model)
    with tempfile.TemporaryDirectory(prefix="hf-dataprep-", ignore_cleanup_errors=True) as scratch:
        packs = Packs.open(options.packs, Path(scratch))
        start = ModelWithTokenizer.open(options.model, name)
        packs.check_tokenizer(start.tokenizer, name, tokens_only=not options.check_tokenizer)
        with quiet_transformers():
            model = start.load(to_save=True)
        packs.check_model(model, name)

        from hf_dataprep.training.running import run_trainer

        run = run_trainer(model, name, start.tokenizer, packs, options)
        num_packs = len(packs.train)

    report = make_report(
        "train",
        options=options.settings(),
        inputs=[{"role": "packs", "name": packs.name, "bytes": None, "digest": None, "rows": num_packs}],
        rows_in=num_packs,
        rows_out=run["packs_used"],
        left_out={"not reached in these steps": num_packs - run["packs_used"]},
        skipped=[],
        sections={"model": {"name": name, "class": type(model).__name__}, "training": run},
    )
    return TrainedModel(report, named_locations(options.inputs()), model, start)
