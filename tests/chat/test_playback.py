"""Awkward videos and deep pictures. Frames are compared with a decoding of the whole file, which never seeks."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import hf_dataprep as hd
from hf_dataprep.chat import pictures
from hf_dataprep.chat import video as videos
from hf_dataprep.chat.messages import Unusable
from tests.support.chats import byte_tokenizer, chat
from tests.support.media import encoded, plain

FPS = 10
STEADY = range(200)


def numbered(number):
    """A frame whose eight stripes are the bits of its number."""
    stripes = np.unpackbits(np.uint8([number])).repeat(8) * 255
    return av.VideoFrame.from_image(Image.fromarray(np.tile(stripes, (32, 1))).convert("RGB"))


def number_of(image):
    return int(np.packbits(np.asarray(image.convert("L"))[16, 4::8] > 127)[0])


def write(path, codec="libx264", ticks=STEADY, sound_seconds=0, options=None, prepare=None):
    """Frame i is shown from `ticks[i]` tenths of a second."""
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, FPS, width=64, height=32, gop_size=45)
        if codec == "libx264":
            stream.options = {"sc_threshold": "0", "b_strategy": "0", "bf": "2"}
        if prepare:
            prepare(stream)
        if sound_seconds:
            sound = container.add_stream("aac", rate=8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, int(8000 * sound_seconds)), np.float32), "fltp", "mono")
            silence.sample_rate = 8000
            silence.pts = 0
            container.mux(sound.encode(silence) + sound.encode())
        for number, tick in enumerate(ticks):
            frame = numbered(number)
            frame.pts = tick
            frame.time_base = Fraction(1, FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read(path, max_frames=8, max_fps=1):
    with path.open("rb") as file:
        found = videos.read_frames(file, path.name, max_frames, max_fps, 10**6)
    return [Image.open(io.BytesIO(picture.data)) for picture in found]


def decode_whole(path):
    """The frame rate, and each frame's time and number."""
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        frames = [(frame.time, number_of(frame.to_image())) for frame in container.decode(stream)]
        return float(stream.average_rate or stream.guessed_rate), frames


STEADY_FILES = {
    "plain.mp4": {},
    "live.webm": {"codec": "libvpx", "options": {"live": "1"}},
    "longer-sound.mkv": {"ticks": range(30), "sound_seconds": 3.1},
    "much-longer-sound.mkv": {"sound_seconds": 40},
    "longer-sound.mp4": {"ticks": range(30), "sound_seconds": 6},
    "edit-list.mp4": {"ticks": range(-70, 130)},
    "late-start.mkv": {"ticks": range(500, 700)},
    "fragments.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "broadcast.ts": {"ticks": range(500, 700)},
    "mpeg2.ts": {"codec": "mpeg2video"},
    "reordered.avi": {},
    "flash.flv": {},
    "one-frame.mp4": {"ticks": [0]},
}


@pytest.mark.parametrize("name", STEADY_FILES)
def test_frames_at_a_steady_rate(tmp_path, name):
    path = write(tmp_path / name, **STEADY_FILES[name])
    _, frames = decode_whole(path)
    if name == "edit-list.mp4":
        assert frames[0] == (0, 70)
    for max_frames, max_fps in [(8, 1), (3, 1), (40, 10)]:
        expected = [frames[index][1] for index in videos.frame_numbers(len(frames), FPS, max_frames, max_fps)]
        assert [number_of(image) for image in read(path, max_frames, max_fps)] == expected


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_frame_stays_until_the_next_one_at_a_variable_rate(tmp_path, name):
    ticks = [*range(30), 75, 140, *range(170, 200)]
    path = write(tmp_path / name, "mpeg4", ticks)
    fps, frames = decode_whole(path)
    times = [index / fps for index in videos.frame_numbers(round(20 * fps), fps, 8, 1)]
    expected = [max(number for start, number in frames if start <= time + 1e-6) for time in times]
    assert expected.count(30) > 1
    assert [number_of(image) for image in read(path)] == expected


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mp4"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    path = write(tmp_path / name, "mpeg4", options={"movflags": "faststart"} if name == "a.mp4" else None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(Unusable, match="unreadable video"):
        read(path)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_the_display_matrix(tmp_path, degrees, is_mirrored):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16] = 255
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", FPS, width=64, height=32)
        stream.set_display_rotation(degrees, hflip=is_mirrored)  # anticlockwise, and then mirrored
        container.mux(stream.encode(av.VideoFrame.from_ndarray(stored)) + stream.encode())
    expected = np.rot90(stored, degrees // 90)
    if is_mirrored:
        expected = np.fliplr(expected)
    [image] = read(tmp_path / "a.mp4")
    assert np.array_equal(np.asarray(image) > 127, expected > 127)


def test_wide_pixels_are_made_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    [image] = read(write(tmp_path / "a.mp4", ticks=[0], prepare=widen))
    assert image.size == (96, 32)


@pytest.mark.parametrize(
    "values",
    [
        np.int32([0, 51, 255]),
        np.int32([0, 51 * 257, 65535]),
        np.int32([0, 200_000, 1_000_000]),
        np.int32([-1000, -600, 1000]),
        np.float32([0, 0.2, 1]),
        np.float32([-0.01, 0.2, 1.02]),
        np.float32([np.nan, 0.2, np.inf]),
        np.float32([0, 51, 255]),
        np.float32([-1, -0.6, 1]),
    ],
)
def test_integer_and_float_pictures_keep_their_greys(values):
    image = Image.fromarray(values[None])
    for data in (encoded(image, "TIFF"), pictures.encode_png(image)):
        assert np.asarray(pictures.decode(data))[0, :, 0].tolist() == [0, 51, 255]


PICTURE_ROW = chat("<image>q", "a", image=plain(9))


@pytest.mark.parametrize(
    "tokens",
    [["<|vision_start|>", "<|image_pad|>"], ["<fake_token_around_image>", "<image>"], ["<image>"]],
    ids=["Qwen-VL", "SmolVLM", "LLaVA"],
)
def test_another_models_layout_is_refused(tokens):
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(tokens, special_tokens=True)
    with pytest.raises(hd.DataprepError, match="layout is not supported") as refusal:
        hd.pack([PICTURE_ROW], tokenizer, on_error="skip")
    assert "add_media_tokens" not in str(refusal.value)
    assert len(hd.pack([chat("q", "a")], tokenizer).dataset) == 1

    hd.add_media_tokens(tokenizer)  # as Long-VITA does to Qwen2.5's
    assert hd.pack([PICTURE_ROW], tokenizer).report["pictures"] == 1

    tokenizer.chat_template = "{{ messages }}" + tokens[0]  # markers do not change what a vision model reads
    with pytest.raises(hd.DataprepError, match="layout is not supported"):
        hd.pack([PICTURE_ROW], tokenizer, template="v3")
    assert hd.pack([PICTURE_ROW], tokenizer, template="v3", media_layout="tiled").report["pictures"] == 1
