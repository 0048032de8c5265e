"""Chats as the model will see them, with the learned tokens marked."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from hf_dataprep.chat.templates.choice import load_chat_tokenizer
from hf_dataprep.errors import printable
from hf_dataprep.packing.sequences import SignedIds, input_ids_of
from hf_dataprep.trainset.options import PackOptions
from hf_dataprep.trainset.packer import Packer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_IN_GREEN = "\x1b[1;32m{}\x1b[0m"
_IN_BRACKETS = "⟦{}⟧"
_RUN_OF_MEDIA_TOKENS = re.compile(r"(?P<token><\w+_CONTEXT>|\[IMG\])(?P=token){3,}")


def show_chats(options: PackOptions, count: int, in_colour: bool) -> Iterator[str]:
    """The first `count` chats that would be packed, each under a heading."""
    tokenizer = load_chat_tokenizer(options.tokenizer)
    packer = Packer(options.tokenizer, options.max_length, options)
    for row, sequence in islice(packer.sequences(options.chats), count):
        ids = sequence.signed_ids
        heading = f"--- row {row}: {len(ids):,} tokens, {np.count_nonzero(ids >= 0):,} learned"
        yield f"{heading}\n{_marked_text(ids, tokenizer, _IN_GREEN if in_colour else _IN_BRACKETS)}"


def _marked_text(signed_ids: SignedIds, tokenizer: "PreTrainedTokenizerBase", mark: str) -> str:
    changes = np.flatnonzero(np.diff(signed_ids >= 0)) + 1  # where learning starts or stops
    texts = []
    for run in np.split(signed_ids, changes):
        text = _printable(tokenizer.decode(input_ids_of(run).tolist(), clean_up_tokenization_spaces=False))
        is_learned = run[0] >= 0
        texts.append(mark.format(text) if is_learned else text)
    return "".join(texts)


def _printable(text: str) -> str:
    """Escape what would drive the terminal, and shorten a picture's tokens to, say, `[IMG]×64`."""
    return _RUN_OF_MEDIA_TOKENS.sub(lambda run: f"{run['token']}×{run[0].count(run['token'])}", printable(text))
