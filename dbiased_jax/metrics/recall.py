"""Running sums for recall, averaged over images, over predicates or over relations."""

import math

import numpy as np
from jaxtyping import Bool, Float64, Int

from dbiased_jax.metrics.matching import Triplets

CUTOFFS = (20, 50, 100)

# Recalls are summed as whole multiples of 1 / _PARTS, so that no order or grouping of the images changes a
# bit of the result. A share of up to 28 relations is exact, any other is within 1e-11, and 1e8 images fit.
_PARTS = math.lcm(*range(1, 29))


class MeanOverImages:
    """For each group of relations, its recall within an image, averaged over the images that have it."""

    def __init__(self, groups: int) -> None:
        self._sums = np.zeros((len(CUTOFFS), groups), np.int64)
        self.images = np.zeros(groups, np.int64)

    def add(
        self,
        is_hit: Bool[np.ndarray, "cutoffs relations"],
        images: Int[np.ndarray, " relations"],
        groups: Int[np.ndarray, " relations"] | int = 0,
    ) -> None:
        count = len(self.images)
        cells, cell_of_relation, sizes = np.unique(
            images * count + groups, return_inverse=True, return_counts=True
        )
        self.images += np.bincount(cells % count, minlength=count)
        for sums, hits in zip(self._sums, is_hit, strict=True):
            parts = np.rint(np.bincount(cell_of_relation, hits) * _PARTS / sizes)
            np.add.at(sums, cells % count, parts.astype(np.int64))

    def totals(self) -> list[np.ndarray]:
        return [self._sums, self.images]

    def means(self) -> Float64[np.ndarray, "cutoffs groups"]:
        """Zero for a group that no image has."""
        return self._sums / (_PARTS * np.maximum(self.images, 1))


class Recall:
    """The recalls of one way of ranking."""

    def __init__(self, predicates: int) -> None:
        self.overall = MeanOverImages(1)
        self.zero_shot = MeanOverImages(1)
        self.by_predicate = MeanOverImages(predicates)
        self._hits = np.zeros(len(CUTOFFS), np.int64)
        self._relations = np.zeros(1, np.int64)

    def add(
        self,
        truth: Triplets,
        first_ranks: Int[np.ndarray, " relations"],
        is_zero_shot: Bool[np.ndarray, " relations"],
    ) -> None:
        is_hit = first_ranks < np.array(CUTOFFS)[:, None]
        self.overall.add(is_hit, truth.images)
        self.zero_shot.add(is_hit[:, is_zero_shot], truth.images[is_zero_shot])
        self.by_predicate.add(is_hit, truth.images, truth.predicates - 1)
        self._hits += is_hit.sum(axis=1)
        self._relations += len(first_ranks)

    def totals(self) -> list[np.ndarray]:
        """The running sums themselves. Adding those of another `Recall` to them merges the two."""
        means = self.overall, self.zero_shot, self.by_predicate
        return [self._hits, self._relations, *(total for mean in means for total in mean.totals())]

    def pooled(self) -> Float64[np.ndarray, " cutoffs"]:
        """Recalled relations over all relations, whatever their images."""
        return self._hits / self._relations
