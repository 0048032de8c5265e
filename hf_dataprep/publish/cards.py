"""Writes a folder's card, from the template beside each job.

A template is named by its path in the package. It sees `report` as it is saved, and any other values that are passed.
Those must hold no word of an input, unless the folder holds its rows. All are escaped, so users' text stays text.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatch
from functools import cache
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import regex
import xxhash
import yaml

from hf_dataprep.core.cache import file_digest
from hf_dataprep.core.languages import main_languages
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.card_edits import OUR_SECTION
from hf_dataprep.io.guard import CARD_FILE
from hf_dataprep.io.location import Location
from hf_dataprep.io.schemas import columns_needing_newer_datasets, newer_datasets
from hf_dataprep.io.writing import Draft
from hf_dataprep.publish.privacy import as_published, what_it_reveals
from hf_dataprep.publish.reports import Report

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData

_MARKUP = re.compile(
    r"""
      [\\`*\[\]<>|&~$\#{}@]    # markup wherever it stands
    | (?<![^\W_])_             # an underscore at the start of a word
    | _(?![^\W_])              # or at its end
    | :(?=//|\w+:)             # the colon of a URL, or of an :emoji:
    | (?<=www)\.               # the dot that would make www.example.com a link
    """,
    re.VERBOSE,
)
# Control characters, line separators, the marks that change the direction of text, and runs of Persian's non-joiner.
_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|\u200c(?=\u200c)|(?<=\u200c)\u200c")

_OUTPUT_FILE = re.compile(r"(^|/)(data/)?\w+-\d{5}-of-\d{5}\.parquet$")
_TOP_FOLDER = re.compile(r"(\w+://)?[^/]+/")
_IN_A_HUB_DATASET = re.compile(r"hf://datasets/(?P<id>[^/]+/[^/@]+)")

WORDS_TO_DETECT_BY = 300

_EXAMPLE_WORDS = 6
_WORD = regex.compile(r" ?[\p{L}\p{M}\u200c]+")
_LONG_WORD_BYTES = 8  # shorter ones are mostly common to every subject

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
    section = _templates().get_template("publish/plain.md.jinja").render(report=report).rstrip()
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
    environment.filters["counted"] = counted
    environment.filters["percent"] = "{:.2%}".format
    environment.filters["verbatim"] = _Verbatim
    environment.filters["named"] = _in_a_title
    environment.filters["quoted"] = _quoted
    environment.tests["matching"] = fnmatch
    environment.tests["named"] = _has_a_name
    environment.globals["what_it_reveals"] = what_it_reveals
    environment.globals["location"] = _Verbatim(PLACEHOLDER)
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


def detect_languages(text: str) -> list[str]:
    """ISO 639-1 codes. There are none where the detector is in doubt."""
    return [code for code in main_languages(text) if len(code) == 2]


def typical_words(candidates: Iterable[str], count: int = _EXAMPLE_WORDS) -> str:
    """A line of the first long words among tokens or words, which come with the commonest first."""
    words = [word for word in islice(candidates, 5000) if _WORD.fullmatch(word)]
    long_words = [word for word in words if len(word.encode()) >= _LONG_WORD_BYTES]
    whole_words = [word for word in long_words if word.startswith(" ")]
    chosen = next((some for some in (whole_words, long_words) if len(some) >= _EXAMPLE_WORDS), words[::-1])
    return " ".join(islice(dict.fromkeys(word.strip() for word in chosen), count))


def _source_name(input_name: str) -> str:
    """The files of a dataset go by the name of its folder or its repository."""
    if on_the_hub := _IN_A_HUB_DATASET.match(input_name):
        return on_the_hub["id"]
    return _OUTPUT_FILE.sub("", input_name) or input_name


def _in_a_title(report: Mapping[str, Any], *roles: str, otherwise: str = "text") -> str:
    """Such as "a.jsonl and papers", or "5 sources". Rows in memory, or with a private name, get `otherwise`."""
    entries = [entry for entry in report["inputs"] if isinstance(entry, dict)]
    sources = [
        _source_name(str(entry.get("name"))) for entry in entries if entry.get("role", "data") in (roles or ["data"])
    ]
    names = [name for name in dict.fromkeys(sources) if _has_a_name(name)]
    shown = _by_folder(names) if len(names) > 2 else names
    if len(shown) > 2:
        return counted(len(names), "source")
    return " and ".join(shown) or otherwise


def _by_folder(names: Iterable[str]) -> list[str]:
    """Names that start with one folder go by the deepest folder that they all share."""
    groups = defaultdict(list)
    for name in names:
        top = _TOP_FOLDER.match(name)
        groups[top[0] if top else name].append(name)
    return list(map(_shared_path, groups.values()))


def _shared_path(names: Sequence[str]) -> str:
    levels = zip(*(name.split("/") for name in names), strict=False)
    return "/".join(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))


def _has_a_name(name: object) -> bool:
    """A report describes in angle brackets what has no name, or none that it may give."""
    return isinstance(name, str) and not name.startswith("<")


def _quoted(name: object, otherwise: str) -> str:
    return f"“{name}”" if _has_a_name(name) else otherwise


class _Verbatim(str):
    """Markdown of our own making, which is not escaped."""


def escape(value: object) -> str:
    """One line of Markdown that shows `value`, in a paragraph or a table cell."""
    if isinstance(value, _Verbatim):
        return value
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.4g}" if abs(value) < 1000 else f"{value:,.0f}"

    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = _INVISIBLE.sub(_as_backslash_escape, text)
    return _MARKUP.sub(_as_html_entity, text)


def _as_backslash_escape(match: re.Match[str]) -> str:
    return match.group().encode("unicode_escape").decode()


def _as_html_entity(match: re.Match[str]) -> str:
    return f"&#{ord(match.group())};"
