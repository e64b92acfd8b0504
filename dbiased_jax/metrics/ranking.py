"""Orders an image's candidate relations by subject score × object score × predicate probability."""

import dataclasses
import functools
import sys
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int, Int32

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SceneGraph


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class PairScores:
    """A model's dense output for one image. Lists and other libraries' arrays are converted to NumPy."""

    boxes: Float32[np.ndarray, "objects 4"]
    labels: Int[np.ndarray, " objects"]
    object_scores: Float32[np.ndarray, " objects"]
    pairs: Int[np.ndarray, "pairs 2"]
    """Rows of (subject index, object index), each at most once, in any order."""
    probabilities: Float32[np.ndarray, "pairs ids"]
    """Column 0 is the background, and the predicates follow. Rows need not sum to one."""

    def __post_init__(self) -> None:
        # In any other memory order, each `take` and `argmax` would first copy the whole array.
        for name in ("boxes", "object_scores", "probabilities"):
            object.__setattr__(self, name, np.asarray(getattr(self, name), np.float32, order="C"))
        for name in ("labels", "pairs"):
            object.__setattr__(self, name, np.asarray(getattr(self, name), order="C"))
        if self.probabilities.ndim != 2 or self.probabilities.shape[1] < 2:
            raise InputError(
                f"PairScores.probabilities has shape {self.probabilities.shape}; "
                "expected (pairs, predicates + 1), with the background in column 0"
            )
        objects, pairs = self.labels.size, len(self.probabilities)
        expected = (objects, 4), (objects,), (objects,), (pairs, 2)
        for name, shape in zip(("boxes", "labels", "object_scores", "pairs"), expected, strict=True):
            if (found := getattr(self, name).shape) != shape:
                raise InputError(f"PairScores.{name} has shape {found}; expected {shape}")


class Ranking(NamedTuple):
    """Candidates, best first."""

    relations: Int[np.ndarray, "candidates 3"]
    probabilities: Float32[np.ndarray, " candidates"]
    scores: Float32[np.ndarray, " candidates"]

    def select(self, which: np.ndarray) -> "Ranking":
        return Ranking(self.relations[which], self.probabilities[which], self.scores[which])


def best_first(scores: Float32[np.ndarray, " items"], top_k: int | None) -> Int[np.ndarray, " best"]:
    """Indices of the `top_k` highest scores. Ties keep their order, also across the cut."""
    if top_k is None or len(scores) <= 2 * top_k:
        return (-scores).argsort(kind="stable")[:top_k]
    scratch = scores.copy()
    scratch.partition(-top_k)
    contenders = (scores >= scratch[-top_k]).nonzero()[0]
    return contenders[(-scores[contenders]).argsort(kind="stable")[:top_k]]


def is_within(values: np.ndarray, low: float, high: float) -> bool:
    """False with a NaN. On few values this is quicker than `min` and `max`."""
    return not values.size or low <= values.item(values.argmin()) <= values.item(values.argmax()) <= high


def are_scores(values: np.ndarray) -> bool:
    """Products rank sensibly only if their factors are finite and not negative."""
    return is_within(values, 0, sys.float_info.max)


def positions_in_groups(groups: Int[np.ndarray, " items"]) -> Int[np.ndarray, " items"]:
    """How many earlier items belong to each item's group."""
    order = groups.argsort(kind="stable")
    ordered = groups[order]
    positions = np.empty(len(groups), np.intp)
    positions[order] = np.arange(len(groups)) - ordered.searchsorted(ordered)
    return positions


@functools.lru_cache(maxsize=64)
def _foreground_bounds(capacity: int, columns: int) -> Int[np.ndarray, " bounds"]:
    starts = np.arange(capacity) * columns
    return np.stack([starts, starts + 1], axis=1).ravel()


def _best_foreground(probabilities: Float32[np.ndarray, "pairs columns"]) -> Float32[np.ndarray, " pairs"]:
    """`probabilities[:, 1:].max(axis=1)`, which on such short rows takes nearly twice as long."""
    pairs, columns = probabilities.shape
    bounds = _foreground_bounds(1 << pairs.bit_length(), columns)[: 2 * pairs]
    return np.maximum.reduceat(probabilities.ravel(), bounds)[1::2]


class DenseRanker:
    """Ranks `PairScores`.

    The K best candidates always lie on the K pairs whose best candidates are highest, however many
    predicates a pair may give. So the full table is read once, and every ranking works on K of its rows.
    """

    def __init__(self, prediction: PairScores, top_k: int | None) -> None:
        self._prediction = prediction
        self._top_k = top_k
        self._subjects, self._objects = prediction.pairs.T.astype(np.intp, order="C")
        self._weights = prediction.object_scores[self._subjects] * prediction.object_scores[self._objects]
        self._best = _best_foreground(prediction.probabilities)
        if not are_scores(self._best):
            raise InputError("predicate probabilities must be finite and not negative; are they logits?")
        self._pair_scores = self._weights * self._best
        self._rows = best_first(self._pair_scores, top_k)
        self._table = prediction.probabilities.take(self._rows, axis=0)[:, 1:].copy()
        self._top_weights = self._weights[self._rows]

    def rank(self, per_pair: int | None) -> Ranking:
        """With at most `per_pair` predicates on a pair; None lifts the limit."""
        if per_pair == 1:
            return self._ranking(
                self._rows, self._table.argmax(axis=1), self._best[self._rows], self._top_weights
            )
        scores = self._table * self._top_weights[:, None]
        if per_pair is None or per_pair >= scores.shape[1]:
            best = best_first(scores.ravel(), self._top_k)
        else:
            cells = self._best_cells(per_pair)
            best = cells[best_first(scores.take(cells), self._top_k)]
        rows, columns = np.divmod(best, scores.shape[1])
        return self._ranking(self._rows[rows], columns, self._table.take(best), self._top_weights[rows])

    def rank_pairs(self, wanted: Bool[np.ndarray, "objects objects"]) -> Ranking:
        """One predicate on each pair (i, j) for which `wanted[i, j]` is true."""
        rows = wanted[self._subjects, self._objects].nonzero()[0]
        rows = rows[best_first(self._pair_scores[rows], self._top_k)]
        columns = self._prediction.probabilities.take(rows, axis=0)[:, 1:].argmax(axis=1)
        return self._ranking(rows, columns, self._best[rows], self._weights[rows])

    def _best_cells(self, per_row: int) -> Int[np.ndarray, " cells"]:
        """Flat positions in the table of each row's highest probabilities."""
        remaining = self._table.copy()
        cells = np.empty((len(remaining), per_row), np.intp)
        for place in range(per_row):
            cells[:, place] = np.arange(len(remaining)) * remaining.shape[1] + remaining.argmax(axis=1)
            remaining.put(cells[:, place], -np.inf)
        return cells.ravel()

    def _ranking(
        self,
        rows: Int[np.ndarray, " best"],
        columns: Int[np.ndarray, " best"],
        probabilities: Float32[np.ndarray, " best"],
        weights: Float32[np.ndarray, " best"],
    ) -> Ranking:
        relations = np.empty((len(rows), 3), np.int32)
        # NumPy fills three long columns far quicker than many short rows.
        relations[:, 0], relations[:, 1], relations[:, 2] = (
            self._subjects[rows],
            self._objects[rows],
            columns + 1,
        )
        return Ranking(relations, probabilities, weights * probabilities)


class ListRanker:
    """Ranks the relations that a predicted graph lists, with the methods of `DenseRanker`."""

    def __init__(
        self, prediction: SceneGraph, top_k: int | None, originals: Int[np.ndarray, " objects"] | None = None
    ) -> None:
        """Boxes with one entry in `originals` are one object, and share the limit on a pair's predicates."""
        self._top_k = top_k
        relations = prediction.relations
        probabilities = scores_or_ones(prediction.relation_scores, len(relations))
        ends = scores_or_ones(prediction.object_scores, len(prediction.labels))[relations[:, :2]]
        scores = ends[:, 0] * ends[:, 1] * probabilities
        # Among a pair's predicates, the probabilities still differ where the products round alike.
        turns = np.lexsort((-probabilities, -scores))
        pairs = relations[:, :2] if originals is None else originals[relations[:, :2]]
        pair_ids = pairs[:, 0] * np.intp(len(prediction.labels)) + pairs[:, 1]
        places = np.empty(len(relations), np.intp)
        places[turns] = positions_in_groups(pair_ids[turns])
        order = best_first(scores, None)
        self._all = Ranking(relations, probabilities, scores).select(order)
        self._places = places[order]

    def rank(self, per_pair: int | None) -> Ranking:
        return self._best(self._places < (per_pair or np.inf))

    def rank_pairs(self, wanted: Bool[np.ndarray, "objects objects"]) -> Ranking:
        subjects, objects, _ = self._all.relations.T
        return self._best((self._places == 0) & wanted[subjects, objects])

    def _best(self, is_allowed: Bool[np.ndarray, " relations"]) -> Ranking:
        return self._all.select(is_allowed.nonzero()[0][: self._top_k])


def ranker_for(
    prediction: PairScores | SceneGraph,
    top_k: int | None,
    originals: Int[np.ndarray, " objects"] | None = None,
) -> DenseRanker | ListRanker:
    """With `originals`, it is only for rankings of one or two predicates a pair."""
    if isinstance(prediction, SceneGraph):
        return ListRanker(prediction, top_k, originals)
    if originals is None:
        return DenseRanker(prediction, top_k)
    best = DenseRanker(prediction, None).rank(per_pair=2)
    listed = SceneGraph(
        "",
        prediction.boxes,
        prediction.labels,
        best.relations,
        object_scores=prediction.object_scores,
        relation_scores=best.probabilities,
    )
    return ListRanker(listed, top_k, originals)


def scores_or_ones(scores: np.ndarray | None, count: int) -> Float32[np.ndarray, " count"]:
    return np.ones(count, np.float32) if scores is None else np.asarray(scores, np.float32)


def top_relations(
    pair_scores: PairScores, top_k: int | None, threshold: float = 0, per_pair: int = 1
) -> tuple[Int32[np.ndarray, "relations 3"], Float32[np.ndarray, " relations"]]:
    """The best (subject index, object index, predicate id) rows, and their predicates' probabilities.

    Rows are ordered by the product of their three scores, which is at least `threshold`. A pair gives at
    most `per_pair` of them. `top_k=None` keeps all.
    """
    if top_k is not None and top_k < 0:
        raise InputError(f"top_k is {top_k}; it must not be negative")
    if per_pair < 1:
        raise InputError(f"per_pair is {per_pair}; it must be at least 1")
    if not are_scores(pair_scores.object_scores):
        raise InputError("object scores must be finite and not negative; are they logits?")
    ranking = DenseRanker(pair_scores, top_k).rank(per_pair)
    kept = ranking.select(ranking.scores >= threshold)
    return kept.relations, kept.probabilities
