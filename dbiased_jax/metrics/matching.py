"""Finds which candidates agree with which annotations.

An image has too few of either to repay a NumPy call, so many images are joined and matched at once.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int, Int64

from dbiased_jax import boxes
from dbiased_jax.graphs import BACKGROUND, SceneGraph, Vocabulary
from dbiased_jax.metrics.ranking import PairScores

MIN_IOU = 0.5
NEVER = np.iinfo(np.int32).max
"""The rank of a relation that no candidate recalls."""


class Objects(NamedTuple):
    """The boxes of several images, one image after the other."""

    boxes: Float32[np.ndarray, "objects 4"]
    labels: Int64[np.ndarray, " objects"]
    counts: Int[np.ndarray, " images"]

    @classmethod
    def join(cls, image_boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> "Objects":
        # A predicted class that the vocabulary lacks becomes the background, which no annotation has.
        known = np.maximum(np.concatenate(labels).astype(np.int64), BACKGROUND)
        return cls(np.concatenate(image_boxes), known, np.array([len(part) for part in labels]))

    @property
    def images(self) -> Int[np.ndarray, " objects"]:
        return np.arange(len(self.counts)).repeat(self.counts)


@dataclasses.dataclass(frozen=True)
class Triplets:
    """The relations of several images, one image after the other."""

    counts: Int[np.ndarray, " images"]
    images: Int[np.ndarray, " relations"]
    predicates: Int64[np.ndarray, " relations"]
    classes: Int64[np.ndarray, " relations"]
    """See `class_codes`."""
    ends: Int[np.ndarray, "relations 2"]
    """Rows of `boxes` for subject and object."""
    boxes: Float32[np.ndarray, "objects 4"]

    @classmethod
    def join(cls, objects: Objects, relations: Sequence[np.ndarray], vocabulary: Vocabulary) -> "Triplets":
        counts = np.array([len(part) for part in relations])
        rows = np.concatenate(relations).astype(np.int64)
        ends = rows[:, :2] + starts(objects.counts).repeat(counts)[:, None]
        predicates = np.maximum(rows[:, 2], BACKGROUND)
        labels = objects.labels.take(ends)
        classes = class_codes(labels[:, 0], labels[:, 1], predicates, vocabulary)
        return cls(counts, np.arange(len(counts)).repeat(counts), predicates, classes, ends, objects.boxes)

    def end_boxes(self, rows: Int[np.ndarray, " rows"]) -> Float32[np.ndarray, "rows 2 4"]:
        return self.boxes.take(self.ends.take(rows, axis=0), axis=0)


def class_codes(
    subjects: np.ndarray, objects: np.ndarray, predicates: np.ndarray, vocabulary: Vocabulary
) -> Int64[np.ndarray, " triplets"]:
    """One integer for each (subject class, object class, predicate)."""
    class_pairs = subjects.astype(np.int64) * (len(vocabulary.objects) + 1) + objects
    return class_pairs * (len(vocabulary.predicates) + 1) + predicates


def starts(counts: Int[np.ndarray, " groups"]) -> Int[np.ndarray, " groups"]:
    return counts.cumsum() - counts


def equal_pairs(
    left: Int[np.ndarray, " left"], right: Int[np.ndarray, " right"]
) -> tuple[Int[np.ndarray, " matches"], Int[np.ndarray, " matches"]]:
    """Every (i, j) with `left[i] == right[j]`, in ascending order."""
    order = right.argsort(kind="stable")
    ordered = right[order]
    first = ordered.searchsorted(left)
    # Most values have no partner, and are spared the second search.
    found = (np.append(ordered, -1)[first] == left).nonzero()[0]
    counts = ordered.searchsorted(left[found], side="right") - first[found]
    return found.repeat(counts), order[
        (first[found] - starts(counts)).repeat(counts) + np.arange(counts.sum())
    ]


class Matches:
    """Every candidate with every annotated relation of its image that has the same three labels."""

    def __init__(self, candidates: Triplets, truth: Triplets) -> None:
        self._candidates = candidates
        self._truth = truth
        span = max(candidates.classes.max(initial=0), truth.classes.max(initial=0)) + 1
        self._candidate_rows, self._truth_rows = equal_pairs(
            candidates.images * span + candidates.classes, truth.images * span + truth.classes
        )
        self._candidate_boxes = candidates.end_boxes(self._candidate_rows)
        self._truth_boxes = truth.end_boxes(self._truth_rows)

    def relation_overlaps(self) -> Float32[np.ndarray, " matches"]:
        """The smaller of the subjects' and the objects' IoU."""
        return np.minimum(*boxes.iou(self._candidate_boxes, self._truth_boxes).T)

    def phrase_overlaps(self) -> Float32[np.ndarray, " matches"]:
        """The IoU of the boxes that enclose subject and object."""
        both = (self._candidate_boxes, self._truth_boxes)
        return boxes.iou(*(boxes.union(ends[:, 0], ends[:, 1]) for ends in both))

    def recalls(self) -> tuple[Int[np.ndarray, " hits"], Int[np.ndarray, " hits"]]:
        """The rows of each candidate and annotated relation where the first recalls the second."""
        is_hit = self.relation_overlaps() >= MIN_IOU
        return self._candidate_rows[is_hit], self._truth_rows[is_hit]

    def first_ranks(self) -> Int[np.ndarray, " truth_relations"]:
        """For each annotated relation, the rank from 0 of the best candidate that recalls it, or `NEVER`."""
        rows, truth_rows = self.recalls()
        ranks = rows - starts(self._candidates.counts)[self._candidates.images[rows]]
        first = np.full(len(self._truth.images), NEVER, np.intp)
        np.minimum.at(first, truth_rows, ranks)
        return first

    def true_positives(self, overlaps: Float32[np.ndarray, " matches"]) -> Bool[np.ndarray, " candidates"]:
        """Open Images' rule: a candidate claims the relation it overlaps most, unless a better one has."""
        order = np.lexsort((-overlaps, self._candidate_rows))
        choices = order[np.unique(self._candidate_rows[order], return_index=True)[1]]
        # Unlike recall, the reference's AP refuses an overlap of exactly one half.
        choices = choices[overlaps[choices] > MIN_IOU]
        claims = choices[np.unique(self._truth_rows[choices], return_index=True)[1]]
        is_hit = np.zeros(len(self._candidates.images), bool)
        is_hit[self._candidate_rows[claims]] = True
        return is_hit


def counterparts(truth: SceneGraph, prediction: PairScores | SceneGraph) -> Int[np.ndarray, " predicted"]:
    """The annotated box that each predicted one stands for, or the number of annotated boxes for none."""
    if _has_given_boxes(truth, prediction):
        return np.arange(len(truth.labels))
    # Other programs reorder the given boxes, or round them in rescaling.
    overlaps = boxes.iou(prediction.boxes[:, None], truth.boxes[None])
    # Among equal boxes, prefer the one with the same label, and then the one in the same position.
    preference = 2e-6 * (prediction.labels[:, None] == truth.labels) + 1e-6 * np.eye(*overlaps.shape)
    affinity = np.where(overlaps >= MIN_IOU, overlaps + preference, -1)
    return np.pad(affinity, ((0, 0), (0, 1))).argmax(axis=1)


def annotated_pairs(
    truth: SceneGraph, prediction: PairScores | SceneGraph
) -> Bool[np.ndarray, "predicted predicted"]:
    """Which pairs of predicted boxes stand for a pair that has a relation."""
    count = len(truth.labels)
    # The last row and column are for a predicted box that stands for no annotated one.
    is_annotated = np.zeros((count + 1, count + 1), bool)
    is_annotated[truth.relations[:, 0], truth.relations[:, 1]] = True
    if _has_given_boxes(truth, prediction):
        return is_annotated[:count, :count]
    nearest = counterparts(truth, prediction)
    return is_annotated[np.ix_(nearest, nearest)]


def _has_given_boxes(truth: SceneGraph, prediction: PairScores | SceneGraph) -> bool:
    return prediction.boxes is truth.boxes or np.array_equal(prediction.boxes, truth.boxes)
