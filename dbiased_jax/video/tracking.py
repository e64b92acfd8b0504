"""Follows the objects of one scene from frame to frame, with Norfair's Kalman filters and matching."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from dbiased_jax.core import boxes
from dbiased_jax.core.resizing import Size
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.video import libraries

AVERAGING_SECONDS = 1.5
"""In this time, the weight of a frame's scores falls to 1 / e."""
_BRIDGED_SECONDS, _REMEMBERED_SECONDS = 0.9, 2.0
"""An object that the detector misses stays in the graph for the first, and keeps its track for the second."""
_LEAST_IOU, _OTHER_LABEL_COST = 0.2, 0.3
_GROWTH, _NEARNESS_WORTH = 1.0, 0.55
_LEAST_IN_VIEW = 0.5
_REPEAT_IOU, _SAME_BOX_IOU = 0.5, 0.8
"""Two boxes show one thing from the first if they have one label, and from the second whatever they have."""
_LISTED_TRACK_LEAD, _LAST_RESORT_COST = 0.5, 0.55
_JITTER_IOU = 0.6
_RENAMING_LEAD = 4.0
_ENDLESS = 10**9


@dataclasses.dataclass(eq=False)
class Track:
    label: int
    box: Float[np.ndarray, " 4"]
    score: float = 0.0
    weight: float = 0.0
    """Of the frames that `score` is the average of."""
    seen_at: float = 0.0
    is_present: bool = True
    votes: dict[int, float] = dataclasses.field(default_factory=dict)
    number: int | None = None
    """From the first graph that lists it. It stands for the thing itself, whatever that is called."""
    names: dict[int, str] = dataclasses.field(default_factory=dict)
    """For each label under which it has been listed."""

    def fade(self, share: float) -> None:
        self.weight *= share
        self.votes = {label: vote * share for label, vote in self.votes.items()}

    def add_score(self, score: float) -> None:
        self.weight += 1
        self.score += (score - self.score) / self.weight

    def vote(self, label: int, score: float) -> None:
        self.votes[label] = self.votes.get(label, 0) + score
        likeliest = max(self.votes, key=self.votes.__getitem__)
        # A name that has been shown changes only if it is clearly wrong.
        if self.votes[likeliest] > self.votes[self.label] * (_RENAMING_LEAD if self.number else 1):
            self.label = likeliest


class Tracker:
    def __init__(self, size: Size, for_reading: bool) -> None:
        """Unless `for_reading`, the objects are candidates: most are weak, and a box has several labels."""
        self._size, self._for_reading, self._norfair = size, for_reading, libraries.load("norfair")
        # Norfair ends a track after a count of frames. Frames need not come evenly, so we go by the time.
        self._tracker = self._norfair.Tracker(
            "iou",
            1 - _LEAST_IOU,
            hit_counter_max=_ENDLESS,
            initialization_delay=0,
            past_detections_length=0,
            filter_factory=self._norfair.OptimizedKalmanFilterFactory(Q=1.0),
        )
        self._tracker.distance_function = self
        self._tracks: dict[Any, Track] = {}
        self._offset, self._time = np.zeros(2), -math.inf

    @property
    def tracks(self) -> list[Track]:
        """Oldest first."""
        return list(self._tracks.values())

    def update(self, found: PairScores, shift: Float[np.ndarray, " 2"], time: float) -> list[Track]:
        """Gives the track of each object. `shift` is the movement of the whole picture."""
        self._offset = self._offset + shift
        for track in self.tracks:
            track.box = track.box + np.tile(shift, 2)
            track.fade(math.exp((self._time - time) / AVERAGING_SECONDS))
        detections = [
            self._norfair.Detection(box.reshape(2, 2).astype(float), data=(time, row, int(label)))
            for row, (box, label) in enumerate(zip(found.boxes, found.labels, strict=True))
        ]
        camera = self._norfair.camera_motion.TranslationTransformation(self._offset)
        seen, kept = {}, {}
        for followed in self._tracker.update(detections, _ENDLESS, camera):
            seen_at, row, label = followed.last_detection.data
            if seen_at == time:
                seen[row] = kept[followed] = self._tracks.get(followed) or Track(label, found.boxes[row])
                self._observe(seen[row], found, row, followed.estimate)
                seen[row].seen_at, seen[row].is_present = time, True
            elif time - seen_at < _REMEMBERED_SECONDS:
                kept[followed] = self._tracks[followed]
        self._tracks, self._tracker.tracked_objects, self._time = kept, list(kept), time
        for followed, track in kept.items():
            if track.seen_at < time:
                track.is_present = self._is_overlooked(track, followed.estimate.ravel(), found)
                # Otherwise one lucky sighting would outrank the candidates that every frame shows.
                if not self._for_reading:
                    track.add_score(0)
        return [seen[row] for row in range(len(detections))]

    def get_distances(self, objects: Sequence[Any], candidates: Sequence[Any]) -> np.ndarray:
        """What Norfair matches by, with a row for each detection and a column for each track."""
        tracks = [self._tracks[each] for each in objects]
        found = np.reshape([each.points for each in candidates], (-1, 1, 4))
        # Something that stops or turns is nearer to its last place than to the expected one.
        places = [each.estimate for each in objects], [track.box for track in tracks]
        overlaps = np.maximum(*(boxes.iou(found, np.reshape(each, (1, -1, 4))) for each in places))
        # Something small may move by more than its own size. It then overlaps only once both boxes are grown.
        nearness = boxes.iou(_grown(found), _grown(np.reshape(places[0], (1, -1, 4))))
        was_just_seen = np.array([track.seen_at == self._time for track in tracks], bool)
        overlaps = np.maximum(overlaps, _NEARNESS_WORTH * nearness * was_just_seen)
        differ = np.array([[each.data[2]] for each in candidates]) != [track.label for track in tracks]
        is_same_thing = overlaps >= np.where(differ, _SAME_BOX_IOU, _REPEAT_IOU)
        if not self._for_reading:
            return 1 - overlaps + differ * np.where(is_same_thing, _LAST_RESORT_COST, 1)
        # A thing that one frame shows twice gets a second track, which must not take over from the first.
        is_listed = np.array([track.number is not None for track in tracks], bool)
        return 1 - overlaps + differ * _OTHER_LABEL_COST - (is_same_thing & is_listed) * _LISTED_TRACK_LEAD

    def _observe(self, track: Track, found: PairScores, row: int, estimate: Float[np.ndarray, "2 2"]) -> None:
        box, label, score = found.boxes[row], int(found.labels[row]), float(found.object_scores[row])
        if self._for_reading:
            track.box = _steadied(box, estimate)
            track.vote(label, score)
        else:
            # A candidate's score is that of its label, and says nothing of another.
            track.weight *= label == track.label
            track.box, track.label = box, label
        track.add_score(score)

    def _is_overlooked(self, track: Track, expected: Float[np.ndarray, " 4"], found: PairScores) -> bool:
        """Whether an object that this frame lacks is likely to be there still."""
        if self._time - track.seen_at > _BRIDGED_SECONDS:
            return False
        if (expected[2:] > expected[:2]).all():
            track.box = expected
        in_view = boxes.area(boxes.clip(track.box, *self._size)) / boxes.area(track.box)
        overlaps = boxes.iou(track.box[None], found.boxes[found.labels == track.label])
        return bool(in_view >= _LEAST_IN_VIEW and not (overlaps >= _REPEAT_IOU).any())


def _steadied(box: Float[np.ndarray, " 4"], estimate: Float[np.ndarray, "2 2"]) -> Float[np.ndarray, " 4"]:
    """The filter's estimate takes out a box's jitter, but would lag behind a sudden move."""
    return estimate.ravel() if boxes.iou(box, estimate.ravel()) >= _JITTER_IOU else box


def _grown(corners: Float[np.ndarray, "*batch 4"]) -> Float[np.ndarray, "*batch 4"]:
    margins = _GROWTH * boxes.sizes(corners)
    return corners + np.concatenate([-margins, margins], axis=-1)
