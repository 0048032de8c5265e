"""A tokenizer's own chat template, with the ids that `apply_chat_template` gives.

    Chat ──messages──▶ dicts ──rendering──▶ text ──answers──▶ the learned spans ──template──▶ signed ids

`special_tokens` keeps the template's special tokens apart from the same strings in users' text.
"""
