"""Choosing a video's frames, and finding them by seeking."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import IO

import av
from av.container import InputContainer

from hf_dataprep.chat.media.pictures import Picture, check_pixels, encode_jpeg
from hf_dataprep.chat.model import Unusable

# Playlists, which FFmpeg would follow to other files and URLs, are not among these formats.
_SAFE_OPENING = {"format_whitelist": "mov,avi,matroska,flv,mpeg,mpegts,ogg,asf,gif", "protocol_whitelist": "none"}
_SEEK_BEYOND_SECONDS = 2  # a nearer frame is reached by decoding on


def frame_numbers(total: int, fps: float, max_frames: int, max_fps: float) -> list[int]:
    """The frames to take from a file: evenly spread, but no more than `max_fps` a second.

    Of 35 frames at 10 a second, with `max_fps=1`, these are 0, 10, 20 and 30.
    """
    step = max(fps / max_fps, total / (max_frames + 1), 1)
    numbers = [int(steps * step) for steps in range(max_frames)]
    return [number for number in numbers if number < total]


def folder_frame_numbers(total: int, fps: float, max_frames: int, max_fps: float) -> list[int]:
    """The frames to take from a folder or a list, evenly over its whole length."""
    count = min(max_frames, total, math.ceil(total * max_fps / fps))
    return [steps * total // count for steps in range(count)]


def read_frames(file: IO[bytes], label: str, max_frames: int, max_fps: float, max_pixels: int) -> list[Picture]:
    """The chosen frames of a video file, upright and encoded as JPEG. `label` names the file in errors."""
    try:
        with av.open(file, "r", container_options=_SAFE_OPENING) as container:
            video = _Video(container, label, max_pixels)
            numbers = frame_numbers(video.count_frames(), video.fps, max_frames, max_fps)
            pictures = [_as_picture(frame) for frame in video.frames_at(numbers)]
    except (av.FFmpegError, OSError) as error:
        raise _unreadable(label, error.strerror or "no video stream") from None
    if not pictures or len(pictures) < len(numbers):
        raise Unusable("unreadable video", f"{label} ends before the length that it states. Replace the file.")
    return pictures


def _unreadable(label: str, cause: str) -> Unusable:
    return Unusable("unreadable video", f"{label}: {cause}. Replace the file.")


def _as_picture(frame: av.VideoFrame) -> Picture:
    image = frame.to_image().rotate(frame.rotation, expand=True)
    return Picture(encode_jpeg(image), image.width, image.height)


class _Video:
    """The first video stream of an open file."""

    def __init__(self, container: InputContainer, label: str, max_pixels: int) -> None:
        if not container.streams.video:
            raise _unreadable(label, "no video stream")
        stream = container.streams.video[0]
        check_pixels(stream.width, stream.height, label, max_pixels)
        rate = stream.average_rate or stream.guessed_rate
        if not rate or not stream.time_base:
            raise _unreadable(label, "it states no frame rate")

        self._container = container
        self._stream = stream
        self._seconds_per_tick: Fraction = stream.time_base
        self._start_seconds = float((stream.start_time or 0) * stream.time_base)
        self.fps = float(rate)

    def count_frames(self) -> int:
        """As the file states it, or else from its duration, or else by reading all of its packets."""
        if self._stream.frames:
            return self._stream.frames
        if self._container.duration:
            return round(self._container.duration / av.time_base * self.fps)
        total = sum(1 for packet in self._container.demux(self._stream) if packet.size)
        self._container.seek(0)
        return total

    def frames_at(self, numbers: list[int]) -> Iterator[av.VideoFrame]:
        """The frames with these ascending numbers, or fewer if the file ends early."""
        half_a_frame = 0.5 / self.fps
        decoded = self._container.decode(self._stream)
        reached_seconds = self._start_seconds
        for number in numbers:
            seconds = self._start_seconds + number / self.fps
            if seconds - reached_seconds > _SEEK_BEYOND_SECONDS:
                # This goes to the key frame at or before that time.
                self._container.seek(int(seconds / self._seconds_per_tick), stream=self._stream)
                decoded = self._container.decode(self._stream)

            frame = _first_frame_from(decoded, seconds - half_a_frame)
            if frame is None:
                return
            reached_seconds = frame.time
            yield frame


def _first_frame_from(frames: Iterator[av.VideoFrame], seconds: float) -> av.VideoFrame | None:
    for frame in frames:
        if frame.time is not None and frame.time >= seconds:
            return frame
    return None
