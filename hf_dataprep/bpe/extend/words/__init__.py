"""Extension from a word list: read the list, choose the words that can become tokens, and merge them."""
