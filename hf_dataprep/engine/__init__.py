"""Runs a function over pieces of work."""
