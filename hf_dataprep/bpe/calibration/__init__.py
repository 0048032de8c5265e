"""Rows for new tokens that are fitted to text, with forward passes only. Start at `rounds.py`."""
