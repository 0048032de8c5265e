"""A cache on disk for what is slow to derive and depends only on its key. It is always safe to delete."""

import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import xxhash

from hf_dataprep.version import __version__

_DIGEST_BYTES = 16
_MOST_ENTRIES = 64


def user_cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def cached_bytes(key: object, make: Callable[[], bytes]) -> bytes:
    """`key` is known by its `repr`. A damaged entry is made again, and one that cannot be written is not kept."""
    folder = Path(os.environ.get("HF_DATAPREP_CACHE") or user_cache_root() / "hf_dataprep")
    file = folder / f"{xxhash.xxh3_128_hexdigest(repr((__version__, key)).encode())}.entry"
    with suppress(OSError):
        stored = file.read_bytes()
        if stored[:_DIGEST_BYTES] == xxhash.xxh3_128_digest(memoryview(stored)[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]

    content = make()
    draft = folder / f"{uuid.uuid4().hex}.draft"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(xxhash.xxh3_128_digest(content) + content)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
        for oldest in sorted(folder.glob("*.entry"), key=os.path.getmtime)[:-_MOST_ENTRIES]:
            oldest.unlink()
    return content
