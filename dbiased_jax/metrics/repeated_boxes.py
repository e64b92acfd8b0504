"""Finds the predicted boxes that list one object again, as files with two boxes for each triplet do.

Taken as further objects, they would let a pair give any number of predicates under the graph constraint.
"""

import numpy as np
from jaxtyping import Bool, Float32, Int

from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.metrics.ranking import PairScores

Boxes = Float32[np.ndarray, "boxes 4"]

# Two detections of a small object can lie half a pixel apart, and the published evaluators count both.
_SHARE_OF_SIDE, _LEAST_PIXELS, _MOST_PIXELS = 0.02, 0.1, 1.0
_UNDER_A_PIXEL = 0.999


def originals(truth: SceneGraph, prediction: PairScores | SceneGraph) -> Int[np.ndarray, " objects"] | None:
    """For each predicted box, the first that lists its object. None if all are different objects.

    Scores have no say. Labels do: annotations put several on one box, and a relation matches only one.
    """
    if prediction.boxes is truth.boxes or np.array_equal(prediction.boxes, truth.boxes):
        return None
    same_place = _same_place(prediction.boxes, prediction.boxes)
    is_same = same_place & (prediction.labels[:, None] == prediction.labels)
    if np.count_nonzero(is_same) == len(is_same):
        return None
    # The given boxes, also reordered or rounded, are different objects because the annotation says so.
    if len(truth.boxes) == len(is_same) and np.array_equal(
        _same_place(prediction.boxes, truth.boxes).sum(axis=1), same_place.sum(axis=1)
    ):
        return None
    firsts = is_same.argmax(axis=1)
    while not np.array_equal(firsts, firsts[firsts]):
        firsts = firsts[firsts]
    return firsts


def _same_place(left: Boxes, right: Boxes) -> Bool[np.ndarray, "left right"]:
    left, right = np.asarray(left, np.float32), np.asarray(right, np.float32)
    slack = np.maximum(_slack(left)[:, None], _slack(right))
    is_close = np.ones(slack.shape, bool)
    for ours, theirs in zip(left.T, right.T, strict=True):
        is_close &= np.abs(ours[:, None] - theirs) <= slack
    return is_close


def _slack(boxes: Boxes) -> Float32[np.ndarray, " boxes"]:
    """How many pixels a coordinate may differ in another listing of each box."""
    shorter_sides = (boxes[:, 2:] - boxes[:, :2]).min(axis=1)
    may_be_rounded = (boxes == boxes.round()).all(axis=1)
    least = np.where(may_be_rounded, _UNDER_A_PIXEL, _LEAST_PIXELS).astype(np.float32)
    return (_SHARE_OF_SIDE * shorter_sides).clip(least, _MOST_PIXELS)
