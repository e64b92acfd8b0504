"""What became of each annotated relation: enough for confusions, and for recall on resampled images."""

import collections
import dataclasses

import numpy as np
from jaxtyping import Float64, Int, Real

from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.metrics.matching import annotated_pairs, counterparts
from dbiased_jax.metrics.ranking import PairScores, ranker_for
from dbiased_jax.metrics.recall import CUTOFFS, MEAN_OF, RecallTerms, recalls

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
    def image_count(self) -> int:
        return len(self.relation_counts)

    @property
    def images(self) -> PerRelation:
        """Each relation's image, numbered from 0."""
        return np.arange(self.image_count).repeat(self.relation_counts)

    def terms(self) -> dict[str, RecallTerms]:
        """Those of `R` and of `mR`."""
        pooled = self.one_to_one_ranks if self.top_two_ranks is None else self.top_two_ranks
        ranks, images = self.ranks if pooled is None else pooled, self.images
        return {
            "R": RecallTerms.of(ranks, images, pooled=pooled is not None),
            "mR": RecallTerms.of(self.ranks, images, self.predicates - 1, self.predicate_count),
        }

    def figures(
        self, draws: Real[np.ndarray, "*resamples images"] | None = None
    ) -> dict[str, Float64[np.ndarray, " *resamples"] | np.float64]:
        """`R@K`, `mR@K` and `Mean` as the scorer gives them, by any protocol, in percent.

        `draws` says how often each image counts; by default once. Give two runs the same to pair them.
        """
        figures = {}
        for name, terms in self.terms().items():
            sums = terms.sums() if draws is None else terms.resampled_sums(np.asarray(draws))
            for k, by_group in zip(CUTOFFS, recalls(sums), strict=True):
                figures[f"{name}@{k}"] = 100 * by_group.mean(axis=-1)
        return figures | {"Mean": np.mean([figures[name] for name in MEAN_OF], axis=0)}

    def confusions(self) -> Int[np.ndarray, "ids ids"]:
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
