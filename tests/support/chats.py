"""Chats for tests, a byte tokenizer with Mistral's control tokens, and `mistral-common` as the oracle."""

import json
import random
from functools import cache
from itertools import cycle

from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

import hf_dataprep as hd
from hf_dataprep.chat.messages import Unusable
from hf_dataprep.chat.mistral.normalizing import normalize
from hf_dataprep.chat.mistral.versions import CONTROL_TOKENS
from hf_dataprep.chat.reading import ChatReader
from tests.support.files import LAW
from tests.support.tekken import without_mistral_common
from tests.support.tokenizers import mistral, mistral_file

QUESTION = {"role": "user", "content": "q\n\nx"}
ANSWER = {"role": "assistant", "content": "a"}
CALL = {"role": "assistant", "tool_calls": [{"id": "abcdefghi", "function": {"name": "look", "arguments": {"k": 1}}}]}


def chat(*contents, system=None, **columns):
    """A row whose messages alternate between the user and the assistant."""
    messages = [] if system is None else [{"role": "system", "content": system}]
    for role, content in zip(cycle(["user", "assistant"]), contents):
        messages.append({"role": role, "content": content})
    return {"messages": messages, **columns}


def weighted():
    """Three answers: one with weight 0, a wrong one and a right one."""
    row = chat("q", "unlearned", "q", "wrong", "q", "right")
    row["messages"][1]["weight"] = 0
    row["messages"][3]["type"] = "wrong answer"
    return row


def random_chats(count, seed=0):
    generator = random.Random(seed)

    def sentence():
        return " ".join(generator.choices(LAW, k=generator.randint(1, 5)))

    sizes = [generator.choice([2, 2, 4]) for _ in range(count)]
    return [chat(*(sentence() for _ in range(size))) for size in sizes]


def byte_tokenizer(media=False):
    special_tokens = [*CONTROL_TOKENS, "<pad>"]
    tokenizer = hd.train_tokenizer({"a": 1}, 256 + len(special_tokens), special_tokens=special_tokens).tokenizer
    tokenizer.bos_token = "<s>"
    tokenizer.pad_token = "<pad>"
    if media:
        hd.add_media_tokens(tokenizer)
    return tokenizer


def with_untagged_template(tokenizer, end):
    """Give the tokenizer a chat template without generation tags, whose turns finish with the token `end`."""
    tokenizer.chat_template = (
        "{% for m in messages %}"
        "{{ m.role }}: {{ m.content | trim }}"
        "{% if m.tool_calls %}{{ m.tool_calls[0].function | tojson }}{% endif %}"
        f"{end} "
        "{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    return tokenizer


def read(row):
    """The row as a `Chat`, whatever its label."""
    return ChatReader(label_column=None).read(row)


def encode(rows, tokenizer, **options):
    """Rows with their `input_ids`, `labels` and `skip_reason`."""
    names = dict.fromkeys(name for row in rows for name in row)
    batch = {name: [row.get(name) for row in rows] for name in names}
    added = hd.ChatEncoder(tokenizer, **options)(batch)
    return [dict(zip(added, values, strict=True)) for values in zip(*added.values(), strict=True)]


def learned(row, tokenizer):
    return tokenizer.decode([label for label in row["labels"] if label != -100])


@cache
def _oracle(version):
    return MistralTokenizer.from_file(str(mistral_file(version)), mode=ValidationMode.finetuning)


def oracle(version, messages, tools=None, **settings):
    """What `mistral-common` makes of a chat in OpenAI's form, or None if it refuses it."""
    tokenizer = _oracle(version)
    try:
        return tokenizer.encode_chat_completion(ChatCompletionRequest.from_openai(messages, tools or None, **settings))
    except Exception:
        return None


SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "system": "system"}


def openai_tools(row):
    tools = row.get("tools") or []
    if isinstance(tools, str):
        tools = json.loads(tools)
    return [tool if "function" in tool else {"type": "function", "function": tool} for tool in tools]


def _role_content_and_calls(message, with_reasoning):
    role = message.get("role") or SHAREGPT_ROLES.get(message["from"], "call")
    content = message.get("content", message.get("value"))
    if role == "call":
        calls = json.loads(content)
        return "assistant", None, calls if isinstance(calls, list) else [calls]
    if isinstance(content, list):
        chunks = []
        for part in content:
            if part["type"] == "text":
                chunks.append({"type": "text", "text": part["value"]})
            elif part["type"] == "reasoning" and with_reasoning:
                chunks.append({"type": "thinking", "thinking": part["value"]})
        if not any(chunk.get("text") or chunk.get("thinking") for chunk in chunks):
            chunks = []
        return role, chunks, [json.loads(part["value"]) for part in content if part["type"] == "tool_call"]
    return role, content, [call["function"] for call in message.get("tool_calls", ())]


def openai_messages(row, with_reasoning=False):
    """A shared row as the oracle takes it, converted apart from the package. Only the new call ids are borrowed."""
    if "instruction" in row:
        question = "\n\n".join(filter(None, [row["instruction"], row["input"]]))
        return chat(question, row.get("output", row.get("response")))["messages"]

    originals = [*row.get("messages", ()), *row.get("conversations", ())]
    if row.get("chosen"):
        originals.append(row["chosen"])

    new_ids = iter(_new_call_ids(row))
    unanswered_ids = []
    messages = []
    for original in originals:
        role, content, calls = _role_content_and_calls(original, with_reasoning)
        message = {"role": role, "content": content or (None if role == "assistant" else "")}
        if with_reasoning and "reasoning_content" in original:
            message["reasoning_content"] = original["reasoning_content"]
        if calls:
            unanswered_ids = [next(new_ids, None) or "null" for _ in calls]
            message["tool_calls"] = [
                {"id": call_id, "type": "function", "function": call}
                for call_id, call in zip(unanswered_ids, calls, strict=True)
            ]
        if role == "tool":
            message["tool_call_id"] = unanswered_ids.pop(0) if unanswered_ids else "unmatched"
        messages.append(message)
    return messages


def _new_call_ids(row):
    try:
        turns = normalize(read(row)).turns
    except Unusable:
        return []
    return [call.id for turn in turns for call in turn.calls]


def compare_with_oracle(version, rows):
    """For each of these shared rows that `mistral-common` accepts, whether our ids are the same."""
    with without_mistral_common():
        encoded = encode(rows, mistral(version), label_column=None)
    with_reasoning = version in ("v13-tekken", "v15-tekken")  # the oracle refuses it earlier, where we drop it
    for row, ours in zip(rows, encoded, strict=True):
        theirs = oracle(version, openai_messages(row, with_reasoning), openai_tools(row))
        if theirs:
            yield ours["input_ids"] == theirs.tokens
