"""A rank file holds no pattern and no special tokens. Published ranks are known by their content, not their name."""

import hashlib
from typing import NamedTuple

from hf_dataprep.bpe.chunks.patterns import O200K
from hf_dataprep.bpe.formats.ranks import Ranks, format_ranks
from hf_dataprep.errors import DataprepError


class KnownRanks(NamedTuple):
    sha256: str  # of the published file, which is what `format_ranks` writes
    pattern: str  # a name or a regex
    first_free_id: int  # above the special tokens that any publisher puts after these ranks


# Only the whole file counts. Other vocabularies start with one of these, and have a pattern of their own.
KNOWN_RANKS = {
    "r50k_base": KnownRanks("306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930", "gpt2", 50_257),
    "p50k_base": KnownRanks("94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069", "gpt2", 50_284),
    "cl100k_base": KnownRanks("223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7", "gpt4", 100_277),
    "o200k_base": KnownRanks("446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d", O200K, 201_088),
    "Llama 3": KnownRanks("82e9d31979e92ab929cd544440f129d9ecd797b69e327f80f17e1c50d5551b55", "gpt4", 128_256),
    "Llama 4": KnownRanks("d0bdbaf59b0762c8c807617e2d8ea51420eb1b1de266df2495be755c8e0ed6ed", O200K, 202_048),
    "Qwen": KnownRanks("b2b1b8dfb5cc5f024bafc373121c6aba3f66f9a5a0269e243470a1de16a33186", "qwen", 151_851),
}


def recognise(ranks: Ranks) -> KnownRanks | None:
    sha256 = hashlib.sha256(format_ranks(ranks)).hexdigest()
    return next((known for known in KNOWN_RANKS.values() if known.sha256 == sha256), None)


def pattern_of(known: KnownRanks | None, name: str) -> str:
    """For when the user names none. A wrong pattern gives other ids with no error, so none is guessed."""
    if known is None:
        raise DataprepError(
            f"{name} is a rank file, which holds no pattern, and its ranks are not well known. Give `pattern`: the one "
            "that it was trained with. For a job without that option, use ManaTokenizer.from_file(file, pattern=...)."
        )
    return known.pattern
