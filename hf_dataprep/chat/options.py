"""The packer's options, shared by the job, the `.map` functions and the builder."""

from dataclasses import dataclass
from typing import Any

from hf_dataprep.errors import DataprepError, check_choice, check_whole
from hf_dataprep.io.places import absolute

TEMPLATES = ("v1", "v2", "v3", "v7", "tekken", "chat_template")
MAX_LENGTH = 2**24


def _check_sizes(options: Any, **limits: int | None) -> None:
    for name, most in limits.items():
        if (value := getattr(options, name)) is not None:
            setattr(options, name, check_whole(name, value, 1, most))


@dataclass(kw_only=True)
class EncodingOptions:
    """How a row becomes tokens. docs/pack.md and docs/media.md explain each."""

    template: str | None = None
    messages_column: str | None = None
    label_column: str | None = "label"
    system_message: str | None = None
    system_placement: str = "template"
    max_length: int | None = None
    overflow: str = "skip"
    media: bool | None = None
    media_layout: str | None = None
    media_root: str | None = None
    allow_urls: bool = False
    allow_outside_root: bool = False
    max_pixels: int = 80_000_000
    max_num_image: int | None = None
    max_num_frame: int = 8
    max_fps: float = 1.0
    folder_fps: float = 1.0
    process_type: str = "anyres"
    image_size: int = 448
    image_token_length: int = 256
    min_patch_grid: int = 1
    max_patch_grid: int = 6
    image_patch_size: int | None = None
    max_image_size: int | None = None

    def __post_init__(self) -> None:
        check_choice("template", self.template or "v1", TEMPLATES)
        check_choice("system_placement", self.system_placement, ("template", "every"))
        check_choice("overflow", self.overflow, ("skip", "truncate", "raise"))
        check_choice("media_layout", self.media_layout or "tiled", ("tiled", "pixtral"))
        check_choice("process_type", self.process_type, ("anyres", "dynamic"))
        if self.max_length is not None:
            self.max_length = check_whole("max_length", self.max_length, 2, MAX_LENGTH)
        _check_sizes(self, max_pixels=None, max_num_image=None, max_num_frame=2**16, image_token_length=2**14)
        _check_sizes(self, min_patch_grid=256, image_size=2**14, image_patch_size=2**14, max_image_size=2**14)
        check_whole("max_patch_grid", self.max_patch_grid, self.min_patch_grid, 256)
        for name in ("max_fps", "folder_fps"):
            if not isinstance(rate := getattr(self, name), int | float) or not rate > 0:
                raise DataprepError(f"{name} must be a number above zero; got {rate!r}.")
        self.media_root = None if self.media_root is None else absolute(self.media_root)


@dataclass(kw_only=True)
class PackingOptions:
    """How chats are put into packs."""

    strategy: str = "best_fit"
    group_by: str | None = None
    window: int | None = None
    shuffle: bool | None = None
    seed: int = 0
    skip_packs: int = 0

    def __post_init__(self) -> None:
        check_choice("strategy", self.strategy, ("best_fit", "in_order"))
        _check_sizes(self, window=None)
        self.seed, self.skip_packs = check_whole("seed", self.seed, 0), check_whole("skip_packs", self.skip_packs, 0)
        self.shuffle = self.strategy == "best_fit" if self.shuffle is None else self.shuffle
