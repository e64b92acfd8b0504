"""Decoding and choosing boxes."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from dbiased_jax.core import boxes as box_ops
from dbiased_jax.core.boxes import AnyArray
from dbiased_jax.core.resizing import Size
from dbiased_jax.detectors import traceable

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


def survivors(
    boxes: Float[AnyArray, "boxes 4"],
    scores: Float[AnyArray, " boxes"],
    max_iou: float,
    limit: int | None = None,
    labels: Int[AnyArray, " boxes"] | None = None,
    any_class_iou: float | None = None,
) -> tuple[Int[AnyArray, " room"], Int[AnyArray, ""]]:
    """Greedy non-maximum suppression in fixed shapes: indices by descending score, and how many are real.

    With `labels`, it works within each class. What that leaves is suppressed again at `any_class_iou`.
    A box with a score of minus infinity takes no part.
    """
    xp, room = boxes.__array_namespace__(), len(boxes) if limit is None else limit
    order, places = xp.argsort(-scores, stable=True), xp.arange(len(boxes))
    boxes = xp.take(boxes.T, order, axis=1).T  # NumPy is quicker on long columns than on short rows.
    labels = None if labels is None else labels[order]

    def take_best(state: tuple[Any, ...]) -> tuple[Any, ...]:
        is_waiting, is_repeat, is_kept, count = state
        row = is_waiting.argmax()
        overlaps, is_row, stays = box_ops.iou(boxes[row], boxes), places == row, ~is_repeat[row]
        is_covered = overlaps > max_iou if labels is None else (overlaps > max_iou) & (labels == labels[row])
        if any_class_iou is not None:
            is_repeat = is_repeat | ((overlaps > any_class_iou) & stays)
        return is_waiting & ~(is_covered | is_row), is_repeat, is_kept | (is_row & stays), count + stays

    start = scores[order] != -np.inf, places < 0, places < 0, np.int32(0)
    with np.errstate(invalid="ignore"):  # Two boxes without area have no IoU, and both stay.
        *_, is_kept, count = traceable.while_loop(
            lambda state: state[0].any() & (state[-1] < room), take_best, start
        )
    return order[traceable.chosen_first(is_kept)[:room]], xp.asarray(count)


def suppress(
    boxes: Float[np.ndarray, "boxes 4"],
    scores: Float[np.ndarray, " boxes"],
    max_iou: float,
    limit: int | None = None,
) -> Int[np.ndarray, " kept"]:
    """`survivors`, without padding."""
    rows, count = survivors(boxes, scores, max_iou, limit)
    return rows[:count]


def padded_distinct(
    class_scores: Float[AnyArray, "boxes classes"],
    boxes: Float[AnyArray, "boxes 4"],
    min_score: float,
    same_class_iou: float,
    limit: int,
) -> tuple[Int[AnyArray, " room"], Int[AnyArray, ""]]:
    """Gives each box its best class, and drops weak boxes and repeats, also those under another name."""
    scores, labels = class_scores.max(axis=1), class_scores.argmax(axis=1)
    scores = scores.__array_namespace__().where(scores >= min_score, scores, -np.inf)
    return survivors(boxes, scores, same_class_iou, limit, labels, _ANY_CLASS_IOU)


def distinct(
    class_scores: Float[np.ndarray, "boxes classes"],
    boxes: Float[np.ndarray, "boxes 4"],
    min_score: float,
    same_class_iou: float,
    limit: int,
) -> Int[np.ndarray, " kept"]:
    rows, count = padded_distinct(class_scores, boxes, min_score, same_class_iou, limit)
    return rows[:count]
