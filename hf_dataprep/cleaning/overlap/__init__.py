"""Finds the rows that hold an item of a benchmark."""
