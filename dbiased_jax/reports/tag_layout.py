"""Puts each box's name tag near the box and clear of the other tags."""

import numpy as np
from jaxtyping import Int

from dbiased_jax import boxes

GRID_STEP = 12


def place_tags(
    frames: Int[np.ndarray, "objects 4"], sizes: Int[np.ndarray, "objects 2"], photo_size: tuple[int, int]
) -> Int[np.ndarray, "objects 2"]:
    """The top left corner of each tag. Those that find no room on the photo go below it."""
    width, height = photo_size
    corners = np.zeros((len(frames), 2), int)
    taken = np.zeros((0, 4), int)
    # A small box has few good spots, so it chooses first.
    for index in boxes.area(frames).argsort(kind="stable"):
        frame, size = frames[index], sizes[index]
        limit = np.maximum([width, height] - size, 0)
        spots = _free(_spots_on_frame(frame, size).clip(0, limit), size, taken)
        if not len(spots):
            # The grid reaches below all tags so far, so it always has a free spot.
            rows = np.arange(0, taken[:, 3].max() + 2 * GRID_STEP, GRID_STEP)
            grid = np.stack(np.meshgrid(np.arange(0, limit[0] + 1, GRID_STEP), rows), axis=-1).reshape(-1, 2)
            spots = _free(grid, size, taken)
            spots = spots[[np.hypot(*(spots + size / 2 - frame[:2]).T).argmin()]]
        corners[index] = spots[0]
        taken = np.vstack([taken, [*spots[0], *(spots[0] + size)]])
    return corners


def _spots_on_frame(frame: Int[np.ndarray, " 4"], size: Int[np.ndarray, " 2"]) -> Int[np.ndarray, "spots 2"]:
    """At the frame's corners, outside and inside, best first."""
    x1, y1, x2, y2 = frame
    width, height = size
    columns = (x1, x2 + 1 - width)
    rows: tuple[int, ...] = (y1 - height, y2 + 1)
    # Inside a small box, a tag would hide the object.
    if y2 - y1 > 3 * height:
        rows = (y1 - height, y1, y2 + 1 - height, y2 + 1)
    return np.array([(x, y) for y in rows for x in columns])


def _free(
    spots: Int[np.ndarray, "spots 2"], size: Int[np.ndarray, " 2"], taken: Int[np.ndarray, "tags 4"]
) -> Int[np.ndarray, "free 2"]:
    x, y = spots.T[:, :, None]
    left, top, right, bottom = taken.T
    collides = (x <= right) & (x + size[0] >= left) & (y <= bottom) & (y + size[1] >= top)
    return spots[~collides.any(axis=1)]
