r"""Chats that are written as one text: "\n\nHuman: ...\n\nAssistant: ..."."""

import re

from hf_dataprep.chat.model import ASSISTANT, USER

_START = re.compile(r"\s*Human:")
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")
_OPEN_END = "\n\nAssistant:"


def is_transcript(value: object) -> bool:
    return isinstance(value, str) and _START.match(value) is not None and _OPEN_END in value


def is_open_transcript(value: object) -> bool:
    """Whether it is a prompt that stops where the assistant is to speak."""
    return is_transcript(value) and str(value).rstrip(" ").endswith(_OPEN_END)


def read_transcript(text: str) -> list[object]:
    _, *speakers_and_texts = _SPEAKER.split("\n\n" + text.lstrip())
    speakers = speakers_and_texts[::2]
    texts = speakers_and_texts[1::2]
    return [
        {"role": USER if speaker == "Human" else ASSISTANT, "content": content}
        for speaker, content in zip(speakers, texts, strict=True)
    ]
