"""`tokenize` and `TextEncoder`."""
