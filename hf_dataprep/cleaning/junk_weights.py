"""The junk score's weights, written by scripts/fit_junk_score.py.

They were fitted on 3,102 web excerpts in 14 languages, which the HPLT project's volunteers labelled
(github.com/hplt-project/release2_inspection, MIT licence).
"""

TYPICAL_LOG_ODDS = -2.866  # that a language's median text is unnatural
WEIGHTS = {
    "breaks for each word": 2.027,
    "breaks in the calmest fifth": -0.093,
    "longest stretch without a full stop": 2.669,
    "repeated runs of 5 characters": 3.168,
    "repeated runs of 10 characters": 2.044,
    "n-grams that are rare in the language": 5.317,
    "bytes that the language detector cannot read": 6.281,
}
