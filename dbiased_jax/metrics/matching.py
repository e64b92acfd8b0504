"""Finds which candidates agree with which annotations.

An image has too few of either to repay a NumPy call, so many images are joined and matched at once.
Where that gives many matches, they are worked through in blocks.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float32, Int, Int64

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import BACKGROUND, SceneGraph, Vocabulary
from dbiased_jax.metrics.ranking import PairScores

MIN_IOU = 0.5
NEVER = np.iinfo(np.int32).max
"""The rank of a relation that no candidate recalls."""
MATCHES_PER_BLOCK = 2**16


class JoinedBoxes(NamedTuple):
    """The boxes of several images, one image after the other."""

    boxes: Float32[np.ndarray, "objects 4"]
    labels: Int64[np.ndarray, " objects"]
    counts: Int[np.ndarray, " images"]

    @classmethod
    def of(cls, graphs: Sequence[SceneGraph | PairScores]) -> Self:
        # A predicted class that the vocabulary lacks becomes the background, which no annotation has.
        labels = np.maximum(np.concatenate([graph.labels for graph in graphs]).astype(np.int64), BACKGROUND)
        counts = np.array([len(graph.labels) for graph in graphs])
        return cls(np.concatenate([graph.boxes for graph in graphs]), labels, counts)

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
    def join(cls, objects: JoinedBoxes, relations: Sequence[np.ndarray], vocabulary: Vocabulary) -> Self:
        counts = np.array([len(part) for part in relations])
        rows = np.concatenate(relations).astype(np.int64)
        ends = rows[:, :2] + starts(objects.counts).repeat(counts)[:, None]
        predicates = np.maximum(rows[:, 2], BACKGROUND)
        labels = objects.labels.take(ends)
        classes = class_codes(labels[:, 0], labels[:, 1], predicates, vocabulary)
        return cls(counts, np.arange(len(counts)).repeat(counts), predicates, classes, ends, objects.boxes)

    def ranks(self, rows: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
        """Places within the image, from 0."""
        return rows - starts(self.counts)[self.images[rows]]

    def end_boxes(self, rows: Int[np.ndarray, " rows"]) -> Float32[np.ndarray, "rows 2 4"]:
        return self.boxes.take(self.ends.take(rows, axis=0), axis=0)

    @functools.cached_property
    def phrase_sides(self) -> Float32[np.ndarray, "4 relations"]:
        """The boxes that enclose subject and object. NumPy is far quicker on four long rows."""
        return boxes.union(*(self.boxes.T.take(end, axis=1).T for end in self.ends.T)).T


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
) -> Iterator[tuple[Int[np.ndarray, " matches"], Int[np.ndarray, " matches"]]]:
    """Every (i, j) with `left[i] == right[j]`, in ascending order and in blocks.

    All pairs of one i are in one block. Only a block with a single i may pass `MATCHES_PER_BLOCK`.
    """
    order = right.argsort(kind="stable")
    ordered = right[order]
    first = ordered.searchsorted(left)
    # Most values have no partner, and are spared the second search.
    found = (np.append(ordered, -1)[first] == left).nonzero()[0]
    first = first[found]
    counts = ordered.searchsorted(left[found], side="right") - first
    ends = counts.cumsum()
    shifts = first - (ends - counts)
    start = done = 0
    while start < len(found):
        stop = max(int(ends.searchsorted(done + MATCHES_PER_BLOCK, side="right")), start + 1)
        places = shifts[start:stop].repeat(counts[start:stop]) + np.arange(done, ends[stop - 1])
        yield found[start:stop].repeat(counts[start:stop]), order[places]
        start, done = stop, ends[stop - 1]


class _Block:
    """Some candidates, each with every annotated relation of its image that has the same three labels."""

    def __init__(
        self,
        candidates: Triplets,
        truth: Triplets,
        rows: Int[np.ndarray, " matches"],
        truth_rows: Int[np.ndarray, " matches"],
    ) -> None:
        self._truth, self._rows, self._truth_rows = truth, rows, truth_rows
        # One candidate with more matches than there are boxes is better compared with each box once.
        self._is_crowded = len(rows) > len(truth.boxes) and rows[0] == rows[-1]
        self._candidate_boxes = candidates.end_boxes(rows[:1] if self._is_crowded else rows)
        if self._is_crowded:
            by_box = boxes.iou(self._candidate_boxes[0, :, None], truth.boxes)
            overlaps = [by_box[side].take(truth.ends[:, side][truth_rows]) for side in range(2)]
        else:
            self._truth_boxes = truth.end_boxes(truth_rows)
            overlaps = boxes.iou(self._candidate_boxes, self._truth_boxes).T
        self.relation_overlaps: Float32[np.ndarray, " matches"] = np.minimum(*overlaps)

    def phrase_overlaps(self) -> Float32[np.ndarray, " matches"]:
        """The IoU of the boxes that enclose subject and object."""
        if self._is_crowded:
            annotated = self._truth.phrase_sides.take(self._truth_rows, axis=1).T
        else:
            annotated = boxes.union(self._truth_boxes[:, 0], self._truth_boxes[:, 1])
        return boxes.iou(boxes.union(self._candidate_boxes[:, 0], self._candidate_boxes[:, 1]), annotated)

    def recalls(self) -> tuple[Int[np.ndarray, " hits"], Int[np.ndarray, " hits"]]:
        is_hit = self.relation_overlaps >= MIN_IOU
        return self._rows[is_hit], self._truth_rows[is_hit]

    def preferences(self, phrases: bool) -> tuple[Int[np.ndarray, " hits"], Int[np.ndarray, " hits"]]:
        """(candidate, relation) wherever they overlap enough, by candidate and then by falling overlap."""
        overlaps = self.phrase_overlaps() if phrases else self.relation_overlaps
        enough = (overlaps >= MIN_IOU).nonzero()[0]
        order = enough[np.lexsort((-overlaps[enough], self._rows[enough]))]
        return self._rows[order], self._truth_rows[order]

    def choices(
        self, overlaps: Float32[np.ndarray, " matches"]
    ) -> tuple[Int[np.ndarray, " choices"], Int[np.ndarray, " choices"]]:
        """The candidates that overlap a relation enough, and the first that each overlaps most."""
        # Unlike recall, the reference's AP refuses an overlap of exactly one half.
        enough = (overlaps > MIN_IOU).nonzero()[0]
        if self._is_crowded and len(enough):
            enough = enough[overlaps[enough].argmax(axis=0, keepdims=True)]
        order = enough[np.lexsort((-overlaps[enough], self._rows[enough]))]
        rows, best = np.unique(self._rows[order], return_index=True)
        return rows, self._truth_rows[order[best]]


def _blocks(candidates: Triplets, truth: Triplets) -> Iterator[_Block]:
    span = max(candidates.classes.max(initial=0), truth.classes.max(initial=0)) + 1
    for rows in equal_pairs(
        candidates.images * span + candidates.classes, truth.images * span + truth.classes
    ):
        yield _Block(candidates, truth, *rows)


def recalled(candidates: Triplets, truth: Triplets) -> list[list[int]]:
    """For each candidate, the rows of the annotated relations that it recalls."""
    hits: list[list[int]] = [[] for _ in candidates.images]
    for block in _blocks(candidates, truth):
        for row, truth_row in np.column_stack(block.recalls()).tolist():
            hits[row].append(truth_row)
    return hits


def first_ranks(candidates: Triplets, truth: Triplets) -> Int[np.ndarray, " relations"]:
    """For each annotated relation, the rank of the best candidate that recalls it, or `NEVER`."""
    ranks = np.full(len(truth.images), NEVER, np.intp)
    for block in _blocks(candidates, truth):
        rows, truth_rows = block.recalls()
        np.minimum.at(ranks, truth_rows, candidates.ranks(rows))
    return ranks


def one_to_one_ranks(
    candidates: Triplets, truth: Triplets, phrases: bool = False
) -> Int[np.ndarray, " relations"]:
    """VRD's rule: each candidate in turn takes the free relation that it overlaps most; ties in order."""
    takers: dict[int, int] = {}
    for block in _blocks(candidates, truth):
        take_in_turn(*block.preferences(phrases), takers)
    ranks = np.full(len(truth.images), NEVER, np.intp)
    ranks[list(takers)] = candidates.ranks(np.array(list(takers.values()), np.intp))
    return ranks


def take_in_turn(
    rows: Int[np.ndarray, " matches"], targets: Int[np.ndarray, " matches"], takers: dict[int, int]
) -> None:
    """Each row takes the first of its targets that `takers`, the rows by target, does not have yet."""
    served = -1
    for row, target in zip(rows.tolist(), targets.tolist(), strict=True):
        if row != served and target not in takers:
            takers[target] = served = row


def true_positives(candidates: Triplets, truth: Triplets) -> Bool[np.ndarray, "2 candidates"]:
    """Open Images' rule: a candidate claims its choice of relation, unless a better one has.

    The first row is by the overlap of subject and object, and the second by that of phrases.
    """
    chosen = np.full((2, len(candidates.images)), -1)
    for block in _blocks(candidates, truth):
        for choices, overlaps in zip(chosen, (block.relation_overlaps, block.phrase_overlaps()), strict=True):
            rows, truth_rows = block.choices(overlaps)
            choices[rows] = truth_rows
    is_first = np.zeros(chosen.shape, bool)
    for flags, choices in zip(is_first, chosen, strict=True):
        flags[np.unique(choices, return_index=True)[1]] = True
    return is_first & (chosen >= 0)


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
    """In their order, which for equal boxes of a listed graph shows only in the labels."""
    if isinstance(prediction, SceneGraph) and not np.array_equal(prediction.labels, truth.labels):
        is_reordered = np.array_equal(np.sort(prediction.labels), np.sort(truth.labels))
        return not is_reordered and np.array_equal(prediction.boxes, truth.boxes)
    return prediction.boxes is truth.boxes or np.array_equal(prediction.boxes, truth.boxes)
