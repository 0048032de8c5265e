"""The meaning language: synthetic sequences whose hierarchy is known.

`trees` grows a `Hierarchy` from a seed and spells its meanings out, and `MeaningMap` is its public face. `rows` picks
the meanings of a dataset, divides them, and makes tables of them. The job, the builder and the torch dataset all draw
in this one way, so they give the same rows.
"""
