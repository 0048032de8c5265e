"""Counts in messages and summaries."""


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 row" and "2,512 rows". Give `plural` where an s is wrong: `counted(n, "row is", "rows are")`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"
