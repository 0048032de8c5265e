"""Choosing a video's frames, and finding them by seeking."""

import math
from collections.abc import Iterator
from typing import IO, Any

import av

from hf_dataprep.chat.media.pictures import Picture, check_pixels, encode
from hf_dataprep.chat.model import Unusable

# Playlists, which FFmpeg would follow to other files and URLs, are not among these.
_SAFE_OPENING = {"format_whitelist": "mov,avi,matroska,flv,mpeg,mpegts,ogg,asf,gif", "protocol_whitelist": "none"}
_SEEK_BEYOND_SECONDS = 2


def frame_numbers(total: int, fps: float, max_frames: int, max_fps: float) -> list[int]:
    step = max(fps / max_fps, total / (max_frames + 1), 1)
    return [number for i in range(max_frames) if (number := int(i * step)) < total]


def folder_frame_numbers(total: int, fps: float, max_frames: int, max_fps: float) -> list[int]:
    count = min(max_frames, total, math.ceil(total * max_fps / fps))
    return [i * total // count for i in range(count)]


def _count_frames(container: Any, stream: Any, fps: float) -> int:
    if stream.frames:
        return int(stream.frames)
    if container.duration:
        return round(container.duration / av.time_base * fps)
    total = sum(1 for packet in container.demux(stream) if packet.size)
    container.seek(0)
    return total


def _frames_at(container: Any, stream: Any, times: list[float], tolerance: float) -> Iterator[Any]:
    frames, frame = container.decode(stream), None
    for time in times:
        if time - (frame.time if frame else times[0]) > _SEEK_BEYOND_SECONDS:
            container.seek(int(time / stream.time_base), stream=stream)  # to the key frame at or before it
            frames = container.decode(stream)
        frame = next((one for one in frames if one.time is not None and one.time >= time - tolerance), None)
        if frame is None:
            return
        yield frame


def read_frames(file: IO[bytes], label: str, max_frames: int, max_fps: float, max_pixels: int) -> list[Picture]:
    pictures = []
    try:
        with av.open(file, "r", container_options=_SAFE_OPENING) as container:
            stream: Any = container.streams.video[0]
            check_pixels(stream.width, stream.height, label, max_pixels)
            fps = float(stream.average_rate or stream.guessed_rate)
            start = float((stream.start_time or 0) * stream.time_base)
            numbers = frame_numbers(_count_frames(container, stream, fps), fps, max_frames, max_fps)
            for frame in _frames_at(container, stream, [start + number / fps for number in numbers], 0.5 / fps):
                image = frame.to_image().rotate(frame.rotation, expand=True)
                pictures.append(Picture(encode(image, lossless=False), *image.size))
    except (av.FFmpegError, OSError, IndexError, TypeError) as error:
        raise Unusable(
            "unreadable video", f"{label}: {getattr(error, 'strerror', None) or 'no video stream'}. Replace the file."
        ) from None
    if not pictures or len(pictures) < len(numbers):
        raise Unusable("unreadable video", f"{label} ends before the length that it states. Replace the file.")
    return pictures
