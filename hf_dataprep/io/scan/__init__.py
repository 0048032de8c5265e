"""Runs a stage over every row of a corpus, on threads or on Ray, and accounts for each row. Start at `corpus.py`."""
