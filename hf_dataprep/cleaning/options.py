"""The options of `convert`, `clean` and `dedup`. Importing this loads nothing slow."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from hf_dataprep.core.options import Option
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.options import DataArgument, TextOptions

if TYPE_CHECKING:
    from hf_dataprep.cleaning.filters import GivenFilter

_EDITING = "Changing the text"

_Threshold = Annotated[
    float,
    Option(
        "Rows are near-duplicates from this Jaccard similarity of their word 5-grams.",
        least=0.1,
        most=1,
        metavar="SHARE",
    ),
]


@dataclass(frozen=True)
class ConvertOptions(TextOptions):
    data: DataArgument


@dataclass(frozen=True)
class CleanOptions(TextOptions):
    data: DataArgument
    like: Annotated[Data | None, Option("A sample of good text, to take the limits from.", role="data")] = None
    exclude: Annotated[Data | None, Option("Remove the rows that hold an item of this benchmark.", role="data")] = None
    languages: Annotated[
        str | Sequence[str] | None,
        Option("Keep only these languages, such as en or fa.", flags=("--language", "--languages"), metavar="CODE"),
    ] = None
    strip_boilerplate: Annotated[bool, Option("Take menus and footers out of each text.", topic=_EDITING)] = False
    _: KW_ONLY
    passage_length: Annotated[
        int | None,
        Option("Cut texts between blocks, into passages of at most N characters.", least=100, topic=_EDITING),
    ] = None
    min_length: Annotated[int | None, Option("Remove texts of fewer characters.", least=1)] = None
    max_length: Annotated[int | None, Option("Remove texts of more characters.", least=1)] = None
    threshold: _Threshold = 0.8
    filters: Annotated[
        Sequence["GivenFilter"] | None,
        Option(
            "Also apply your own subclass of hd.Filter, from a module or a .py file.",
            role="code",
            flags=("--filter",),
            metavar="MODULE:CLASS",
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.languages is not None:
            names = self.languages if isinstance(self.languages, str) else ",".join(self.languages)
            codes = sorted(set(names.lower().replace(",", " ").split()))
            if not codes:
                raise DataprepError("`languages` is empty, so it would remove every row. Name one, or leave it out.")
            object.__setattr__(self, "languages", codes)
        for name, most in [("max_length", self.max_length), ("passage_length", self.passage_length)]:
            if self.min_length and most and self.min_length > most:
                raise DataprepError(f"`min_length` is above `{name}`, so it would remove every row.")
        if self.filters is not None:
            from hf_dataprep.cleaning.filters import check_filters

            object.__setattr__(self, "filters", check_filters(self.filters))


@dataclass(frozen=True)
class DedupOptions(TextOptions):
    data: DataArgument
    threshold: _Threshold = 0.8
    against: Annotated[
        Data | None,
        Option("Remove the rows that repeat a row of this set, and no others.", role="data"),
    ] = None
