"""`select` and `fit-dsir`: data selection with importance resampling (Xie et al., 2023). Start at `job.py`.

The corpus is read three times: to count its n-grams and to score its rows (`scans`), and to fetch the picks
(`figures`). `remote/dsir.py` has the method in plain NumPy, and the kernels here give the same answers.
"""
