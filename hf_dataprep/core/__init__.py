"""What every other folder builds on: options, workers, kernels and the cache. Start at `options.py`."""
