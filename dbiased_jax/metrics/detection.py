"""COCO's mean average precision of boxes at IoU 0.5."""

import numpy as np
from jaxtyping import Float32

from dbiased_jax.core import boxes
from dbiased_jax.metrics.matching import MIN_IOU, Objects, equal_pairs
from dbiased_jax.metrics.precision import CandidateLog, coco_ap
from dbiased_jax.metrics.ranking import positions_in_groups

MAX_DETECTIONS = 100
"""Of one class in one image."""


class DetectionPrecision:
    def __init__(self, classes: int) -> None:
        self.annotated = np.zeros(classes, np.int64)
        self.log = CandidateLog()

    def add(self, truth: Objects, detections: Objects, scores: Float32[np.ndarray, " detections"]) -> None:
        span = len(self.annotated) + 1
        self.annotated += np.bincount(truth.labels - 1, minlength=span - 1)
        groups = detections.images * span + detections.labels
        order = np.lexsort((-scores, groups))
        order = order[positions_in_groups(groups[order]) < MAX_DETECTIONS]
        taken: set[int] = set()
        matched: set[int] = set()
        for places, targets in equal_pairs(groups[order], truth.images * span + truth.labels):
            overlaps = boxes.iou(detections.boxes[order[places]].astype(np.float64), truth.boxes[targets])
            # Each detection in turn takes the free box that it overlaps most; on a tie, COCO takes the last.
            turns = np.lexsort((-targets, -overlaps, places))
            turns = turns[overlaps[turns] >= MIN_IOU]
            for place, target in zip(places[turns].tolist(), targets[turns].tolist(), strict=True):
                if place not in matched and target not in taken:
                    matched.add(place)
                    taken.add(target)
        is_hit = np.zeros(len(order), bool)
        is_hit[list(matched)] = True
        self.log.add(detections.labels[order], scores[order], is_hit)

    def mean(self) -> float:
        """Over the classes that have an annotated box."""
        return float(self.log.average_precisions(self.annotated, coco_ap)[self.annotated > 0].mean())
