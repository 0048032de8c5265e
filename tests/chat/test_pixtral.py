"""Pixtral's layout, against `mistral-common` and in a real vision model."""

import base64
import random

import numpy as np
import pytest
import torch
from transformers import Mistral3Config, Mistral3ForConditionalGeneration, Trainer, TrainingArguments

import hf_dataprep as hd
from hf_dataprep.chat import media_layouts
from tests.support.chats import CALL, byte_tokenizer, chat, encode, oracle
from tests.support.media import noise, plain
from tests.support.tekken import without_mistral_common
from tests.support.tokenizers import mistral, tiny_mistral


@pytest.mark.parametrize("version", ["v7m1", "tekken-mm", "v7-tekken", "v13-tekken", "v15-tekken"])
def test_pixtral_ids_and_pixels_equal_mistrals(version):
    generator = random.Random(0)
    rows = []

    def part():
        if generator.random() < 0.5:
            return {"type": "text", "text": generator.choice(["What?", " so ", "[IMG]", ""])}
        size = generator.choice([(5, 40), (33, 16), (1500, 20), (17, 2049)])
        return {
            "type": "image_url",
            "image_url": {"url": "data:image/png;base64," + base64.b64encode(plain(200, size)).decode()},
        }

    for _ in range(60):
        questions = [[part() for _ in range(generator.randint(1, 3))] for _ in range(3)]
        rows.append(chat(questions[0], "a", questions[1], "b", system=generator.choice([None, "Look."])))
        if generator.random() < 0.3:
            rows[-1]["messages"].insert(-1, {"role": "user", "content": questions[2]})
    with without_mistral_common():
        collator = hd.PackedCollator(mistral(version))
        encoded = encode(rows, mistral(version))
    for row, ours in zip(rows, encoded, strict=True):
        theirs = oracle(version, row["messages"])
        batch = collator([ours])
        assert ours["input_ids"] == theirs.tokens, row
        for number, image in enumerate(theirs.images):
            height, width = batch["image_sizes"][number]
            assert np.abs(batch["pixel_values"][number, :, :height, :width].numpy() - image).max() < 1e-3


def test_a_result_holds_pictures_only_from_v15():
    url = "data:image/png;base64," + base64.b64encode(plain(200, (70, 30))).decode()
    content = [{"type": "text", "text": "Here: "}, {"type": "image_url", "image_url": {"url": url}}]
    row = chat("Look.", "Grey.")
    row["messages"][1:1] = [CALL, {"role": "tool", "tool_call_id": "abcdefghi", "content": content}]
    assert encode([row], mistral("v15-tekken"))[0]["input_ids"] == oracle("v15-tekken", row["messages"]).tokens
    assert encode([row], mistral("v13-tekken"))[0]["skip_reason"] == "media in a tool result"


def test_a_vision_model_under_a_real_trainer(tmp_path):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(list(media_layouts.PIXTRAL_TOKENS), special_tokens=True)
    vision = {
        "model_type": "pixtral",
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = Mistral3Config(
        text_config=tiny_mistral(len(tokenizer)).config,
        vision_config=vision | {"head_dim": 8, "patch_size": 8, "image_size": 64},
        image_token_index=tokenizer.convert_tokens_to_ids("[IMG]"),
        spatial_merge_size=2,
    )
    model = Mistral3ForConditionalGeneration(config)
    collator = hd.PackedCollator(tokenizer, model=model)
    rows = [
        chat("text", "a"),
        chat("<image>what", "b", image=noise(40, 20)),
        chat("x<image>y", "c", image=noise(16, 50)),
    ]
    packs = hd.pack(rows, tokenizer, 200).dataset
    arguments = {"output_dir": tmp_path, "use_cpu": True, "max_steps": 2, "report_to": [], "save_strategy": "no"}
    with pytest.raises(hd.DataprepError, match="remove_unused_columns=False"):
        Trainer(model, TrainingArguments(**arguments), collator, packs).train()
    trainer = Trainer(model, TrainingArguments(remove_unused_columns=False, **arguments), collator, packs)
    trainer.train()
    packed = model.eval()(**next(iter(trainer.get_train_dataloader()))).logits
    alone = [model(**collator(list(hd.pack([row], tokenizer, 200).dataset))).logits[0] for row in rows]
    assert torch.allclose(packed[0], torch.cat(alone), atol=1e-5)
