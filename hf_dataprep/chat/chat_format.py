"""What a model that is trained on packed chats must be saved with: their template, and the tokens that end an answer.

A folder of packs keeps the templates where a tokenizer's folder does. Its report has `chat_format`:

    {"version": 1, "stop_token_ids": [2]}
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.small_files import read_text

_VERSION = 1
_FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}


@dataclass(frozen=True)
class ChatFormat:
    """`templates` is by transformers' names. It is empty for Mistral's formats, which `mistral-common` defines."""

    templates: Mapping[str, str]
    stop_token_ids: Sequence[int]

    @property
    def chat_template(self) -> str | dict[str, str] | None:
        """As a tokenizer holds it."""
        return dict(self.templates) if len(self.templates) > 1 else self.templates.get("default")

    def report_section(self) -> dict[str, object]:
        return {"version": _VERSION, "stop_token_ids": list(self.stop_token_ids)}

    def write(self, folder: Path) -> None:
        for name, file in _FILES.items():
            if name in self.templates:
                (folder / file).parent.mkdir(exist_ok=True)
                (folder / file).write_text(self.templates[name], encoding="utf-8", newline="\n")

    @classmethod
    def read(cls, folder: Path, report: Mapping[str, Any]) -> "ChatFormat | None":
        """That of a folder of packs, given its report. None if they hold no chats, or do not record it."""
        section = report.get("chat_format")
        if not section:
            return None
        if section.get("version") != _VERSION:
            raise DataprepError(f"{folder} records its chat format in a newer form. Upgrade hf_dataprep.")
        templates = {name: read_text(folder / file) for name, file in _FILES.items() if file in report["files"]}
        return cls(templates, section["stop_token_ids"])
