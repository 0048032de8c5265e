"""From packs to the batches that a model takes."""
