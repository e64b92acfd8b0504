"""Clips in which a camera pans and zooms over a photo, so that the true place of everything is known."""

import zlib
from pathlib import Path

import av
import numpy as np
from jaxtyping import Float
from PIL import Image

from dbiased_jax import photos

RATE, FRAMES = 25, 96
"""At 5 frames a second, the last frame is among those taken."""
_LONG_SIDE, _CLOSE_UP, _GRAIN, _QUALITY = 640, 0.8, 3, "28"


def window(photo_name: str, frame: int) -> Float[np.ndarray, " 4"]:
    """What a frame shows, in fractions of the photo: a close pan to the far corner, then a zoom out."""
    corner = np.array(divmod(zlib.crc32(photo_name.encode()) % 4, 2))
    pan, zoom = np.clip(2 * frame / (FRAMES - 1) - np.arange(2), 0, 1)
    side = _CLOSE_UP + (1 - _CLOSE_UP) * zoom
    near = np.abs(corner - pan) * (1 - side)
    return np.concatenate([near, near + side]).clip(0, 1)


def make_clip(photo: Path, path: Path) -> None:
    """H.264, with a sensor's grain before the compression."""
    image, random = Image.fromarray(photos.load(photo)), np.random.default_rng(0)
    width, height = (2 * round(side * _LONG_SIDE / max(image.size) / 2) for side in image.size)
    grain = random.normal(0, _GRAIN, (2 * height, width, 1)).round().astype(np.int16)
    with av.open(path, "w") as container:
        options = {"crf": _QUALITY, "preset": "veryfast", "threads": "1"}
        stream = container.add_stream("libx264", RATE, options, width=width, height=height)
        for frame in range(FRAMES):
            left, top, right, bottom = window(photo.name, frame) * np.tile(image.size, 2)
            view = image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom))
            pixels = (np.asarray(view) + grain[random.integers(height) :][:height]).clip(0, 255)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.astype(np.uint8), "rgb24")))
        container.mux(stream.encode())
