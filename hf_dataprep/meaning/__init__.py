"""The meaning language: synthetic sequences whose hierarchy is known.

`growing` makes a `Hierarchy` from a seed, and `MeaningMap` is its public face. `draws` picks the meanings of a dataset,
`splits` divides them, `spelling` turns them into tokens, and `tables` makes rows of those. The job, the builder and
the torch dataset all take this one way, so they give the same rows.
"""
