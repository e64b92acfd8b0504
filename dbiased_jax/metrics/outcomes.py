"""What became of each annotated relation: enough for confusions, and for recall on resampled images."""

import collections
import dataclasses

import numpy as np
from jaxtyping import Float64, Int, Real

from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.metrics.matching import annotated_pairs, counterparts
from dbiased_jax.metrics.metric_values import MEAN_OF
from dbiased_jax.metrics.ranking import PairScores, ranker_for
from dbiased_jax.metrics.recall import CUTOFFS

MISSED = max(CUTOFFS)
"""The rank of a relation that none of the best 100 candidates recalls."""

PerRelation = Int[np.ndarray, " relations"]


@dataclasses.dataclass(frozen=True, eq=False)
class Outcomes:
    """Relations are in the order of the split, so those of two runs on one data set line up."""

    predicate_count: int
    """The size of the vocabulary, which mR divides by."""
    relation_counts: Int[np.ndarray, " images"]
    """Of each image that has any."""
    predicates: PerRelation
    """The true ids, from 1."""
    ranks: PerRelation
    """From 0, under the graph constraint, and at most `MISSED`. A rank under K counts at K."""
    predicted: PerRelation
    """The model's best predicate on the relation's pair, whatever its rank; 0 if it has no such pair."""
    top_two_ranks: PerRelation | None = None
    """Only by the Open Images protocol: the ranks with two predicates a pair, from which its R comes."""
    one_to_one_ranks: PerRelation | None = None
    """Only by the VRD protocol: the ranks when a candidate recalls one relation at most, for its R."""

    @property
    def pooled_ranks(self) -> PerRelation | None:
        """The ranks behind R, if the protocol pools it over the images."""
        return self.one_to_one_ranks if self.top_two_ranks is None else self.top_two_ranks

    @property
    def image_count(self) -> int:
        return len(self.relation_counts)

    @property
    def images(self) -> PerRelation:
        """Each relation's image, numbered from 0."""
        return np.arange(self.image_count).repeat(self.relation_counts)

    def figures(
        self, draws: Real[np.ndarray, "*resamples images"] | None = None
    ) -> dict[str, Float64[np.ndarray, " *resamples"]]:
        """`R@K`, `mR@K` and `Mean` as the scorer gives them, by any protocol, in percent.

        `draws` says how often each image counts; by default once. Give two runs the same to pair them.
        """
        weights = np.ones(self.image_count) if draws is None else np.asarray(draws, np.float64)
        images, sizes = self.images, self.relation_counts
        shape = self.image_count, self.predicate_count
        cells = np.ravel_multi_index((images, self.predicates - 1), shape)

        def by_cell(values: np.ndarray | None) -> Float64[np.ndarray, "images predicates"]:
            return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)

        annotated = by_cell(None)
        occurrences = weights @ (annotated > 0)
        occurrences[occurrences == 0] = 1
        figures = {}
        for k in CUTOFFS:
            hits = by_cell(self.ranks < k)
            if self.pooled_ranks is None:
                recall = weights @ (hits.sum(axis=1) / sizes) / weights.sum(axis=-1)
            else:
                recall = weights @ np.bincount(images, self.pooled_ranks < k) / (weights @ sizes)
            figures[f"R@{k}"] = 100 * recall
            figures[f"mR@{k}"] = 100 * (weights @ (hits / np.maximum(annotated, 1)) / occurrences).mean(
                axis=-1
            )
        return figures | {"Mean": np.mean([figures[name] for name in MEAN_OF], axis=0)}

    def confusions(self) -> Int[np.ndarray, "predicates+1 predicates+1"]:
        """Counts by true id (row) and predicted id (column)."""
        counts = np.zeros((self.predicate_count + 1,) * 2, np.int64)
        np.add.at(counts, (self.predicates, self.predicted), 1)
        return counts


class OutcomeLog:
    """The arrays of `Outcomes`, by field name, growing as images come."""

    def __init__(self) -> None:
        self._columns: dict[str, bytearray] = collections.defaultdict(bytearray)

    def add(self, **columns: np.ndarray) -> None:
        for name, values in columns.items():
            self._columns[name] += values.astype(np.int32).tobytes()

    def columns(self) -> dict[str, np.ndarray]:
        return {name: np.frombuffer(values, np.int32).copy() for name, values in self._columns.items()}


def predicates_on_pairs(truth: SceneGraph, prediction: PairScores | SceneGraph) -> PerRelation:
    """Where several predicted pairs stand for an annotated one, the best of them speaks for it."""
    relations = ranker_for(prediction, None).rank_pairs(annotated_pairs(truth, prediction)).relations
    pairs = counterparts(truth, prediction)[relations[:, :2]].tolist()
    best: dict[tuple[int, ...], int] = {}
    for pair, predicate in zip(pairs, relations[:, 2].tolist(), strict=True):
        best.setdefault(tuple(pair), max(predicate, 0))
    return np.array([best.get(tuple(pair), 0) for pair in truth.relations[:, :2].tolist()], np.int32)
