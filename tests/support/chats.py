"""Chats for tests, a byte tokenizer with Mistral's control tokens, and `mistral-common` as the oracle."""

import json
import random
from functools import cache

from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

import hf_dataprep as hd
from hf_dataprep.chat.model import Unusable
from hf_dataprep.chat.options import EncodingOptions
from hf_dataprep.chat.reading.messages import read_chat
from hf_dataprep.chat.templates.mistral import CONTROL_TOKENS
from tests.support.files import LAW
from tests.support.tokenizers import MISTRAL, mistral


def chat(*texts, system=None, **columns):
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    return {"messages": [{"role": "system", "content": system}] * (system is not None) + messages, **columns}


def random_chats(count, seed=0):
    generator = random.Random(seed)
    sizes = [generator.choice([2, 2, 4]) for _ in range(count)]
    return [chat(*(" ".join(generator.choices(LAW, k=generator.randint(1, 5))) for _ in range(size))) for size in sizes]


def byte_tokenizer(media=False):
    tokenizer = hd.train_tokenizer(
        {"a": 1}, 257 + len(CONTROL_TOKENS), special_tokens=[*CONTROL_TOKENS, "<pad>"]
    ).tokenizer
    tokenizer.bos_token, tokenizer.pad_token = "<s>", "<pad>"
    if media:
        hd.add_media_tokens(tokenizer)
    return tokenizer


def encode(rows, tokenizer, **options):
    """Rows with their `input_ids`, `labels` and `skip_reason`."""
    names = dict.fromkeys(name for row in rows for name in row)
    added = hd.ChatEncoder(tokenizer, **options)({name: [row.get(name) for row in rows] for name in names})
    return [dict(zip(added, values, strict=True)) for values in zip(*added.values(), strict=True)]


def learned(row, tokenizer):
    return tokenizer.decode([label for label in row["labels"] if label != -100])


@cache
def _oracle(version):
    return MistralTokenizer.from_file(str(MISTRAL[version]), mode=ValidationMode.finetuning)


def oracle(version, messages, tools=None):
    """What `mistral-common` makes of a chat in OpenAI's form, or None if it refuses it."""
    try:
        return _oracle(version).encode_chat_completion(ChatCompletionRequest.from_openai(messages, tools or None))
    except Exception:
        return None


ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "system": "system"}


def in_openai_form(row, remapped_ids):
    """A shared row as the oracle takes it, converted apart from the package. Only the new call ids are borrowed."""
    tools = json.loads(row["tools"]) if isinstance(row.get("tools"), str) and row["tools"] else row.get("tools") or []
    tools = [tool if "function" in tool else {"type": "function", "function": tool} for tool in tools]
    if "instruction" in row:
        question = "\n\n".join(filter(None, [row["instruction"], row["input"]]))
        return chat(question, row.get("output", row.get("response")))["messages"], tools
    messages, waiting, ids = [], [], iter(remapped_ids)
    for old in [*row.get("messages", ()), *row.get("conversations", ()), *filter(None, [row.get("chosen")])]:
        role, content = old.get("role") or ROLES.get(old["from"], "call"), old.get("content", old.get("value"))
        calls = [call["function"] for call in old.get("tool_calls", ())]
        if role == "call":
            role, content, calls = "assistant", None, json.loads(content)
        elif isinstance(content, list):
            calls = [json.loads(part["value"]) for part in content if part["type"] == "tool_call"]
            content = "\n\n".join(part["value"] for part in content if part["type"] == "text")
        message = {"role": role, "content": content or ("" if role != "assistant" else None)}
        if calls:
            waiting = [next(ids, None) or "null" for _ in (calls if isinstance(calls, list) else [calls])]
            listed = zip(waiting, calls if isinstance(calls, list) else [calls], strict=True)
            message["tool_calls"] = [{"id": one, "type": "function", "function": call} for one, call in listed]
        if role == "tool":
            message["tool_call_id"] = waiting.pop(0) if waiting else "unmatched"
        messages.append(message)
    return messages, tools


def remapped_ids(row):
    try:
        return [
            call.id for turn in read_chat(row, EncodingOptions(label_column=None), False).turns for call in turn.calls
        ]
    except Unusable:
        return []


def compare_with_oracle(version, rows):
    """For each of these shared rows that `mistral-common` accepts, whether our ids are the same."""
    for row, ours in zip(rows, encode(rows, mistral(version), label_column=None), strict=True):
        if theirs := oracle(version, *in_openai_form(row, remapped_ids(row))):
            yield ours["input_ids"] == theirs.tokens
