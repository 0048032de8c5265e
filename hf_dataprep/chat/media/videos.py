"""Choosing a video's frames, and showing them as a player does."""

import math
from fractions import Fraction
from typing import IO

import av
import numpy as np
from PIL import Image

from hf_dataprep.chat.media.pictures import Picture, check_pixels, encode_jpeg
from hf_dataprep.chat.media.playback import Player, unreadable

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
    pictures = []
    try:
        with Player(file, label, max_pixels) as player:
            total = max(round(player.duration * player.fps), 1)
            for number in frame_numbers(total, float(player.fps), max_frames, max_fps):
                frame = player.frame_at(number / player.fps)
                image = _as_displayed(frame, player.pixel_aspect, label, max_pixels)
                pictures.append(Picture(encode_jpeg(image), image.width, image.height))
    except (av.FFmpegError, OSError) as error:
        raise unreadable(label, error.strerror or "no video stream") from None
    return pictures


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
