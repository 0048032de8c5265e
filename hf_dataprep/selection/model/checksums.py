"""The checksum of a model's counts, which is kept in the metadata of their safetensors file.

There it cannot go stale. The config may be edited or replaced, and a program that knows nothing of the checksum drops
it when it writes other counts. A file without one is not checked.

    8 bytes          JSON header                               payload
    header's size    {"__metadata__": {...}, "raw_counts": ...}   the tensors' bytes
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from .errors import DataprepError

_METADATA = "__metadata__"
_CHECKSUM = "dsir_sha256_v1"
_SIZE_BYTES = 8


def with_checksum(content: bytes) -> bytes:
    """The same safetensors file, with its checksum. The library would write the metadata's keys in a random order."""
    header, payload = _split(content)
    header.setdefault(_METADATA, {})[_CHECKSUM] = _checksum(header, payload)
    encoded = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
    encoded += b" " * (-len(encoded) % 8)  # keeps the tensors aligned
    return len(encoded).to_bytes(_SIZE_BYTES, "little") + encoded + payload


def verify_checksum(file: Path) -> None:
    """Call it once the safetensors library has opened the file, which proves that the header can be parsed."""
    header, payload = _split(file.read_bytes())
    stated = (header.get(_METADATA) or {}).get(_CHECKSUM)
    if stated is not None and stated != _checksum(header, payload):
        raise DataprepError(f"{file} is damaged: its counts do not match their checksum. Fetch or write it again.")


def _split(content: bytes) -> tuple[dict[str, Any], memoryview]:
    header_end = _SIZE_BYTES + int.from_bytes(content[:_SIZE_BYTES], "little")
    return json.loads(content[_SIZE_BYTES:header_end]), memoryview(content)[header_end:]


def _checksum(header: dict[str, Any], payload: memoryview) -> str:
    """It covers the tensors' names, types and shapes too."""
    layout = {name: entry for name, entry in header.items() if name != _METADATA}
    digest = hashlib.sha256(json.dumps(layout, sort_keys=True).encode())
    digest.update(payload)
    return digest.hexdigest()
