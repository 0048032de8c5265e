"""Exact and near-duplicates. `finding.py` explains the method."""
