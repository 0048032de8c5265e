"""`pack`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hf_dataprep as hd
from hf_dataprep.chat.options import TEMPLATES, EncodingOptions
from hf_dataprep.cli import options as shared
from hf_dataprep.cli.reading import Sources, reads_files
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.keywords import option_names
from hf_dataprep.packing.options import PackingOptions


@reads_files
def pack(
    sources: Sources,
    tokenizer: shared.Tokenizer,
    data: Annotated[
        list[str] | None, Argument(metavar="DATA...", help="Files, globs, folders, URLs or Hub datasets.")
    ] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="The folder to write. --show needs none.")] = None,
    max_length: Annotated[int, Option(metavar="N", help="The most tokens in a pack.")] = 4096,
    mix: Annotated[Path | None, Option(metavar="FILE", help="A YAML file of sources and their ratios.")] = None,
    show: Annotated[int, Option(metavar="N", help="Print N chats, with the learned tokens highlighted.")] = 0,
    template: Annotated[
        str | None, Option(metavar="|".join(TEMPLATES), help="By default, as the tokenizer has.")
    ] = None,
    strategy: Annotated[str, Option(metavar="best_fit|in_order", help="Fill packs, or keep the order.")] = "best_fit",
    overflow: Annotated[str, Option(metavar="skip|truncate|raise", help="For a chat that is too long.")] = "skip",
    messages_column: Annotated[str | None, Option(metavar="NAME", help="The column of messages.")] = None,
    label_column: Annotated[str, Option(metavar="NAME", help="Rows that it marks as bad are left out.")] = "label",
    system_message: Annotated[str | None, Option(metavar="TEXT", help="For chats that have none.")] = None,
    system_placement: Annotated[str, Option(metavar="template|every", help="Where system text goes.")] = "template",
    group_by: Annotated[str | None, Option(metavar="NAME", help="Keep a column's values in separate packs.")] = None,
    window: Annotated[int | None, Option(metavar="N", help="Pack N chats at a time.")] = None,
    shuffle: Annotated[bool | None, Option(help="Shuffle the packs. It is on for best_fit.")] = None,
    seed: shared.Seed = 0,
    skip_packs: Annotated[int, Option(metavar="N", help="Leave out the first N packs, to resume training.")] = 0,
    media: Annotated[bool | None, Option(help="Always, or never, read <image> and <video> as media.")] = None,
    media_layout: Annotated[
        str | None, Option(metavar="tiled|pixtral", help="By default, as the tokenizer has.")
    ] = None,
    media_root: Annotated[
        str | None, Option(metavar="DIR", help="Where media paths start. By default, beside the data.")
    ] = None,
    allow_urls: Annotated[bool, Option("--allow-urls", help="Fetch media that rows give by URL.")] = False,
    allow_outside_root: Annotated[bool, Option("--allow-outside-root", help="Read media from any path.")] = False,
    max_pixels: Annotated[int, Option(metavar="N", help="Refuse larger pictures.")] = EncodingOptions.max_pixels,
    max_num_image: Annotated[int | None, Option(metavar="N", help="The most tiles in a pack.")] = None,
    max_num_frame: Annotated[int, Option(metavar="N", help="The most frames from a video.")] = 8,
    max_fps: Annotated[float, Option(metavar="F", help="The most frames from each second.")] = 1.0,
    folder_fps: Annotated[float, Option(metavar="F", help="The rate of a folder of frames.")] = 1.0,
    process_type: Annotated[str, Option(metavar="anyres|dynamic", help="How a tile grid is chosen.")] = "anyres",
    image_size: Annotated[int, Option(metavar="N", help="A tile's side, in pixels.")] = 448,
    image_token_length: Annotated[int, Option(metavar="N", help="A tile's context tokens.")] = 256,
    min_patch_grid: Annotated[int, Option(metavar="N", help="The smallest tile grid.")] = 1,
    max_patch_grid: Annotated[int, Option(metavar="N", help="The largest tile grid.")] = 6,
    image_patch_size: Annotated[int | None, Option(metavar="N", help="Pixtral: a token's side, in pixels.")] = None,
    max_image_size: Annotated[int | None, Option(metavar="N", help="Pixtral: the longest side.")] = None,
    workers: shared.Workers = None,
    engine: shared.Engine = "local",
    on_error: shared.OnError = "raise",
    overwrite: shared.Overwrite = False,
) -> None:
    """Pack chats for fine-tuning."""
    given = locals()
    options = {name: given[name] for name in option_names(EncodingOptions, PackingOptions) if name != "max_length"}
    if not (out or check_whole("--show", show, 0)):
        raise DataprepError("Give --out, or --show N for a preview.")
    if out:
        shared.check_out(out, overwrite, *(data or ()), tokenizer, mix, media_root)
    chats, mix = sources(data), mix and sources([mix])[0]
    if show:
        from hf_dataprep.trainset.job import PackOptions
        from hf_dataprep.trainset.preview import show_chats

        previewed = PackOptions(chats, tokenizer, max_length, mix=mix, on_error=on_error, **options)
        print(*show_chats(previewed, show, sys.stdout.isatty()), sep="\n")
    if out:
        result = hd.pack(
            chats, tokenizer, max_length, mix=mix, workers=workers, engine=engine, on_error=on_error, **options
        )
        shared.finish(result, out, overwrite)
