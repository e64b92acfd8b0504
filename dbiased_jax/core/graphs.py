"""Scene graphs and the names of their classes. Id 0 is background, so real ids start at 1."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import Float32, Int32

BACKGROUND = 0
SPLITS = ("train", "val", "test")
TASKS = ("predcls", "sgcls", "sgdet")
Protocol = Literal["vg", "open-images", "vrd"]
PROTOCOLS: tuple[Protocol, ...] = get_args(Protocol)

MAX_BOXES = 1000
"""Most boxes in one image. The pairs to score grow with its square."""
MAX_LISTED_BOXES = 100_000
"""Most objects in a graph line, counting exact repeats."""
MAX_SIDE = 1_000_000
"""Largest image side and coordinate, in pixels."""
_MOST_BOXES_CACHED = 128


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Class names without background: `objects[i]` has id i + 1, and likewise `predicates`."""

    objects: tuple[str, ...]
    predicates: tuple[str, ...]

    @functools.cached_property
    def object_ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.objects, start=1)}

    @functools.cached_property
    def predicate_ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.predicates, start=1)}


class OwnFields(NamedTuple):
    """What a user's line and each of its objects hold beside our fields, such as a track id."""

    line: Mapping[str, Any]
    objects: Sequence[Mapping[str, Any]]

    def take(self, rows: Sequence[int]) -> "OwnFields":
        return self._replace(objects=[self.objects[row] for row in rows])


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class SceneGraph:
    """The objects and relations of one image, annotated or predicted."""

    id: str
    boxes: Float32[np.ndarray, "objects 4"]
    labels: Int32[np.ndarray, " objects"]
    relations: Int32[np.ndarray, "relations 3"]
    """Rows of (subject index, object index, predicate id). A pair may have several rows."""
    size: tuple[int, int] | None = None
    """Width and height of the photo: upright, unless `ignore_exif` is set."""
    split: str | None = None
    object_scores: Float32[np.ndarray, " objects"] | None = None
    """None stands for all ones, here and in `relation_scores`."""
    relation_scores: Float32[np.ndarray, " relations"] | None = None
    photo: str | None = None
    """The photo's path below a photo folder, where the source names one that differs from `id`."""
    ignore_exif: bool = False
    """Size and boxes refer to the photo's pixels as stored, whatever turn its EXIF tag asks for."""
    cut: bool = False
    """A prediction that was shortened for reading. Its recall would say nothing of the model."""
    own: OwnFields | None = None
    """Kept only for predicting, which hands them back."""


@dataclasses.dataclass(frozen=True)
class GraphSet:
    """The validated content of an annotation source."""

    vocabulary: Vocabulary
    graphs: list[SceneGraph]
    protocol: Protocol = "vg"
    caveats: tuple[str, ...] = ()
    """Why scores on this set do not compare with published ones, such as guessed sizes or splits."""
    clipped_boxes: int = 0
    """How many boxes reached past the border before they were clipped."""
    category_names: dict[int, str] = dataclasses.field(default_factory=dict)
    """By the source's own class ids, where a detector's COCO results may refer to those."""


def ordered_pairs(count: int) -> Int32[np.ndarray, "pairs 2"]:
    """Every (subject, object) of two different boxes, subject-major. The array may be shared."""
    # Near MAX_BOXES each array takes 8 MB.
    return _cached_pairs(count) if count <= _MOST_BOXES_CACHED else _cached_pairs.__wrapped__(count)


@functools.cache
def _cached_pairs(count: int) -> Int32[np.ndarray, "pairs 2"]:
    pairs = np.argwhere(~np.eye(count, dtype=bool)).astype(np.int32)
    pairs.flags.writeable = False
    return pairs
