"""What generated answers get right, and how sure each share is."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from hf_dataprep.chat.messages import Turn
from hf_dataprep.model.answers import Question, Speaker
from hf_dataprep.model.chat_sample import call_text

# The keys in a report, and what a table calls them.
MEASURES = {
    "stops": "Stops",
    "calls_when_due": "Calls when it should",
    "no_call_when_none_is_due": "No call when it should not",
    "right_tool": "Right tool",
    "right_arguments": "Right tool and arguments",
}

_NORMAL_95 = 1.96


class Share(TypedDict):
    count: int
    of: int
    low: float  # the ends of a 95% interval
    high: float


@dataclass(frozen=True)
class Written:
    """One model's answer to one question."""

    text: str
    verdicts: dict[str, bool]  # for those of the `MEASURES` that apply


def judge(question: Question, speaker: Speaker, ids: Sequence[int], has_stopped: bool) -> Written:
    text = speaker.decode(ids)
    verdicts = {"stops": has_stopped}
    expected = question.expected.calls
    if speaker.read_calls is None or not (expected or question.chat.tools):
        return Written(text, verdicts)

    calls, is_broken = speaker.read_calls(text, question.chat.tools)
    if not expected:
        return Written(text, verdicts | {"no_call_when_none_is_due": not calls and not is_broken})
    is_valid = bool(calls) and not is_broken
    has_tools = sorted(call.name for call in calls) == sorted(call.name for call in expected)
    has_arguments = sorted(map(call_text, calls)) == sorted(map(call_text, expected))
    verdicts["calls_when_due"] = is_valid
    verdicts["right_tool"] = is_valid and has_tools
    verdicts["right_arguments"] = is_valid and has_arguments
    return Written(text, verdicts)


def shares(questions: Sequence[Question], answers: Sequence[Written]) -> dict[str, Share]:
    by_measure: defaultdict[str, defaultdict[int, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for question, answer in zip(questions, answers, strict=True):
        for measure, verdict in answer.verdicts.items():
            by_measure[measure][question.draw].append(verdict)
    return {measure: share(list(by_measure[measure].values())) for measure in MEASURES if measure in by_measure}


def share(by_chat: Sequence[Sequence[bool]]) -> Share:
    """Wilson's interval. Answers in one chat are alike, so they count for only as many as their spread shows."""
    count = sum(map(sum, by_chat))
    total = sum(map(len, by_chat))
    mean = count / total
    size = float(len(by_chat))
    if 0 < count < total and len(by_chat) > 1:
        spread = sum((sum(verdicts) - mean * len(verdicts)) ** 2 for verdicts in by_chat)
        size = total / max(spread / (total * mean * (1 - mean)), 1)

    pull = _NORMAL_95**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return Share(count=count, of=total, low=max(centre - margin, 0), high=min(centre + margin, 1))


def shown(turn: Turn) -> str:
    """A turn's words and calls, for people."""
    return " ".join(filter(None, [turn.text.strip(), *map(call_text, turn.calls)]))
