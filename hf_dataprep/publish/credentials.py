"""Private keys and access tokens, known by their form. A push refuses rows that hold one, and `redact` hides them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.arrow import is_text

# A key's lines may be joined by escapes, quoted one by one in source code, or numbered by an agent's tool.
_KEY_GAP = r"""(?:[\s"'+,#>|:→]|\\+[nrt"]|\d{1,6}[\s|:→\\]t?)"""
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
    rf"(?:{_KEY_GAP}+[A-Z][A-Za-z-]+: [^\n\\]{{1,80}})*"  # headers, such as Proc-Type
    rf"{_KEY_GAP}*[A-Za-z0-9/][A-Za-z0-9+/]{{19}}"
    r"""(?:[A-Za-z0-9+/=\s"',#>|:→\\]*-----END [A-Z0-9 ]*-----"""
    r"|(?:[A-Za-z0-9+/=]|(?:\s|\\+[nr])+[A-Za-z0-9+/]{20})*)"  # or it was cut short
)

# Both Python and Arrow's RE2 read these. Where one has a group, that is the secret.
_FORMS = {
    "a private key": _PRIVATE_KEY,
    "an age private key": r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    "a Hugging Face token": r"(?:hf|api_org)_[A-Za-z0-9]{30,}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{50,}",
    "a GitLab token": r"glpat-[\w-]{20,}",
    "an AWS access key": r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "an AWS secret key": r"""(?i:secret_?access_?key)[\\"' ]*[:=][\\"' ]*([A-Za-z0-9+/]{40})""",
    "an Azure storage key": r"AccountKey=([A-Za-z0-9+/]{86}==)",
    "a Google key or token": r"AIza[\w-]{35}|ya29\.[\w-]{30,}|GOCSPX-[\w-]{28}",
    "an OpenAI or Anthropic key": r"sk-(?:(?:proj|ant|svcacct|admin|or)-[\w-]{24,}|[A-Za-z0-9]{32,})",
    "a Groq or xAI key": r"(?:gsk_|xai-)[A-Za-z0-9]{48,}",
    "a Perplexity, NVIDIA or Replicate key": r"pplx-[A-Za-z0-9]{48}|nvapi-[\w-]{60,}|r8_[A-Za-z0-9]{37}",
    "a Databricks, DigitalOcean or Docker token": r"dapi[0-9a-f]{32}|do[opr]_v1_[0-9a-f]{64}|dckr_pat_[\w-]{27,}",
    "a Shopify token": r"shp(?:at|ca|pa|ss)_[0-9a-f]{32}",
    "a Telegram bot's token": r"(?:bot)?(\d{8,10}:AA[\w-]{33})",
    "a Discord webhook": r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]{60,})",
    "a Slack token": r"(?:xox[abeprs]|xapp)-\d[A-Za-z0-9-]{18,}|hooks\.slack\.com/services/(T\w+/B\w+/\w{20,})",
    "a Stripe key": r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{20,}",
    "a SendGrid key": r"SG\.[\w-]{22}\.[\w-]{43}",
    "an npm token": r"npm_[A-Za-z0-9]{36}",
    "a PyPI token": r"pypi-AgE[\w-]{50,}",
    "a JSON web token": r"eyJ[\w-]{10,}\.eyJ[\w-]{8,}\.[\w-]{16,}",
    "a bearer token": r"Bearer ([\w.~+/-]{24,}=*)",
}
ANY_FORM = "|".join(_FORMS.values())
_PATTERNS = {kind: re.compile(form, re.ASCII) for kind, form in _FORMS.items()}

# A form that starts inside a word, or inside encoded data, is there by chance. An escape such as \n or %3D is no word.
_IN_A_WORD = re.compile(r"(?<=[A-Za-z0-9])(?<!\\[nrt])(?<!%[0-9A-F]{2})(?<!\\u00[0-9a-fA-F]{2})(?!-----|(?i:secret))")
_IN_BASE64 = re.compile(r"(?<=[A-Za-z0-9+/]{48})")
_BLANKED_OUT = re.compile(r"[xX]{12}|(?i:your[_-])|^Bearer \D*$")  # as manuals show them

_ROWS_AT_ONCE = 1000


def find_credentials(text: str) -> Iterator[tuple[int, int, str]]:
    """The start, the end and the kind of each. They come by kind, and may overlap."""
    for kind, pattern in _PATTERNS.items():
        for match in pattern.finditer(text):
            is_by_chance = _IN_A_WORD.match(text, match.start()) or _IN_BASE64.match(text, match.start())
            if not is_by_chance and not _BLANKED_OUT.search(match[0][:80]):
                yield *match.span(match.lastindex or 0), kind


def refuse_credentials(files: Mapping[str, Path]) -> None:
    """It reads every string of the Parquet files among these. The message never quotes what it found."""
    for name, path in files.items():
        if not name.endswith(".parquet"):
            continue
        try:
            found = _first_in_file(path)
        except (pa.ArrowException, OSError) as error:
            raise DataprepError(f"{path} cannot be read: {first_line(error)}. Write the folder again.") from None
        if found:
            row, column, kind = found
            raise DataprepError(
                f"{name}: row {row} holds {kind}, in the column {column!r}, so nothing was sent. Take such secrets "
                "out with the `redact` option of `clean`, or give `allow_secrets=True` if they are not real."
            )


def _first_in_file(path: Path) -> tuple[int, str, str] | None:
    with pq.ParquetFile(path) as file:
        leaves = [file.schema.column(number) for number in range(len(file.schema))]
        if not any(leaf.physical_type == "BYTE_ARRAY" for leaf in leaves):  # only token ids, say
            return None
        first_row = 0
        for batch in file.iter_batches(_ROWS_AT_ONCE):
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                if _kind_in(column):
                    kinds = (_kind_in(column.slice(row, 1)) for row in range(len(column)))
                    return next((first_row + row, name, kind) for row, kind in enumerate(kinds) if kind)
            first_row += len(batch)
    return None


def _kind_in(values: pa.Array) -> str | None:
    for strings in _strings_in(values):
        for text in strings.filter(pc.match_substring_regex(strings, ANY_FORM)).to_pylist():
            for _, _, kind in find_credentials(text):
                return kind
    return None


def _strings_in(values: pa.Array) -> Iterator[pa.Array]:
    """At any depth."""
    kind = values.type
    if is_text(kind):
        yield values.cast(pa.large_string())
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _strings_in(values.storage)
    elif pa.types.is_dictionary(kind):
        yield from _strings_in(values.dictionary_decode())
    elif pa.types.is_struct(kind):
        for field in values.flatten():
            yield from _strings_in(field)
    elif pa.types.is_map(kind):
        yield from _strings_in(values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    elif pa.types.is_nested(kind):
        yield from _strings_in(values.flatten())
