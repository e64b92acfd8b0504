"""Tells from small copies of two frames how far the picture has moved, or that the scene is another."""

import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image

from dbiased_jax.photos import Photo

Grey = Float[np.ndarray, "side side"]

_SIDE = 128
_WINDOW = np.outer(np.hanning(_SIDE), np.hanning(_SIDE))
_LEAST_LIKENESS, _MOST_NEW_COLOUR = 0.6, 0.15


class Camera:
    def __init__(self) -> None:
        self._last: tuple[tuple[int, ...], Grey, Float[np.ndarray, " bins"]] | None = None

    def shift(self, pixels: Photo) -> Float[np.ndarray, " 2"] | None:
        """In pixels along x and y, since the last frame. None for the first frame of a scene."""
        small = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BOX)
        grey, colours = np.asarray(small.convert("L"), float), _colour_shares(np.asarray(small))
        last, self._last = self._last, (pixels.shape, grey, colours)
        if last is None or last[0] != pixels.shape:
            return None
        _, last_grey, last_colours = last
        steps = np.zeros(2, int), _phase_correlation(last_grey, grey)
        likeness = [_likeness(last_grey, grey, step) for step in steps]
        # A quick zoom changes only the layout, and a lamp only the colours. A cut changes both.
        if max(likeness) < _LEAST_LIKENESS and np.abs(colours - last_colours).sum() / 2 > _MOST_NEW_COLOUR:
            return None
        return (steps[np.argmax(likeness)] * pixels.shape[:2] / _SIDE)[::-1]


def _colour_shares(small: UInt8[np.ndarray, "side side 3"]) -> Float[np.ndarray, " bins"]:
    return np.bincount((small // 64 @ (16, 4, 1)).ravel(), minlength=64) / _SIDE**2


def _phase_correlation(before: Grey, after: Grey) -> Int[np.ndarray, " 2"]:
    """The rows and columns by which most of the picture has moved."""
    old, new = (np.fft.rfft2((each - each.mean()) * _WINDOW) for each in (before, after))
    product = new * old.conj()
    response = np.fft.fftshift(np.fft.irfft2(product / np.abs(product).clip(1e-9)))
    return np.array(np.unravel_index(response.argmax(), response.shape)) - _SIDE // 2


def _likeness(before: Grey, after: Grey, step: Int[np.ndarray, " 2"]) -> float:
    """The correlation of what both show, if the picture has moved by `step`. 0 where one is blank."""

    def shared(grey: Grey, rows: int, columns: int) -> np.ndarray:
        part = grey[max(rows, 0) : _SIDE + min(rows, 0), max(columns, 0) : _SIDE + min(columns, 0)]
        return part - part.mean()

    old, new = shared(before, *(-step).tolist()), shared(after, *step.tolist())
    return float((old * new).sum() / max(np.sqrt((old**2).sum() * (new**2).sum()), 1e-9))
