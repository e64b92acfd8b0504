"""Finds copies, resized copies and neighbouring video frames by their labelled boxes.

Pixels and stated sizes play no part, so the answer is the same with and without the photos.
"""

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import SceneGraph

MOST_BOXES = 16
"""Images are compared by their largest boxes."""
MOST_ANCHORS = 5
"""The pairs among this many largest boxes decide which images are compared at all."""
CELL_WIDTHS = (0.03, 0.1, 0.2, 0.3, 0.4, 0.5) * 4
DIFFERENCE_PER_BOX = 0.08
"""How far the mean IoU of near-duplicates may fall below 1. Few boxes agree by chance more easily."""
DIFFERENCE_PER_BOX_IN_VIDEO = 0.12
"""Where most images have a near-duplicate, a looser likeness is no chance either."""
MOST_DIFFERENCE = 0.5
SLACK = 0.01
"""Boxes are compared with a margin of this share of the image, or a few pixels would part small ones."""
_PAIRS_AT_ONCE = 2048

Pairs = Int[np.ndarray, "pairs 2"]


@dataclasses.dataclass(frozen=True)
class _Layouts:
    """Each image's boxes, largest first, padded with label 0."""

    boxes: Float[np.ndarray, "images boxes 4"]
    labels: UInt64[np.ndarray, "images boxes"]
    extents: Float[np.ndarray, "images 4"]
    """How far right and down the boxes reach, twice over. It stands in for the image's size."""
    evidence: Float[np.ndarray, " images"]
    """How many boxes tell this image from others."""


def find(graphs: Sequence[SceneGraph], classes: Sequence[str]) -> tuple[Pairs, Float[np.ndarray, " pairs"]]:
    """Pairs of near-duplicates, and how much each differs: 0 for copies, 1 at the limit.

    Of many images that are all alike, only enough pairs are listed to join them.
    """
    layouts = _layouts(graphs, classes)
    pairs = _candidates(layouts)
    differences = _compare(layouts, pairs, DIFFERENCE_PER_BOX)
    if len(np.unique(pairs[differences <= 1])) > len(graphs) / 2:
        differences = _compare(layouts, pairs, DIFFERENCE_PER_BOX_IN_VIDEO)
    firsts: dict[str, int] = {}
    same_photo = np.array(
        [(firsts.setdefault(graph.photo or graph.id, index), index) for index, graph in enumerate(graphs)]
    )
    same_photo = same_photo[same_photo[:, 0] != same_photo[:, 1]]
    close = differences <= 1
    return np.vstack([pairs[close], same_photo]), np.pad(differences[close], (0, len(same_photo)))


def stable_hash(text: str) -> int:
    """48 bits, the same on every machine."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:6])


def _layouts(graphs: Sequence[SceneGraph], classes: Sequence[str]) -> _Layouts:
    # Class ids may depend on the order of the lines. Names do not.
    codes = np.array([1 + stable_hash(name) for name in ("", *classes)], np.uint64)
    corners = np.zeros((len(graphs), MOST_BOXES, 4), np.float32)
    labels = np.zeros((len(graphs), MOST_BOXES), np.uint64)
    repeated = np.zeros((len(graphs), MOST_BOXES), bool)
    for row, graph in enumerate(graphs):
        kept = np.lexsort((codes[graph.labels], *graph.boxes.T, -boxes.area(graph.boxes)))[:MOST_BOXES]
        corners[row, : len(kept)], labels[row, : len(kept)] = graph.boxes[kept], codes[graph.labels[kept]]
    for slot in range(1, MOST_BOXES):
        repeated[:, slot] = (boxes.iou(corners[:, :slot], corners[:, slot, None]) > 0.7).any(axis=1)
    extents = corners[..., 2:].max(axis=1, initial=1)
    # Some sets draw an object anew for each relation, and boxes that fill their images are all alike.
    weights = ((labels > 0) & ~repeated) * (1 - boxes.area(corners) / extents.prod(axis=1)[:, None]).clip(0)
    return _Layouts(corners, labels, np.tile(extents, 2), weights.sum(axis=1, dtype=float).clip(2))


def _candidates(layouts: _Layouts) -> Pairs:
    """Images in which two boxes of the same classes are arranged alike.

    Arrangements are binned on several shifted grids, and each meets only the next one in its cell, so the
    work is linear however crowded a cell is.
    """
    slots = np.transpose(np.triu_indices(MOST_ANCHORS, 1))
    images, slot = np.nonzero(layouts.labels[:, slots[:, 1]])
    labels, corners = (array[images[:, None], slots[slot]] for array in (layouts.labels, layouts.boxes))
    # Two boxes of similar area trade places between frames, so order them by class, then from left to right.
    order = np.lexsort((boxes.centres(corners)[..., 0], labels))
    labels = np.take_along_axis(labels, order, axis=1)
    corners = np.take_along_axis(corners, order[..., None], axis=1).astype(np.float64)
    sizes, centres = np.maximum(boxes.sizes(corners), 1), boxes.centres(corners)
    arrangements = np.hstack(
        [
            2 * sizes[:, 0] / sizes.sum(axis=1),
            (centres[:, 1] - centres[:, 0]) / np.ptp(corners.reshape(-1, 4, 2), axis=1).clip(1),
            centres.mean(axis=1) / layouts.extents[images, :2],
        ]
    )
    found = []
    for grid, width in enumerate(CELL_WIDTHS):
        salts = np.array([stable_hash(f"{grid} {axis}") for axis in range(8)], np.uint64)
        fractions = salts / 2**48
        cells = np.floor(arrangements / width + fractions[:6]).astype(np.int64).view(np.uint64)
        keys = cells @ salts[:6] + labels @ salts[6:]
        # Going by place finds a frame's neighbour in a crowd. Going by chance joins images that tie.
        by_place = grid < len(CELL_WIDTHS) // 2
        ranks = corners.reshape(-1, 8).astype(np.int64) @ (salts % 64).astype(np.int64)
        order = np.lexsort((ranks if by_place else images.astype(np.uint64) * salts[0] % 2**48, keys))
        first, second = images[order[:-1]], images[order[1:]]
        meet = (keys[order[:-1]] == keys[order[1:]]) & (first != second)
        found.append((np.minimum(first, second) * len(layouts.boxes) + np.maximum(first, second))[meet])
    return np.stack(np.divmod(np.unique(np.concatenate(found)), len(layouts.boxes)), axis=1)


def _compare(layouts: _Layouts, pairs: Pairs, per_box: float) -> Float[np.ndarray, " pairs"]:
    differences = np.full(len(pairs), np.inf)
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        rows = start + np.flatnonzero(_share_most_classes(layouts, pairs[start : start + _PAIRS_AT_ONCE]))
        differences[rows] = _differences(layouts, pairs[rows], per_box)
    return differences


def _share_most_classes(layouts: _Layouts, pairs: Pairs) -> Bool[np.ndarray, " pairs"]:
    """A quick test that all near-duplicates pass. Each class sets one of 64 bits."""
    labels = layouts.labels[pairs]
    bits = (labels > 0).astype(np.uint64) << labels % 64
    partnered = np.count_nonzero(
        bits & np.bitwise_or.reduce(bits, axis=2, keepdims=True)[:, ::-1], axis=(1, 2)
    )
    return partnered >= (1 - MOST_DIFFERENCE) * np.count_nonzero(labels, axis=(1, 2))


def _differences(layouts: _Layouts, pairs: Pairs, per_box: float) -> Float[np.ndarray, " pairs"]:
    """The least difference of the boxes as they are, resized, or moved together as by a turning camera."""
    labels = layouts.labels[pairs.T]
    matches = np.nonzero((labels[0, :, :, None] == labels[1, :, None]) & (labels[0, :, :, None] > 0))
    pair, in_first, in_second = matches
    first, second = layouts.boxes[pairs[pair, 0], in_first], layouts.boxes[pairs[pair, 1], in_second]
    extents = layouts.extents[pairs.T]
    resized = second * (extents[0] / extents[1])[pair]
    moved = second + _common_shift(first, second, pair, in_first)[pair]
    slack = (extents.min(axis=0) * np.array([-SLACK, -SLACK, SLACK, SLACK], np.float32))[pair]
    differences = []
    # Fitting a scale or a shift makes some agreement of its own, so it is paid for in boxes.
    for fitted, price in ((second, 0), (resized, 1.5), (moved, 1.25)):
        overlaps = boxes.iou(first + slack, fitted + slack)
        best = np.zeros((2, len(pairs) * MOST_BOXES), overlaps.dtype)
        np.maximum.at(best[0], pair * MOST_BOXES + in_first, overlaps)
        np.maximum.at(best[1], pair * MOST_BOXES + in_second, overlaps)
        agreement = best.reshape(labels.shape).sum(axis=(0, 2), dtype=float) / (labels > 0).sum(axis=(0, 2))
        allowed = per_box * (layouts.evidence[pairs].min(axis=1) - price)
        differences.append((1 - agreement) / allowed.clip(max=MOST_DIFFERENCE))
    return np.min(differences, axis=0).round(4)


def _common_shift(
    first: Float[np.ndarray, "matches 4"],
    second: Float[np.ndarray, "matches 4"],
    pair: Int[np.ndarray, " matches"],
    in_first: Int[np.ndarray, " matches"],
) -> Float[np.ndarray, "pairs 4"]:
    """The median step to each box from its likeliest partner: the one of like size that lies nearest."""
    steps = boxes.centres(first) - boxes.centres(second)
    costs = (np.abs(steps) + 4 * np.abs(boxes.sizes(first) - boxes.sizes(second))).sum(axis=1)
    _, starts, box = np.unique(pair * MOST_BOXES + in_first, return_index=True, return_inverse=True)
    likeliest = costs == np.minimum.reduceat(costs, starts)[box]
    steps, pair = steps[likeliest], pair[likeliest]
    counts = np.bincount(pair)
    middle = counts.cumsum() - (counts + 1) // 2
    return np.stack([along[np.lexsort((along, pair))][middle] for along in steps.T] * 2, axis=1)
