"""Label Studio's JSON export: a list of tasks, each with a photo's address and its annotations."""

import collections
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, SceneGraph
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Id, Index, Name, Triple
from dbiased_jax.formats import names
from dbiased_jax.formats.label_studio_addresses import PhotoNames, path_in
from dbiased_jax.formats.omissions import Omissions
from dbiased_jax.formats.readers.base import FORMATS, Format, Source
from dbiased_jax.formats.relabelling import OpenVocabulary
from dbiased_jax.formats.validation import Layout, Validator
from dbiased_jax.photos import is_photo

logger = logging.getLogger(__name__)

_LAYOUT = Layout(box="its box {}", size="original_width and original_height")
_NOTES = ("choices", "textarea", "rating", "number", "taxonomy", "datetime")
"""Types of result that mark no place in the photo."""


class _Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    rotation: float | None = None
    points: list[tuple[float, float]] = []
    rectanglelabels: list[Name] = []
    polygonlabels: list[Name] = []
    labels: list[Name] = []


class _Result(msgspec.Struct):
    type: str
    id: Id | None = None
    to_name: str | None = None
    item_index: int | None = None
    original_width: Index | None = None
    original_height: Index | None = None
    score: float | None = None
    value: _Value = msgspec.field(default_factory=_Value)
    from_id: Id | None = None
    to_id: Id | None = None
    direction: Literal["right", "left", "bi"] = "right"
    labels: list[Name] | None = None

    def is_shape(self) -> bool:
        labelled = self.value.rectanglelabels or self.value.polygonlabels
        return bool(labelled) or self.type.removesuffix("labels") in ("rectangle", "polygon")


class _Annotation(msgspec.Struct):
    result: list[_Result]
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None
    completed_by: Id | dict[str, Any] | None = None

    def is_by(self, annotator: str) -> bool:
        user = self.completed_by if isinstance(self.completed_by, dict) else {"id": self.completed_by}
        return annotator.casefold() in (str(user.get(field)).casefold() for field in ("id", "email"))


class _Origin(msgspec.Struct):
    """What our writer notes of a graph, and Label Studio hands back untouched."""

    id: Id | None = None
    split: Literal["train", "val", "test"] | None = None
    width: Index | None = None
    height: Index | None = None


class _Meta(msgspec.Struct):
    dbiased: _Origin = msgspec.field(default_factory=_Origin)


class _Task(msgspec.Struct):
    id: Id | None = None
    data: dict[str, Any] | None = None
    annotations: list[_Annotation] | None = None
    predictions: Any = None
    """An export may hold bare ids here."""
    meta: _Meta | None = None


class _Labelled(NamedTuple):
    where: str
    photo: str
    origin: _Origin
    results: list[_Result]
    is_predicted: bool


@FORMATS.register("label-studio")
class LabelStudio(Format):
    files = ("project-*.json",)
    is_general = True

    image_key: str = ""
    """The key of a task's `data` that holds the photo. By default, the only one that does."""
    annotator: str = ""
    """Read only the annotations of the user with this number or e-mail address."""

    def read(self, source: Source) -> GraphSet:
        found, photo_names = OpenVocabulary(source.vocabulary), PhotoNames(source.photos)
        with Omissions() as omissions, Faults() as faults:
            tasks = [
                task
                for path in text_files.require(source.path, *self.files)
                for task in self._labelled(path, photo_names, faults, omissions)
            ]
            builder = _Builder(source, found, faults, omissions)
            ids = [task.photo if task.origin.id is None else str(task.origin.id) for task in tasks]
            # Rounds of labelling in different folders may each have had a "1.jpg".
            uses = collections.Counter(ids)
            graphs = [
                builder.graph(task, id_ if uses[id_] == 1 else task.photo)
                for task, id_ in zip(tasks, ids, strict=True)
            ]
        if not graphs:
            by = f" by the annotator {self.annotator!r}" if self.annotator else ""
            raise InputError(f"{source.path}: no task has an annotation{by}. Submit some, and export again.")
        return found.sorted_set([graph for graph in graphs if graph])

    def _labelled(
        self, path: Path, photo_names: PhotoNames, faults: Faults, omissions: Omissions
    ) -> Iterator[_Labelled]:
        tasks = typed_json.load(path, list[_Task])
        # An export has this key in every task. A model's guesses must never pass for its labels.
        is_predicted = bool(tasks) and all(task.annotations is None for task in tasks)
        for position, task in enumerate(tasks):
            where = f"{path}, record {position}" + ("" if task.id is None else f" (task {task.id})")
            if task.data is None:
                raise InputError(
                    f"{where}: has no `data`. Export the project as JSON: JSON-MIN and the other forms "
                    f"lose the relations. {text_files.OTHER_FORMATS}"
                )
            listed = task.annotations
            if is_predicted:
                listed = typed_json.convert(
                    task.predictions or [], list[_Annotation], where, faults, "predictions"
                )
            if (chosen := self._chosen(listed or [], where, omissions)) is None:
                continue
            try:
                photo = photo_names(self._address(task.data))
            except InputError as error:
                faults.add(where, str(error))
            else:
                yield _Labelled(where, photo, (task.meta or _Meta()).dbiased, chosen.result, is_predicted)
        if is_predicted:
            logger.warning("%s is no export and holds no annotations, so its predictions are read.", path)

    def _chosen(self, annotations: list[_Annotation], where: str, omissions: Omissions) -> _Annotation | None:
        usable = [
            each
            for each in annotations
            if not each.was_cancelled and (not self.annotator or each.is_by(self.annotator))
        ]
        if not usable:
            omissions.add(where, "tasks that were skipped or not annotated")
            return None
        *others, best = sorted(usable, key=lambda each: (each.ground_truth, each.updated_at or ""))
        for _ in others:
            omissions.add(where, "annotations beside a task's ground truth or latest one")
        return best

    def _address(self, data: dict[str, Any]) -> str:
        texts = {key: value for key, value in data.items() if isinstance(value, str) and value.strip()}
        keys = [key for key, value in texts.items() if is_photo(path_in(value))]
        if self.image_key or not keys:
            keys = [key for key in texts if key == (self.image_key or "image")]
        if len(keys) != 1:
            raise InputError(
                f"cannot tell the photo among the keys {list(data)[:10]} of its data. "
                "Name the key with --format-setting image_key=KEY."
            )
        return texts[keys[0]]


class _Builder:
    def __init__(self, source: Source, found: OpenVocabulary, faults: Faults, omissions: Omissions) -> None:
        self._photos, self._found, self._faults, self._omissions = source.photos, found, faults, omissions
        self._validator = Validator(faults, _LAYOUT)

    def graph(self, task: _Labelled, image_id: str) -> SceneGraph | None:
        """None after a fault."""
        regions = collections.defaultdict(list)
        for position, result in enumerate(task.results):
            if result.type != "relation":
                regions[f"result[{position}]" if result.id is None else str(result.id)].append(result)
        shapes = {}
        for key, parts in regions.items():
            if shape := next((part for part in parts if part.is_shape()), None):
                shapes[key] = shape
            elif any(part.type not in _NOTES for part in parts):
                self._omissions.add(task.where, "regions that are neither rectangles nor polygons")
        if not self._validator.admits(task.where, len(shapes)):
            return None
        try:
            size = self._size(task, list(shapes.values()))
            boxes = [_corners(key, shape.value, size) for key, shape in shapes.items() if size]
            labels = [self._found.id_of("object", _label(key, regions[key])) for key in shapes]
            relations = list(self._relations(task, list(shapes), set(regions)))
        except InputError as error:
            self._faults.add(task.where, str(error))
            return None
        # A corrected box keeps the score of the guess that it began as.
        scores = [shape.score for shape in shapes.values() if task.is_predicted and shape.score is not None]
        return self._validator.graph(
            task.where,
            image_id,
            boxes=boxes,
            labels=labels,
            relations=relations,
            size=size,
            split=task.origin.split,
            photo=task.photo,
            object_scores=scores if scores and len(scores) == len(shapes) else None,
        )

    def _size(self, task: _Labelled, shapes: list[_Result]) -> tuple[int, int] | None:
        if len({(shape.to_name, shape.item_index) for shape in shapes}) > 1:
            raise InputError("its boxes lie on several images. Give each photo a task of its own.")
        stated = [(shape.original_width, shape.original_height) for shape in shapes]
        for width, height in (*stated, (task.origin.width, task.origin.height)):
            if width and height:
                return width, height
        size = self._photos.size(task.photo) if self._photos else None
        if shapes and size is None:
            raise InputError(
                "has no original_width and original_height, and its boxes are percentages of those. "
                f"Give --photos a folder that holds {task.photo!r}."
            )
        return size

    def _relations(self, task: _Labelled, boxes: list[str], regions: set[str]) -> Iterator[Triple]:
        positions = {key: position for position, key in enumerate(boxes)}
        for result in (result for result in task.results if result.type == "relation"):
            ends = str(result.from_id), str(result.to_id)
            if absent := [end for end in ends if end not in regions]:
                raise InputError(f"a relation ends at {absent[0]!r}, which is no region's id. Remove it.")
            if not all(end in positions for end in ends):
                self._omissions.add(task.where, "relations of regions that are no boxes")
            elif not result.labels:
                self._omissions.add(task.where, "relations without a label")
            else:
                pair = positions[ends[0]], positions[ends[1]]
                pairs = {"right": [pair], "left": [pair[::-1]], "bi": [pair, pair[::-1]]}[result.direction]
                for name in result.labels:
                    predicate = self._found.id_of("predicate", names.clean(name))
                    yield from ((subject, object_, predicate) for subject, object_ in pairs)


def _label(key: str, parts: list[_Result]) -> str:
    """The shape and its label are two results where the config has a control for each."""
    values = [part.value for part in parts]
    listed = (name for value in values for name in value.rectanglelabels + value.polygonlabels + value.labels)
    labels = sorted(set(map(names.clean, listed)))
    if len(labels) != 1:
        has = f"the labels {labels[:5]}" if labels else "no label"
        raise InputError(f"the region {key!r} has {has}. Give it exactly one.")
    return labels[0]


def _corners(key: str, value: _Value, size: tuple[int, int]) -> Box:
    """Of the upright box that encloses the shape."""
    with np.errstate(all="ignore"):  # The validation refuses what is not finite.
        points = np.multiply(value.points, size) / 100 if value.points else _rectangle(key, value, size)
    return (*points.min(axis=0), *points.max(axis=0))


def _rectangle(key: str, value: _Value, size: tuple[int, int]) -> np.ndarray:
    if value.x is None or value.y is None or value.width is None or value.height is None:
        raise InputError(f"the region {key!r} lacks x, y, width or height. Draw it again.")
    start, (width, height) = np.multiply([[value.x, value.y], [value.width, value.height]], size) / 100
    # It turns clockwise about its first corner, in pixels: percentages have another scale on each axis.
    angle = math.radians(value.rotation or 0)
    cos, sin = np.cos(angle), np.sin(angle)
    top, left = width * np.array([cos, sin]), height * np.array([-sin, cos])
    return np.array([start, start + top, start + left, start + top + left])
