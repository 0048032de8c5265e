"""Cutting text into the chunks that merges stay inside, and counting them."""
