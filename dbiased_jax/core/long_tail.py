"""How often each predicate occurs, and which ones form the tail. Entry 0 is always the background."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Float64, Real

from dbiased_jax.core.graphs import BACKGROUND, SceneGraph

# The paper's threshold of 500 samples is about this share of Visual Genome's training pairs.
TAIL_SHARE = 1 / 500


def count_predicates(graphs: Iterable[SceneGraph], predicates: int) -> Float64[np.ndarray, " ids"]:
    """Expected samples of each predicate id in an epoch; the background entry is 0.

    The paper's training draws one label per annotated pair, so the rows of a pair share one sample.
    A relation of a box with itself is never a training pair.
    """
    counts = np.zeros(predicates + 1)
    for graph in graphs:
        labels_by_pair: dict[tuple[int, int], list[int]] = {}
        for subject, object_, predicate in graph.relations.tolist():
            if subject != object_:
                labels_by_pair.setdefault((subject, object_), []).append(predicate)
        for labels in labels_by_pair.values():
            for predicate in labels:
                counts[predicate] += 1 / len(labels)
    return counts


def default_tail_threshold(counts: Real[np.ndarray, " ids"]) -> float:
    return float(counts[1:].sum() * TAIL_SHARE)


def tail_mask(counts: Real[np.ndarray, " ids"], threshold: float | None = None) -> Bool[np.ndarray, " ids"]:
    """True for the predicates with fewer than `threshold` samples; never for background."""
    is_tail = counts < (default_tail_threshold(counts) if threshold is None else threshold)
    is_tail[BACKGROUND] = False
    return is_tail
