"""Chooses the few relations that a person would want to read. It goes by the predicates' English words."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import logit

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.formats import names
from dbiased_jax.metrics.ranking import PairScores, best_first

SUBJECT, OBJECT, NEITHER = 0, 1, -1
_REPEAT_WORTH = 0.6
"""What is left of a triplet's worth, for each triplet of the same three names that is already chosen."""
# These were fitted to relations on validation photos that a model labelled as true or false.
_WEIGHT_OF_SMALLER, _WEIGHT_OF_LARGER, _WEIGHT_OF_PREDICATE = 0.75, 0.2, 0.8
_LEAST_CREDENCE = -2.3, -1.3, -0.8, -0.45
"""For the first relation of a graph, the second, and so on. A rich photo has no need of doubtful ones."""
_CANDIDATES_PER_RELATION = 20


class Kind(NamedTuple):
    worth: float
    """To a reader, for the same probability."""
    least_probability: float
    """Annotators list most of what is held or worn, and little of what rests on something."""
    anchored: int = NEITHER
    """The end whose place it fixes. A thing has one wearer, holder or support."""
    doubt: float = 0.0
    """How much less credence it has than its probability suggests. Boxes tell little of what hands do."""


_POSED, _OTHER = Kind(1.5, 0.2, SUBJECT, 0.4), Kind(0.7, 0.1)
_KINDS = {
    "hold, carry, use, eat, read, cut, catch, throw, hit, kick, swing, talk on": Kind(1, 0.3, OBJECT, 0.6),
    "wear": Kind(0.7, 0.4, OBJECT, 0.5),
    "has": Kind(0.6, 0.1, OBJECT, -0.5),
    "on, on top of": Kind(0.8, 0.1, SUBJECT),
    "in, inside, of": Kind(0.6, 0.1, SUBJECT, -0.3),
    "stand on, stand in, walk on, park on": Kind(1.2, 0.1, SUBJECT),
    "ride, hang from, attach to": _POSED,
    "sit at, fly, pull": Kind(1, 0.3),
    # One of these holds for nearly any two things.
    "next to, near, beside, by, adjacent to, close to, with, behind, in front of, above, over, below, under, "
    "beneath, left of, right of, on the left of, on the right of": Kind(0.15, 0.12, doubt=0.8),
}


def kind_of(predicate: str) -> Kind:
    stem = names.stem(predicate)
    listed = (kind for words, kind in _KINDS.items() if stem in map(names.stem, words.split(", ")))
    return next(listed, _POSED if stem.endswith((" on", " in")) else _OTHER)


class Reader:
    def __init__(self, vocabulary: Vocabulary) -> None:
        kinds = [Kind(0, 0), *map(kind_of, vocabulary.predicates)]
        self._worth, self._least, self._anchored, self._doubt = map(np.array, zip(*kinds, strict=True))

    def choose(
        self, scores: PairScores, top_k: int, threshold: float | None
    ) -> tuple[Int[np.ndarray, "relations 3"], Float[np.ndarray, " relations"]]:
        """Relations by descending score, and their probabilities. A `threshold` replaces our own bars."""
        products = scores.probabilities * scores.object_scores[scores.pairs].prod(axis=1, keepdims=True)
        is_allowed = scores.probabilities >= self._least if threshold is None else products >= threshold
        worth = (products * self._worth * is_allowed).astype(np.float32)
        predicates, worth = worth.argmax(axis=1), worth.max(axis=1)
        rows = best_first(worth, _CANDIDATES_PER_RELATION * top_k)
        relations = np.column_stack([scores.pairs[rows], predicates[rows]]).astype(np.int32)
        probabilities = scores.probabilities[rows, predicates[rows]]
        bars = _LEAST_CREDENCE if threshold is None else (-np.inf,)
        taken = list(itertools.islice(self._take(relations, probabilities, worth[rows], scores, bars), top_k))
        taken.sort(key=lambda row: -products[rows[row], relations[row, 2]])
        return relations[taken], probabilities[taken]

    def _take(
        self,
        relations: Int[np.ndarray, "candidates 3"],
        probabilities: Float[np.ndarray, " candidates"],
        worth: Float[np.ndarray, " candidates"],
        scores: PairScores,
        bars: Sequence[float],
    ) -> Iterator[int]:
        """The best, one after another. Each rules out those that repeat or contradict it."""
        ends, end = relations[:, :2], self._anchored[relations[:, 2]]
        anchored = np.where(end == NEITHER, NEITHER, ends[np.arange(len(ends)), end])
        by_size = np.argsort(boxes.area(scores.boxes)[ends], axis=1, kind="stable")
        smaller, larger = np.take_along_axis(ends, by_size, axis=1).T
        # A detector errs mostly on small things. It is shy of roads and desks, and yet right about them.
        evidence = np.array([scores.object_scores[smaller], scores.object_scores[larger], probabilities])
        weights = _WEIGHT_OF_SMALLER, _WEIGHT_OF_LARGER, _WEIGHT_OF_PREDICATE
        credence = weights @ logit(evidence.clip(1e-6, 0.95)) - self._doubt[relations[:, 2]]
        triplets = np.column_stack([scores.labels[ends], relations[:, 2]])
        # A plant in a plant is one plant with two boxes.
        worth = worth * (
            (triplets[:, 0] != triplets[:, 1]) | (end == NEITHER) | (evidence[:2] == 1).all(axis=0)
        )
        for bar in itertools.chain(bars, itertools.repeat(bars[-1])):
            worth[credence < bar] = 0
            if not worth.any():
                return
            yield (best := int(worth.argmax()))
            worth[np.isin(ends, ends[best]).all(axis=1)] = 0
            worth[(anchored == anchored[best]) & (anchored != NEITHER)] = 0
            # Whatever the predicates are, a hat goes with one person, and a rider with one horse.
            worth[(smaller == smaller[best]) & (scores.labels[larger] == scores.labels[larger[best]])] = 0
            worth[(triplets == triplets[best]).all(axis=1)] *= _REPEAT_WORTH
