"""Chooses, among all scored pairs, the graph that a user gets."""

import dataclasses
import numbers

import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.metrics.ranking import PairScores, top_relations
from dbiased_jax.predict.reader import Reader


@dataclasses.dataclass(frozen=True)
class Selection:
    top_k: int
    threshold: float
    """The least product of a relation's three scores."""
    both_directions: bool
    """Whether (a, b) and (b, a) may both appear. For a reader, the second mostly repeats the first."""
    share_of_best: float = 0.0
    """The least score, as a share of the image's best. Models differ too much in scale for one threshold."""
    for_reading: bool = False
    """Whether to decode for a reader, and not as `evaluate` does."""

    def __post_init__(self) -> None:
        if not isinstance(self.top_k, numbers.Integral) or self.top_k < 0 or not 0 <= self.threshold <= 1:
            raise InputError("top-k must be a whole number from 0, and the threshold from 0 to 1.")

    @staticmethod
    def choose(is_shown: bool, full: bool, top_k: int | None, threshold: float | None) -> "Selection":
        """`is_shown` says that there is a photo or a drawing. The rest are the user's options."""
        default = READABLE if is_shown and not full else SCORABLE
        chosen = dataclasses.replace(
            default,
            top_k=default.top_k if top_k is None else top_k,
            threshold=default.threshold if threshold is None else threshold,
            share_of_best=default.share_of_best if threshold is None else 0.0,
        )
        return dataclasses.replace(chosen, for_reading=chosen.cuts and not full)

    @property
    def cuts(self) -> bool:
        """Whether a graph may lack a relation that a recall would count."""
        return self.top_k < SCORABLE.top_k or self.threshold > 0 or not self.both_directions

    def graph(self, source: SceneGraph, scores: PairScores, reader: Reader | None = None) -> SceneGraph:
        """A `reader` chooses the relations of a graph for reading. Otherwise the likeliest are taken."""
        if reader and self.for_reading:
            given = None if self.share_of_best else self.threshold
            relations, probabilities = reader.choose(scores, self.top_k, given)
        else:
            relations, probabilities = self._likeliest(scores)
        return dataclasses.replace(
            source,
            boxes=scores.boxes,
            labels=scores.labels,
            object_scores=scores.object_scores,
            relations=relations,
            relation_scores=probabilities,
            cut=self.cuts,
        )

    def _likeliest(self, scores: PairScores) -> tuple[np.ndarray, np.ndarray]:
        relations, probabilities = top_relations(scores, 2 * self.top_k, self.threshold)
        products = probabilities * scores.object_scores[relations[:, :2]].prod(axis=1)
        relations = relations[: np.count_nonzero(products >= self.share_of_best * products.max(initial=0))]
        rows = np.arange(len(relations))
        if not self.both_directions:
            rows = np.sort(np.unique(np.sort(relations[:, :2], axis=1), axis=0, return_index=True)[1])
        return relations[rows[: self.top_k]], probabilities[rows[: self.top_k]]


READABLE = Selection(top_k=10, threshold=0.02, both_directions=False, share_of_best=0.2, for_reading=True)
SCORABLE = Selection(top_k=100, threshold=0.0, both_directions=True)
"""All that the graph-constrained metrics look at."""


def drop_weak_objects(graph: SceneGraph, min_score: float) -> tuple[SceneGraph, np.ndarray]:
    """Keeps the confident objects and those in a relation, and gives their old positions."""
    assert graph.object_scores is not None
    kept = np.union1d(np.flatnonzero(graph.object_scores >= min_score), graph.relations[:, :2])
    relations = np.column_stack([np.searchsorted(kept, graph.relations[:, :2]), graph.relations[:, 2]])
    narrowed = dataclasses.replace(
        graph,
        boxes=graph.boxes[kept],
        labels=graph.labels[kept],
        object_scores=graph.object_scores[kept],
        relations=relations.astype(np.int32),
    )
    return narrowed, kept
