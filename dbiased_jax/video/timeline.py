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


class Timeline:
    def __init__(
        self, vocabulary: Vocabulary, selection: Selection, reader: Reader | None, min_score: float
    ) -> None:
        self._vocabulary, self._selection, self._reader = vocabulary, selection, reader
        self._min_score, self._camera = min_score, Camera()
        self._numbers = itertools.count(1)
        self._numbers_by_label = collections.defaultdict[str, itertools.count](lambda: itertools.count(1))
        self._listed: dict[tuple[Track, str, Track], dict[str, Any]] = {}
        """The last line's relations, as `ended` would give them. They outlast a change of name."""

    def add(self, frame: Frame, source: SceneGraph, found: PairScores) -> tuple[SceneGraph, dict[str, Any]]:
        """The frame's graph, and the same as a line."""
        if (shift := self._camera.shift(frame.pixels)) is None:
            self._scene, shift = Scene(source, found, self._selection, self._reader), np.zeros(2)
        graph, tracks = self._scene.graph(source, found, shift, frame.time, self._min_score)
        time, identities = round(frame.time, 3), [self._identity(track) for track in tracks]
        own = OwnFields({"frame": frame.number, "time": time}, identities)
        graph = dataclasses.replace(graph, own=own)
        record = graph_lines.to_record(graph, self._vocabulary)
        earlier, self._listed = self._listed, {}
        for relation in record["relations"]:
            subject, predicate, object_ = relation["subject"], relation["predicate"], relation["object"]
            triplet = tracks[subject], predicate, tracks[object_]
            relation["since"] = earlier.pop(triplet)["since"] if triplet in earlier else time
            self._listed[triplet] = {
                "subject": dict(identities[subject]),
                "predicate": predicate,
                "object": dict(identities[object_]),
                "since": relation["since"],
            }
        record["ended"] = [each | {"until": time} for each in earlier.values()]
        return graph, record

    def _identity(self, track: Track) -> dict[str, Any]:
        """Even a lone object gets a number in its name, as another of its kind may come."""
        track.number = track.number or next(self._numbers)
        if track.label not in track.names:
            label = self._vocabulary.objects[track.label - 1]
            names = (f"{label} {number}" for number in self._numbers_by_label[label])
            track.names[track.label] = next(name for name in names if name not in self._vocabulary.object_ids)
        return {"name": track.names[track.label], "track": track.number}
