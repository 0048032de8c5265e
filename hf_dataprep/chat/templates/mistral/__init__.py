"""Mistral's chat formats, with the ids that `mistral-common` gives for fine-tuning.

    Chat ──normalizing──▶ Chat ──segments──▶ texts and control tokens ──template──▶ signed ids

`versions` tells which of the formats a tokenizer is for.
"""
