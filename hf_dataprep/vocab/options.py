"""The options of `extend_vocab` and `prune_vocab`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, Union

from hf_dataprep.core.options import Device, Option
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import Location
from hf_dataprep.io.source import Data, Source
from hf_dataprep.pipeline.options import TextOptions, named_locations
from hf_dataprep.tokenizer.options import MAX_ID, MEASURING, TokenizerLike

if TYPE_CHECKING:
    from transformers import PreTrainedModel


# A file, a dict of frequencies, or the items of a list or a table: words, pairs, or dicts with a `word`.
WordSource: TypeAlias = str | os.PathLike[str] | Source | Mapping[str, int] | Iterable[object]

_FROM_WORDS = "From a word list"
_FROM_CORPUS = "From a corpus"
_KEEPING = "What to keep"
_MODEL = "The model"
RANK_FILES = "Rank files"

Init = Literal["auto", "mean", "calibrated"]
CALIBRATION_TOKENS = 20_000
FEWEST_CALIBRATION_TOKENS = 1000
NO_TEXT_TO_CALIBRATE_ON = "A word list has no text to calibrate on. Give `calibration_text` that uses the words."

# add-merges has these too.
WORDS_HELP = "A word on each line, with its frequency after a tab. Each becomes one token."
START_ID_HELP = "The first new id. The default is the first above every token and special token."
LeadingSpace = Annotated[bool, Option("Also add each word with a space before it.", topic=_FROM_WORDS)]
Pattern = Annotated[
    str | None,
    Option("A rank file's pattern. Well-known ranks need none.", metavar="NAME|REGEX", topic=RANK_FILES),
]

_ModelToResize: TypeAlias = Union[bool, str, os.PathLike[str], "PreTrainedModel", None]
_SpecialTokens = Annotated[
    Mapping[str, int] | None, Option("A rank file's special tokens, with their ids.", topic=RANK_FILES)
]


class CannotCalibrate(DataprepError):
    """There is too little text, or the model is not of the kind. Unless calibration was asked for, the means stay."""


@dataclass(frozen=True)
class ExtendOptions(TextOptions):
    base: Annotated[
        TokenizerLike,
        Option("The tokenizer to extend: its folder, file or Hub id.", role="artifact", is_argument=True),
    ]
    words: Annotated[WordSource | None, Option(WORDS_HELP, role="file", topic=_FROM_WORDS)] = None
    _: KW_ONLY
    corpus: Annotated[Data | None, Option("Text to continue BPE training on.", role="data", topic=_FROM_CORPUS)] = None
    new_tokens: Annotated[
        int | None,
        Option("How many tokens to learn from the corpus.", least=1, most=MAX_ID, topic=_FROM_CORPUS),
    ] = None
    start_id: Annotated[int | None, Option(START_ID_HELP, least=0)] = None
    leading_space: LeadingSpace = False
    max_token_length: Annotated[
        int | None,
        Option("Learn no token of more bytes.", least=2, metavar="BYTES", topic=_FROM_CORPUS),
    ] = None
    split_digits: Annotated[
        bool | None,
        Option(
            "Learn no token that joins a digit to anything. It is on if none of the base's merges holds a digit, and "
            "it has 10,000 or more.",
            topic=_FROM_CORPUS,
        ),
    ] = None
    fold_arabic_letters: Annotated[
        bool,
        Option(
            "For Persian: learn as if Arabic yeh and kaf were the Persian letters. The tokenizer does not fold "
            "them, so fold your own text too.",
            topic=_FROM_CORPUS,
        ),
    ] = False
    pattern: Pattern = None
    special_tokens: _SpecialTokens = None
    held_out: Annotated[
        Data | None,
        Option("Text to measure the savings on, in place of the corpus or the words.", role="data", topic=MEASURING),
    ] = None
    control: Annotated[
        Data | None,
        Option(
            "Text that should not change, and on which calibration keeps the new tokens unlikely. The default is a "
            "page of everyday English, Python's manual and some code.",
            role="data",
            topic=MEASURING,
        ),
    ] = None
    resize_model: Annotated[
        _ModelToResize,
        Option(
            "Resize the base's model, and save it too. Name it only if it is kept apart from the base.",
            role="artifact",
            metavar="DIR|ID",
            topic=_MODEL,
        ),
    ] = None
    init: Annotated[
        Init,
        Option(
            "The new rows: their sub-tokens' mean, or fitted to text. auto fits them wherever it can.", topic=_MODEL
        ),
    ] = "auto"
    calibration_text: Annotated[
        Data | None, Option("Text to fit the new rows to. The default is the corpus.", role="data", topic=_MODEL)
    ] = None
    calibration_tokens: Annotated[
        int,
        Option(
            "How many tokens of it the model reads. The time grows with this.",
            least=FEWEST_CALIBRATION_TOKENS,
            topic=_MODEL,
        ),
    ] = CALIBRATION_TOKENS
    device: Device = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.words is None) == (self.corpus is None):
            raise DataprepError("Give either `words`, or `corpus` with `new_tokens`. `held_out` is text to measure on.")
        self._check_calibration()
        if self.corpus is not None:
            if self.new_tokens is None:
                raise DataprepError("A corpus needs `new_tokens`: the number of tokens to learn.")
            if self.leading_space:
                raise DataprepError("`leading_space` is for word lists; a corpus has its own spaces. Leave it out.")
        elif (self.new_tokens, self.max_token_length, self.split_digits) != (None, None, None):
            raise DataprepError("`new_tokens`, `max_token_length` and `split_digits` are for a corpus. Leave them out.")
        elif self.fold_arabic_letters:
            raise DataprepError(
                "`fold_arabic_letters` is for a corpus; listed words are added as written. Leave it out."
            )

    def _check_calibration(self) -> None:
        has_settings = self.calibration_text is not None or self.calibration_tokens != CALIBRATION_TOKENS
        if self.init == "mean":
            if has_settings:
                raise DataprepError('`calibration_text` and `calibration_tokens` do not go with `init="mean"`.')
        elif has_settings or self.init == "calibrated":
            if not self.resize_model:
                raise DataprepError("Calibration needs `resize_model`: the model to calibrate.")
            if self.corpus is None and self.calibration_text is None:
                raise DataprepError(NO_TEXT_TO_CALIBRATE_ON)

    def named_locations(self) -> list[Location]:
        """The items of a list of words name no files, whatever they look like."""
        word_file = None if isinstance(self.words, list | tuple) else self.words
        texts = [self.corpus, self.held_out, self.control, self.calibration_text]
        return named_locations([self.base, word_file, *texts, self.resize_model])


@dataclass(frozen=True)
class PruneOptions(TextOptions):
    base: Annotated[
        TokenizerLike,
        Option("The tokenizer to shrink: its folder, file or Hub id.", role="artifact", is_argument=True),
    ]
    corpus: Annotated[Data, Option("Text like all that the model will read and write.", role="data", topic=_KEEPING)]
    vocab_size: Annotated[int, Option("How many tokens to keep, special ones included.", least=1, topic=_KEEPING)]
    _: KW_ONLY
    keep_ids: Annotated[
        Sequence[int] | None,
        Option("An id of the base to keep, however rare.", least=0, flags=("--keep-id",), topic=_KEEPING),
    ] = None
    pattern: Pattern = None
    special_tokens: _SpecialTokens = None
    held_out: Annotated[
        Data | None, Option("Text to measure the cost on, in place of the corpus.", role="data", topic=MEASURING)
    ] = None
    control: Annotated[
        Data | None,
        Option("Other text to measure it on. The default is English and code.", role="data", topic=MEASURING),
    ] = None
    resize_model: Annotated[
        _ModelToResize,
        Option(
            "Shrink the base's model, and save it too. Name it only if it is kept apart from the base.",
            role="artifact",
            metavar="DIR|ID",
        ),
    ] = None
