"""Data selection with importance resampling (Xie et al., 2023).

`selection.py` runs the steps: counting ▶ scoring ▶ resampling ▶ fetching ▶ diagnostics and checks. `fitting.py`
stops after the first. `model/` holds the arithmetic, and the transformers model that is saved with its own code.
"""
