"""Chats as the model will see them, with the learned tokens marked."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

from hf_dataprep.engine.choice import Runner
from hf_dataprep.packing.store import Encoded, split_signed
from hf_dataprep.trainset.pipeline import Packer

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LONG_RUN = re.compile(r"(<\w+_CONTEXT>|\[IMG\])\1{3,}")


def show_chat(chat: Encoded, tokenizer: Any, in_colour: bool) -> str:
    opening, closing = ("\x1b[1;32m", "\x1b[0m") if in_colour else ("⟦", "⟧")
    ids, labels = split_signed(chat.signed_ids)
    pieces = []
    for learned, run in groupby(zip(ids.tolist(), labels.tolist(), strict=True), lambda pair: pair[1] >= 0):
        text = tokenizer.decode([token for token, _ in run], clean_up_tokenization_spaces=False)
        text = _CONTROL_CHARACTERS.sub(
            lambda match: repr(match[0])[1:-1], text
        )  # users' text must not drive the terminal
        text = _LONG_RUN.sub(lambda match: f"{match[1]}×{len(match[0]) // len(match[1])}", text)
        pieces.append(f"{opening}{text}{closing}" if learned else text)
    return "".join(pieces)


def show_chats(packer: Packer, chats: Any, tokenizer: Any, count: int, in_colour: bool) -> Iterator[str]:
    """The first chats that would be packed."""
    corpus, _ = packer.open(chats, Runner())
    for row, chat in islice(packer.encode(corpus), count):
        sizes = f"{len(chat.signed_ids):,} tokens, {int((chat.signed_ids >= 0).sum()):,} learned"
        yield f"--- row {row}: {sizes}\n{show_chat(chat, tokenizer, in_colour)}"
