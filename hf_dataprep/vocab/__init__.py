"""Extending and pruning a vocabulary. Start at `extend` or `prune`.

Both open a `base`, and reduce their `texts` to counted chunks. `new_merges` or `pruning` then makes the change, and
`tokenizer_files` writes and checks it. `calibration` fits a model's new rows, which `model/resizing.py` has added.
"""
