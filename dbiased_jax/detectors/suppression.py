"""Decoding and choosing boxes. The counts depend on the data, so this runs in NumPy."""

import numpy as np
from jaxtyping import Float, Int

from dbiased_jax.core import boxes as box_ops
from dbiased_jax.core.resizing import Size

_ANY_CLASS_IOU = 0.9
_MAX_LOG_GROWTH = float(np.log(1000 / 16))


def from_centres(
    centres: Float[np.ndarray, "*batch 2"], sizes: Float[np.ndarray, "*batch 2"]
) -> Float[np.ndarray, "*batch 4"]:
    """The inverse of `boxes.centres` and `boxes.sizes`."""
    return np.concatenate([centres - sizes / 2, centres + sizes / 2 - 1], axis=-1)


def from_fractions(fractions: Float[np.ndarray, "boxes 4"], size: Size) -> Float[np.ndarray, "boxes 4"]:
    """From centres and sizes that are fractions of the image."""
    pixels = np.array(size, np.float32)
    return from_centres(fractions[:, :2] * pixels, fractions[:, 2:] * pixels)


def decode(
    references: Float[np.ndarray, "*#batch 4"], offsets: Float[np.ndarray, "*batch 4"]
) -> Float[np.ndarray, "*batch 4"]:
    """Moves boxes by a share of their size, and scales them by an exponential."""
    sizes = box_ops.sizes(references)
    growth = np.exp(np.minimum(offsets[..., 2:], _MAX_LOG_GROWTH))
    return from_centres(box_ops.centres(references) + offsets[..., :2] * sizes, sizes * growth)


def best(scores: Float[np.ndarray, " boxes"], limit: int | None = None) -> Int[np.ndarray, " kept"]:
    """Indices by descending score, the earlier first on ties."""
    return np.argsort(-scores, kind="stable")[:limit]


def suppress(
    boxes: Float[np.ndarray, "boxes 4"],
    scores: Float[np.ndarray, " boxes"],
    max_iou: float,
    limit: int | None = None,
) -> Int[np.ndarray, " kept"]:
    """Greedy non-maximum suppression. Gives indices by descending score."""
    waiting = best(scores)
    kept: list[int] = []
    while len(waiting) and len(kept) != limit:
        kept.append(waiting[0])
        with np.errstate(invalid="ignore"):  # Two boxes without area have no IoU, and both stay.
            covered = box_ops.iou(boxes[waiting[0]], boxes[waiting[1:]]) > max_iou
        waiting = waiting[1:][~covered]
    return np.array(kept, np.intp)


def distinct(
    class_scores: Float[np.ndarray, "boxes classes"],
    boxes: Float[np.ndarray, "boxes 4"],
    min_score: float,
    same_class_iou: float,
    limit: int,
) -> Int[np.ndarray, " kept"]:
    """Gives each box its best class, and drops weak boxes and repeats, also those under another name."""
    scores, labels = class_scores.max(axis=1), class_scores.argmax(axis=1)
    rows = np.flatnonzero(scores >= min_score)
    rows = rows[within_classes(boxes[rows], scores[rows], labels[rows], same_class_iou)]
    return rows[suppress(boxes[rows], scores[rows], _ANY_CLASS_IOU, limit)]


def within_classes(
    boxes: Float[np.ndarray, "boxes 4"],
    scores: Float[np.ndarray, " boxes"],
    labels: Int[np.ndarray, " boxes"],
    max_iou: float,
) -> Int[np.ndarray, " kept"]:
    """Like `suppress`, among the boxes of each class."""
    stays = np.zeros(len(scores), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        stays[rows[suppress(boxes[rows], scores[rows], max_iou)]] = True
    order = best(scores)
    return order[stays[order]]
