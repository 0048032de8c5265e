"""A random sample of a source, in which chats stay whole and all other rows become windows."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from hf_dataprep.chat.jinja.probing import reasoning_of
from hf_dataprep.chat.messages import ASSISTANT, Call, Chat, Turn, Unusable, parse_if_json
from hf_dataprep.chat.preferences import InputHints, label_hints, once_labels_are_clear
from hf_dataprep.chat.reading import ChatReader
from hf_dataprep.chat.standard import rows_in
from hf_dataprep.io.arrow import Problem, Row
from hf_dataprep.io.rows import NotText, row_text
from hf_dataprep.model.windows import Sample, first_drawn, hash_of, windows_of, within_budget
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.row_kinds import CHAT_COLUMNS, chat_kind, filled_fields
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, CombiningStage, Outcome

_BYTES_READ_A_BYTE_MEASURED = 10  # at most, or short answers to long prompts would take without end

_THINKING = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")


class DrawnChat(NamedTuple):
    draw: int  # a hash of all but its answers, which orders the chats at random
    row: str  # as JSON
    cost: int  # what it takes of `max_bytes`


class Drawn(NamedTuple):
    text: Sample
    chats: list[DrawnChat]  # in random order
    answer_bytes: int  # of all the chats, drawn or not
    label_hints: InputHints


def read_chat(row: Row, reader: ChatReader) -> Chat:
    """Without reasoning, since templates differ on whether they show it. Or raise `Unusable`."""
    chat = reader.read(row)
    if any(turn.media for turn in chat.turns):
        raise Unusable("has a picture or a video", "Only text is measured.", is_expected=True)
    for number, turn in enumerate(chat.turns):
        if turn.role != ASSISTANT:
            continue
        if reasoning_of(turn) or _THINKING.match(turn.text):
            given = {key: value for key, value in (turn.given or {}).items() if key not in _REASONING_KEYS}
            chat.turns[number] = replace(turn, content=_THINKING.sub("", turn.text), reasoning="", given=given)
            chat.notes.add("reasoning left out")
        if turn.is_wrong:
            chat.turns[number].weight = 0
    if not answer_bytes(chat):
        raise Unusable("nothing to measure", "Every answer is empty or has weight 0.", is_expected=True)
    return chat


def is_measured(turn: Turn) -> bool:
    return turn.role == ASSISTANT and turn.weight != 0


def answer_bytes(chat: Chat) -> bytes:
    """What the bits are divided by. It owes nothing to a template, or to how the row spelled its JSON."""
    return "".join(map(answer_text, filter(is_measured, chat.turns))).encode(errors="replace")


def answer_text(answer: Turn) -> str:
    return answer.text.strip() + "".join(map(call_text, answer.calls))


def call_text(call: Call) -> str:
    """Such as `add{"a":1,"b":2}`. Calls that mean the same are spelled the same."""
    spelled = json.dumps(parse_if_json(call.arguments or {}), default=str)
    arguments = json.loads(spelled, parse_float=_whole_if_possible)
    return call.name + json.dumps(arguments, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def _whole_if_possible(digits: str) -> float:
    number = float(digits)
    return int(number) if number.is_integer() else number


@dataclass(frozen=True)
class DrawRows(CombiningStage[Batch, Drawn]):
    label = "Sampling"
    reader: ChatReader | None  # None if every row is to be read as text
    window_bytes: int
    max_bytes: int
    seed: int

    def sample(self, corpus: Corpus) -> Drawn:
        """It depends on the rows alone, not on their order or their files."""
        drawn = self.combine([])
        for scanned in corpus.scan(self):
            drawn = self.combine([drawn, scanned.value])
        labels = [one.label for one in corpus.inputs]
        [drawn] = once_labels_are_clear([drawn], lambda one: one.label_hints, labels)
        return drawn._replace(text=within_budget(drawn.text, self.max_bytes))

    def expects_text(self, columns: Sequence[str], text_columns: Sequence[str] | None) -> bool:
        return not self._may_hold_chats(columns)

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Drawn]:
        documents: list[bytes] = []
        chats = []
        size = 0
        hints: InputHints = []
        rejected = {}
        for start, segment in batch.numbered_segments():
            if self.reader is None or not self._may_hold_chats(segment.columns):
                documents += segment.texts.cast(pa.large_binary()).to_pylist()
                continue
            for index, row in rows_in(batch, range(start, start + len(segment)), self.reader):
                try:
                    if not self.reader.messages_column and not chat_kind(filled_fields(row)):
                        documents.append(row_text(row).encode())
                        continue
                    hints += [(segment.input_number, hint) for hint in label_hints([row], self.reader.label_column)]
                    chat = read_chat(row, self.reader)
                except Unusable as error:
                    rejected[index] = error.problem
                except NotText as error:
                    rejected[index] = Problem(error.reason, str(error))
                else:
                    chats.append(self._drawn(row, chat))
                    size += len(answer_bytes(chat))
        text = Sample(list(windows_of(documents, self.window_bytes, self.seed)), sum(map(len, documents)))
        return Outcome(self.combine([Drawn(text, chats, size, hints)]), rejected)

    def combine(self, values: Sequence[Drawn]) -> Drawn:
        windows = first_drawn((window for one in values for window in one.text.windows), self.max_bytes)
        chats = []
        cost = 0
        for chat in sorted(chat for one in values for chat in one.chats):
            if cost >= self.max_bytes:
                break
            chats.append(chat)
            cost += chat.cost
        return Drawn(
            Sample(windows, sum(one.text.corpus_bytes for one in values)),
            chats,
            sum(one.answer_bytes for one in values),
            sorted({hint for one in values for hint in one.label_hints}),
        )

    def _may_hold_chats(self, columns: Sequence[str]) -> bool:
        if self.reader is None:
            return False
        return bool(self.reader.messages_column) or any(str(name).lower() in CHAT_COLUMNS for name in columns)

    def _drawn(self, row: Row, chat: Chat) -> DrawnChat:
        prompts = "\n".join(turn.text for turn in chat.turns if turn.role != ASSISTANT).encode(errors="replace")
        tools = json.dumps([tool.function for tool in chat.tools], default=str)
        answers = len(answer_bytes(chat))
        cost = max(answers, (len(prompts) + len(tools) + answers) // _BYTES_READ_A_BYTE_MEASURED)
        return DrawnChat(hash_of(prompts, self.seed), json.dumps(row, default=str), cost)
