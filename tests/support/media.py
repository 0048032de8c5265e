"""Small pictures and videos, and what a batch shows of them."""

import io

import av
import numpy as np
import torch
from PIL import Image

import hf_dataprep as hd
from hf_dataprep.chat.media import layouts

SMALL = {"image_size": 8, "image_token_length": 2, "max_patch_grid": 2}


def encoded(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def plain(grey, size=(8, 8)):
    return encoded(Image.new("RGB", size, (grey,) * 3))


def noise(width, height):
    return encoded(Image.fromarray(np.random.default_rng(width).integers(0, 255, (height, width, 3), np.uint8)))


def write_video(path, frames, fps=10):
    """Frame i is grey 2i, modulo 256."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", fps, width=32, height=32, bit_rate=10**6, gop_size=20)
        for i in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (32, 32), (2 * i % 256,) * 3))))
        container.mux(stream.encode())


def collate(rows, tokenizer, collator=None, **options):
    packs = list(hd.pack(rows, tokenizer, 10_000, strategy="in_order", **SMALL | options).dataset)
    return hd.PackedCollator(tokenizer, **{"normalize_type": "siglip"} | (collator or {}))(packs)


def greys(batch):
    return [round(float((tile[:, 3:5, 3:5].mean() + 1) * 127.5)) for tile in batch["images"]]


def assert_indices_cover_the_context(batch, tokenizer):
    tokens, (rows, places) = batch.get("input_ids", batch.get("tokens")), batch["image_indices"]
    contexts = torch.tensor(tokenizer.convert_tokens_to_ids([block[1] for block in layouts.BLOCKS.values()]))
    assert (
        torch.isin(tokens, contexts).nonzero().tolist() == torch.stack([rows.flatten(), places.flatten()], 1).tolist()
    )
    assert len(rows) == len(batch["images"]) and (places.diff() == 1).all()
