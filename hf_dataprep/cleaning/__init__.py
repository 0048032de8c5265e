"""`convert`, `clean`, `dedup` and `split`. Start at `job.py`, and at `filtering.py` for what happens to one batch.

    batch ──edit──▶ texts ──filter──▶ passed ──overlap, junk score, duplicates──▶ kept rows

Editing     `editing` runs `repair`, `boilerplate`, `passages` and `redaction`, in that order.
Filters     `filters` has the base class, `checks` ours, `sample` the limits from `like`, and `users_filters` a user's.
            Chats are judged by `turn_checks`.
Duplicates  `comparing` says what a row is compared by, `duplicates` finds candidates, and `resemblance` judges them.
Overlap     `benchmark` indexes a test set, and `overlap` searches for it. `containment` is for large sets.
Splitting   `sides` has the rule, which `pack` shares.
Examples    `examples` chooses them, and `showing` marks what matters in each.

Nearly all of these work on the hashed words that `words` gives.
"""
