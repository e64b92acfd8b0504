"""Which detections are right by COCO's rules at IoU 0.5, for their mean average precision."""

import numpy as np
from jaxtyping import Bool, Float32, Int

from dbiased_jax.core import boxes
from dbiased_jax.metrics.matching import MIN_IOU, JoinedBoxes, equal_pairs, take_in_turn
from dbiased_jax.metrics.ranking import positions_in_groups

MAX_DETECTIONS = 100
"""Of one class in one image."""


def match(
    truth: JoinedBoxes, detections: JoinedBoxes, scores: Float32[np.ndarray, " detections"]
) -> tuple[Int[np.ndarray, " kept"], Float32[np.ndarray, " kept"], Bool[np.ndarray, " kept"]]:
    """The class, the score and the outcome of each detection that counts."""
    span = max(truth.labels.max(), detections.labels.max(initial=0)) + 1
    groups = detections.images * span + detections.labels
    order = np.lexsort((-scores, groups))
    order = order[positions_in_groups(groups[order]) < MAX_DETECTIONS]
    takers: dict[int, int] = {}
    for places, targets in equal_pairs(groups[order], truth.images * span + truth.labels):
        overlaps = boxes.iou(detections.boxes[order[places]].astype(np.float64), truth.boxes[targets])
        # Each detection in turn takes the free box that it overlaps most; on a tie, COCO takes the last.
        turns = np.lexsort((-targets, -overlaps, places))
        turns = turns[overlaps[turns] >= MIN_IOU]
        take_in_turn(places[turns], targets[turns], takers)
    is_hit = np.zeros(len(order), bool)
    is_hit[list(takers.values())] = True
    return detections.labels[order], scores[order], is_hit
