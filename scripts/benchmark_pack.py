"""The packer against mistral-common and TRL. Usage: python scripts/benchmark_pack.py [agreement|fill|speed|bins|...]"""

import random
import sys
import tempfile
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import av
import datasets
import numpy as np
import pyarrow as pa
from measuring import DATA, Bar, in_new_process, race, read_rows, read_texts, run_named, seconds, show, write_rows
from PIL import Image
from trl import pack_dataset

import hf_dataprep as hd
from hf_dataprep.chat import bins as our_bins
from hf_dataprep.chat.media import layouts, pictures, preprocessing, videos
from hf_dataprep.chat.templates.tokenizing import _text_encoder
from tests.support.chats import byte_tokenizer, chat, compare_with_oracle
from tests.support.tokenizers import MISTRAL, mistral

SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
FILES = sorted(DATA.glob("chat/*/*.zst"))
datasets.disable_progress_bars()


def agreement():
    outcomes = [same for version in MISTRAL for file in FILES for same in compare_with_oracle(version, read_rows(file))]
    label = f"Ids against `mistral-common`: the chats that it accepts, with each of its {len(MISTRAL)} tokenizers"
    show(label, f"{sum(outcomes):,} identical of {len(outcomes):,}", "All")


def trl_packs(lengths):
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    return datasets.Dataset(
        pa.table({"input_ids": pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int8))}), fingerprint="0"
    )


def fill():
    packed = hd.pack(FILES, mistral("tekken"), 4096, on_error="skip")
    report, rows = packed.report, packed.dataset.select_columns(["source_rows", "seq_lengths"])
    lengths = [length for _, length in sorted(pair for row in rows for pair in zip(*row.values(), strict=True))]
    theirs = len(pack_dataset(trl_packs(lengths), 4096))
    figure = f"{report['packs']:,}; the bound is {report['fewest_possible_packs']:,}, and TRL makes {theirs:,}"
    show("Packs of 4,096 from the test chats", figure, "Within 0.2% plus one; at most TRL's")


def speed():
    """Alpaca rows, and passages of the mixed corpus cut into a question and an answer, so that no text repeats."""
    rows = [
        chat(row["instruction"], row["output"])
        for name in ("en", "zh")
        for row in read_rows(f"chat/alpaca/alpaca_{name}.jsonl.zst")
    ]
    passages = [text[start : start + 1400] for text in read_texts("mixed/corpus.jsonl.zst") for start in (0, 1400)]
    rows += [chat(text[:200], text[200:]) for text in passages if len(text) > 300][: 30_000 - len(rows)]
    random.Random(0).shuffle(rows)
    mistral.cache_clear(), _text_encoder.cache_clear()
    table, loading = datasets.Dataset.from_list(rows), seconds(lambda: hd.pack([chat("a", "b")], mistral("tekken")))
    tokenizer = mistral("tekken")

    def theirs():
        def encode(batch):
            return {"input_ids": tokenizer.apply_chat_template(batch["messages"])["input_ids"]}

        return pack_dataset(table.map(encode, batched=True, remove_columns="messages"), 4096)

    def ours():
        _text_encoder.cache_clear()  # or the engine's own cache would have seen the text
        hd.pack([chat("a", "b")], tokenizer)
        return seconds(lambda: hd.pack(table, tokenizer, 4096).dataset)

    mine, peer = np.median([(ours(), seconds(theirs)) for _ in range(3)], axis=0)
    figure = f"{mine:.2f} s against {peer:.1f}: **{peer / mine:.1f}×**; loading tekken takes {loading:.0f} s"
    show(f"{len(rows):,} chats with tekken, against TRL", figure, "5×", Bar("Packing chats", peer / mine, 5))


def bins():
    lengths = np.random.default_rng(0).lognormal(5, 1, 10_000_000).astype(np.int64).clip(1, 4096)
    runs = {
        size: partial(our_bins.assign, lengths[:size], lengths[:size], 4096, None, "best_fit")
        for size in (10**6, 10**7)
    }
    packs, times = runs[10**6]().max() + 1, race(runs, 7)
    table, result = trl_packs(lengths[: 10**6]), []
    peer = seconds(lambda: result.append(len(pack_dataset(table, 4096))))
    show(
        "Bin packing a million lengths",
        f"{times[10**6]:.3f} s, {packs:,} packs; TRL, which also moves the ids: {peer:.1f} s, {result[0]:,} packs",
    )
    show("Ten million lengths", f"{times[10**7] / times[10**6]:.1f}× that time", "At most 12×")


def photos():
    """Crops of one photograph, each a different JPEG of 640×480."""
    photo, generator = (
        Image.open(DATA / "chat/multimodal/resource/mscoco_dog_000000319154.jpg").resize((900, 1200)),
        random.Random(0),
    )
    for number in range(8000):
        left, top = generator.randrange(260), generator.randrange(720)
        photo.crop((left, top, left + 640, top + 480)).save(WORK / f"{number}.jpg", quality=92)
    rows = [chat(f"<image>What is in photo {number}?", "A dog.", image=f"{number}.jpg") for number in range(8000)]
    paths = {count: write_rows(WORK / f"{count}.jsonl", (rows * 4)[:count]) for count in (2, 2000, 8000, 32000)}
    (tokenizer := byte_tokenizer(media=True)).save_pretrained(WORK / "tokenizer")

    def decode_and_tile():
        for number in range(2000):
            image = pictures.decode((WORK / f"{number}.jpg").read_bytes())
            for tile in preprocessing.tiles_of(image, layouts.anyres_grid(*image.size, 448, 1, 6), 448, False, "imagenet"):
                preprocessing.standardize(tile, "imagenet")

    def ours(count):
        hd.pack(paths[count], tokenizer, workers=1).save(WORK / "packs", overwrite=True)

    ours(2)
    mine, plain = race({"ours": partial(ours, 2000)}, 3)["ours"], seconds(decode_and_tile)
    figure, bar = (
        f"{mine:.2f} s against {plain:.0f}: **{plain / mine:.0f}×**",
        Bar("Packing photo chats", plain / mine, 10),
    )
    show("2,000 photo chats to a folder, against decoding and tiling them", figure, "10×", bar)
    code = f"hd.pack({{!r}}, {str(WORK / 'tokenizer')!r}).save({str(WORK / 'packs')!r}, True)"
    warm = "import hf_dataprep as hd\n" + code.format(paths[2])
    added = [f"{in_new_process(code.format(paths[count]), warm)['added']:.0f} MB" for count in (2000, 8000, 32000)]
    show("Memory added for 2,000, 8,000 and 32,000 photo chats", ", ".join(added), "Flat")


def video():
    with av.open(str(path := WORK / "long.mp4"), "w") as container:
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
    show(
        "8 frames of a ten-minute video",
        f"{times['seek']:.2f} s against {times['all']:.1f} to decode it all",
        "By seeking",
    )


if __name__ == "__main__":
    run_named(agreement, fill, speed, bins, photos, video)
