"""How a memory limit is shared between reading the text and holding its distinct chunks."""

from hf_dataprep.errors import DataprepError

# Peak bytes, which the merging phase sets.
COST_OF_A_CHUNK = 96
COST_OF_A_CHUNK_BYTE = 48
_COST_OF_A_WORKER = 100 << 20
_LOWEST_LIMIT = 10**6


def parse_limit(limit: float | str) -> int:
    """The bytes in a number, or in a size such as "4GB", "1.5 GiB" or "512m"."""
    from pydantic import ByteSize, TypeAdapter, ValidationError

    refusal = DataprepError(f"`memory_limit` must be a size of at least 1MB, such as 4GB; got {limit!r:.80}.")
    text = str(limit).strip().lower()
    if text.endswith("i"):  # Kubernetes writes 4Gi
        text += "b"
    try:
        size = int(TypeAdapter(ByteSize).validate_python(text))
    except (ValidationError, OverflowError):
        raise refusal from None
    if size < _LOWEST_LIMIT:
        raise refusal
    return size


def most_workers(limit: int) -> int:
    return max(1, _for_reading(limit) // _COST_OF_A_WORKER)


def for_chunks(limit: int) -> int:
    """What is left when reading has its share, or one worker's worth if that is more. But never under a quarter."""
    return max(limit - max(_for_reading(limit), _COST_OF_A_WORKER), limit // 4)


def _for_reading(limit: int) -> int:
    """It does not depend on the number of workers, so that they cannot change the result."""
    return limit // 4
