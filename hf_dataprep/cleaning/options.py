"""The options of `clean`. Importing this loads nothing slow."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from hf_dataprep.cleaning.duplicates.options import Threshold
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.source import Data
from hf_dataprep.jobs.options import DataArgument, TextOptions
from hf_dataprep.options import Option

EDITING = "Changing the text"


@dataclass(frozen=True)
class CleanOptions(TextOptions):
    data: DataArgument
    like: Annotated[Data | None, Option("A sample of good text, to take the limits from.", role="data")] = None
    exclude: Annotated[Data | None, Option("Remove the rows that hold an item of this benchmark.", role="data")] = None
    languages: Annotated[
        str | Sequence[str] | None,
        Option("Keep only these languages, such as en or fa.", flags=("--language", "--languages"), metavar="CODE"),
    ] = None
    strip_boilerplate: Annotated[bool, Option("Take menus and footers out of each text.", topic=EDITING)] = False
    _: KW_ONLY
    passage_length: Annotated[
        int | None,
        Option("Cut texts at paragraph ends, into passages of at most N characters.", least=100, topic=EDITING),
    ] = None
    min_length: Annotated[int | None, Option("Remove texts of fewer characters.", least=1)] = None
    max_length: Annotated[int | None, Option("Remove texts of more characters.", least=1)] = None
    threshold: Threshold = 0.8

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
