"""Cards, from the templates beside each feature. Every value is escaped, so users' text stays text."""

import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import xxhash
from huggingface_hub import DatasetCard, DatasetCardData, ModelCard, ModelCardData

from hf_dataprep.io.parts import file_digest
from hf_dataprep.io.reports import Report

CARD_FILE = "README.md"
PLACEHOLDER = "path/to/this/folder"
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#{}@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.")
_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Verbatim(str):
    """Markdown of our own making."""


def escape(value: Any) -> str:
    """One line of Markdown that shows `value` as it is, in a paragraph or a table cell."""
    if isinstance(value, Verbatim):
        return value
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = _INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _SPECIAL.sub(lambda match: f"&#{ord(match[0])};", text)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent.parent),
        finalize=escape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(percent=lambda share: f"{share:.2%}", verbatim=Verbatim)
    environment.globals.update(location=Verbatim(PLACEHOLDER))
    return environment


def _write(folder: Path, card_class: Any, metadata: Any, template: str, values: dict[str, Any]) -> None:
    body = _templates().get_template(template).render(values)
    card = card_class(f"---\n{metadata.to_yaml()}\n---\n\n{body}")
    (folder / CARD_FILE).write_text(str(card), encoding="utf-8", newline="\n")


def _content_digest(folder: Path, report: Report) -> str:
    """`datasets` caches a local folder by its name and card metadata alone, so new rows must change the metadata."""
    digest = xxhash.xxh3_64(json.dumps({name: report[name] for name in ("inputs", "options")}).encode())
    for shard in sorted(folder.glob("data/*.parquet")):
        with shard.open("rb") as file:
            digest.update(file_digest(file).encode())
    return digest.hexdigest()


def write_dataset_card(
    folder: Path, template: str, report: Report, tags: list[str], splits: Sequence[str] = ("train",), **values: Any
) -> None:
    files = [{"split": split, "path": f"data/{split}-*-of-*.parquet"} for split in splits]
    metadata = DatasetCardData(
        task_categories=["text-generation"],
        tags=["hf-dataprep", *tags],
        configs=[
            {"config_name": "default", "data_files": files, "description": f"Content {_content_digest(folder, report)}"}
        ],
    )
    _write(folder, DatasetCard, metadata, template, {"report": report, **values})


def write_model_card(folder: Path, template: str, report: Report, tags: list[str], **values: Any) -> None:
    metadata = ModelCardData(library_name="transformers", tags=["hf-dataprep", *tags])
    _write(folder, ModelCard, metadata, template, {"report": report, **values})
