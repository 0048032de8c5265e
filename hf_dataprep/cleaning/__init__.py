"""`clean` and `dedup`."""
