"""Removing rows: duplicates, copies of a benchmark, and junk."""
