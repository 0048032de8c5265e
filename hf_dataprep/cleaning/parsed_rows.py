"""Rows read as chats, once, for all that `clean` does with them. Importing this is slow, so prose does without."""

from collections.abc import Sequence

from hf_dataprep.chat.messages import Tool, Turn
from hf_dataprep.chat.reading import ChatReader, as_if_rejected
from hf_dataprep.chat.standard import rows_in
from hf_dataprep.chat.turns import read_tools
from hf_dataprep.core.workers import unlocked_cached_property
from hf_dataprep.io.arrow import Row
from hf_dataprep.pipeline.stage import Batch

_READER = ChatReader(label_column=None)


class ParsedRow:
    """Each part is read when it is first asked for, and may raise `Unusable`."""

    def __init__(self, row: Row) -> None:
        self.row = row

    @unlocked_cached_property
    def turns(self) -> list[Turn]:
        return _READER.read_turns(self.row, set())

    @unlocked_cached_property
    def rejected(self) -> "ParsedRow":
        """Of a pair: the chat that ends with its rejected answer."""
        return ParsedRow(dict(as_if_rejected(self.row)))

    @unlocked_cached_property
    def tools(self) -> Sequence[Tool]:
        return read_tools(self.row.get("tools") or self.row.get("functions"))


def parse_rows(batch: Batch, indices: Sequence[int]) -> dict[int, ParsedRow]:
    return {index: ParsedRow(row) for index, row in rows_in(batch, indices)}
