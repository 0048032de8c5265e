"""Counts and sizes in messages and summaries."""


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 row" and "2,512 rows". Give `plural` where an s is wrong: `counted(n, "row is", "rows are")`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def size_in_words(num_bytes: float) -> str:
    for unit, unit_bytes in [("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)]:
        if num_bytes >= unit_bytes:
            return f"{num_bytes / unit_bytes:,.1f} {unit}"
    return counted(round(num_bytes), "byte")
