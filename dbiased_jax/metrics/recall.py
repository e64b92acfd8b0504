"""Running sums for recall, averaged over images, over predicates or over relations."""

import numpy as np
from jaxtyping import Bool, Float64, Int

from dbiased_jax.metrics.matching import Triplets

CUTOFFS = (20, 50, 100)


class MeanOverImages:
    """For each group of relations, its recall within an image, averaged over the images that have it."""

    def __init__(self, groups: int) -> None:
        self._sums = np.zeros((len(CUTOFFS), groups))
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
            sums += np.bincount(cells % count, np.bincount(cell_of_relation, hits) / sizes, count)

    def means(self) -> Float64[np.ndarray, "cutoffs groups"]:
        """Zero for a group that no image has."""
        return self._sums / np.maximum(self.images, 1)


class Recall:
    """The recalls of one way of ranking."""

    def __init__(self, predicates: int) -> None:
        self.overall = MeanOverImages(1)
        self.zero_shot = MeanOverImages(1)
        self.by_predicate = MeanOverImages(predicates)
        self._hits = np.zeros(len(CUTOFFS), np.int64)
        self._relations = 0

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

    def pooled(self) -> Float64[np.ndarray, " cutoffs"]:
        """Recalled relations over all relations, whatever their images."""
        return self._hits / self._relations
