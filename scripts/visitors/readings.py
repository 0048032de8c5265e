"""What a visitor asks of each kind of artifact. It imports nothing of ours.

The same questions go to the objects that our jobs return, and to what other releases load from their folders.
"""

import json

TEXTS = [
    "The court held that the socket's timeout wasn't set.",
    "می‌خواهم کتاب‌ها را بخوانم 2024",
    "  two spaces,\ta tab\r\nand 12345 lines\n\n",
    "机器学习 😀 naïve e\u0301",
    "def connect(self, host):\n    return self.server . isn 't , x",
    "",
]
CHAT = [
    {"role": "user", "content": "What is a socket?"},
    {"role": "assistant", "content": "One end of a connection."},
    {"role": "user", "content": "سلام"},
]
DOCUMENTS = [*TEXTS, "Connect to the server and send a command.", "İstanbul ΟΔΟΣ " * 30]
_MODEL_TOKENS = 48  # more than the tiny models' windows and original lengths, so that scaling takes effect


def tokenizer_readings(tokenizer):
    """Each question by name, as a function, so that one that raises hides no other."""
    questions = {
        "size": len,
        "named tokens": _named_tokens,
        "single": lambda tokenizer: [dict(tokenizer(text)) for text in TEXTS],
        "batch": lambda tokenizer: dict(tokenizer(TEXTS)),
        "long batch": lambda tokenizer: tokenizer(TEXTS * 20, add_special_tokens=False)["input_ids"],
        "truncated": lambda tokenizer: dict(tokenizer(TEXTS, truncation=True, max_length=6)),
        "tokens": lambda tokenizer: [tokenizer.tokenize(text) for text in TEXTS],
        "decoded": lambda tokenizer: tokenizer.batch_decode(tokenizer(TEXTS)["input_ids"]),
        "special tokens": _special_tokens,
        "pair": lambda tokenizer: dict(tokenizer(TEXTS[0], TEXTS[1])),
        "pairs": lambda tokenizer: dict(tokenizer(TEXTS[:2], TEXTS[2:4], truncation="only_second", max_length=90)),
        "words": lambda tokenizer: tokenizer(["one", " word"], return_special_tokens_mask=True).data,
        "padded": _padded,
    }
    if tokenizer.chat_template:
        questions["chat"] = _chat
    if "endgeneration" in str(tokenizer.chat_template):
        questions["assistant mask"] = _assistant_mask
    return questions | {"added tokens": _added_tokens}  # last, as it changes the tokenizer


def _named_tokens(tokenizer):
    return {role: getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad", "unk")}


def _special_tokens(tokenizer):
    special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    text = "".join(f"{token}word " for token in special[:4])
    ids = tokenizer(text)["input_ids"]
    return [ids, tokenizer.decode(ids), tokenizer.decode(ids, skip_special_tokens=True)]


def _padded(tokenizer):
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or next(iter(tokenizer.added_tokens_encoder))
    as_saved = tokenizer(TEXTS, padding=True, return_tensors="np")
    on_the_left = tokenizer(TEXTS, padding=True, padding_side="left", pad_to_multiple_of=8, return_tensors="np")
    return [{name: values.tolist() for name, values in batch.items()} for batch in (as_saved, on_the_left)]


def _chat(tokenizer):
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=True)
    return [tokenizer.apply_chat_template(CHAT, tokenize=False), dict(prompt)]


def _assistant_mask(tokenizer):
    return dict(tokenizer.apply_chat_template(CHAT, return_dict=True, return_assistant_tokens_mask=True))


def _added_tokens(tokenizer):
    counts = [tokenizer.add_tokens(["<visitor>"]), tokenizer.add_tokens(["<|guest|>"], special_tokens=True)]
    ids = tokenizer("a<visitor>b<|guest|>", add_special_tokens=False)["input_ids"]
    return [counts, len(tokenizer), ids, tokenizer.decode(ids, skip_special_tokens=True)]


def logits(model, vocab_size):
    """At a few positions of a row that has old and new tokens."""
    import torch

    ids = torch.arange(_MODEL_TOKENS) * 7 % 200 + 10
    ids[::5] = vocab_size - 1
    with torch.no_grad():
        return model.eval()(input_ids=ids[None]).logits[0, 7::10].float().tolist()


def dsir_scores(model):
    """As it was saved, and after the visitor has fitted it to a corpus."""
    as_saved = model.score(DOCUMENTS).tolist()
    return [as_saved, model(DOCUMENTS).weight.tolist(), model.fit_raw_dataset(DOCUMENTS).score(DOCUMENTS).tolist()]


def dataset_content(dataset):
    labels = {name: feature.names for name, feature in dataset.features.items() if hasattr(feature, "names")}
    return {"columns": dataset.column_names, "labels": labels, "rows": list(dataset)}


def as_json(value):
    return json.loads(json.dumps(value, default=repr))


def compare(found, expected, what):
    found = as_json(found)
    if found != expected:
        raise AssertionError(f"{what} differs: {_first_difference(found, expected)}")


def _first_difference(found, expected):
    if isinstance(found, dict) and isinstance(expected, dict) and found.keys() == expected.keys():
        key = next(key for key in found if found[key] != expected[key])
        return f"[{key!r}]{_first_difference(found[key], expected[key])}"
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        number = next(number for number in range(len(found)) if found[number] != expected[number])
        return f"[{number}]{_first_difference(found[number], expected[number])}"
    return f" {found!r:.200}, not {expected!r:.200}"
