"""Which frames a video gives, and how much of it is read for them."""

import io
import sys

import av
import numpy as np
import pytest

import hf_dataprep as hd
from hf_dataprep.chat import video as videos
from hf_dataprep.chat.messages import Unusable
from tests.support.chats import byte_tokenizer, chat
from tests.support.files import write_rows
from tests.support.media import SMALL, collate, greys, plain, write_video


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer(media=True)


def test_frames_of_files_and_folders(tokenizer, tmp_path):
    (tmp_path / "frames").mkdir()
    for i in range(20):
        (tmp_path / "frames" / f"{i}.png").write_bytes(plain(i))
    for name in ("a.mp4", "a.avi", "a.mkv"):
        write_video(tmp_path / name, 125)
        found = greys(collate([chat("<video>", "a", video=name)], tokenizer, media_root=tmp_path, max_num_frame=4))
        assert found == pytest.approx([0, 50, 100, 150], abs=2)
    found = greys(collate([chat("<vid>frames</vid>", "a")], tokenizer, media_root=tmp_path, max_num_frame=4))
    assert found == [0, 5, 10, 15]
    assert videos.frame_numbers(35, 10, 8, 1) == [0, 10, 20, 30]


def test_without_pyav_only_a_video_file_stops_the_job(tokenizer, tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", 5)
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames" / "0.png").write_bytes(plain(10))
    others = [
        chat("<video>", "a", video="frames"),
        chat("<video>", "a", videos=[["frames/0.png"]]),
        chat("<image>", "a", image="frames/0.png"),
        chat("<video>", "a", video="no-such-folder"),
    ]
    path = write_rows(tmp_path / "chats.jsonl", [chat("<video>", "a", video="a.mp4")])
    options = {"media_root": tmp_path, "on_error": "skip"}
    engine = hd.Engine(work_dir=str(tmp_path / "work"), run_name="same")

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "av", None)
        patch.delitem(sys.modules, videos.__name__)
        assert greys(collate(others, tokenizer, **options)) == [10, 10, 10]
        with pytest.raises(hd.DataprepError, match=r"a\.mp4.*pip install .*\[video\]"):
            hd.pack(path, tokenizer, engine=engine, **options, **SMALL)
    # Once it is installed, no checkpoint holds the row to be bad.
    assert hd.pack(path, tokenizer, engine=engine, **options, **SMALL).report["pictures"] == 1


def test_a_ten_minute_video_is_not_read_whole(tmp_path):
    class Counting(io.FileIO):
        total = 0

        def read(self, size=-1):
            data = super().read(size)
            self.total += len(data)
            return data

    path = tmp_path / "long.mp4"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 5, width=64, height=64, bit_rate=10**6, gop_size=10)
        for number in range(3000):
            noise = np.random.default_rng(number).integers(0, 255, (64, 64, 3), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noise)))
        container.mux(stream.encode())
    with Counting(path) as file:
        assert len(videos.read_frames(file, "", 8, 1, 10**6)) == 8
        assert file.total < path.stat().st_size / 5


def test_a_file_with_only_sound_is_refused(tmp_path):
    path = tmp_path / "sound.mkv"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("pcm_s16le", rate=8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        silence.sample_rate = 8000
        container.mux(stream.encode(silence))
    with path.open("rb") as file, pytest.raises(Unusable, match="no video stream"):
        videos.read_frames(file, "sound.mkv", 8, 1, 10**6)
