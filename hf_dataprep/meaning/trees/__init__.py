"""The trees of all meanings as flat arrays: how they are grown, spelled out and stored."""
