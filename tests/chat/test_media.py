"""Images in chats: the ways to give them, the tiled layout, and the guards."""

import base64
import io

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

import hf_dataprep as hd
from hf_dataprep.chat import media_layouts, pictures
from tests.support.chats import byte_tokenizer, chat
from tests.support.files import golden, shared, write_rows
from tests.support.media import SMALL, assert_indices_cover_the_context, collate, encoded, greys, noise, plain
from tests.support.tokenizers import mana, mistral

GOLDEN = golden("pack.json")


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer(media=True)


def test_golden_grids_and_layout(tokenizer):
    for case in GOLDEN["grids_at_448"]:
        choose = getattr(media_layouts, f"{case['process_type']}_grid")
        assert choose(case["width"], case["height"], 448, 1, case["max_patch_grid"]) == (case["columns"], case["rows"])
    case = GOLDEN["image_layout"]
    options = {name: case[name] for name in ("process_type", "image_size", "max_patch_grid", "image_token_length")}
    batch = collate([chat(case["content"], case["answer"], images=[plain(0, (64, 32))])], tokenizer, **options)
    assert tokenizer.convert_ids_to_tokens(batch["input_ids"][0]) == case["tokens"]
    labels = [None if label < 0 else tokenizer.convert_ids_to_tokens(label) for label in batch["labels"][0].tolist()]
    assert labels == case["labels"]
    assert batch["image_indices"].tolist() == case["image_indices"]


@pytest.mark.parametrize("case", GOLDEN["pixels"])
def test_golden_tile_means(tokenizer, case):
    options = {name: case[name] for name in ("process_type", "image_size", "max_patch_grid")}
    row = chat("<image>", "a", image=shared(case["file"]).read_bytes())
    batch = collate([row], tokenizer, {"normalize_type": case["normalize_type"]}, **options)
    assert batch["images"].mean((2, 3)).numpy() == pytest.approx(np.array(case["channel_means_per_tile"]), abs=1e-2)


def test_every_shared_file_packs_in_both_layouts(tokenizer):
    for file in shared("data/chat/multimodal").glob("*.jsonl"):
        for one, options in ((mistral("v7m1"), {}), (tokenizer, {"image_token_length": 4})):
            packed = hd.pack(file, one, 16384, **options)
            assert packed.report["rows_out"] == packed.report["rows_in"] <= packed.report["pictures"]
        assert_indices_cover_the_context(hd.PackedCollator(tokenizer)(list(packed.dataset)), tokenizer)


MEDIUM = st.tuples(st.booleans(), st.integers(4, 30))  # whether it is a video, and an image's side


def row_and_tile_greys(media, shades):
    """Each medium is of one grey, the next of `shades`."""
    question = "".join("x<video>" if is_video else "<image>" for is_video, _ in media) + "?"
    row = chat(question, "a", images=[], videos=[])
    tile_greys = []
    for is_video, side in media:
        grey = next(shades)
        if is_video:
            row["videos"].append([plain(grey), plain(grey)])
            tile_greys += [grey, grey]
        else:
            row["images"].append(plain(grey, (side, side)))
            tile_greys += [grey] * (1 if side <= SMALL["image_size"] else 5)
    return row, tile_greys


@settings(max_examples=30)
@given(chats=st.lists(st.lists(MEDIUM, max_size=3), min_size=1, max_size=6), megatron=st.booleans())
def test_pixels_come_in_the_order_of_their_blocks(tokenizer, chats, megatron):
    shades = iter(range(10, 250, 6))
    rows = []
    expected = []
    for media in [[(True, 8), (False, 8)], *chats]:
        row, tile_greys = row_and_tile_greys(media, shades)
        rows.append(row)
        expected.append(tile_greys)
    packs = list(hd.pack(rows, tokenizer, 200, max_num_image=15, **SMALL).dataset)
    style = {
        "style": "megatron",
        "max_length": 200,
        "shift_token": True,
        "reset_position_ids": False,
        "reset_attention_mask": False,
    }
    batch = hd.PackedCollator(tokenizer, normalize_type="siglip", **style if megatron else {})(packs)
    assert_indices_cover_the_context(batch, tokenizer)
    assert greys(batch) == [grey for pack in packs for row in pack["source_rows"] for grey in expected[row]]
    assert torch.bincount(batch["image_indices"][0, :, 0]).max() <= 15


def test_pictures_are_found_through_results_and_their_folder_is_never_saved(tokenizer, tmp_path, monkeypatch):
    folder = tmp_path / "private-folder"
    folder.mkdir()
    rows = [chat(f"<image>{word}?", word, image="a.png") for word in ("One", "Two", "Three", "Four")]
    file = write_rows(folder / "chats.jsonl", rows)
    (folder / "a.png").write_bytes(plain(77))
    (tmp_path / "a.png").write_bytes(plain(200))
    monkeypatch.chdir(tmp_path)

    cleaned = hd.clean(file)
    for result in (cleaned, hd.split(cleaned, test_share=0.25)):
        packs = hd.pack(result, tokenizer, 1000, **SMALL).dataset
        assert {picture for pack in packs for picture in pack["images"]} == {plain(77)}

    monkeypatch.chdir(folder)  # so that the file's own name does not hold the folder's
    saved = hd.clean("chats.jsonl").save(tmp_path / "cleaned")
    [record] = (saved / "origins").iterdir()
    table = pq.read_table(record)
    assert "private-folder" not in repr([table.to_pylist(), table.schema.metadata, (saved / "report.json").read_text()])


def test_every_way_to_give_an_image(tokenizer, tmp_path):
    data = plain(77)
    (tmp_path / "a.png").write_bytes(data)
    uri = "data:image/png;base64," + base64.b64encode(data).decode()
    question = {"type": "text", "text": "?"}
    rows = [
        chat("<image>?", "a", image="a.png"),
        chat("<image>?", "a", images=[uri]),
        chat("<img>a.png</img>?", "a"),
        chat([{"type": "image_url", "image_url": {"url": uri}}, question], "a"),
        chat([{"type": "image", "image": "a.png"}, {"type": "text", "text": "<IMG_CONTEXT>?"}], "a"),
        chat([{"type": "image"}, question], "a", images=["a.png"]),
    ]
    as_dict = datasets.Dataset.from_list([chat("<image>?", "a", image={"bytes": data, "path": None})])
    as_feature = as_dict.cast_column("image", datasets.Image())
    objects = [chat("<image>?", "a", image=value) for value in (data, Image.open(io.BytesIO(data)), "a.png")]
    packed = hd.pack([write_rows(tmp_path / "chats.jsonl", rows), as_feature], tokenizer, 10, **SMALL)
    found = [*packed.dataset, *hd.pack(objects, tokenizer, 10, media_root=tmp_path, **SMALL).dataset]
    expected = "<s>[INST]<img><IMG_CONTEXT><IMG_CONTEXT></img>?[/INST]a</s>"
    assert [tokenizer.decode(pack["input_ids"]) for pack in found] == [expected] * 10
    assert greys(hd.PackedCollator(tokenizer, normalize_type="siglip")(found)) == [77] * 10


def test_rotation_and_colour_modes():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = Image.new("RGB", (40, 20))
    sideways.paste("white", (0, 0, 20, 20))
    for kind in ("JPEG", "PNG", "TIFF", "WEBP"):
        picture = pictures.read_header(encoded(sideways, kind, exif=exif), "", 10**6)
        upright = pictures.decode(picture.data)
        assert upright.size == (picture.width, picture.height) == (20, 40)
        assert upright.getpixel((10, 5))[0] > 240 > 15 > upright.getpixel((10, 35))[0]
    red = Image.new("RGB", (4, 4), "red")
    for data, colour in [
        (encoded(red.convert("P")), (255, 0, 0)),
        (encoded(red.convert("CMYK"), "JPEG"), (255, 0, 0)),
        (encoded(Image.new("L", (4, 4), 90)), (90, 90, 90)),
        (encoded(Image.new("I;16", (4, 4), 90 * 256)), (90, 90, 90)),
        (encoded(Image.new("RGBA", (4, 4), (0, 0, 0, 0))), (255, 255, 255)),
        (encoded(Image.new("P", (4, 4), 0), transparency=0), (255, 255, 255)),
    ]:
        assert pictures.decode(data).getpixel((1, 1)) == pytest.approx(colour, abs=2)


def test_bad_media_names_the_row_and_path(tokenizer, tmp_path, hub):
    root = tmp_path / "root"
    root.mkdir()
    (tmp_path / "secret.png").write_bytes(plain(1))
    (root / "link.png").symlink_to(tmp_path / "secret.png")
    (root / "cut.jpg").write_bytes(encoded(Image.open(io.BytesIO(noise(64, 64))), "JPEG")[:-500])
    (root / "cut.png").write_bytes(noise(64, 64)[:-500])
    (root / "huge.png").write_bytes(plain(0, (200, 200)))
    (root / "list.mp4").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{hub.url}/a.ts\n#EXT-X-ENDLIST\n")
    for columns, message in [
        ({}, "media do not match"),
        ({"images": ["huge.png"] * 2}, "media do not match"),
        ({"images": [None]}, "missing media"),
        ({"image": "gone.png"}, "missing media. 'gone.png'"),
        ({"image": "cut.jpg"}, "unreadable image. 'cut.jpg'"),
        ({"image": "cut.png"}, "unreadable image. 'cut.png'"),
        ({"image": "huge.png"}, "image too large. 'huge.png' is 200×200"),
        ({"video": "list.mp4"}, "unreadable video. 'list.mp4'"),
        ({"image": f"{hub.url}/a.png"}, "media at a URL"),
        ({"image": "../secret.png"}, "media outside the root"),
        ({"image": "link.png"}, "media outside the root"),
        ({"image": f"file://{tmp_path}/secret.png"}, "media outside the root"),
    ]:
        tag = "<video>" if "video" in columns else "<image>"
        path = write_rows(root / "chats.jsonl", [chat("q", "a"), chat(tag, "a", **columns)])
        with pytest.raises(hd.DataprepError, match=f"line 2: {message}"):
            hd.pack(path, tokenizer, max_pixels=10_000)
    assert hub.requests == []
    assert hd.pack(path, tokenizer, allow_outside_root=True).report["pictures"] == 1
    with pytest.raises(hd.DataprepError, match="lacks <img>.*add_media_tokens"):
        hd.pack(path, byte_tokenizer(), allow_outside_root=True, on_error="skip")
    assert hd.pack([chat("Is <image> a tag?", "No")], tokenizer, media=False).report["rows_out"] == 1


def test_the_folder_of_a_picture_is_never_replaced(tokenizer, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "a.png").write_bytes(plain(1))
    packed = hd.pack(write_rows(tmp_path / "a.jsonl", [chat("<image>", "a", image="photos/a.png")]), tokenizer)
    with pytest.raises(hd.DataprepError, match="would replace the input"):
        packed.save(tmp_path / "photos", overwrite=True)


def test_a_url_is_fetched_when_allowed(tokenizer, hub):
    hub.add("dataset", "me/photos", {"a.png": plain(40)})
    row = chat("<image>", "a", image=f"{hub.url}/datasets/me/photos/resolve/main/a.png")
    assert greys(collate([row], tokenizer, allow_urls=True)) == [40]


def test_a_block_is_whole_or_left_out(tokenizer):
    row = chat("q", "a", "<image>", "b", image=plain(0))
    assert hd.pack([row], tokenizer, 100, overflow="skip").report["rows_left_out"] == {"too long": 1}
    for overflow in (None, "split"):
        [pack] = hd.pack([row], tokenizer, 100, overflow=overflow).dataset
        assert (len(pack["input_ids"]), pack["images"]) == (6, [])
    photo = chat("<image>", "a", image=plain(0, (1920, 1080)))
    assert hd.pack([photo], tokenizer, 8192).dataset[0]["image_grids"] == [[5, 3]]
    assert hd.pack([photo], tokenizer, 8192, max_num_image=15).report["rows_left_out"] == {"too many images": 1}


def test_other_templates_map_functions_and_the_builder(tmp_path):
    hd.register()
    tokenizer = mana()
    hd.add_media_tokens(tokenizer)
    (tmp_path / "a.png").write_bytes(plain(9))
    rows = [chat("text", "a", images=[]), chat("see <image>", "b", images=["a.png"])]
    options = SMALL | {"media_root": str(tmp_path)}
    path = write_rows(tmp_path / "chats.jsonl", rows)
    expected = hd.pack(path, tokenizer, **SMALL).dataset.to_list()
    assert "<|user|>see <img><IMG_CONTEXT><IMG_CONTEXT></img><|end|>" in tokenizer.decode(expected[0]["input_ids"])
    dataset = datasets.Dataset.from_list(rows)
    packer = hd.ChatPacker(tokenizer, **options)
    for data in (dataset, dataset.map(hd.ChatEncoder(tokenizer, **options), batched=True, batch_size=1)):
        assert data.map(packer, batched=True).to_list() == expected
    for streaming in (False, True):
        built = datasets.load_dataset(
            "hf_dataprep.mistral_pack", data_files=str(path), tokenizer=tokenizer, streaming=streaming, **SMALL
        )
        assert list(built["train"]) == expected
    loader = torch.utils.data.DataLoader(
        expected, collate_fn=hd.PackedCollator(tokenizer, normalize_type="siglip"), num_workers=1
    )
    assert greys(next(iter(loader))) == [9]
