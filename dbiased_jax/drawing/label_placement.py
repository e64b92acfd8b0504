"""Puts each box's name tag near the box, clear of the other tags and, where it can, of small objects."""

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from dbiased_jax.core import boxes

GRID_STEP = 12
SHORTLIST = 300
# Costs are in pixels of distance between a tag and the top left corner of its box.
NEXT_CORNER_COST = 3
DETACHED_COST = 30
HIDDEN_BOX_COST = 250
"""For covering a whole box; a part costs its share."""


def place_tags(
    frames: Int[np.ndarray, "objects 4"], sizes: Int[np.ndarray, "objects 2"], photo_size: tuple[int, int]
) -> Int[np.ndarray, "objects 4"]:
    """Each tag's left, top, right and bottom. Those that find no room on the photo go below it."""
    tags = np.zeros((len(frames), 4), int)
    # A small box has few good spots, so it chooses first.
    order = boxes.area(frames).argsort(kind="stable")
    for turn, index in enumerate(order):
        frame, size, taken = frames[index], sizes[index], tags[order[:turn]]
        limit = np.maximum(photo_size - size, 0)
        corners = _on_frame(frame, size).clip(0, limit)
        spots, costs = _priced(corners, NEXT_CORNER_COST * np.arange(len(corners)), size, frames, taken)
        if costs.min(initial=np.inf) > DETACHED_COST:
            # The grid reaches below all tags so far, so it always has a free spot.
            bottom = max(limit[1], taken[:, 3].max(initial=0) + GRID_STEP)
            grid = np.mgrid[0 : limit[0] + 1 : GRID_STEP, 0 : bottom + 1 : GRID_STEP].reshape(2, -1).T
            distances = np.hypot(*(frame[:2].clip(grid, grid + size) - frame[:2]).T)
            grid_costs = DETACHED_COST + distances + HIDDEN_BOX_COST * (grid[:, 1] > limit[1])
            may_win = grid_costs < costs.min(initial=np.inf)
            grid_spots, grid_costs = _priced(grid[may_win], grid_costs[may_win], size, frames, taken)
            spots, costs = np.vstack([spots, grid_spots]), np.append(costs, grid_costs)
        tags[index] = spots[costs.argmin()]
    return tags


def _on_frame(frame: Int[np.ndarray, " 4"], size: Int[np.ndarray, " 2"]) -> Int[np.ndarray, "spots 2"]:
    """Top left corners for a tag at a corner of the frame, outside or inside, best first."""
    x1, y1, x2, y2 = frame
    width, height = size
    rows = (y1 - height, y1, y2 - height, y2)
    return np.array([(x, y) for y in rows for x in (x1, x2 - width)] + [(x2, y1), (x1 - width, y1)])


def _priced(
    corners: Int[np.ndarray, "spots 2"],
    costs: Real[np.ndarray, " spots"],
    size: Int[np.ndarray, " 2"],
    frames: Int[np.ndarray, "objects 4"],
    taken: Int[np.ndarray, "tags 4"],
) -> tuple[Int[np.ndarray, "free 4"], Float[np.ndarray, " free"]]:
    """The nearest spots that no tag has taken, with their costs raised by what they would hide."""
    spots = np.hstack([corners, corners + size])
    free = np.flatnonzero(~_touch(spots, taken).any(axis=1))
    best = free[costs[free].argsort(kind="stable")[:SHORTLIST]]
    spots, costs = spots[best], costs[best]
    hidden = boxes.area(boxes.intersection(spots[:, None], frames[None])) / boxes.area(frames)
    return spots, costs + HIDDEN_BOX_COST * hidden.sum(axis=1)


def _touch(
    spots: Int[np.ndarray, "spots 4"], tags: Int[np.ndarray, "tags 4"]
) -> Bool[np.ndarray, "spots tags"]:
    x1, y1, x2, y2 = spots.T[:, :, None]
    left, top, right, bottom = tags.T
    return (x1 <= right) & (x2 >= left) & (y1 <= bottom) & (y2 >= top)
