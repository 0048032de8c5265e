"""Tiny untrained models that take the place of those in the README and the manual, so that no test downloads."""

import argparse

import torch
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

BASE = "HuggingFaceTB/SmolLM2-135M"
INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"

_SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
_CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_TOKENIZER_SETTINGS = {
    BASE: {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"},
    INSTRUCT: {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "chat_template": _CHATML},
}


def write_stand_ins(folder):
    """Each model's id, with the folder that it was saved in: `folder / id`.

    A command that runs in `folder` finds them there, since a local path wins over a Hub id.
    """
    bpe = ByteLevelBPETokenizer()
    any_text_file = argparse.__file__
    bpe.train([any_text_file], vocab_size=1000, special_tokens=_SPECIAL_TOKENS, show_progress=False)
    for name, settings in _TOKENIZER_SETTINGS.items():
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(bpe.to_str()), **settings)
        config = LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=16,
            intermediate_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            max_position_embeddings=8192,
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=tokenizer.eos_token_id,
            tie_word_embeddings=True,
        )
        torch.manual_seed(0)
        LlamaForCausalLM(config).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return {name: folder / name for name in _TOKENIZER_SETTINGS}
