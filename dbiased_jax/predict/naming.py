"""Chooses which of a detector's boxes become objects, and under which names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from dbiased_jax.core import boxes as box_ops
from dbiased_jax.detectors import suppression
from dbiased_jax.formats import names

Boxes = Float[np.ndarray, "boxes 4"]
Probabilities = Float[np.ndarray, "boxes classes"]
"""Without the background."""

_NAMES_PER_BOX, _MOST_CANDIDATES, _SAME_CLASS_IOU = 3, 60, 0.5
_MENTION_POWER, _MENTION_FACTORS = 0.4, (0.6, 1.6)
_DOUBT, _USUAL_OTHERS, _USUAL_NOUNS = 3, 0.16, 249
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


def noun_ids(classes: Sequence[str]) -> Int[np.ndarray, " classes"]:
    """The same for names that end in the same word, as "red shirt" and "blue shirt" do."""
    return np.unique([names.key(name).split()[-1] for name in classes], return_inverse=True)[1]


def with_doubt(probabilities: Probabilities, nouns: Int[np.ndarray, " classes"]) -> Probabilities:
    """A box that many nouns fit a little mostly shows none of them. Two that fit it are no such sign."""
    odds = probabilities / (1 - probabilities).clip(1e-6)
    by_noun = np.zeros((nouns.max() + 1, len(odds)), np.float32)
    np.maximum.at(by_noun, nouns, odds.T)
    others, length = np.sort(by_noun, axis=0)[:-2].sum(axis=0)[:, None], len(by_noun) / _USUAL_NOUNS
    # The sum is made that of a list of the usual length, for which the bars of the reader were chosen.
    others = others / max(1, length) + _USUAL_OTHERS * max(0, 1 - length)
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
