"""Shrinking a tokenizer, and its model, to what a corpus needs.

`job.py` runs the steps: parts ▶ choosing ▶ renumbering ▶ checks. `rows.py` and `named_ids.py` shrink the model.
"""
