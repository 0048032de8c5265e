"""Chats as each model reads them: which are measured, and which of their answers the models are asked to write."""

import json
import random
import unicodedata
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from hf_dataprep.chat.codec import TOO_LONG
from hf_dataprep.chat.generated_calls import CallReader, call_reader
from hf_dataprep.chat.messages import ASSISTANT, Chat, SignedIds, Turn, Unusable, input_ids_of
from hf_dataprep.chat.reading import ChatReader
from hf_dataprep.chat.template_choice import TemplateChoice
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Row
from hf_dataprep.model.chat_sample import DrawnChat, is_measured, read_chat

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class Prompt(NamedTuple):
    ids: list[int]
    answer_tokens: int  # of the chat's own answer to it


class Speaker:
    """One model's tokenizer, template and context."""

    def __init__(
        self, name: str, tokenizer: "PreTrainedTokenizerBase", choice: TemplateChoice, context: int | None
    ) -> None:
        template_name = choice.name_for(tokenizer)
        if template_name is None:
            raise DataprepError(
                f"{name} has no chat template. Give `chat_template` a file, or name the `text_columns` to measure the "
                "chats' words as plain text."
            )
        self.tokenizer = tokenizer
        self.template = choice.build(tokenizer, template_name, puts_images_first=False)
        self.context = context

    @cached_property
    def read_calls(self) -> CallReader | None:
        return call_reader(self.template, self.tokenizer)

    def encode(self, chat: Chat) -> SignedIds:
        [ids] = self.template.tokenize([self.template.draft(chat)])
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def fits(self, ids: SignedIds) -> bool:
        return self.context is None or len(ids) <= self.context

    def check_answers_are_whole(self, chat: Chat, ids: SignedIds) -> None:
        """What a template or a tokenizer drops would cost its model no bits."""
        learned = _letters(self.decode(ids[ids >= 0].tolist()))
        if not all(_letters(turn.text) in learned for turn in chat.turns if is_measured(turn)):
            raise Unusable("answer altered", "Its template or its tokenizer drops or changes text of an answer.")

    def prompt(self, chat: Chat, number: int) -> Prompt:
        """For the answer that is this turn: all that comes before its first learned token, as in training."""
        ids = self.encode(_start_of(chat, number + 1).with_last_answer_learned())
        start = int((ids >= 0).argmax())
        if not start or not self.fits(ids):
            raise Unusable("no prompt", "Nothing comes before the answer, or too much.")
        return Prompt(input_ids_of(ids[:start]).tolist(), int((ids >= 0).sum()))


def _letters(text: str) -> str:
    return "".join(unicodedata.normalize("NFC", text).split())


def _start_of(chat: Chat, end: int) -> Chat:
    return chat if end == len(chat.turns) else chat.cut(end)


@dataclass(frozen=True)
class SharedChat:
    """As much of a chat as every model takes."""

    draw: int
    row: Row
    chat: Chat
    ids: Mapping[str, SignedIds]  # by model


def shared_chats(
    name: str, drawn: Iterable[DrawnChat], reader: ChatReader, speakers: Mapping[str, Speaker]
) -> tuple[list[SharedChat], Counter[str]]:
    """Those that every model can read, and the others' count by reason.

    It refuses to go on if a template fails on most chats, or on most of those with calls.
    """
    kept = []
    lost: list[tuple[Chat, Unusable]] = []
    for one in drawn:
        row = json.loads(one.row)
        chat = read_chat(row, reader)
        try:
            kept.append(SharedChat(one.draw, row, *_longest_start(chat, speakers)))
        except Unusable as error:
            lost.append((chat, error))

    faults = [(chat, error) for chat, error in lost if error.problem.reason != TOO_LONG or not kept]
    for which, applies in {"": bool, " with calls": _has_calls}.items():
        errors = [error for chat, error in faults if applies(chat)]
        total = len(errors) + sum(applies(one.chat) for one in kept)
        if 2 * len(errors) > total:
            problem = errors[0].problem
            raise DataprepError(
                f"{len(errors):,} of the {counted(total, 'chat')}{which} drawn from {name} cannot be measured "
                f"({problem.reason}). {problem.detail}"
            )
    return kept, Counter(error.problem.reason for _, error in lost)


def _has_calls(chat: Chat) -> bool:
    return any(turn.calls for turn in chat.turns)


def _longest_start(chat: Chat, speakers: Mapping[str, Speaker]) -> tuple[Chat, dict[str, SignedIds]]:
    def encode(start: Chat) -> dict[str, SignedIds]:
        encoded = {}
        for model, speaker in speakers.items():
            try:
                encoded[model] = speaker.encode(start)
                speaker.check_answers_are_whole(start, encoded[model])
            except Unusable as error:
                raise Unusable(error.problem.reason, f"For {model}: {error.problem.detail}") from None
        return encoded

    def overflows(encoded: Mapping[str, SignedIds]) -> bool:
        return not all(speakers[model].fits(ids) for model, ids in encoded.items())

    encoded = encode(chat)
    if not overflows(encoded):
        return chat, encoded
    ends = [end for end, turn in enumerate(chat.turns[:-1], start=1) if is_measured(turn)]
    num_fitting = bisect_left(ends, True, key=lambda end: overflows(encode(chat.cut(end))))
    if not num_fitting:
        shortest = min(filter(None, (speaker.context for speaker in speakers.values())))
        raise Unusable(
            TOO_LONG, f"The first answer ends after {shortest:,} tokens: a model's context, or `max_length`."
        )
    start = chat.cut(ends[num_fitting - 1])
    return start, encode(start)


@dataclass(frozen=True)
class Question:
    """A place in a chat at which every model writes the answer."""

    draw: int  # of its chat
    chat: Chat
    number: int  # of the answer's turn
    prompts: Mapping[str, Prompt]  # by model

    @property
    def expected(self) -> Turn:
        return self.chat.turns[self.number]


def choose_questions(chats: Sequence[SharedChat], speakers: Mapping[str, Speaker], count: int) -> list[Question]:
    """Answers with calls and without take turns. Of either sort, each chat gives one before any gives a second.

    Chats without tools come last, since they show only whether a model stops.
    """

    def of_one(shared: SharedChat, with_calls: bool) -> Iterator[Question]:
        turns = shared.chat.turns
        numbers = [number for number in range(len(turns)) if _stands_alone(turns, number)]
        random.Random(shared.draw).shuffle(numbers)
        for number in numbers:
            if bool(turns[number].calls) == with_calls:
                try:
                    prompts = {model: speaker.prompt(shared.chat, number) for model, speaker in speakers.items()}
                except Unusable:
                    continue
                yield Question(shared.draw, shared.chat, number, prompts)

    calling = _in_turns([of_one(shared, with_calls=True) for shared in chats])
    declining = _in_turns([of_one(shared, with_calls=False) for shared in chats if shared.chat.tools])
    others = _in_turns([of_one(shared, with_calls=False) for shared in chats if not shared.chat.tools])
    return list(islice(chain(_in_turns([calling, declining]), others), count))


def _stands_alone(turns: Sequence[Turn], number: int) -> bool:
    """Of two answers in a row, some templates make one and others two, so there is no one thing to expect."""
    neighbours = [*turns[number - 1 : number], *turns[number + 1 : number + 2]]
    return is_measured(turns[number]) and all(turn.role != ASSISTANT for turn in neighbours)


def _in_turns(sources: list[Iterator[Question]]) -> Iterator[Question]:
    """It takes no more from them than is taken from it."""
    waiting = deque(sources)
    while waiting:
        source = waiting.popleft()
        if question := next(source, None):
            yield question
            waiting.append(source)
