"""Persian is often typed with Arabic yeh and kaf, so that one word has two spellings and may get two tokens."""

import numpy as np

from hf_dataprep.bpe.chunks.chunk_table import Counts

# Each letter has two bytes, so folding moves no bound.
_PERSIAN_FORMS = {
    "\N{ARABIC LETTER YEH}".encode(): "\N{ARABIC LETTER FARSI YEH}".encode(),
    "\N{ARABIC LETTER KAF}".encode(): "\N{ARABIC LETTER KEHEH}".encode(),
}


def fold_arabic_letters(chunks: Counts) -> Counts:
    """The same chunks with the Persian letters. Some may then be equal."""
    content = chunks.data.tobytes()
    for arabic, persian in _PERSIAN_FORMS.items():
        content = content.replace(arabic, persian)
    return chunks._replace(data=np.frombuffer(bytearray(content), np.uint8))


def holds_arabic_form(token: bytes) -> bool:
    return any(letter in token for letter in _PERSIAN_FORMS)


def holds_persian_form(token: bytes) -> bool:
    return any(letter in token for letter in _PERSIAN_FORMS.values())
