"""A tokenizer's own chat template, with the ids that `apply_chat_template` gives.

    Chat ──probing──▶ dicts ──rendering──▶ text ──answers──▶ the learned spans ──checking──▶ ──encoding──▶ signed ids

`template` runs these steps. Nothing here knows any model family: `probing` learns what a template is like by rendering
small chats.
"""
