"""Samples of text, and the loss of a causal model on them. Evaluation and calibration share these."""
