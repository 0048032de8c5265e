"""Where a saved result's inputs were, so that `inspect` can show its removed rows.

The folder may be pushed, so it cannot hold their paths. A note in the user's own cache does, under the inputs' digests.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import msgspec

from hf_dataprep.core.cache import cache_folder, fingerprint
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.source import Source
from hf_dataprep.publish.reports import Report


def note_sources(report: Report, inputs: Iterable[Input]) -> None:
    """Only those on this machine, since a URL may hold a secret."""
    sources = dict.fromkeys(one._source for one in inputs if isinstance(one, FileInput) and one.locations[0].is_local)
    noted = [asdict(source) | {"location": os.path.abspath(os.path.expanduser(source.location))} for source in sources]
    if noted:
        with suppress(OSError, UnicodeError):
            _note_of(report).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _note_of(report).write_bytes(msgspec.json.encode(noted))


def noted_sources(report: Report) -> list[Source]:
    try:
        return [Source(**fields) for fields in msgspec.json.decode(_note_of(report).read_bytes())]
    except (OSError, ValueError, TypeError):
        return []


def _note_of(report: Report) -> Path:
    return cache_folder() / "inputs" / f"{fingerprint([entry.get('digest') for entry in report['inputs']])}.json"
