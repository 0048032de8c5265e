"""Digests of values and files, and a cache on disk for what is slow to derive from them."""

import dataclasses
import hashlib
import os
import uuid
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from hf_dataprep.version import __version__

_DIGEST_BYTES = 16
_MOST_ENTRIES = 64


def fingerprint(*values: object) -> str:
    """A digest that differs whenever the values do, in content, type or grouping.

    It takes plain values, collections, arrays, dataclasses and objects with a `cache_key` method. Anything else is
    a `TypeError`, since a guess could let a stale result through. An object that cannot know what its behaviour
    depends on returns a `uuid4().hex` from that method.
    """
    return xxhash.xxh3_128_hexdigest(ascii(_described(values)).encode())


def _described(value: object) -> object:
    """The value in built-in types, whose `repr` is faithful."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | bytes) and len(value) > 1000:
        content = value if isinstance(value, bytes) else value.encode(errors="surrogatepass")
        return {type(value).__name__: xxhash.xxh3_128_hexdigest(content)}
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return value
    if hasattr(value, "cache_key"):
        return {type(value).__qualname__: _described(value.cache_key())}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        digest = xxhash.xxh3_128_hexdigest(value.ravel().view(np.uint8).data)
        return {"array": [str(value.dtype), value.shape, digest]}
    if isinstance(value, np.dtype):
        return {"dtype": str(value)}
    if isinstance(value, os.PathLike):
        return {"path": os.fspath(value)}
    if dataclasses.is_dataclass(value):
        fields = [(one.name, _described(getattr(value, one.name))) for one in dataclasses.fields(value)]
        return {f"{type(value).__module__}.{type(value).__qualname__}": fields}
    if isinstance(value, Mapping):
        return {"mapping": [(_described(key), _described(item)) for key, item in value.items()]}
    if isinstance(value, Set):
        return {"set": sorted(ascii(_described(item)) for item in value)}
    if isinstance(value, list | tuple):
        return {type(value).__qualname__: [_described(item) for item in value]}
    raise TypeError(f"A {type(value).__name__} cannot be part of a cache key. Give it a cache_key method.")


def file_digest(file: BinaryIO) -> str:
    """What `xxhsum -H2` prints for the file."""
    return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[call-overload]


def user_cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def cache_folder() -> Path:
    return Path(os.environ.get("HF_DATAPREP_CACHE") or user_cache_root() / "hf_dataprep")


def cached_bytes(key: object, make: Callable[[], bytes]) -> bytes:
    """For what is slow to derive, and depends only on `key`, which is known by its `repr`.

    The cache is always safe to delete. A damaged entry is made again, and one that cannot be written is not kept.
    """
    folder = cache_folder()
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
