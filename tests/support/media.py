"""Small pictures and videos, and what a batch shows of them."""

import io

import av
import numpy as np
import torch
from PIL import Image

import hf_dataprep as hd
from hf_dataprep.chat import media_layouts

SMALL = {"image_size": 8, "image_token_length": 2, "max_patch_grid": 2}


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def plain(grey, size=(8, 8)):
    return encoded(Image.new("RGB", size, (grey, grey, grey)))


def noise(width, height):
    pixels = np.random.default_rng(width).integers(0, 255, (height, width, 3), np.uint8)
    return encoded(Image.fromarray(pixels))


def write_video(path, frames, fps=10):
    """Frame i is grey 2i, modulo 256."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", fps, width=32, height=32, bit_rate=10**6, gop_size=20)
        for number in range(frames):
            grey = 2 * number % 256
            frame = av.VideoFrame.from_image(Image.new("RGB", (32, 32), (grey, grey, grey)))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def collate(rows, tokenizer, collator=None, **options):
    """One batch of all the rows. `collator` has the collator's options, and the others are the packer's."""
    packs = list(hd.pack(rows, tokenizer, 10_000, strategy="in_order", **SMALL | options).dataset)
    collator_options = {"normalize_type": "siglip"} | (collator or {})
    return hd.PackedCollator(tokenizer, **collator_options)(packs)


def greys(batch):
    """The grey level in the middle of each tile, undoing siglip's normalisation."""
    middles = [float(tile[:, 3:5, 3:5].mean()) for tile in batch["images"]]
    return [round((middle + 1) * 127.5) for middle in middles]


def assert_indices_cover_the_context(batch, tokenizer):
    tokens = batch.get("input_ids", batch.get("tokens"))
    context_ids = tokenizer.convert_tokens_to_ids([context for _, context, _ in media_layouts.BLOCKS.values()])
    context_positions = torch.isin(tokens, torch.tensor(context_ids)).nonzero()

    rows, columns = batch["image_indices"]
    assert context_positions.tolist() == torch.stack([rows.flatten(), columns.flatten()], 1).tolist()
    assert len(rows) == len(batch["images"])
    assert (columns.diff() == 1).all()
