"""The types of the dicts that a `Predictor` gives."""

from typing import NotRequired, TypedDict

import numpy as np


class GraphObject(TypedDict):
    label: str
    name: str
    """As in the drawing: the label, with a number if several objects have it, or your own name."""
    box: list[float]
    """x1, y1, x2, y2 in pixels, both ends included."""
    score: float
    track: NotRequired[int | str]
    """Yours, like any other field of an object that you gave."""
    embedding: NotRequired[np.ndarray]


class GraphRelation(TypedDict):
    subject: int
    """A position in the line's objects, as is `object`."""
    predicate: str
    object: int
    score: float
    embedding: NotRequired[np.ndarray]
    since: NotRequired[float]
    """In a video, the time from which all frames have listed it."""


class TrackName(TypedDict):
    name: str
    track: int


class EndedRelation(TypedDict):
    subject: TrackName
    predicate: str
    object: TrackName
    since: float
    until: float


class GraphLine(TypedDict):
    id: str
    objects: list[GraphObject]
    relations: list[GraphRelation]
    """Best first."""
    width: NotRequired[int]
    height: NotRequired[int]
    split: NotRequired[str]
    photo: NotRequired[str]
    ignore_exif: NotRequired[bool]
    cut: NotRequired[bool]
    """The graph was shortened for reading, so it cannot be scored."""
    video: NotRequired[str]
    frame: NotRequired[int]
    time: NotRequired[float]
    ended: NotRequired[list[EndedRelation]]
    """In a video, the relations of the line before that this one lacks."""
