"""From texts to the hashes of their folded words, in any script."""

from hf_dataprep.cleaning.words.characters import fold_words
from hf_dataprep.cleaning.words.hashing import Hashes, hash_words, utf8_of

__all__ = ["Hashes", "fold_words", "hash_words", "utf8_of"]
