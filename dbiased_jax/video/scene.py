"""The graph of one scene, which changes only on lasting evidence."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.metrics.ranking import PairScores, best_first
from dbiased_jax.predict.graph_selection import Selection, drop_weak_objects
from dbiased_jax.predict.reader import Reader
from dbiased_jax.video.averages import PairAverages
from dbiased_jax.video.tracking import Track, Tracker

_LISTED_RELATION_LEAD, _LISTED_OBJECT_LEAD = 3.0, 1.5
"""What is in the graph already competes with its score multiplied by this."""
_WAITING_SECONDS = 0.3
"""A new relation must deserve its place for so long, except in the first frame of a scene."""


class Link(NamedTuple):
    subject: Track
    object: Track
    predicate: int


class Scene:
    def __init__(
        self, source: SceneGraph, found: PairScores, selection: Selection, reader: Reader | None
    ) -> None:
        """`source` and `found` are of its first frame, which is then given to `graph` like any other."""
        assert source.size is not None
        self._size, self._selection, self._reader = source.size, selection, reader
        self._tracker = Tracker(source.size, selection.for_reading)
        self._averages = PairAverages(found.probabilities.shape[1])
        self._listed_tracks: set[Track] = set()
        self._listed_links: set[Link] = set()
        self._waiting_since: dict[Link, float] | None = None

    def graph(
        self,
        source: SceneGraph,
        found: PairScores,
        shift: Float[np.ndarray, " 2"],
        time: float,
        min_score: float,
    ) -> tuple[SceneGraph, list[Track]]:
        """For the next frame, with the track of each object."""
        seen = self._tracker.update(found, shift, time)
        self._averages.update(self._tracker.tracks, seen, found, time)
        tracks, scores = self._averages.scores(self._size)
        leads = np.array([_LISTED_OBJECT_LEAD if each in self._listed_tracks else 1 for each in tracks])
        # A score of 1 marks an object that the user has given.
        favoured = (
            (scores.object_scores * leads).clip(max=np.maximum(scores.object_scores, 0.99)).astype(np.float32)
        )
        is_first = self._waiting_since is None
        if self._selection.for_reading:
            graph = self._steady(source, tracks, scores, favoured, time)
            # One sighting may be a slip of the detector's.
            are_confirmed = (each.seen_at == time and (is_first or each.weight > 1) for each in tracks)
            favoured *= (leads > 1) | np.fromiter(are_confirmed, bool)
        else:
            graph = self._selection.graph(source, scores)
        graph, rows = drop_weak_objects(dataclasses.replace(graph, object_scores=favoured), min_score)
        tracks = [tracks[row] for row in rows]
        self._listed_tracks, self._listed_links = set(tracks), set(_links(graph, tracks))
        return dataclasses.replace(graph, object_scores=scores.object_scores[rows]), tracks

    def _steady(
        self,
        source: SceneGraph,
        tracks: list[Track],
        scores: PairScores,
        favoured: Float[np.ndarray, " objects"],
        time: float,
    ) -> SceneGraph:
        """The last word is always the selection's, so that its rules hold in each frame."""
        pair_rows = np.zeros((len(tracks), len(tracks)), int) - 1
        pair_rows[tuple(scores.pairs.T)] = np.arange(len(scores.pairs))
        positions = {track: position for position, track in enumerate(tracks)}

        def mask(links: Collection[Link]) -> Bool[np.ndarray, "pairs ids"]:
            chosen = np.zeros(scores.probabilities.shape, bool)
            for subject, object_, predicate in links:
                if subject in positions and object_ in positions:
                    chosen[pair_rows[positions[subject], positions[object_]], predicate] = True
            return chosen

        def choose(probabilities: np.ndarray, object_scores: np.ndarray) -> SceneGraph:
            offered = dataclasses.replace(scores, probabilities=probabilities, object_scores=object_scores)
            return self._selection.graph(source, offered, self._reader)

        probabilities = scores.probabilities * np.where(mask(self._listed_links), _LISTED_RELATION_LEAD, 1)
        earlier, default = ({}, -np.inf) if self._waiting_since is None else (self._waiting_since, time)
        deserving = _links(choose(probabilities, scores.object_scores), tracks)
        in_sight = (link for link in deserving if link.subject.seen_at == link.object.seen_at == time)
        self._waiting_since = {link: earlier.get(link, default) for link in in_sight}
        ready = {link for link, since in self._waiting_since.items() if time - since >= _WAITING_SECONDS}
        graph = choose(probabilities * mask(ready | self._listed_links), favoured)

        assert graph.relation_scores is not None
        relations = graph.relations[graph.relation_scores > 0]
        averages = scores.probabilities[pair_rows[tuple(relations[:, :2].T)], relations[:, 2]]
        order = best_first(averages * scores.object_scores[relations[:, :2]].prod(axis=1), None)
        return dataclasses.replace(graph, relations=relations[order], relation_scores=averages[order])


def _links(graph: SceneGraph, tracks: list[Track]) -> list[Link]:
    return [Link(tracks[a], tracks[b], predicate) for a, b, predicate in graph.relations.tolist()]
