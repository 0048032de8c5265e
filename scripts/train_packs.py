"""Train on a folder of packs for a few steps, and print the loss on held-out packs before and after."""

import argparse
import tempfile
from pathlib import Path

HELD_OUT_PACKS = 8


def starting_model(folder, tokenizer):
    """The model beside the tokenizer, or else a tiny random Mistral."""
    from transformers import AutoModelForCausalLM, MistralConfig

    if (Path(folder) / "config.json").exists():
        return AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    config = MistralConfig(
        vocab_size=len(tokenizer),
        num_hidden_layers=2,
        hidden_size=64,
        intermediate_size=128,
        num_attention_heads=4,
        num_key_value_heads=2,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return AutoModelForCausalLM.from_config(config)


def train(packs, model_folder, out, steps, learning_rate, held_out=HELD_OUT_PACKS):
    from datasets import load_dataset
    from transformers import AutoTokenizer, Trainer, TrainingArguments, set_seed

    import hf_dataprep as hd

    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    model = starting_model(model_folder, tokenizer)
    collator = hd.PackedCollator(tokenizer)
    hd.check_isolation(model, collator)
    with tempfile.TemporaryDirectory() as scratch:
        rows = load_dataset(str(packs), split="train", cache_dir=scratch).train_test_split(held_out, seed=0)
        arguments = TrainingArguments(
            scratch,
            max_steps=steps,
            learning_rate=learning_rate,
            per_device_train_batch_size=2,
            per_device_eval_batch_size=2,
            prediction_loss_only=True,
            dataloader_pin_memory=False,
            save_strategy="no",
            report_to=[],
        )
        trainer = Trainer(model, arguments, collator, rows["train"], rows["test"])
        before = trainer.evaluate()["eval_loss"]
        trainer.train()
        after = trainer.evaluate()["eval_loss"]
        print(f"Held-out loss: {before:.3f} before, {after:.3f} after {steps} steps")
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packs")
    parser.add_argument("model_folder", help="a tokenizer, with or without a model beside it")
    parser.add_argument("out", help="a new folder")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    parser.add_argument("--held-out", type=int, default=HELD_OUT_PACKS, help="packs to measure the loss on")
    options = parser.parse_args()
    if Path(options.out).exists():
        parser.error(f"{options.out} already exists")
    train(**vars(options))
