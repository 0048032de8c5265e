"""What every job shares: the table of jobs, the scan of a corpus, and results.

Start at `stage.py`. `corpus.py` runs a stage over shards (`shards.py`, `batching.py`) and accounts for every row
(`passes.py`). `origins.py` traces rows from job to job, and `results.py` saves them.
"""
