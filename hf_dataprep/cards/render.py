"""Writes a folder's card, from the template beside each feature.

A template is named by its path in the package. It sees `report` as it is saved, and any other values that are passed.
Those must hold no word of an input, unless the folder holds its rows.
"""

import json
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import xxhash
import yaml

from hf_dataprep.cards.escaping import Verbatim, escape
from hf_dataprep.cards.names import has_a_name, in_a_title, quoted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.fingerprints import file_digest
from hf_dataprep.io.output.older_readers import columns_needing_newer_datasets, newer_datasets
from hf_dataprep.io.output.privacy import as_published, what_it_reveals
from hf_dataprep.io.output.reports import Report
from hf_dataprep.io.storage.card_edits import OUR_SECTION
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.ownership import CARD_FILE
from hf_dataprep.io.storage.writing import Draft

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData

PLACEHOLDER = "path/to/this/folder"  # a push puts the repository's id in its place

_PACKAGE_FOLDER = Path(__file__).parent.parent
_OUR_TAG = "hf-dataprep"


def write_dataset_card(
    draft: Draft,
    template: str,
    report: Report,
    tags: list[str],
    splits: Sequence[str] = ("train",),
    **values: object,
) -> None:
    """Call it once the output files are in the draft."""
    files = [file for name, file in sorted(draft.files().items()) if fnmatch(name, "data/*.parquet")]
    footers = [_footer_of(file) for file in files]
    num_rows = sum(footer.num_rows for footer in footers)
    default_config = {
        "config_name": "default",
        "data_files": split_entries(splits),
        "description": f"Content {_content_digest(files, report)}",
    }
    metadata = {
        "language": report.get("languages"),
        "task_categories": ["text-generation"],
        "size_categories": [_size_category(num_rows)],
        "tags": [_OUR_TAG, *tags],
        "configs": [default_config],
    }
    schema = footers[0].schema.to_arrow_schema()
    values = {
        "example": "",
        "first_look": "",
        "newer_columns": columns_needing_newer_datasets(schema),
        "newer_datasets": newer_datasets(schema),
        **values,
    }
    _write_card(draft.path, metadata, template, {"report": as_published(report), **values})


def _footer_of(location: Location) -> "FileMetaData":
    import pyarrow.parquet as pq

    with location.open() as file:
        return pq.read_metadata(file)


def split_entries(splits: Sequence[str], prefix: str = "") -> list[dict[str, str]]:
    return [{"split": split, "path": f"{prefix}data/{split}-*-of-*.parquet"} for split in splits]


def _size_category(num_rows: int) -> str:
    """As the Hub spells it."""
    bounds = ["1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B", "1T"]
    position = min(len(str(num_rows)) - 3, len(bounds) - 1)
    return "n<1K" if position < 1 else f"{bounds[position - 1]}<n<{bounds[position]}"


def write_model_card(
    folder: Path,
    template: str,
    report: Report,
    tags: list[str],
    pipeline_tag: str | None = None,
    **values: object,
) -> None:
    model_class = (report.get("model") or {}).get("class", "")
    writes_text = model_class.endswith(("ForCausalLM", "LMHeadModel"))
    metadata = {
        "language": report.get("languages"),
        "library_name": "transformers",
        "pipeline_tag": "text-generation" if writes_text else pipeline_tag,
        "base_model": report.get("base_model"),
        "tags": [_OUR_TAG, *tags],
    }
    _write_card(folder, metadata, template, {"report": as_published(report), "writes_text": writes_text, **values})


def fit_to_push(report: Report, card: str) -> tuple[Report, str]:
    """A saved folder's report and card, as a push may send them.

    In version 1, both quote inputs that the folder does not hold. Our part of such a card is written again.
    """
    if report["format_version"] > 1:
        return report, card
    report = as_published(report)
    section = _templates().get_template("cards/plain.md.jinja").render(report=report).rstrip()
    if not OUR_SECTION.search(card):
        raise DataprepError(
            f"{CARD_FILE} has lost the two hf-dataprep marks, so we cannot tell which part may quote private text. "
            "Put them back, or write the folder again."
        )
    return report, OUR_SECTION.sub(lambda _: section, card, count=1)


def _write_card(folder: Path, metadata: Mapping[str, object], template: str, values: Mapping[str, object]) -> None:
    # huggingface_hub's card classes write the same, but importing them would cost every command 0.2 s.
    header = yaml.safe_dump(
        {key: value for key, value in metadata.items() if value}, sort_keys=False, allow_unicode=True
    )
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
    environment.filters["named"] = in_a_title
    environment.filters["quoted"] = quoted
    environment.tests["matching"] = fnmatch
    environment.tests["named"] = has_a_name
    environment.globals["what_it_reveals"] = what_it_reveals
    environment.globals["location"] = Verbatim(PLACEHOLDER)
    environment.globals["idle_options"] = ()  # those with no bearing on this artifact, which its card leaves out
    return environment


def _content_digest(files: Sequence[Location], report: Mapping[str, object]) -> str:
    """`datasets` caches a local folder by its name and card metadata alone, so new rows must change the metadata."""
    provenance = {"inputs": report["inputs"], "options": report["options"]}
    digest = xxhash.xxh3_64(json.dumps(provenance).encode())
    for output_file in files:
        if output_file.is_local:  # one in object storage would have to be downloaded
            with output_file.open() as file:
                digest.update(file_digest(file).encode())
    return digest.hexdigest()
