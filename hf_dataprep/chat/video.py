"""Chooses a video file's frames, and finds each by seeking, as a player would show it. Only this file needs PyAV.

Headers are a poor guide: a recording may state no length, the length may be that of the sound, and the count of
frames includes those that an edit list hides. So times come from the frames themselves.
"""

from collections.abc import Iterator
from fractions import Fraction
from itertools import dropwhile
from typing import IO, NamedTuple

import av
import numpy as np
from PIL import Image

from hf_dataprep.chat.messages import Unusable
from hf_dataprep.chat.pictures import Picture, check_pixels, encode_jpeg

# Playlists, which FFmpeg would follow to other files and URLs, are not among these formats.
_SAFE_OPENING = {"format_whitelist": "mov,avi,matroska,flv,mpeg,mpegts,ogg,asf,gif", "protocol_whitelist": "none"}

# In seconds.
_SEEK_BEYOND = 2  # a nearer frame is reached by decoding on
_ROUNDING = Fraction(1, 1000)  # Matroska and FLV keep times in milliseconds
_CUT_SHORT = 1  # a file that lacks more of its stated length is damaged

# A display matrix takes (x, y) to (ax + cy, bx + dy). These are the signs of a, b, c and d.
_TURNS_AND_FLIPS: dict[tuple[int, ...], Image.Transpose] = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


def read_frames(file: IO[bytes], label: str, max_frames: int, max_fps: float, max_pixels: int) -> list[Picture]:
    """The chosen frames of a video file, upright and encoded as JPEG. `label` names the file in errors."""
    pictures = []
    try:
        with _Player(file, label, max_pixels) as player:
            total = max(round(player.duration * player.fps), 1)
            for number in frame_numbers(total, float(player.fps), max_frames, max_fps):
                frame = player.frame_at(number / player.fps)
                image = _as_displayed(frame, player.pixel_aspect, label, max_pixels)
                pictures.append(Picture(encode_jpeg(image), image.width, image.height))
    except (av.FFmpegError, OSError) as error:
        raise _unreadable(label, error.strerror or "no video stream") from None
    return pictures


def frame_numbers(total: int, fps: float, max_frames: int, max_fps: float) -> list[int]:
    """The frames to take from a file: evenly spread, but no more than `max_fps` a second.

    Of 35 frames at 10 a second, with `max_fps=1`, these are 0, 10, 20 and 30.
    """
    step = max(fps / max_fps, total / (max_frames + 1), 1)
    numbers = [int(steps * step) for steps in range(max_frames)]
    return [number for number in numbers if number < total]


def _as_displayed(frame: av.VideoFrame, pixel_aspect: Fraction, label: str, max_pixels: int) -> Image.Image:
    """With square pixels, and turned or mirrored as the file says."""
    width = max(round(frame.width * pixel_aspect), 1)
    check_pixels(width, frame.height, label, max_pixels)
    image: Image.Image = frame.to_image().resize((width, frame.height), Image.Resampling.BICUBIC)

    stated = frame.side_data.get("DISPLAYMATRIX")
    if stated is None:
        return image
    matrix = np.frombuffer(bytes(stated), np.int32).reshape(3, 3)
    signs = tuple(np.sign(matrix[:2, :2]).flatten().tolist())
    if signs in _TURNS_AND_FLIPS:
        return image.transpose(_TURNS_AND_FLIPS[signs])
    return image.rotate(frame.rotation, expand=True)


def _unreadable(label: str, cause: str) -> Unusable:
    return Unusable("unreadable video", f"{label}: {cause}. Replace the file.")


class _Timed(NamedTuple):
    time: Fraction  # in seconds on the file's clock, which need not start at 0
    frame: av.VideoFrame


class _Player:
    """Plays the first video stream of a file, forwards only. `label` names the file in errors."""

    _start: Fraction  # the time of the first frame
    _shown: _Timed
    _next: _Timed | None
    _frames: Iterator[_Timed]  # those after `_next`

    def __init__(self, file: IO[bytes], label: str, max_pixels: int) -> None:
        self._file = file
        self._label = label
        self._max_pixels = max_pixels
        self._avi_lag: int | None = None

    def __enter__(self) -> "_Player":
        self._open()
        try:
            self._measure()
        except BaseException:
            self._container.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._container.close()

    def frame_at(self, seconds: Fraction) -> av.VideoFrame:
        """The last frame that starts no later than this long after the first."""
        time = self._start + seconds + _ROUNDING
        if time > self._end + _ROUNDING:
            raise self._cut_short()
        if self._next is not None and time - self._next.time > _SEEK_BEYOND:
            self._play_from_before(time)
        while self._next is not None and self._next.time <= time:
            self._shown = self._next
            self._next = next(self._frames, None)
        return self._shown.frame

    def _open(self) -> None:
        self._file.seek(0)
        self._container = av.open(self._file, "r", container_options=_SAFE_OPENING)

    @property
    def _stream(self) -> av.VideoStream:
        return self._container.streams.video[0]

    def _measure(self) -> None:
        if not self._container.streams.video:
            raise _unreadable(self._label, "no video stream")
        stream = self._stream
        check_pixels(stream.width, stream.height, self._label, self._max_pixels)
        rate = stream.average_rate or stream.guessed_rate
        if not rate or not stream.time_base:
            raise _unreadable(self._label, "it states no frame rate")
        self.fps = Fraction(rate)
        self.pixel_aspect = Fraction(stream.sample_aspect_ratio or 1)
        self._tick = Fraction(stream.time_base)

        stated = self._stated_duration()
        self._end, end_of_file = self._find_ends(stated)
        self._play_from_start()
        self._start = self._shown.time
        # A damaged file keeps its stated length, so that asking for a frame that it has lost is an error.
        self.duration = stated if stated - end_of_file > _CUT_SHORT else self._end - self._start

    def _stated_duration(self) -> Fraction:
        """0 if the file states none."""
        if self._container.format.name == "avi":  # FFmpeg shortens the duration of one that is cut
            return self._stream.frames * self._tick
        if self._stream.duration:
            return self._stream.duration * self._tick
        return Fraction(self._container.duration or 0, av.time_base)

    def _find_ends(self, stated_duration: Fraction) -> tuple[Fraction, Fraction]:
        """When the video ends, and when the last of all the streams does. Nothing is decoded."""
        stated_start = (self._stream.start_time or 0) * self._tick
        for _ in self._seek_ever_earlier(stated_start + stated_duration, stated_start):
            ends = self._read_ends()
            if ends is not None:
                return ends
        self._rewind()
        ends = self._read_ends()
        if ends is None:
            raise _unreadable(self._label, "it has no frames")
        return ends

    def _read_ends(self) -> tuple[Fraction, Fraction] | None:
        """As `_find_ends`, from the packets that are left, or None if no key frame is among them."""
        video_ends = []
        end_of_file = Fraction(0)
        has_key_frame = False
        for packet in self._container.demux():
            ticks = packet.dts if packet.pts is None else packet.pts
            if ticks is None or packet.time_base is None:
                continue
            start = ticks * packet.time_base
            length = (packet.duration or 0) * packet.time_base
            end_of_file = max(end_of_file, start + length)
            if packet.stream.index == self._stream.index:
                has_key_frame |= packet.is_keyframe
                if not packet.is_discard:  # hidden by an edit list
                    video_ends.append(start + (length or 1 / self.fps))
        return (max(video_ends), end_of_file) if has_key_frame and video_ends else None

    def _seek_ever_earlier(self, time: Fraction, start: Fraction) -> Iterator[None]:
        """Seek to `time`, and further back at each step. Without an index, a seek can land after the key frame."""
        margin = 0
        while time - margin > start:
            try:
                self._container.seek(int((time - margin) / self._tick), stream=self._stream)
            except av.FFmpegError:  # the caller reads from the start instead
                return
            yield
            margin = 2 * margin + 1

    def _rewind(self) -> None:
        """Open the file again, since not every format can seek to its very first frame."""
        self._container.close()
        self._open()

    def _play_from_start(self) -> None:
        self._rewind()
        frames = self._decode(self._container.demux(self._stream))
        first = next(frames, None)
        if first is None:
            raise _unreadable(self._label, "it has no frames")
        self._play(first, frames)

    def _play_from_before(self, time: Fraction) -> None:
        for _ in self._seek_ever_earlier(time, self._start):
            # Frames before a key frame would be decoded without the pictures that they build on.
            packets = dropwhile(
                lambda packet: packet.size and not packet.is_keyframe, self._container.demux(self._stream)
            )
            frames = dropwhile(lambda timed: not timed.frame.key_frame, self._decode(packets))
            first = next(frames, None)
            if first is not None and first.time <= time:
                self._play(first, frames)
                return
        self._play_from_start()

    def _play(self, first: _Timed, later: Iterator[_Timed]) -> None:
        self._shown = first
        self._frames = later
        self._next = next(later, None)

    def _decode(self, packets: Iterator[av.Packet]) -> Iterator[_Timed]:
        time = None
        for packet in packets:
            for frame in self._stream.decode(packet):
                if frame.pts is None:
                    continue
                if self._container.format.name == "avi":
                    time = self._avi_time(frame, frame.pts, time)
                else:
                    time = frame.pts * self._tick
                yield _Timed(time, frame)

    def _avi_time(self, frame: av.VideoFrame, pts: int, previous_time: Fraction | None) -> Fraction:
        """AVI has only decoding times. A frame comes out a fixed lag after its turn, and the last ones with no time."""
        if frame.dts is None:
            return pts * self._tick if previous_time is None else previous_time + 1 / self.fps
        if self._avi_lag is None:  # this is the file's first frame
            self._avi_lag = frame.dts - pts
        return (frame.dts - self._avi_lag) * self._tick

    def _cut_short(self) -> Unusable:
        return Unusable("unreadable video", f"{self._label} ends before the length that it states. Replace the file.")
