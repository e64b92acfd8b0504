"""What a split's annotations tell about predicates. The statistics of two splits add up."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float64, Int

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import BACKGROUND, SceneGraph, Vocabulary
from dbiased_jax.core.long_tail import count_predicates

_SMOOTHING = 1e-3
ROWS_PER_MERGE = 2**18


@dataclasses.dataclass(frozen=True, eq=False)
class Statistics:
    predicate_counts: Float64[np.ndarray, " predicates+1"]
    """Samples in an epoch. Training fills in the background, which depends on how it samples."""
    triplets: Int[np.ndarray, "triplets 3"]
    """Distinct (subject class, object class, predicate) rows, sorted. Background rows are among them."""
    annotated: Int[np.ndarray, " triplets"]
    """How many relations each row has; 0 for background."""
    overlapping: Int[np.ndarray, " triplets"]
    """How many of them join overlapping boxes. For background, how many pairs of boxes overlap."""

    @classmethod
    def count(cls, graphs: Sequence[SceneGraph], vocabulary: Vocabulary) -> "Statistics":
        counts = count_predicates(graphs, len(vocabulary.predicates))
        rows, waiting = [np.zeros((0, 5), np.int32)], 0
        for graph in graphs:
            if len(graph.relations):
                rows.append(_rows(graph))
                waiting += len(rows[-1])
            # The merged rows are sorted again each time, so at least as many new ones must have come.
            if waiting >= max(ROWS_PER_MERGE, len(rows[0])):
                rows, waiting = [cls._merged(counts, np.concatenate(rows))._as_rows()], 0
        return cls._merged(counts, np.concatenate(rows))

    @classmethod
    def without_triplets(cls, predicate_counts: Float64[np.ndarray, " predicates+1"]) -> "Statistics":
        """For a vocabulary that was never counted."""
        return cls._merged(predicate_counts, np.zeros((0, 5), np.int32))

    def __add__(self, other: "Statistics") -> "Statistics":
        rows = np.concatenate([self._as_rows(), other._as_rows()])
        return self._merged(self.predicate_counts + other.predicate_counts, rows)

    def _as_rows(self) -> Int[np.ndarray, "triplets 5"]:
        return np.column_stack([self.triplets, self.annotated, self.overlapping])

    @classmethod
    def _merged(cls, predicate_counts: np.ndarray, rows: Int[np.ndarray, "rows 5"]) -> "Statistics":
        extent = rows[:, :3].max(axis=0, initial=0) + 1
        codes = np.ravel_multi_index(tuple(rows[:, :3].T), extent)
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        sums = (np.bincount(inverse, rows[:, column]).astype(np.int64) for column in (3, 4))
        return cls(predicate_counts, rows[first, :3].astype(np.int32), *sums)

    @property
    def seen_triplets(self) -> Int[np.ndarray, "seen 3"]:
        return self.triplets[self.annotated > 0]

    def log_frequencies(
        self, object_classes: int, overlapping_only: bool = True
    ) -> tuple[Int[np.ndarray, " rows"], np.ndarray]:
        """Keys (subject class * object_classes + object class), and ln P(predicate | classes) for each.

        Only class pairs with a relation get a key. The extra last row, all background, serves the rest.
        """
        is_background = self.triplets[:, 2] == BACKGROUND
        counts = (
            self.overlapping
            if overlapping_only
            else np.where(is_background, self.overlapping, self.annotated)
        )
        pair_keys = self.triplets[:, 0].astype(np.int64) * object_classes + self.triplets[:, 1]
        keys = np.unique(pair_keys[~is_background & (counts > 0)])
        listed = np.isin(pair_keys, keys)
        table = np.zeros((len(keys) + 1, len(self.predicate_counts)), np.float32)
        table[np.searchsorted(keys, pair_keys[listed]), self.triplets[listed, 2]] = counts[listed]
        table[:, BACKGROUND] += 1
        table /= table.sum(axis=1, keepdims=True)
        return keys, np.log(table + _SMOOTHING)


def first_misfit(arrays: Mapping[str, np.ndarray], vocabulary: Vocabulary) -> str | None:
    """The name of a stored array that is missing, is no field of `Statistics`, or cannot be right."""
    classes, predicates = len(vocabulary.objects) + 1, len(vocabulary.predicates) + 1
    rows = np.size(arrays.get("triplets", ())) // 3
    expected = {
        "predicate_counts": ((predicates,), "fiu", np.inf),
        "triplets": ((rows, 3), "iu", (classes, classes, predicates)),
        "annotated": ((rows,), "iu", np.inf),
        "overlapping": ((rows,), "iu", np.inf),
    }
    for name, (shape, kinds, bound) in expected.items():
        values = arrays.get(name, np.array(None))
        if not (
            values.shape == shape and values.dtype.kind in kinds and ((values >= 0) & (values < bound)).all()
        ):
            return name
    return min(arrays.keys() - expected.keys(), default=None)


def _rows(graph: SceneGraph) -> Int[np.ndarray, "rows 5"]:
    """(subject class, object class, predicate, annotated, overlapping), counted as the reference does."""
    subjects, objects, predicates = graph.relations.T
    shared = boxes.sizes(boxes.intersection(graph.boxes[:, None], graph.boxes[None])).min(axis=2)
    overlapping = shared[subjects, objects] > 0
    labels = graph.labels
    rows = np.stack([labels[subjects], labels[objects], predicates, np.ones_like(predicates), overlapping], 1)
    if not overlapping.any():
        return rows
    # For background, boxes that share only their edge do not overlap. With no overlap, every pair counts.
    distinct = ~np.eye(len(labels), dtype=bool)
    candidates = (shared > 1) & distinct
    ends = labels[np.argwhere(candidates if candidates.any() else distinct)]
    background = np.zeros((len(ends), 5), rows.dtype)
    background[:, :2], background[:, 4] = ends, 1
    return np.concatenate([rows, background])
