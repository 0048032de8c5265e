"""The options of `pack`, the builder and the `.map` functions, flat as users give them. It loads nothing slow."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from hf_dataprep.chat.choices import AUTO, MAX_LENGTH, GridMethod, LayoutName, Learn, Overflow, TemplateName
from hf_dataprep.core.options import READING, OnError, Option, Options, Seed, TextColumns
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.location import Location, PathOrUrl
from hf_dataprep.io.source import Data, Source
from hf_dataprep.pipeline.options import JobOptions
from hf_dataprep.tokenizer.options import EndToken, TokenizerLike

CHATS = "Chats"
MEDIA = "Images and video"
TILED = "The tiled layout"
PIXTRAL = "Pixtral's layout"
PACKING = "Packing"

_MAX_SIDE = 2**14  # in pixels
_MAX_GRID = 256

Strategy = Literal["best_fit", "in_order", "concatenate"]
Kind = Literal["documents", "chats", "completions"]  # what an input's rows are
TrustIds = Literal["whole", "blocks"]

USUAL_MAX_LENGTH = 4096
_DEFAULT_REPLAY_SHARE = 0.2

Tokenizer = Annotated[TokenizerLike, Option("A tokenizer's folder, Hub id or file.", role="artifact")]
MaxLength = Annotated[
    int | None,
    Option(
        f"The most tokens in a pack. By default {USUAL_MAX_LENGTH}, or what chats need, up to the model's context.",
        least=2,
        most=MAX_LENGTH,
    ),
]


@dataclass(frozen=True, kw_only=True)
class ChatOptions(Options):
    """All but `max_length`, whose default and position differ among the functions that take these."""

    template: Annotated[
        TemplateName | None, Option("The chat format. By default it is told from the tokenizer.", topic=CHATS)
    ] = None
    chat_template: Annotated[
        PathOrUrl | None,
        Option(
            "A Jinja template, or its file, in place of the tokenizer's. With tools, that one gains tool use.",
            role="artifact",
            metavar="FILE|tools",
            topic=CHATS,
        ),
    ] = None
    chat_template_kwargs: Annotated[
        Mapping[str, object] | str | None,
        Option(
            'Arguments for the template, such as {"enable_thinking": false}. A column of this name overrides them.',
            metavar="JSON",
            topic=CHATS,
        ),
    ] = None
    learn: Annotated[Learn, Option("Learn every answer, only the last, or all the text.", topic=CHATS)] = "answers"
    allowed_special: Annotated[
        str | Sequence[str],
        Option("A special token that the chats' own text may spell, or all.", metavar="TOKEN|all", topic=CHATS),
    ] = ()
    messages_column: Annotated[str | None, Option("The column of messages.", metavar="NAME", topic=CHATS)] = None
    label_column: Annotated[
        str | None,
        Option("The column that marks bad answers, which are left out. Give '' for none.", metavar="NAME", topic=CHATS),
    ] = AUTO
    system_message: Annotated[str | None, Option("The system text of chats that have none.", topic=CHATS)] = None
    system_placement: Annotated[
        Literal["template", "every"],
        Option("System text goes where the template puts it, or before every later user turn.", topic=CHATS),
    ] = "template"
    overflow: Annotated[
        Overflow | None,
        Option(
            "For a row that is too long: leave it out, keep its start, go on in further sequences, or stop. "
            "By default a chat keeps its start, a document goes on, and a completion or an encoded chat is left out.",
            topic=CHATS,
        ),
    ] = None

    media: Annotated[bool | None, Option("Always, or never, read <image> and <video> as media.", topic=MEDIA)] = None
    media_layout: Annotated[
        LayoutName | None,
        Option("The tokens that stand for a picture. By default they are told from the tokenizer.", topic=MEDIA),
    ] = None
    media_root: Annotated[
        PathOrUrl | None,
        Option("Where media paths start. By default, beside the data.", role="artifact", metavar="DIR", topic=MEDIA),
    ] = None
    allow_urls: Annotated[bool, Option("Fetch media that rows give by URL.", topic=MEDIA)] = False
    allow_outside_root: Annotated[bool, Option("Read media from any path.", topic=MEDIA)] = False
    max_pixels: Annotated[int, Option("Refuse larger pictures.", least=1, topic=MEDIA)] = 80_000_000
    max_num_image: Annotated[
        int | None, Option("The most tiles in a pack, or for Pixtral pictures.", least=1, topic=MEDIA)
    ] = None
    max_num_frame: Annotated[int, Option("The most frames from a video.", least=1, most=2**16, topic=MEDIA)] = 8
    max_fps: Annotated[float, Option("The most frames from each second.", above=0, topic=MEDIA)] = 1.0
    folder_fps: Annotated[float, Option("The frame rate of a folder of frames.", above=0, topic=MEDIA)] = 1.0

    process_type: Annotated[
        GridMethod, Option("anyres keeps a picture's shape, and dynamic stretches it to the nearest grid.", topic=TILED)
    ] = "anyres"
    image_size: Annotated[int, Option("A tile's side, in pixels.", least=1, most=_MAX_SIDE, topic=TILED)] = 448
    image_token_length: Annotated[int, Option("A tile's context tokens.", least=1, most=2**14, topic=TILED)] = 256
    min_patch_grid: Annotated[int, Option("The smallest grid of tiles.", least=1, most=_MAX_GRID, topic=TILED)] = 1
    max_patch_grid: Annotated[int, Option("The largest grid of tiles.", least=1, most=_MAX_GRID, topic=TILED)] = 6

    image_patch_size: Annotated[
        int | None,
        Option(
            "A token's side, in pixels: by default the tekken file's, or 16. Give 28 if 2×2 patches of 14 merge.",
            least=1,
            most=_MAX_SIDE,
            topic=PIXTRAL,
        ),
    ] = None
    max_image_size: Annotated[
        int | None,
        Option(
            "A picture's longest side, in pixels: by default the tekken file's, or 1024.",
            least=1,
            most=_MAX_SIDE,
            topic=PIXTRAL,
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("`max_patch_grid`", self.max_patch_grid, self.min_patch_grid, _MAX_GRID)
        if self.chat_template is not None and self.template not in (None, "chat_template"):
            raise DataprepError(f'Give either `chat_template` or `template="{self.template}"`.')
        object.__setattr__(self, "chat_template_kwargs", _as_arguments(self.chat_template_kwargs))
        if self.media_root is not None:
            root = os.fsdecode(self.media_root)
            # Workers may have another working folder, and caches must tell two roots apart.
            absolute_root = root.rstrip("/") if "://" in root else Location.parse(root).path
            object.__setattr__(self, "media_root", absolute_root)


@dataclass(frozen=True, kw_only=True)
class BatchPackingOptions(ChatOptions):
    """The options that make sense within one batch of `.map`."""

    kind: Annotated[Kind | None, Option("What the rows are. By default each row's columns tell.", topic=READING)] = None
    text_columns: TextColumns = None
    end_token: EndToken = None
    trust_ids: Annotated[
        TrustIds | None,
        Option(
            "Vouch that the rows' input_ids are this tokenizer's: of whole rows, or blocks of a longer text.",
            topic=READING,
        ),
    ] = None

    strategy: Annotated[
        Strategy, Option("Fill the packs, keep the order, or join all and cut it into full packs.", topic=PACKING)
    ] = "best_fit"
    group_by: Annotated[
        str | None,
        Option(
            "Keep this column's values in separate packs. Without such a column, source is the file.",
            metavar="NAME",
            topic=PACKING,
        ),
    ] = None
    shuffle: Annotated[bool | None, Option("Shuffle the packs. It is on for best_fit.", topic=PACKING)] = None
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shuffle is None:
            object.__setattr__(self, "shuffle", self.strategy == "best_fit")


@dataclass(frozen=True, kw_only=True)
class CorpusPackingOptions(BatchPackingOptions):
    """For packing a whole corpus, as `pack` and the builder do."""

    window: Annotated[int | None, Option("Find the best fit among N rows at a time.", least=1, topic=PACKING)] = None
    skip_packs: Annotated[
        int, Option("Leave out the first N packs, to resume a training run.", least=0, topic=PACKING)
    ] = 0
    mix: Annotated[
        PathOrUrl | Source | None,
        Option("A YAML file of sources, with their shares of tokens or ratios of rows.", role="file", topic=PACKING),
    ] = None
    validation_share: Annotated[
        float, Option("Set this share of the tokens aside, as a validation split.", least=0, below=1, topic=PACKING)
    ] = 0.0
    split_by: Annotated[
        str | None,
        Option("Keep rows with one value in this column on one side of that split.", metavar="NAME", topic=PACKING),
    ] = None
    on_error: OnError = "raise"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split_by is not None and not self.validation_share:
            raise DataprepError("`split_by` goes with `validation_share`.")


@dataclass(frozen=True)
class PackOptions(JobOptions, CorpusPackingOptions):
    chats: Annotated[
        Data | None, Option("Files, datasets or rows. With `mix`, it may be None.", role="data", is_python_only=True)
    ]
    tokenizer: Tokenizer
    max_length: MaxLength = None
    _: KW_ONLY
    replay: Annotated[
        Data | None,
        Option(
            "Text like the model's old training data, mixed in so that it forgets less.", role="data", topic=PACKING
        ),
    ] = None
    replay_share: Annotated[
        float, Option("The share of the tokens that `replay` gives.", above=0, below=1, topic=PACKING)
    ] = _DEFAULT_REPLAY_SHARE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replay is None and self.replay_share != _DEFAULT_REPLAY_SHARE:
            raise DataprepError("`replay_share` goes with `replay`.")
        if self.replay is not None and self.mix is not None:
            raise DataprepError("Give `replay` or `mix`, not both. A mix can list the replay text as an entry.")
        if self.replay is not None and self.chats is None:
            raise DataprepError("`replay` is mixed into other data. Name that too.")


def _as_arguments(given: Mapping[str, object] | str | None) -> dict[str, object] | None:
    """They go into the report and into cache keys, so they must be JSON."""
    try:
        arguments = json.loads(given if isinstance(given, str) else json.dumps(dict(given or {})))
    except (ValueError, TypeError):
        arguments = None
    if not isinstance(arguments, dict):
        example = '{"enable_thinking": false}'
        raise DataprepError(f"`chat_template_kwargs` must be a JSON object, such as {example}; got {given!r:.80}.")
    return arguments or None
