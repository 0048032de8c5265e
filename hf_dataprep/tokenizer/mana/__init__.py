"""The files that travel with a saved Mana tokenizer as remote code."""
