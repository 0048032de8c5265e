"""`train`: a short run of `Trainer` on packs, so that a recipe can end in a measured model."""
