"""A tiny chat model whose template has no tools, as SmolLM2's has none, and chats with tools for it."""

import json

from tests.support import bases
from tests.support.tokenizers import tiny_mistral

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in ("add", "mul")]


def chat_tokenizer(template=CHATML):
    """Its end-of-text token is not what ends an answer."""
    tokenizer = bases.gpt2()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.chat_template = template
    return tokenizer


def chat_model(template=CHATML, **options):
    tokenizer = chat_tokenizer(template)
    return tiny_mistral(len(tokenizer), eos_token_id=tokenizer.eos_token_id, **options), tokenizer


def tool_chat(number, name="add", arguments=None):
    call = {"name": name, "arguments": json.dumps(arguments or {"a": number, "b": 1})}
    messages = [
        {"role": "user", "content": f"{number}+1?"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "c1", "content": str(number + 1)},
        {"role": "assistant", "content": f"It is {number + 1}."},
    ]
    return {"messages": messages, "tools": TOOLS}
