"""Which detections are right by COCO's rules at IoU 0.5, and which annotated boxes they find."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.metrics.average_precision import CandidateLog, coco_ap
from dbiased_jax.metrics.matching import MIN_IOU, JoinedBoxes, equal_pairs, starts, take_in_turn
from dbiased_jax.metrics.ranking import positions_in_groups

MAX_DETECTIONS = 100
"""Of one class in one image."""


class Matches(NamedTuple):
    """The first three are of the detections that count."""

    classes: Int[np.ndarray, " kept"]
    scores: Float32[np.ndarray, " kept"]
    is_hit: Bool[np.ndarray, " kept"]
    is_found: Bool[np.ndarray, " annotated"]
    """As in recall, one detection may find several annotated boxes."""


def match(truth: JoinedBoxes, detections: JoinedBoxes, scores: Float32[np.ndarray, " detections"]) -> Matches:
    span = max(truth.labels.max(initial=0), detections.labels.max(initial=0)) + 1
    groups = detections.images * span + detections.labels
    order = np.lexsort((-scores, groups))
    order = order[positions_in_groups(groups[order]) < MAX_DETECTIONS]
    takers: dict[int, int] = {}
    is_found = np.zeros(len(truth.labels), bool)
    for places, targets in equal_pairs(groups[order], truth.images * span + truth.labels):
        overlaps = boxes.iou(detections.boxes[order[places]].astype(np.float64), truth.boxes[targets])
        # Each detection in turn takes the free box that it overlaps most; on a tie, COCO takes the last.
        turns = np.lexsort((-targets, -overlaps, places))
        turns = turns[overlaps[turns] >= MIN_IOU]
        take_in_turn(places[turns], targets[turns], takers)
        is_found[targets[turns]] = True
    is_hit = np.zeros(len(order), bool)
    is_hit[list(takers.values())] = True
    return Matches(detections.labels[order], scores[order], is_hit, is_found)


def both_ends_found(truths: Sequence[SceneGraph], matches: Matches) -> Bool[np.ndarray, " relations"]:
    firsts = starts(np.array([len(truth.labels) for truth in truths]))
    ends = [truth.relations[:, :2] + first for truth, first in zip(truths, firsts, strict=True)]
    return matches.is_found[np.concatenate(ends)].all(axis=1)


def mean_precision(log: CandidateLog, box_counts: Int[np.ndarray, " classes"]) -> float:
    """In percent, over the classes that have an annotated box."""
    return 100 * float(log.average_precisions(box_counts, coco_ap)[box_counts > 0].mean())


class Quality(NamedTuple):
    mean_precision: float
    both_ends: float | None
    """The percentage of relations whose subject and object are found. None if there are no relations."""
    matches: Matches

    @classmethod
    def of(cls, truths: Sequence[SceneGraph], detected: Sequence[SceneGraph]) -> "Quality":
        """Some image must have an annotated box, and all detections need scores."""
        annotated, log = JoinedBoxes.of(truths), CandidateLog()
        scores = np.concatenate([np.asarray(graph.object_scores, np.float32) for graph in detected])
        matches = match(annotated, JoinedBoxes.of(detected), scores)
        log.add(matches.classes, matches.scores, matches.is_hit)
        found = both_ends_found(truths, matches)
        share = 100 * float(found.mean()) if len(found) else None
        return cls(mean_precision(log, np.bincount(annotated.labels - 1)), share, matches)
