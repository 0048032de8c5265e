"""Extending and pruning a vocabulary."""
