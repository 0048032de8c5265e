"""`inspect`: what a corpus or a result holds, as figures in the terminal and as a page of plots and rows.

Start at `job.py`. `sampling.py` draws rows and `figures.py` measures them, for `summary.py` and `page.py` to show.
"""
