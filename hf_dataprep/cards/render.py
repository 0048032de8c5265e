"""Writes a folder's card, from the template beside each feature.

A template is named by its path in the package. It sees `report`, and any other values that are passed.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import jinja2
import xxhash
import yaml

from hf_dataprep.cards.escaping import Verbatim, escape
from hf_dataprep.io.fingerprints import file_digest

CARD_FILE = "README.md"
PLACEHOLDER = "path/to/this/folder"  # a push puts the repository's id in its place

_PACKAGE_FOLDER = Path(__file__).parent.parent
_OUR_TAG = "hf-dataprep"


def write_dataset_card(
    folder: Path,
    template: str,
    report: Mapping[str, object],
    tags: list[str],
    splits: Sequence[str] = ("train",),
    **values: object,
) -> None:
    """Call it once the output files are in `folder`."""
    default_config = {
        "config_name": "default",
        "data_files": [{"split": split, "path": f"data/{split}-*-of-*.parquet"} for split in splits],
        "description": f"Content {_content_digest(folder, report)}",
    }
    metadata = {"task_categories": ["text-generation"], "tags": [_OUR_TAG, *tags], "configs": [default_config]}
    _write_card(folder, metadata, template, {"report": report, **values})


def write_model_card(
    folder: Path, template: str, report: Mapping[str, object], tags: list[str], **values: object
) -> None:
    metadata = {"library_name": "transformers", "tags": [_OUR_TAG, *tags]}
    _write_card(folder, metadata, template, {"report": report, **values})


def _write_card(folder: Path, metadata: Mapping[str, object], template: str, values: Mapping[str, object]) -> None:
    # huggingface_hub's card classes write the same, but importing them would cost every command 0.2 s.
    header = yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)
    body = _templates().get_template(template).render(values)
    (folder / CARD_FILE).write_text(f"---\n{header}---\n\n{body}", encoding="utf-8", newline="\n")


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PACKAGE_FOLDER),
        finalize=escape,  # applied to every value that a template shows
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["percent"] = "{:.2%}".format
    environment.filters["verbatim"] = Verbatim
    environment.globals["location"] = Verbatim(PLACEHOLDER)
    return environment


def _content_digest(folder: Path, report: Mapping[str, object]) -> str:
    """`datasets` caches a local folder by its name and card metadata alone, so new rows must change the metadata."""
    provenance = {"inputs": report["inputs"], "options": report["options"]}
    digest = xxhash.xxh3_64(json.dumps(provenance).encode())
    for output_file in sorted(folder.glob("data/*.parquet")):
        with output_file.open("rb") as file:
            digest.update(file_digest(file).encode())
    return digest.hexdigest()
