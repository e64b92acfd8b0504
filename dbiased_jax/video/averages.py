"""The predicates' probabilities for each pair of tracks, averaged over the last frames."""

import math

import numpy as np

from dbiased_jax.core import boxes
from dbiased_jax.core.resizing import Size
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.video.tracking import AVERAGING_SECONDS, Track

_RECENT_SECONDS, _MOST_ABOVE_RECENT = 0.25, 3
"""An average may not stay far above the latest frames, so that a real change soon shows."""


class PairAverages:
    def __init__(self, columns: int) -> None:
        self._tracks: list[Track] = []
        self._time = -math.inf
        self._weights = np.zeros((0, 0, 2), np.float32)
        self._means = np.zeros((0, 0, 2, columns), np.float32)
        """By subject and object: the long average, and the recent one."""

    def update(self, tracks: list[Track], seen: list[Track], found: PairScores, time: float) -> None:
        """`tracks` has the old ones in their order, and then the new. `seen` are those of `found`."""
        if tracks != self._tracks:
            rows = {track: row for row, track in enumerate(self._tracks)}
            kept = np.array([rows[track] for track in tracks if track in rows], int)
            room = [(0, len(tracks) - len(kept))] * 2
            self._weights = np.pad(self._weights[np.ix_(kept, kept)], [*room, (0, 0)])
            self._means = np.pad(self._means[np.ix_(kept, kept)], [*room, (0, 0), (0, 0)])
        self._weights *= np.exp((self._time - time) / np.array([AVERAGING_SECONDS, _RECENT_SECONDS]))
        self._tracks, self._time = tracks, time
        pairs = tuple(np.array([tracks.index(track) for track in seen], int)[found.pairs].T)
        self._weights[pairs] += 1
        means = self._means[pairs]
        means += (found.probabilities[:, None] - means) / self._weights[pairs][..., None]
        means[:, 0] = np.minimum(means[:, 0], _MOST_ABOVE_RECENT * means[:, 1])
        self._means[pairs] = means

    def scores(self, size: Size) -> tuple[list[Track], PairScores]:
        """Of the tracks that are present, and those pairs of them that some frame has shown together."""
        rows = np.flatnonzero([track.is_present for track in self._tracks])
        present = [self._tracks[row] for row in rows]
        pairs = np.argwhere(self._weights[np.ix_(rows, rows)][..., 0] > 0)
        return present, PairScores(
            boxes.clip(np.reshape([track.box for track in present], (-1, 4)), *size),
            np.array([track.label for track in present], np.int32),
            np.array([track.score for track in present]),
            pairs,
            self._means[rows[pairs[:, 0]], rows[pairs[:, 1]], 0],
        )
