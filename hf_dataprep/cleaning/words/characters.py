"""What a word is: a run of letters and digits, without regard to case, accents or the forms of a letter.

"Don't pay ۱۲ €, Zoë!" has the words don, t, pay, 12 and zoe.
"""

import unicodedata
from functools import lru_cache

import regex

# The kinds of character.
SEPARATOR = 1
LETTER = 2  # or a digit, or a mark. One that folds to nothing does not end its word
ALONE = 3  # a word by itself

# These scripts are written without spaces. U+30FC, the kana length mark, belongs to no script.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\uff70\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")

# Accents, Hebrew and Arabic vowel points, the tatweel, kana voicing marks and variation selectors: writers may leave
# them out. The vowel signs of Indic scripts and of Thai are part of the spelling, and stay.
_OPTIONAL = regex.compile(
    r"[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u0670\u3099\u309a\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
_INVISIBLE_SPACES = "\u200b\u200c"  # Persian is typed with the second or with a space, in the same places
_PERSIAN_FORMS = {"\u064a": "\u06cc", "\u0649": "\u06cc", "\u0643": "\u06a9"}  # yeh, dotless yeh, kaf


@lru_cache(maxsize=4096)
def fold_character(character: str) -> tuple[int, str]:
    """Its kind, and what it adds to a word: "ß" adds "ss", and a soft hyphen nothing."""
    if unicodedata.category(character) == "Cf" and character not in _INVISIBLE_SPACES:
        return LETTER, ""
    if not _is_in_words(character):
        return SEPARATOR, ""
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    folded = "".join(_usual_form(part) for part in _OPTIONAL.sub("", decomposed) if _is_in_words(part))
    if folded and _UNSPACED.match(character):
        return ALONE, folded
    return LETTER, folded


def _is_in_words(character: str) -> bool:
    return unicodedata.category(character)[0] in "LNM"


def _usual_form(character: str) -> str:
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    return _PERSIAN_FORMS.get(character, character)


def fold_words(text: str) -> list[str]:
    """The words that `hash_words` hashes. This is its slow twin."""
    spaced = []
    for character in text:
        kind, folded = fold_character(character)
        spaced.append(folded if kind == LETTER else f" {folded} ")
    return "".join(spaced).split()
