"""Recall from the ranks of annotated relations. The scorer, stored outcomes and intervals all use this."""

import math
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float64, Int, Int64, Real

CUTOFFS = (20, 50, 100)
MEAN_OF = ("R@50", "R@100", "mR@50", "mR@100")

# Shares are counted in whole multiples of 1 / _PARTS, so that no order or grouping of the images changes a
# bit of the result. A share of up to 28 relations is exact, any other is within 1e-11, and 1e8 images fit.
_PARTS = math.lcm(*range(1, 29))


class RecallTerms(NamedTuple):
    """One term for each image and group of relations. A group's recall is its hits over its weights.

    R has a single group, and mR has one for each predicate.
    """

    images: Int[np.ndarray, " terms"]
    groups: Int[np.ndarray, " terms"]
    group_count: int
    counts: Int64[np.ndarray, "rows terms"]
    """A row of hits for each cutoff, and last a row of weights."""

    @classmethod
    def of(
        cls,
        ranks: Int[np.ndarray, " relations"],
        images: Int[np.ndarray, " relations"],
        groups: Int[np.ndarray, " relations"] | int = 0,
        group_count: int = 1,
        pooled: bool = False,
    ) -> Self:
        """Every image weighs the same, or with `pooled` every relation."""
        cells, term_of_relation, sizes = np.unique(
            images * group_count + groups, return_inverse=True, return_counts=True
        )
        counts = np.array([*(np.bincount(term_of_relation, ranks < k) for k in CUTOFFS), sizes])
        if not pooled:
            counts = np.rint(counts * _PARTS / sizes)
        return cls(cells // group_count, cells % group_count, group_count, counts.astype(np.int64))

    def sums(self) -> Int64[np.ndarray, "rows groups"]:
        """Exact, so those of several sets of images can be added."""
        sums = np.zeros((len(self.counts), self.group_count), np.int64)
        for row, counts in zip(sums, self.counts, strict=True):
            np.add.at(row, self.groups, counts)
        return sums

    def resampled_sums(
        self, draws: Real[np.ndarray, "*resamples images"]
    ) -> Float64[np.ndarray, "rows *resamples groups"]:
        """Each image counts as often as it is drawn."""
        by_image = np.zeros((draws.shape[-1], self.group_count))
        sums = []
        for counts in self.counts:
            by_image[self.images, self.groups] = counts
            sums.append(draws @ by_image)
        return np.array(sums)


def recalls(sums: Real[np.ndarray, "rows *groups"]) -> Float64[np.ndarray, "cutoffs *groups"]:
    """Zero for a group that no image has."""
    return sums[:-1] / np.where(sums[-1], sums[-1], 1)
