"""A tokenizer's own chat template, with the ids that `apply_chat_template` gives.

    Chat ──messages──▶ dicts ──rendering──▶ text ──labels──▶ the learned spans ──checking──▶ ──encoding──▶ signed ids

Nothing here knows any model family. `forms` and `stops` learn what a template is like by rendering small chats, and
`special_tokens` keeps its special tokens apart from the same strings in users' text.
"""
