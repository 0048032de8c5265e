"""The options of `convert`, `clean`, `dedup` and `split`. Importing this loads nothing slow."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from hf_dataprep.chat.choices import AUTO
from hf_dataprep.core.options import READING, Option, Seed, as_column_list
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import PathOrUrl
from hf_dataprep.io.rows import HOW_TO_MAKE_CHATS, RowType
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.options import DataArgument, TextOptions

if TYPE_CHECKING:
    from hf_dataprep.cleaning.users_filters import GivenFilter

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
    _: KW_ONLY
    to: Annotated[RowType | None, Option("Write every chat as this type, and leave out what cannot be.")] = None
    prompt_columns: Annotated[
        str | Sequence[str] | None,
        Option(
            "Make a chat of each row, in which this column is the user's turn. Several are joined by a blank line.",
            flags=("--prompt-column",),
            metavar="NAME",
        ),
    ] = None
    answer_column: Annotated[str | None, Option("The column with the answer to that prompt.", metavar="NAME")] = None
    messages_column: Annotated[str | None, Option("The column of messages.", metavar="NAME", topic=READING)] = None
    label_column: Annotated[
        str | None,
        Option("The column that marks good and bad answers. Give '' for none.", metavar="NAME", topic=READING),
    ] = AUTO
    media_root: Annotated[
        PathOrUrl | None,
        Option("Where media paths start. By default, beside the data.", role="artifact", metavar="DIR", topic=READING),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        prompt_columns = as_column_list(self.prompt_columns) or []
        object.__setattr__(self, "prompt_columns", prompt_columns or None)
        if bool(prompt_columns) != bool(self.answer_column):
            raise DataprepError("A chat needs both `prompt_columns` and `answer_column`.")
        if self.answer_column in prompt_columns:
            raise DataprepError("`answer_column` must differ from `prompt_columns`.")
        if prompt_columns and (self.text_columns or self.messages_column):
            raise DataprepError("`prompt_columns` makes the chats. Leave out `text_columns` and `messages_column`.")
        if self.text_columns and (self.to or self.messages_column):
            raise DataprepError(
                f"`text_columns` makes every row a document. Leave out `to` and `messages_column`. {HOW_TO_MAKE_CHATS}"
            )


@dataclass(frozen=True)
class CleanOptions(TextOptions):
    data: DataArgument
    like: Annotated[
        Data | None,
        Option(
            "A sample of good text, to take the limits from. It needs 100 texts, and up to 4,000 are used.", role="data"
        ),
    ] = None
    exclude: Annotated[Data | None, Option("Remove the rows that hold an item of this benchmark.", role="data")] = None
    languages: Annotated[
        str | Sequence[str] | None,
        Option(
            "Keep only these languages, as ISO 639 codes such as en or fa. py3langid's 139 are known.",
            flags=("--language", "--languages"),
            metavar="CODE",
        ),
    ] = None
    strip_boilerplate: Annotated[bool, Option("Take menus and footers out of each text.", topic=_EDITING)] = False
    _: KW_ONLY
    passage_length: Annotated[
        int | None,
        Option("Cut texts between blocks, into passages of at most N characters.", least=100, topic=_EDITING),
    ] = None
    repair: Annotated[
        bool, Option("Mend wrongly decoded text, stray HTML entities and decomposed letters.", topic=_EDITING)
    ] = True
    redact: Annotated[
        bool,
        Option(
            "Replace e-mail and IP addresses, telephone, card, bank and social security numbers, and keys. "
            "It does not find names.",
            topic=_EDITING,
        ),
    ] = False
    min_length: Annotated[int | None, Option("Remove texts of fewer characters.", least=1)] = None
    max_length: Annotated[int | None, Option("Remove texts of more characters.", least=1)] = None
    keep: Annotated[
        str | Sequence[str] | None,
        Option(
            "Keep only the rows with such a value, as in source=docs/* or meta.lang=en. "
            "Globs for one column are alternatives, and those for different columns must all hold.",
            metavar="COLUMN=GLOB",
        ),
    ] = None
    drop: Annotated[str | Sequence[str] | None, Option("Remove the rows with such a value.", metavar="COLUMN=GLOB")] = (
        None
    )
    drop_worst: Annotated[
        float | None,
        Option("Remove this share of the prose: the rows that look most like junk.", above=0, below=1, metavar="SHARE"),
    ] = None
    drop_refusals: Annotated[bool, Option("Remove chats that refuse, or name another assistant.")] = False
    threshold: _Threshold = 0.8
    filters: Annotated[
        Sequence["GivenFilter"] | None,
        Option(
            "Also apply your own subclass of hd.Filter, or a classifier: model=OWNER/NAME,label=LABEL,least=0.5.",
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
        for name in ("keep", "drop"):
            object.__setattr__(self, name, as_column_list(getattr(self, name)))
        for name, most in [("max_length", self.max_length), ("passage_length", self.passage_length)]:
            if self.min_length and most and self.min_length > most:
                raise DataprepError(f"`min_length` is above `{name}`, so it would remove every row.")
        if self.filters is not None:
            from hf_dataprep.cleaning.model_filter import with_model_filters
            from hf_dataprep.cleaning.users_filters import check_filters

            object.__setattr__(self, "filters", check_filters(with_model_filters(self.filters)))


@dataclass(frozen=True)
class DedupOptions(TextOptions):
    data: DataArgument
    threshold: _Threshold = 0.8
    against: Annotated[
        Data | None,
        Option("Remove the rows that repeat or overlap a row of this set, and no others.", role="data"),
    ] = None


@dataclass(frozen=True)
class SplitOptions(TextOptions):
    data: DataArgument
    test_share: Annotated[float, Option("The share of the rows to hold out.", above=0, below=1, metavar="SHARE")] = 0.1
    by: Annotated[
        str | None,
        Option(
            "Also keep together the rows with one value here: a column, a path such as meta.task, or source.",
            metavar="NAME",
        ),
    ] = None
    seed: Seed = 0
