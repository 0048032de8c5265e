"""The one place where the flat options become a template, a media layout and a plan. No code below it sees them."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np

from hf_dataprep.chat.choices import LayoutChoice, Limits, MediaChoice
from hf_dataprep.chat.messages import Fields
from hf_dataprep.chat.reading import ChatReader
from hf_dataprep.chat.template_choice import TemplateChoice, read_jinja
from hf_dataprep.core.options import OnErrorChoice, as_column_list
from hf_dataprep.io.source import Data
from hf_dataprep.packing.mix import Mix, read_mix
from hf_dataprep.packing.options import (
    BatchPackingOptions,
    ChatOptions,
    CorpusPackingOptions,
    Kind,
    PackOptions,
    Strategy,
    TrustIds,
)
from hf_dataprep.packing.store import SequenceStore

UNSTATED = 0  # a plan's limit of tokens, until `RowCodec` has seen what the tokenizer's model takes
_LENGTH_STEP = 1024  # by which packs grow

# Packs do not grow for a chat that is over twice as long as this share of the rows. It gets a pack of its own.
_USUAL_SHARE = 0.95
_FAR_LONGER = 2


class PackLengths(NamedTuple):
    usual: int  # what packs are filled to, and documents are cut to
    longest: int  # of a chat that has a pack of its own


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Which rows go in, and how they are put into packs."""

    kind: Kind | None  # of every row, if the user has said
    text_columns: Sequence[str]
    end_token: str | None
    trust_ids: TrustIds | None

    limits: Limits
    longest: int = 0  # the tokens that a pack may grow to, for a long chat
    strategy: Strategy
    group_by: str | None
    shuffle: bool
    seed: int

    # Only for a whole corpus.
    window: int | None = None
    skip_packs: int = 0
    mix: Mix = field(default_factory=Mix)
    replay: Data | None = None
    validation_share: float = 0.0
    split_by: str | None = None
    on_error: OnErrorChoice = "raise"

    @property
    def lengths(self) -> PackLengths:
        return PackLengths(self.limits.tokens, max(self.longest, self.limits.tokens))

    def suited_to(self, store: SequenceStore) -> "Plan":
        """With packs that hold these chats, but for a few that are far longer. Documents are cut to any length."""
        if not len(store) or self.longest <= self.limits.tokens:
            return self
        lengths = np.where(store.is_document, 0, store.lengths)
        usual = max(int(np.quantile(lengths, _USUAL_SHARE, method="inverted_cdf")), self.limits.tokens)
        needed = int(lengths[lengths <= _FAR_LONGER * usual].max())
        if needed <= self.limits.tokens:
            return self
        tokens = min(math.ceil(needed / _LENGTH_STEP) * _LENGTH_STEP, self.longest)
        return replace(self, limits=self.limits._replace(tokens=tokens))


def template_of(options: ChatOptions) -> TemplateChoice:
    reader = ChatReader(
        messages_column=options.messages_column,
        label_column=options.label_column,
        system_message=options.system_message,
        repeats_system_text=options.system_placement == "every",
        reads_media=options.media,
    )
    allowed = options.allowed_special
    return TemplateChoice(
        reader=reader,
        name=options.template,
        jinja=None if options.chat_template is None else read_jinja(options.chat_template),
        arguments=cast(Fields, options.chat_template_kwargs or {}),
        allowed_special=(allowed,) if isinstance(allowed, str) else tuple(allowed),
        learn=options.learn,
    )


def media_of(options: ChatOptions) -> MediaChoice:
    layout = LayoutChoice(
        name=options.media_layout,
        grid_method=options.process_type,
        tile_size=options.image_size,
        tile_tokens=options.image_token_length,
        min_grid=options.min_patch_grid,
        max_grid=options.max_patch_grid,
        patch_size=options.image_patch_size,
        longest_side=options.max_image_size,
    )
    return MediaChoice(
        layout=layout,
        root=None if options.media_root is None else _in_full(os.fsdecode(options.media_root)),
        allow_urls=options.allow_urls,
        allow_outside_root=options.allow_outside_root,
        max_pixels=options.max_pixels,
        max_frames=options.max_num_frame,
        max_fps=options.max_fps,
        folder_fps=options.folder_fps,
    )


def _in_full(path_or_url: str) -> str:
    """Ray's workers have another working folder."""
    return path_or_url if "://" in path_or_url else os.path.realpath(os.path.expanduser(path_or_url))


def plan_of(options: BatchPackingOptions, max_length: int | None) -> Plan:
    overflow = options.overflow
    if options.strategy == "concatenate" and overflow in (None, "skip"):
        overflow = "split"  # that strategy cuts rows anyway
    plan = Plan(
        kind=_stated_kind(options),
        text_columns=as_column_list(options.text_columns) or (),
        end_token=options.end_token,
        trust_ids=options.trust_ids,
        limits=Limits(max_length or UNSTATED, options.max_num_image, overflow),
        strategy=options.strategy,
        group_by=options.group_by,
        shuffle=bool(options.shuffle),
        seed=options.seed,
    )
    if isinstance(options, CorpusPackingOptions):
        plan = replace(
            plan,
            window=options.window,
            skip_packs=options.skip_packs,
            mix=Mix() if options.mix is None else read_mix(options.mix),
            validation_share=options.validation_share,
            split_by=options.split_by,
            on_error=options.on_error,
        )
    if isinstance(options, PackOptions) and options.replay is not None:
        plan = replace(plan, mix=Mix.with_replay(options.replay_share), replay=options.replay)
    return plan


def _stated_kind(options: BatchPackingOptions) -> Kind | None:
    """Naming a column says which kind it is a column of."""
    if options.kind is None and options.text_columns:
        return "documents"
    if options.kind is None and options.messages_column:
        return "chats"
    return options.kind
