"""The packer against mistral-common and TRL.

Usage: python scripts/benchmarks/benchmark_pack.py [agreement|fill|bins|photos|video]
"""

import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import av
import datasets
import numpy as np
import pyarrow as pa
from measuring import (
    DATA,
    in_new_process,
    race,
    read_rows,
    run_named,
    seconds,
    show,
    write_rows,
)
from PIL import Image
from trl import pack_dataset

import hf_dataprep as hd
from hf_dataprep.chat import media_layouts, pictures
from hf_dataprep.chat import video as videos
from hf_dataprep.packing.bins import assign
from tests.support.chats import byte_tokenizer, chat, compare_with_oracle
from tests.support.tokenizers import EVERY_MISTRAL, mistral

SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
FILES = sorted(DATA.glob("chat/*/*.zst"))
datasets.disable_progress_bars()


def agreement():
    outcomes = []
    rows = [row for file in FILES for row in read_rows(file)]
    for version in EVERY_MISTRAL:
        of_version = list(compare_with_oracle(version, rows))
        print(f"{version}: {sum(of_version):,} identical of {len(of_version):,}", file=sys.stderr)
        outcomes += of_version
    label = f"Ids against `mistral-common`: the chats that it accepts, with {len(EVERY_MISTRAL)} tokenizers, v1 to v15"
    show(label, f"{sum(outcomes):,} identical of {len(outcomes):,}")


def rows_of_lengths(lengths):
    """A dataset for TRL to pack, with one byte for each id."""
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    input_ids = pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int8))
    return datasets.Dataset(pa.table({"input_ids": input_ids}), fingerprint="0")


def fill():
    packed = hd.pack(FILES, mistral("tekken"), 4096, on_error="skip")
    length_of_row = {}
    for pack in packed.dataset.select_columns(["source_rows", "seq_lengths"]):
        length_of_row.update(zip(pack["source_rows"], pack["seq_lengths"], strict=True))
    lengths = [length_of_row[row] for row in sorted(length_of_row)]
    theirs = len(pack_dataset(rows_of_lengths(lengths), 4096))

    report = packed.report
    figure = f"{report['packs']:,}; the bound is {report['fewest_possible_packs']:,}, and TRL makes {theirs:,}"
    show("Packs of 4,096 from the test chats", figure)


def bins():
    million = 10**6
    lengths = np.random.default_rng(0).lognormal(5, 1, 10 * million).astype(np.int64).clip(1, 4096)
    no_tiles = np.zeros_like(lengths)

    def pack_first(count):
        return assign(lengths[:count], no_tiles[:count], 4096, None, "best_fit")

    our_packs = pack_first(million).max() + 1
    times = race({count: partial(pack_first, count) for count in (million, 10 * million)}, 7)

    table = rows_of_lengths(lengths[:million])
    start = time.perf_counter()
    their_packs = len(pack_dataset(table, 4096))
    their_time = time.perf_counter() - start

    ours = f"{times[million]:.3f} s, {our_packs:,} packs"
    theirs = f"{their_time:.1f} s, {their_packs:,} packs"
    show("Bin packing a million lengths", f"{ours}; TRL, which also moves the ids: {theirs}")
    show("Ten million lengths", f"{times[10 * million] / times[million]:.1f}× that time")


def photo_chats(count):
    """Each has a different crop of one photograph, which is written as a JPEG of 640×480."""
    photo = Image.open(DATA / "chat/multimodal/resource/mscoco_dog_000000319154.jpg").resize((900, 1200))
    generator = random.Random(0)
    rows = []
    for number in range(count):
        left, top = generator.randrange(260), generator.randrange(720)
        photo.crop((left, top, left + 640, top + 480)).save(WORK / f"{number}.jpg", quality=92)
        rows.append(chat(f"<image>What is in photo {number}?", "A dog.", image=f"{number}.jpg"))
    return rows


def photos():
    rows = photo_chats(8000) * 4
    paths = {count: write_rows(WORK / f"{count}.jsonl", rows[:count]) for count in (2, 2000, 8000, 32000)}
    tokenizer = byte_tokenizer(media=True)
    tokenizer.save_pretrained(WORK / "tokenizer")

    def decode_and_tile():
        for number in range(2000):
            image = pictures.decode((WORK / f"{number}.jpg").read_bytes())
            grid = media_layouts.anyres_grid(*image.size, 448, 1, 6)
            for tile in pictures.tiles_of(image, grid, 448, False, "imagenet"):
                pictures.standardize(tile, "imagenet")

    def pack_to_folder(count):
        hd.pack(paths[count], tokenizer, workers=1).save(WORK / "packs", overwrite=True)

    pack_to_folder(2)
    ours = race({"ours": partial(pack_to_folder, 2000)}, 3)["ours"]
    plain = seconds(decode_and_tile)
    figure = f"{ours:.2f} s against {plain:.0f}: **{plain / ours:.0f}×**"
    show("2,000 photo chats to a folder, against decoding and tiling them", figure)

    def packing_code(count):
        return f"hd.pack({paths[count]!r}, {str(WORK / 'tokenizer')!r}).save({str(WORK / 'packs')!r}, True)"

    warm_up = f"import hf_dataprep as hd\n{packing_code(2)}"
    added = [f"{in_new_process(packing_code(count), warm_up)['added']:.0f} MB" for count in (2000, 8000, 32000)]
    show("Memory added for 2,000, 8,000 and 32,000 photo chats", ", ".join(added))


def video():
    path = WORK / "long.mp4"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 25, width=320, height=240, gop_size=250)
        picture = np.random.default_rng(0).integers(0, 255, (30, 40, 3), np.uint8).repeat(8, 0).repeat(8, 1)
        for number in range(25 * 600):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, number, 1))))
        container.mux(stream.encode())

    def seek():
        with path.open("rb") as file:
            videos.read_frames(file, "", 8, 1, 10**6)

    def decode_all():
        with av.open(str(path)) as container:
            return sum(1 for _ in container.decode(video=0))

    times = race({"seek": seek, "all": decode_all}, 3)
    show("8 frames of a ten-minute video", f"{times['seek']:.2f} s against {times['all']:.1f} to decode it all")


if __name__ == "__main__":
    run_named(agreement, fill, bins, photos, video)
