"""Chooses which of a detector's boxes become objects, and under which names."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from dbiased_jax.core import boxes as box_ops
from dbiased_jax.detectors import suppression

Boxes = Float[np.ndarray, "boxes 4"]
Probabilities = Float[np.ndarray, "boxes classes"]
"""Without the background."""

_NAMES_PER_BOX, _MOST_CANDIDATES, _SAME_CLASS_IOU = 3, 60, 0.5
_MENTION_POWER, _MENTION_FACTORS = 0.4, (0.6, 1.6)
_DOUBT, _USUAL_OTHERS, _USUAL_NAMES = 3, 0.16, 250
_SAME_BOX_IOU, _LIKE_BOX_IOU, _LIKE_NAMES, _INSIDE, _MUCH_WEAKER = 0.85, 0.5, 0.3, 0.75, 0.8


class Named(NamedTuple):
    rows: Int[np.ndarray, " objects"]
    labels: Int[np.ndarray, " objects"]
    scores: Float[np.ndarray, " objects"]


def are_first_listings(boxes: Boxes, probabilities: Probabilities) -> Bool[np.ndarray, " boxes"]:
    """False for a box that shows a surer box's object again: under a like name, in part, or in a group."""
    scores, labels = probabilities.max(axis=1), probabilities.argmax(axis=1)
    directions = probabilities / np.linalg.norm(probabilities, axis=1, keepdims=True).clip(1e-12)
    overlaps, areas = box_ops.iou(boxes[:, None], boxes[None]), box_ops.area(boxes)
    shared = box_ops.area(box_ops.intersection(boxes[:, None], boxes[None]))
    are_nested = (shared >= _INSIDE * np.minimum(areas[:, None], areas)) & (labels[:, None] == labels)
    repeats = (
        (overlaps >= _SAME_BOX_IOU)
        | ((overlaps >= _LIKE_BOX_IOU) & (directions @ directions.T >= _LIKE_NAMES))
        | (are_nested & (scores < _MUCH_WEAKER * scores[:, None]))
    )
    is_first = np.zeros(len(boxes), bool)
    for row in suppression.best(scores):
        is_first[row] = not repeats[is_first, row].any()
    return is_first


def as_mentioned(probabilities: Probabilities, rates: Float[np.ndarray, " classes"]) -> Probabilities:
    """A detector that reads names as text is too shy of common things, and too sure of rare ones."""
    raised = probabilities * (rates**_MENTION_POWER).clip(*_MENTION_FACTORS)
    return (raised / (1 - probabilities + raised)).astype(np.float32)


def with_doubt(probabilities: Probabilities) -> Probabilities:
    """A box that many names fit a little mostly shows none of them. Two that fit it are no such sign."""
    odds = probabilities / (1 - probabilities).clip(1e-6)
    others = np.sort(odds, axis=1)[:, :-2].sum(axis=1, keepdims=True)
    # A short list lacks the names that would have raised the doubt, so it gets their usual sum.
    others += _USUAL_OTHERS * max(0, 1 - probabilities.shape[1] / _USUAL_NAMES)
    return odds / (1 + odds + _DOUBT * others)


def one_each(boxes: Boxes, probabilities: Probabilities, min_score: float) -> Named:
    """For a reader: each object once, under its likeliest name."""
    scores = probabilities.max(axis=1)
    rows = np.flatnonzero(are_first_listings(boxes, probabilities) & (scores >= min_score) & (scores > 0))
    return Named(rows, probabilities[rows].argmax(axis=1) + 1, scores[rows])


def candidates(boxes: Boxes, probabilities: Probabilities, min_score: float) -> Named:
    """For recall. Annotators differ on names, so a box may come under several."""
    named, count = padded_candidates(boxes, probabilities, min_score)
    return Named(*(part[:count] for part in named))


def padded_candidates(
    boxes: Boxes, probabilities: Probabilities, min_score: float
) -> tuple[Named, Int[np.ndarray, ""]]:
    """In fixed shapes, with their count."""
    xp = probabilities.__array_namespace__()
    columns = xp.argsort(-probabilities, axis=1, stable=True)[:, :_NAMES_PER_BOX]
    rows, columns = xp.repeat(xp.arange(len(boxes)), columns.shape[1]), columns.ravel()
    scores = probabilities[rows, columns]
    allowed = xp.where((scores >= min_score) & (scores > 0), scores, -np.inf)
    kept, count = suppression.survivors(boxes[rows], allowed, _SAME_CLASS_IOU, _MOST_CANDIDATES, columns)
    return Named(rows[kept], columns[kept] + 1, scores[kept]), count
