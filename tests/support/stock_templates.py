"""The chat templates that TRL ships, a small tokenizer with all their control tokens, and chats to try on them."""

import json
import re
from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils
from transformers.utils.chat_template_utils import render_jinja_template

import hf_dataprep as hd
from hf_dataprep.chat.jinja.probing import reasoning_of
from tests.support.chats import encode, read
from tests.support.files import read_rows, shared

_FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
TEMPLATES = {file.stem: file.read_text(encoding="utf-8") for file in sorted(_FOLDER.glob("*.jinja"))}
STOCK = [name for name in TEMPLATES if not name.endswith("_training")]
TWINS = {name: f"{name}_training" for name in STOCK if f"{name}_training" in TEMPLATES}

_CONTROL = re.compile(r"<\|[\w\"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]|</s>|</?assistant>")
_NOT_SPECIAL = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<arg_value>", "</arg_value>"]
EOS = "<|endoftext|>"

# What ends an answer in each family, by the start of its name. The first match holds. This is read off the templates'
# text and the models' generation settings, and the product has no such list.
STOPS = {
    "cohere": ["<|END_OF_TURN_TOKEN|>"],
    "deepseek": ["<｜end▁of▁sentence｜>"],
    "diffusion_gemma": ["<turn|>", "<|tool_response>"],
    "gemma4": ["<turn|>", "<|tool_response>"],
    "gemma": ["<end_of_turn>"],
    "glm": ["<|user|>", "<|observation|>"],
    "gptoss": ["<|end|>", "<|return|>", "<|call|>"],
    "idefics": ["<end_of_utterance>"],
    "inkling": ["<|content_model_end_sampling|>"],
    "laguna": ["</assistant>"],
    "llama3": ["<|eot_id|>"],
    "llava": ["</s>"],
    "mistral": [EOS],
    "muse": ["<|eot|>"],
    "olmo3": ["<|im_end|>", EOS],
    "phi3": ["<|end|>"],
    "phi4_mini": ["<|end|>"],
    "smolvlm": ["<end_of_utterance>"],
    "": ["<|im_end|>"],
}


def stops_of(name):
    return next(tuple(stops) for family, stops in STOPS.items() if name.startswith(family))


@cache
def tokenizer():
    controls = sorted({token for source in TEMPLATES.values() for token in _CONTROL.findall(source)} | {EOS, "<s>"})
    spec = hd.train_tokenizer({" the": 9, "\n\n": 9, " Answer": 9, "Question": 9}, 270, special_tokens=[]).spec
    backend = Tokenizer.from_str(json.dumps(spec))
    backend.add_special_tokens(controls)
    backend.add_tokens([AddedToken(token, normalized=False) for token in _NOT_SPECIAL])
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token=EOS)


def _tool(name):
    parameters = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}, "required": []}
    return {"type": "function", "function": {"name": name, "description": "Looks it up.", "parameters": parameters}}


def user(number):
    return {"role": "user", "content": f"Question{number}?"}


def answer(number, **fields):
    return {"role": "assistant", "content": f"Answer{number}.", **fields}


def call(*numbers, **fields):
    calls = [
        {"type": "function", "id": f"callid00{n}", "function": {"name": f"tool{n}", "arguments": {"city": f"Place{n}"}}}
        for n in numbers
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls, **fields}


def result(number):
    return {"role": "tool", "tool_call_id": f"callid00{number}", "name": f"tool{number}", "content": f"Result{number}"}


_TOOLS = [_tool("tool1"), _tool("tool2")]
_THOUGHTFUL_CALL = call(1, content="Answer0.", reasoning_content="Thought0.")
_THINKING = {"role": "assistant", "content": "<think>\nThought1.\n</think>\n\nAnswer1."}
CHATS = {
    "one turn": {"messages": [user(1), answer(1)]},
    "several turns": {"messages": [user(1), answer(1), user(2), answer(2), user(3), answer(3)]},
    "system": {"messages": [{"role": "system", "content": "Rule1."}, user(1), answer(1), user(2), answer(2)]},
    "tool": {"messages": [user(1), call(1), result(1), answer(1), user(2), answer(2)], "tools": _TOOLS},
    "parallel calls": {"messages": [user(1), call(1, 2), result(1), result(2), answer(1)], "tools": _TOOLS},
    "reasoning": {
        "messages": [
            user(1),
            answer(1, reasoning_content="Thought1."),
            user(2),
            answer(2, reasoning_content="Thought2."),
        ]
    },
    "reasoning in the text": {"messages": [user(1), _THINKING, user(2), answer(2)]},
    "call with text": {
        "messages": [user(1), _THOUGHTFUL_CALL, result(1), answer(1), user(2), answer(2)],
        "tools": _TOOLS,
    },
    "ends in a call": {"messages": [user(1), call(1)], "tools": _TOOLS},
}
LEARNED_WORD = re.compile(r"(?:Answer|Thought|Place)\d")
TAGGED_WORD = re.compile(r"(?:Answer|Place)\d")  # generation tags may leave reasoning out
CONTEXT_WORD = re.compile(r"(?:Question|Rule|Result)\d")


def _with_parts(message):
    content = message.get("content")
    return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def _with_text_arguments(message):
    def as_text(entry):
        arguments = entry["function"]["arguments"]
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return entry | {"function": entry["function"] | {"arguments": text}}

    return message | {"tool_calls": list(map(as_text, message["tool_calls"]))} if message.get("tool_calls") else message


def _with_null_content(message):
    return message | {"content": None} if message.get("tool_calls") and not message.get("content") else message


def _apply_with_nulls(name, messages, tools, tokenize=True, **options):
    """`apply_chat_template` drops a null, so some templates can show calls only through the function under it."""
    variables = tokenizer().special_tokens_map | options
    [text], _ = render_jinja_template([messages], tools, chat_template=TEMPLATES[name], **variables)
    return tokenizer()(text, add_special_tokens=False) if tokenize else text


def _with_both_names(message):
    """Later releases of transformers give a template the reasoning under both names. We do so under any release."""
    reasoning = message.get("reasoning_content")
    if reasoning is None or hasattr(chat_template_utils, "_alias_reasoning_fields"):
        return message
    return {"thinking": reasoning} | message


def apply(name, messages, tools=None, **options):
    """What transformers makes of a chat, or None if the template raises."""
    messages = list(map(_with_both_names, messages))
    try:
        if any(message.get("content", "") is None for message in messages):
            return _apply_with_nulls(name, messages, tools, **options)
        return tokenizer().apply_chat_template(messages, tools, chat_template=TEMPLATES[name], **options)
    except Exception:
        return None


def in_its_form(name, row):
    """The messages as someone would write them for this template, or None if it renders no form of them."""
    messages = row["messages"]
    if "Question1" not in (apply(name, [user(1), answer(1)], tokenize=False) or ""):
        messages = list(map(_with_parts, messages))
    forms = [messages, list(map(_with_text_arguments, messages))]
    forms += [list(map(_with_null_content, form)) for form in forms]
    texts = [apply(name, form, row.get("tools"), tokenize=False) for form in forms]
    rendered = [(form, text) for form, text in zip(forms, texts, strict=True) if text is not None]
    # The first that shows the most calls.
    return max(rendered, key=lambda pair: len(re.findall(r"Place\d", pair[1])))[0] if rendered else None


class Packed(NamedTuple):
    ids: list
    is_learned: list
    skip_reason: str | None

    @property
    def runs(self):
        """(is learned, text) for each run of tokens."""
        runs = []
        for token, is_learned in zip(self.ids, self.is_learned, strict=True):
            if not runs or runs[-1][0] != is_learned:
                runs.append((is_learned, []))
            runs[-1][1].append(token)
        return [(is_learned, tokenizer().decode(ids)) for is_learned, ids in runs]

    @property
    def shown(self):
        return "".join(f"⟦{text}⟧" if is_learned else text for is_learned, text in self.runs)


def pack(source, rows, **options):
    encoded = encode(rows, tokenizer(), chat_template=TEMPLATES.get(source, source), **options)
    return [
        Packed(row["input_ids"] or [], [label != -100 for label in row["labels"] or []], row["skip_reason"])
        for row in encoded
    ]


def id_fault(name, messages, tools, packed):
    expected = apply(name, messages, tools)["input_ids"]
    appended = tokenizer().decode(packed.ids[len(expected) :])
    if packed.ids[: len(expected)] != expected or appended not in ("", *stops_of(name)):
        return "the ids are not those of apply_chat_template"
    return None


def label_faults(name, messages, tools, packed):
    """By an oracle that shares nothing with the product: each word of `CHATS` says whether it is to be learned."""
    faults = []
    is_tagged = "endgeneration" in TEMPLATES[name]
    position = 0
    starts = []
    for is_learned, text in packed.runs:
        expected_learned = TAGGED_WORD if is_tagged else LEARNED_WORD
        if (CONTEXT_WORD if is_learned else expected_learned).search(text):
            faults.append(f"wrongly {'learned' if is_learned else 'unlearned'}: {text!r}")
        if is_learned and not text.rstrip().endswith((*stops_of(name), *[EOS] * is_tagged)):
            faults.append(f"no stop: {text!r}")
        starts += [position] if is_learned else []
        position += len(text)

    if not is_tagged:
        whole = tokenizer().decode(packed.ids)
        for number, message in enumerate(messages):
            if message["role"] == "assistant":
                prompt = apply(name, messages[:number], tools, add_generation_prompt=True, tokenize=False)
                # A token may span the boundary, as a space and a word do.
                is_start = any(0 <= len(prompt or "") - start <= 1 for start in starts)
                if prompt and whole.startswith(prompt) and not is_start:
                    faults.append(f"turn {number} is not learned from the end of its prompt")
    return faults


EXPLAINED = ("packed", "raises", "hides calls", "no stop after a call")


def outcome(name, row, packed):
    """One of `EXPLAINED`, or what is wrong."""
    messages = in_its_form(name, row)
    if packed.skip_reason is None and messages is not None:
        faults = [id_fault(name, messages, row.get("tools"), packed)]
        faults += label_faults(name, messages, row.get("tools"), packed)
        return "; ".join(filter(None, faults)) or "packed"
    if messages is None:
        return (
            "raises" if packed.skip_reason == "refused by the chat template" else f"not refused: {packed.skip_reason}"
        )
    shows_calls = "Place1" in apply(name, messages, row.get("tools"), tokenize=False)
    if packed.skip_reason == "tool calls without a template" and not shows_calls:
        return "hides calls"
    text = apply(name, messages, row.get("tools"), tokenize=False)
    after_call = text.partition("Place1")[2].partition("Result1")[0]
    if packed.skip_reason == "wrong labels" and "Result1" in text and not any(map(after_call.count, stops_of(name))):
        return "no stop after a call"
    return f"refused: {packed.skip_reason}"


def outcomes(name):
    rows = list(CHATS.values())
    return {kind: outcome(name, row, packed) for kind, row, packed in zip(CHATS, rows, pack(name, rows), strict=True)}


_SHARED_TOOL_FILES = [
    "openai/reason_tool_use",
    "openai/retail_agent",
    "openai/stock_toolcall",
    "sharegpt/glaive_toolcall_zh",
]


def shared_tool_chats(rows_a_file):
    """Real chats in OpenAI's form, with a word from `CHATS` put into each text so that the oracle can follow it."""
    rows = []
    for file in _SHARED_TOOL_FILES:
        chats = (read(row) for row in read_rows(shared(f"data/chat/{file}.jsonl.zst")))
        with_calls = (chat for chat in chats if any(turn.calls for turn in chat.turns))
        rows += map(_as_labelled_row, islice(with_calls, rows_a_file))
    return rows


def _as_labelled_row(chat):
    words = {"system": "Rule1", "user": "Question1", "assistant": "Answer1", "tool": "Result1"}
    messages = []
    open_calls = []
    for number, turn in enumerate(chat.turns):
        message = {"role": turn.role, "content": f"{turn.text} {words[turn.role]}" if turn.text.strip() else ""}
        if reasoning := reasoning_of(turn):
            message["reasoning_content"] = f"{reasoning} Thought1"
        for index, one in enumerate(turn.calls):
            arguments = json.loads(one.arguments) if isinstance(one.arguments, str) else one.arguments
            function = {"name": one.name, "arguments": {**(arguments or {}), "where": "Place1"}}
            entry = {"type": "function", "id": f"call{number:03}{index:02}", "function": function}
            message.setdefault("tool_calls", []).append(entry)
            open_calls.append(entry)
        if turn.role == "tool":
            entry = open_calls.pop(0)
            message |= {"tool_call_id": entry["id"], "name": entry["function"]["name"]}
        messages.append(message)
    return {
        "messages": messages,
        "tools": [{"type": "function", "function": dict(tool.function)} for tool in chat.tools],
    }


def shared_outcomes(name, rows):
    return [outcome(name, row, packed) for row, packed in zip(rows, pack(name, rows), strict=True)]
