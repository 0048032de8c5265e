"""With a work folder, encoded chats reach the packer through checkpoints."""

import datetime
import io

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer, chat, random_chats
from tests.support.files import write_rows
from tests.support.media import SMALL, plain


def test_groups_keep_their_type_and_a_mix_its_rows(tmp_path, small_blocks):
    days = [datetime.date(2024, 1, 1), None, datetime.date(2024, 1, 2)]
    rows = [row | {"day": days[number % 3]} for number, row in enumerate(random_chats(40))]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "chats.parquet")
    mix = tmp_path / "mix.yaml"
    mix.write_text("dataset: {some: {data_paths: [chats.parquet], ratio: 0.5}}")
    tokenizer = byte_tokenizer()

    in_memory = hd.pack(None, tokenizer, 256, mix=mix, group_by="day")
    engine = hd.Engine(work_dir=str(tmp_path / "work"))
    stored = hd.pack(None, tokenizer, 256, mix=mix, group_by="day", engine=engine)

    assert list((tmp_path / "work").rglob("*"))
    assert stored.dataset.to_list() == in_memory.dataset.to_list()
    assert stored.report == in_memory.report
    for pack in stored.dataset:
        assert {rows[row]["day"] for row in pack["source_rows"]} == {pack["day"]}


def test_a_checkpoint_is_redone_when_its_picture_changes(tmp_path):
    path = write_rows(tmp_path / "chats.jsonl", [chat("<image>What is it?", "A square.", image="square.png")])
    tokenizer = byte_tokenizer(media=True)
    engine = hd.Engine(work_dir=str(tmp_path / "work"), run_name="same")

    for colour in [(255, 0, 0), (0, 0, 255)]:
        Image.new("RGB", (8, 8), colour).save(tmp_path / "square.png")
        [packed_picture] = hd.pack(path, tokenizer, engine=engine).dataset[0]["images"]
        assert Image.open(io.BytesIO(packed_picture)).getpixel((0, 0)) == colour


def test_a_checkpoint_is_redone_when_a_frame_or_a_missing_picture_appears(tmp_path):
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames" / "0.png").write_bytes(plain(0))
    rows = [chat("<video>", "a", video="frames"), chat("<image>", "a", image="late.png")]
    path = write_rows(tmp_path / "chats.jsonl", rows)
    tokenizer = byte_tokenizer(media=True)
    engine = hd.Engine(work_dir=str(tmp_path / "work"), run_name="same")

    def pictures():
        return hd.pack(path, tokenizer, engine=engine, on_error="skip", **SMALL).report["pictures"]

    assert pictures() == 1
    (tmp_path / "frames" / "1.png").write_bytes(plain(1))
    assert pictures() == 2
    (tmp_path / "late.png").write_bytes(plain(2))
    assert pictures() == 3
