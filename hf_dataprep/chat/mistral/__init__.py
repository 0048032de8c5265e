"""Mistral's chat formats, with the ids that `mistral-common` gives for fine-tuning.

    Chat ──normalizing──▶ Chat ──segments──▶ texts and control tokens ──template──▶ signed ids

`versions` has the table of how the formats differ, and tells which of them a tokenizer is for.
"""
