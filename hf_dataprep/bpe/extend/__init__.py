"""Vocabulary extension: new merges on top of an existing BPE tokenizer, and new rows for its model."""
