"""The junk score's weights, written by scripts/fit_junk_score.py.

They were fitted on 3,102 web excerpts in 14 languages, which the HPLT project's volunteers labelled
(github.com/hplt-project/release2_inspection, MIT licence).
"""

TYPICAL_LOG_ODDS = -2.851  # that a language's median text is unnatural
WEIGHTS = {
    "breaks for each word": 1.909,
    "longest stretch without a full stop": 2.713,
    "repeated runs of 5 characters": 3.144,
    "repeated runs of 10 characters": 2.044,
    "n-grams that are rare in the language": 4.886,
    "bytes that the language detector cannot read": 6.694,
}
