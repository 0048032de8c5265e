"""Whether the text that `evaluate` measures was in a model's training data. Importing this loads no torch.

A model's folder may be pushed, so it names no private data. Where that data lies is noted in the user's cache, under a
digest of the run's losses. With no note, the model's report may still name packs or datasets on the Hub.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hf_dataprep.chat.messages import NOT_LEARNED
from hf_dataprep.cleaning.benchmark import index_benchmark
from hf_dataprep.cleaning.overlap import find_covered_rows
from hf_dataprep.cleaning.row_parts import parts_of
from hf_dataprep.core.cache import cache_folder, fingerprint
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Row
from hf_dataprep.io.downloads import local_folder, may_be_hub_id
from hf_dataprep.io.guard import REPORT_FILE
from hf_dataprep.io.location import Location, public_name
from hf_dataprep.io.resolve import resolve
from hf_dataprep.io.rows import Preferred
from hf_dataprep.model.arguments import is_loaded
from hf_dataprep.packing.job import Packed
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.results import Result
from hf_dataprep.publish.privacy import as_published, hub_name
from hf_dataprep.publish.reports import Report, read_report
from hf_dataprep.tokenizer.identity import has_other_tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

CHECKED = "checked"
PARTLY_CHECKED = "partly checked"
OUT_OF_REACH = "out of reach"
UNKNOWN = "unknown"

_NOTES = "training-data-v1"
_MOST_HUB_BYTES = 2 * 10**9  # a check is no reason to download more
_HUB_NAME = re.compile(r"hf://.+|\w[\w.-]*/\w[\w.-]*(:[\w.-]*:[\w.-]+)?")
_LEAST_PIECE = 128  # tokens. Cutting a document shorter may break most of its phrases
_PACKS_AT_ONCE = 256
_COLUMNS = ["input_ids", "labels", "seq_lengths"]


@dataclass(frozen=True)
class _Run:
    """Where the data of one run of training can be found. Each field stands in for those before it."""

    packs: str | None = None  # a folder or a Hub id
    packs_digest: str | None = None
    files: dict[str, str | None] = field(default_factory=dict)  # all that was packed, with each one's stamp
    text_columns: list[str] | None = None
    hub_datasets: list[str] = field(default_factory=list)  # some of what was packed


class _Memory(NamedTuple):
    runs: list[_Run]
    packs: list[Packed]  # these stay for as long as their model does


_trained_here: WeakKeyDictionary[object, _Memory] = WeakKeyDictionary()
_packs_in_memory: WeakValueDictionary[str, Packed] = WeakValueDictionary()


class Exposure(NamedTuple):
    status: str
    seen: dict[str, dict[str, int]]  # by text: how many of its rows were seen, of how many
    examples: dict[str, str]  # by text: the request or the words of one that was


def remember_training(report: Report, model: object, packs: object, start: object) -> None:
    """`start` is the model as `train_model` was given it."""
    if isinstance(packs, Packed):
        packs_report, place, files = packs.report, None, _files_of(packs)
        _packs_in_memory[_digest_of(packs_report)] = packs
    else:
        folder = local_folder(packs, "set of packs", [REPORT_FILE], repo_type="dataset")
        packs_report, files = read_report(folder), {}
        place = os.path.abspath(folder) if folder == Path(str(packs)).expanduser() else str(packs)
    text_columns = packs_report["options"].get("text_columns")
    hub_datasets = [entry["name"] for entry in packs_report["inputs"] if hub_name(entry["name"])]
    run = _Run(place, _digest_of(packs_report), files, text_columns, hub_datasets)

    runs = [*_runs_of(start), run]
    memory = _Memory(runs, [kept for one in runs if (kept := _packs_in_memory.get(str(one.packs_digest)))])
    given = start[0] if isinstance(start, tuple) else getattr(start, "model", start)
    for changed in filter(is_loaded, [model, given]):
        _trained_here[changed] = memory
    with suppress(OSError):  # `evaluate` will then say that it could not check
        _note_of(report).parent.mkdir(0o700, parents=True, exist_ok=True)
        _note_of(report).write_bytes(msgspec.json.encode(runs))


def check_exposure(model: object, tokenizer: "PreTrainedTokenizerBase", texts: Mapping[str, Sequence[Row]]) -> Exposure:
    runs = _runs_of(model)
    if not runs:
        return Exposure(UNKNOWN, {}, {})
    rows = list(chain.from_iterable(texts.values()))
    benchmark = index_benchmark(Corpus(rows, read_once=True))
    is_seen = np.zeros(len(rows), bool)
    statuses = set()
    for run in runs:
        status = OUT_OF_REACH
        for corpus, status_if_read in _corpora_of(run, tokenizer):
            with suppress(DataprepError, OSError, pa.ArrowException):
                if benchmark:
                    is_seen[find_covered_rows(benchmark.index, corpus)] = True
                status = status_if_read
                break
        statuses.add(status)
    if statuses == {OUT_OF_REACH}:
        return Exposure(OUT_OF_REACH, {}, {})

    by_text = np.split(is_seen, np.cumsum([len(some) for some in texts.values()])[:-1])
    seen = {name: {"seen": int(flags.sum()), "of": len(flags)} for name, flags in zip(texts, by_text, strict=True)}
    examples = {
        name: min(parts_of(texts[name][int(flags.argmax())]), key=lambda part: part.role).text
        for name, flags in zip(texts, by_text, strict=True)
        if flags.any()
    }
    return Exposure(CHECKED if statuses == {CHECKED} else PARTLY_CHECKED, seen, examples)


def exposure_lines(report: Report, examples: Mapping[str, Mapping[str, str]]) -> list[str]:
    """`examples` are by model and text. A card gets none, since it must not quote the data."""
    lines = []
    for model, status in report["training_data"].items():
        if status == UNKNOWN:
            lines.append(f"Not checked whether {model} was trained on this text: its training data is not known.")
            continue
        if status == OUT_OF_REACH:
            lines.append(f"Not checked whether {model} was trained on this text: its training data is out of reach.")
            continue
        seen = {text: counts for text, counts in report["seen_in_training"][model].items() if counts["seen"]}
        was = "was" if status == CHECKED else "was probably"  # a dataset in its lineage may not have been packed whole
        for text, counts in seen.items():
            lines.append(
                f"Warning: {model} {was} trained on {counts['seen'] / counts['of']:.1%} of {text} "
                f"({counts['seen']:,} of the {counted(counts['of'], 'text')} measured), "
                "so it looks better there than it is."
            )
            if example := examples.get(model, {}).get(text):
                lines.append(f"  For example: {example}")
        if examples.get(model):
            lines.append("Remove those from the training data with `clean --exclude`, then pack and train again.")
        if not seen:
            lines.append(f"None of the text measured was found in the data that {model} was adapted on.")
        if status == PARTLY_CHECKED:
            lines.append(f"Not all the training data of {model} could be checked.")
    return lines


def _runs_of(model: object) -> list[_Run]:
    """Of any model argument. A model that we did not train has none."""
    if isinstance(model, tuple):
        model = model[0]
    loaded = getattr(model, "model", None) if isinstance(model, Result) else model
    if is_loaded(loaded) and loaded in _trained_here:
        return _trained_here[loaded].runs
    report = _report_of(model)
    if report is None:
        return []

    history = [step for step in report.get("history") or () if isinstance(step, dict)]
    earlier = [_Run() for step in history if step.get("command") == "train"]
    if report["command"] != "train":
        return earlier
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_note_of(report).read_bytes(), type=list[_Run])
    packs = _on_the_hub(entry.get("name") for entry in report["inputs"])
    packed = _on_the_hub(name for step in history if step.get("command") == "pack" for name in step.get("inputs", ()))
    return [*earlier, _Run(packs=next(iter(packs), None), hub_datasets=packed)]


def _report_of(model: object) -> Report | None:
    """As it is published, so that no private path is taken for a Hub id and sent there."""
    if isinstance(model, Result):
        return as_published(model.report)
    name = str(getattr(model, "name_or_path", model))
    if os.path.isdir(folder := os.path.expanduser(name)):
        file: str | None = os.path.join(folder, REPORT_FILE)
    else:
        file = _download_report(name) if may_be_hub_id(name) else None
    try:
        return read_report(Path(file).parent) if file else None
    except DataprepError:  # it is no folder of ours
        return None


def _download_report(model_id: str) -> str | None:
    from huggingface_hub import hf_hub_download

    try:
        return str(hf_hub_download(model_id, REPORT_FILE))
    except Exception:  # most models have none, and HTTP and network errors share no base class
        return None


def _note_of(report: Report) -> Path:
    run = report.get("training") or {}
    return cache_folder() / _NOTES / f"{fingerprint(json.dumps([run.get('tokens'), run.get('losses')]))}.json"


def _digest_of(packs: Report) -> str:
    figures = [packs.get(key) for key in ("packs", "tokens", "learned_tokens", "chat_lengths")]
    return fingerprint(json.dumps([figures, [entry.get("digest") for entry in packs["inputs"]]], sort_keys=True))


def _on_the_hub(names: Iterable[object]) -> list[str]:
    return [name for name in map(str, names) if _HUB_NAME.fullmatch(name) and not os.path.exists(name)]


def _files_of(packs: Packed) -> dict[str, str | None]:
    """They outlast packs that were never saved. It gives none unless all the rows came from local files."""
    local = {public_name(location.path): location for location in packs._inputs if location.is_local}
    names = [entry["name"] for entry in packs.report["inputs"] if entry.get("rows_held")]
    if not all(name in local and local[name].is_file() for name in names):
        return {}
    return {local[name].path: local[name].stamp() for name in names}


def _corpora_of(run: _Run, tokenizer: "PreTrainedTokenizerBase") -> Iterator[tuple[Corpus, str]]:
    """The best first, each with how complete a check of it is."""
    with suppress(DataprepError, OSError):
        packs = _packs_in_memory.get(str(run.packs_digest)) or run.packs
        if packs:
            corpus, report = open_packs(packs, tokenizer, run.packs_digest)
            is_minced = report["options"]["max_length"] < _LEAST_PIECE and report["chats_packed"] > report["rows_out"]
            yield corpus, PARTLY_CHECKED if is_minced else CHECKED

    def opened(sources: list[str]) -> Corpus:
        text_columns = Preferred(run.text_columns) if run.text_columns else None
        return Corpus(sources, on_error="skip", text_columns=text_columns, read_once=True)

    if run.files and all(Location.parse(file).stamp() == stamp for file, stamp in run.files.items()):
        yield opened(list(run.files)), CHECKED
    with suppress(DataprepError, OSError):
        if small := list(filter(_is_small, run.hub_datasets)):
            yield opened(small), PARTLY_CHECKED


def _is_small(hub_dataset: str) -> bool:
    return sum(one.size or 0 for one in resolve(hub_dataset)) <= _MOST_HUB_BYTES


def open_packs(
    packs: Packed | str, tokenizer: "PreTrainedTokenizerBase", digest: str | None = None
) -> tuple[Corpus, Report]:
    """The corpus has each sequence of the training split as text."""
    if isinstance(packs, Packed):
        report = packs.report
        batches = packs.dataset.data.table.select(_COLUMNS).to_batches(_PACKS_AT_ONCE)
    else:
        if not os.path.isdir(packs) and (os.path.isabs(packs) or not _is_small(packs)):
            raise DataprepError(f"{packs} is gone, or too large to fetch.")
        folder = local_folder(packs, "set of packs", [REPORT_FILE, "data/train-*"], repo_type="dataset")
        report = read_report(folder)
        files = (pq.ParquetFile(folder / name) for name in report["files"] if name.startswith("data/train-"))
        batches = (batch for file in files for batch in file.iter_batches(_PACKS_AT_ONCE, columns=_COLUMNS))
    is_other = report["command"] != "pack" or digest not in (None, _digest_of(report))
    if is_other or has_other_tokens(tokenizer, report["options"].get("tokenizer_digest")):
        raise DataprepError("These are not the packs that the model was trained on.")
    return Corpus(_decoded(batches, tokenizer), read_once=True), report


def _decoded(batches: Iterable[pa.RecordBatch], tokenizer: "PreTrainedTokenizerBase") -> Iterator[Row]:
    """A chat comes as one turn, with its template's signs in it."""
    for batch in batches:
        ids, labels, lengths = (np.asarray(np.from_dlpack(batch[name].flatten())) for name in _COLUMNS)
        for start, end in pairwise([0, *np.cumsum(lengths).tolist()]):
            is_chat = bool((labels[start + 1 : end] == NOT_LEARNED).any())
            sequence = ids[start:end].tolist()
            text = tokenizer.decode(sequence, skip_special_tokens=not is_chat, clean_up_tokenization_spaces=False)
            yield {"messages": [{"role": "user", "content": text}]} if is_chat else {"text": text}
