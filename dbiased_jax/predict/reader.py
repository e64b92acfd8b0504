"""Chooses the few relations that a person would want to read. It goes by the predicates' English words."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.formats import names
from dbiased_jax.metrics.ranking import PairScores, best_first

SUBJECT, OBJECT, NEITHER = 0, 1, -1
_REPEAT_WORTH = 0.6
"""What is left of a triplet's worth, for each triplet of the same three names that is already chosen."""
_BAR, _LAST_RISE = 0.015, 10
"""The first relation must be worth this much, the second twice as much, and so on."""
_SURE_OBJECT = 0.5
_CANDIDATES_PER_RELATION = 20


class Kind(NamedTuple):
    worth: float
    """To a reader, for the same probability."""
    least_probability: float
    """Annotators list most of what is held or worn, and little of what rests on something."""
    anchored: int = NEITHER
    """The end whose place it fixes. A thing has one wearer, holder or support."""
    on_ground: bool = False
    """Whether its object is mostly a surface, such as a road or a desk. Detectors are shy of those."""


_POSED, _OTHER = Kind(1.5, 0.25, SUBJECT), Kind(0.7, 0.1)
_KINDS = {
    "hold, carry, use, eat, read, cut, catch, throw, hit, kick, swing, talk on": Kind(1, 0.4, OBJECT),
    "wear": Kind(0.7, 0.45, OBJECT),
    "has": Kind(0.6, 0.12, OBJECT),
    "on, on top of": Kind(0.8, 0.12, SUBJECT, on_ground=True),
    "in, inside, of": Kind(0.6, 0.12, SUBJECT, on_ground=True),
    "stand on, stand in, walk on, park on": Kind(1.2, 0.12, SUBJECT, on_ground=True),
    "ride, hang from, attach to": _POSED,
    "sit at, fly, pull": Kind(1, 0.3),
    # One of these holds for nearly any two things.
    "next to, near, beside, by, adjacent to, close to, with, behind, in front of, above, over, below, under, "
    "beneath, left of, right of, on the left of, on the right of": Kind(0.15, 0.15),
}


def kind_of(predicate: str) -> Kind:
    stem = names.stem(predicate)
    listed = (kind for words, kind in _KINDS.items() if stem in map(names.stem, words.split(", ")))
    return next(listed, _POSED if stem.endswith((" on", " in")) else _OTHER)


class Reader:
    def __init__(self, vocabulary: Vocabulary) -> None:
        kinds = [Kind(0, 0), *map(kind_of, vocabulary.predicates)]
        self._worth, self._least, self._anchored, self._on_ground = map(np.array, zip(*kinds, strict=True))

    def choose(
        self, scores: PairScores, top_k: int, threshold: float | None
    ) -> tuple[Int[np.ndarray, "relations 3"], Float[np.ndarray, " relations"]]:
        """Relations by descending score, and their probabilities. A `threshold` replaces our own bars."""
        products = scores.probabilities * scores.object_scores[scores.pairs].prod(axis=1, keepdims=True)
        is_allowed = self._are_likely(scores) if threshold is None else products >= threshold
        worth, bar = products * self._worth * is_allowed, _BAR if threshold is None else 0
        predicates, worth = worth.argmax(axis=1), worth.max(axis=1)
        rows = best_first(worth, _CANDIDATES_PER_RELATION * top_k)
        candidates = np.column_stack([scores.pairs[rows], predicates[rows]])
        rows = rows[self._take(candidates, worth[rows], scores, top_k, bar)]
        rows = rows[best_first(products[rows, predicates[rows]], None)]
        relations = np.column_stack([scores.pairs[rows], predicates[rows]]).astype(np.int32)
        return relations, scores.probabilities[rows, predicates[rows]]

    def _are_likely(self, scores: PairScores) -> Bool[np.ndarray, "pairs predicates+1"]:
        """The ground under a sure thing may be unsure itself. No other object may."""
        is_sure = scores.object_scores[scores.pairs] >= _SURE_OBJECT
        is_ground = is_sure[:, 1:] | self._on_ground
        return (scores.probabilities >= self._least) & is_sure[:, :1] & is_ground

    def _take(
        self,
        relations: Int[np.ndarray, "candidates 3"],
        worth: Float[np.ndarray, " candidates"],
        scores: PairScores,
        top_k: int,
        bar: float,
    ) -> Int[np.ndarray, " taken"]:
        """The best, one after another. Each rules out those that repeat or contradict it."""
        ends, end = relations[:, :2], self._anchored[relations[:, 2]]
        anchored = np.where(end == NEITHER, NEITHER, ends[np.arange(len(ends)), end])
        by_size = np.argsort(boxes.area(scores.boxes)[ends], axis=1, kind="stable")
        smaller, larger = np.take_along_axis(ends, by_size, axis=1).T
        triplets = np.column_stack([scores.labels[ends], relations[:, 2]])
        worth, taken = worth.copy(), list[np.intp]()
        while len(taken) < top_k and worth.max(initial=0) > bar * min(len(taken) + 1, _LAST_RISE):
            taken.append(best := worth.argmax())
            worth[np.isin(ends, ends[best]).all(axis=1)] = 0
            worth[(anchored == anchored[best]) & (anchored != NEITHER)] = 0
            # Whatever the predicates are, a hat goes with one person, and a rider with one horse.
            worth[(smaller == smaller[best]) & (scores.labels[larger] == scores.labels[larger[best]])] = 0
            worth[(triplets == triplets[best]).all(axis=1)] *= _REPEAT_WORTH
        return np.array(taken, int)
