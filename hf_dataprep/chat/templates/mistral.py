"""Mistral's chat formats, as `mistral-common` encodes them for fine-tuning. Each piece of text is tokenized apart.

<s> [INST] question [/INST] answer </s> [INST] ...
 -    -       -        -    learned ────  -
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hf_dataprep.chat.model import ASSISTANT, MEDIA_MARK, SYSTEM, TOOL, USER, Chat, Turn, Unusable, join_texts
from hf_dataprep.chat.reading.tools import parse_if_json

CONTROL_TOKENS = (
    *("<s>", "</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[AVAILABLE_TOOLS]"),
    *("[/AVAILABLE_TOOLS]", "[TOOL_CALLS]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CONTENT]"),
)
MEDIA_ID = -1
Piece = tuple[str | int, bool]  # text or an id, and whether it is learned


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _merged(turns: list[Turn]) -> list[Turn]:
    """Neighbouring turns of a user, or of an assistant with one weight, become one."""
    merged = turns[:1]
    for turn in turns[1:]:
        last = merged[-1]
        is_alike = turn.role == last.role and turn.weight == last.weight and turn.is_wrong == last.is_wrong
        if is_alike and turn.role in (USER, ASSISTANT):
            merged[-1] = replace(last, text=join_texts(last.text, turn.text), calls=last.calls + turn.calls)
        else:
            merged.append(turn)
    return merged


class MistralFormat:
    """`version` is 1, 2, 3 or 7; tekken is version 3 on another vocabulary."""

    def __init__(self, version: int, control_ids: Mapping[str, int], puts_images_first: bool) -> None:
        self.version, self._ids, self._puts_images_first = version, dict(control_ids), puts_images_first

    def _control(self, token: str, learned: bool = False) -> Piece:
        if token not in self._ids:
            raise Unusable("missing control token", f"The tokenizer lacks {token}. Check --template.")
        return self._ids[token], learned

    def _between(self, name: str, *pieces: Piece) -> list[Piece]:
        return [self._control(f"[{name}]"), *pieces, self._control(f"[/{name}]")]

    def pieces(self, chat: Chat) -> list[Piece]:
        turns, system = _merged(chat.turns), ""
        if self.version < 7:
            system = "\n\n".join(turn.text for turn in turns if turn.role == SYSTEM and (turn.text or turn.had_parts))
            turns = [turn for turn in turns if turn.role != SYSTEM]
            turns = turns if turns[0].role == USER else [Turn(USER, ""), *turns]
        users = [number for number, turn in enumerate(turns) if turn.role == USER] or [-1]
        if chat.tools and (self.version == 1 or users[0] < 0):
            chat.notes.add("tools dropped, as the template has no place for them")
        if any(turn.reasoning for turn in chat.turns):
            chat.notes.add("reasoning dropped, as the template has no place for it")
        pieces = [self._control("<s>")]
        for number, turn in enumerate(turns):
            if turn.role == USER:
                if chat.tools and number == users[-1] and self.version > 1:
                    pieces += self._between("AVAILABLE_TOOLS", (_dump(chat.tools), False))
                pieces += self._user(turn.text, system if number == users[0 if self.version == 1 else -1] else "")
            elif turn.role == SYSTEM:
                pieces += self._between("SYSTEM_PROMPT", (turn.text, False))
            elif turn.role == ASSISTANT and not turn.calls:
                pieces += self._answer(turn)
            elif self.version == 1:
                raise Unusable("tool calls in v1", "Mistral v1 has no tools. Use a v3 tokenizer or newer.")
            elif turn.text and turn.calls and self.version < 7:
                raise Unusable("text beside tool calls", "Only Mistral v7 lets one answer hold both. Drop the text.")
            elif self.version == 2 and number < users[-1]:
                chat.notes.add("earlier tool turns dropped, as v2 does")
            elif self.version == 2 and turn.role == turns[number - 1].role == TOOL:
                raise Unusable("parallel tool results in v2", "Mistral v2 takes one result a turn. Use v3 or newer.")
            else:
                pieces += self._result(turn) if turn.role == TOOL else self._answer(turn)
        return pieces

    def _user(self, text: str, system: str) -> list[Piece]:
        prefix = f"{system}\n\n" if system else ""
        if MEDIA_MARK not in text:
            if self.version == 1:
                return [(f"[INST] {prefix}{text} [/INST]", False)]
            return self._between("INST", (prefix + text, False))
        if self._puts_images_first:
            texts = text.split(MEDIA_MARK)
            texts = ["", texts[0]] if len(texts) == 2 and not texts[1] else texts
            pieces: list[Piece] = [(prefix, False)]
        else:
            texts = (f"[INST] {prefix}{text} [/INST]" if self.version == 1 else prefix + text).split(MEDIA_MARK)
            pieces = []
        for piece in texts:
            pieces += [(piece, False), (MEDIA_ID, False)]
        return pieces[:-1] if self.version == 1 else self._between("INST", *pieces[:-1])

    def _answer(self, turn: Turn) -> list[Piece]:
        ends_learned = turn.weight != 0
        learned = ends_learned and not turn.is_wrong
        pieces: list[Piece] = [(turn.text if self.version == 1 else turn.text.rstrip(" "), learned)]
        if turn.calls:
            calls = [
                {"name": call.name, "arguments": call.arguments}
                | ({"id": call.id} if call.id and self.version > 2 else {})
                for call in turn.calls
            ]
            pieces += [self._control("[TOOL_CALLS]", learned), (_dump(calls), learned)]
        return [*pieces, self._control("</s>", ends_learned)]

    def _result(self, turn: Turn) -> list[Piece]:
        if self.version == 7:
            return self._between(
                "TOOL_RESULTS", (str(turn.call_id), False), self._control("[TOOL_CONTENT]"), (turn.text, False)
            )
        content = parse_if_json(turn.text)
        result = (
            [{"name": turn.name, "content": content}]
            if self.version == 2
            else {"content": content, "call_id": turn.call_id}
        )
        return self._between("TOOL_RESULTS", (_dump(result), False))
