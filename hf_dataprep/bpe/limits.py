"""The limits on a vocabulary, in a module that options can import quickly."""

MAX_ID = 2**24
MAX_TOKEN_BYTES = 4096  # in a rank or .model file: finding the merges of a token takes the square of its length
