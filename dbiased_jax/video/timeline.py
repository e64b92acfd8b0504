"""Turns the frames' scores into graph lines that keep their names, and say when relations begin and end."""

import collections
import dataclasses
import itertools
from typing import Any

import numpy as np

from dbiased_jax.core.graphs import OwnFields, SceneGraph, Vocabulary
from dbiased_jax.formats import graph_lines
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.predict.graph_selection import Selection
from dbiased_jax.predict.reader import Reader
from dbiased_jax.video.camera import Camera
from dbiased_jax.video.clips import Frame
from dbiased_jax.video.scene import Scene
from dbiased_jax.video.tracking import Track

Identity = tuple[int, str]
"""A track's number, and its name."""


class Timeline:
    def __init__(
        self, vocabulary: Vocabulary, selection: Selection, reader: Reader | None, min_score: float
    ) -> None:
        self._vocabulary, self._selection, self._reader = vocabulary, selection, reader
        self._min_score, self._camera = min_score, Camera()
        self._numbers = itertools.count(1)
        self._numbers_by_label = collections.defaultdict[str, itertools.count](lambda: itertools.count(1))
        self._since: dict[tuple[Identity, str, Identity], float] = {}

    def add(self, frame: Frame, source: SceneGraph, found: PairScores) -> tuple[SceneGraph, dict[str, Any]]:
        """The frame's graph, and the same as a line."""
        if (shift := self._camera.shift(frame.pixels)) is None:
            self._scene, shift = Scene(source, found, self._selection, self._reader), np.zeros(2)
        graph, tracks = self._scene.graph(source, found, shift, frame.time, self._min_score)
        time, identities = round(frame.time, 3), [self._identity(track) for track in tracks]
        own = OwnFields(
            {"frame": frame.number, "time": time},
            [{"name": name, "track": number} for number, name in identities],
        )
        graph = dataclasses.replace(graph, own=own)
        record = graph_lines.to_record(graph, self._vocabulary)
        earlier, self._since = self._since, {}
        for relation in record["relations"]:
            triplet = identities[relation["subject"]], relation["predicate"], identities[relation["object"]]
            relation["since"] = self._since[triplet] = earlier.pop(triplet, time)
        record["ended"] = [
            {
                "subject": {"name": subject[1], "track": subject[0]},
                "predicate": predicate,
                "object": {"name": object_[1], "track": object_[0]},
                "since": since,
                "until": time,
            }
            for (subject, predicate, object_), since in earlier.items()
        ]
        return graph, record

    def _identity(self, track: Track) -> Identity:
        """Even a lone object gets a number in its name, as another of its kind may come."""
        if track.identity is None:
            label = self._vocabulary.objects[track.label - 1]
            names = (f"{label} {number}" for number in self._numbers_by_label[label])
            name = next(name for name in names if name not in self._vocabulary.object_ids)
            track.identity = next(self._numbers), name
        return track.identity
