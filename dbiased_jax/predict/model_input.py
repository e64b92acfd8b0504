"""Turns a photo, given boxes, or both into the example that a run's model reads."""

import collections
import dataclasses
import functools

import numpy as np

from dbiased_jax.core import boxes
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import ImageFeatures, class_probabilities
from dbiased_jax.core.graphs import BACKGROUND, SceneGraph, Vocabulary
from dbiased_jax.datasets.records import Example
from dbiased_jax.detectors.detector import Detector
from dbiased_jax.detectors.loading import reload_detector
from dbiased_jax.formats.completion import box_extent
from dbiased_jax.formats.photo_folder import is_resized_copy
from dbiased_jax.photos import Photo
from dbiased_jax.predict.class_mapping import map_classes
from dbiased_jax.prepare import photo_features
from dbiased_jax.runs.run import Run


def box_outside(graph: SceneGraph, size: tuple[int, int]) -> str | None:
    """Names a box of which clipping would leave nothing. Real annotations often cross the border."""
    is_outside = ((graph.boxes[:, :2] >= size) | (graph.boxes[:, 2:] < 0)).any(axis=1)
    if not is_outside.any():
        return None
    row = is_outside.argmax()
    corners = ", ".join(f"{value:g}" for value in graph.boxes[row])
    return (
        f"objects[{row}].box: ({corners}) lies wholly outside the image of {size[0]} × {size[1]} pixels. "
        "Give the width and height that the boxes refer to, or remove the box."
    )


def _refuse_other_shape(graph: SceneGraph, photo: Photo) -> None:
    """The boxes may refer to an evenly resized copy, whose sides were rounded."""
    height, width = photo.shape[:2]
    stated_width, stated_height = graph.size or (width, height)
    if not is_resized_copy((width, height), (stated_width, stated_height)):
        is_turned = (width > height) != (stated_width > stated_height)
        raise InputError(
            f"image {graph.id!r}: the photo has {width} × {height} pixels, and is no resized copy of the "
            f"stated {stated_width} × {stated_height}. Check the photo, and the width and height."
            + (
                " If the boxes refer to the photo before its EXIF turn, set ignore_exif."
                if is_turned and not graph.ignore_exif
                else ""
            )
        )


class Perception:
    def __init__(self, run: Run, detector: str | None, min_score: float) -> None:
        self._run, self._detector_name, self._min_score = run, detector, min_score
        self.left_out: collections.Counter[str] = collections.Counter()
        """Confident detections of classes that the model does not know."""

    @functools.cached_property
    def detector(self) -> Detector:
        """Loaded on first use, as a model on labels and boxes may never need it."""
        inputs = self._run.inputs
        trained_on = inputs.origin.detector or {}
        if inputs.row_shapes and not trained_on:
            raise InputError(
                "this model reads features that no built-in detector computes. "
                "Give graph lines, and their feature files with --features."
            )
        return reload_detector(trained_on, self._detector_name)

    @property
    def given_vocabulary(self) -> Vocabulary:
        """The names that given boxes may carry. An SGDet model takes them as its detector's output."""
        inputs = self._run.inputs
        if inputs.task == "sgdet" and inputs.foreign_classes:
            return Vocabulary(inputs.logit_names or (), self._run.vocabulary.predicates)
        return self._run.vocabulary

    @staticmethod
    def framed(graph: SceneGraph, photo: Photo | None) -> SceneGraph:
        """With the size and the clipped boxes that `prepare` would give it. Refuses what does not fit."""
        if photo is not None:
            _refuse_other_shape(graph, photo)
        size = graph.size or (box_extent(graph) if photo is None else (photo.shape[1], photo.shape[0]))
        if problem := box_outside(graph, size):
            raise InputError(f"image {graph.id!r}, {problem}")
        return dataclasses.replace(graph, size=size, boxes=boxes.clip(graph.boxes, *size))

    def of_boxes(self, graph: SceneGraph, photo: Photo | None) -> Example:
        inputs, graph = self._run.inputs, self.framed(graph, photo)
        if not inputs.row_shapes:
            return Example(graph)
        detector = self.detector
        if photo is None:
            raise InputError("this model looks at pixels. Name the folder of the photos with --photos.")
        [found] = detector.extract(
            [photo], [photo_features.in_photo_pixels(graph.boxes, photo, graph)], detect=False
        )
        if inputs.task != "sgdet":
            return Example(graph, found)
        classes = inputs.foreign_classes or len(self._run.vocabulary.objects) + 1
        # A model trained on our Faster R-CNN's output reads that detector's view of the boxes.
        is_ours = found.box_logits is not None and not inputs.logit_names
        as_detections = ImageFeatures(
            feature_map=found.feature_map,
            detection_boxes=graph.boxes,
            detection_features=found.box_features,
            detection_logits=found.box_logits if is_ours else photo_features.logits_of(graph, classes),
            detection_class_boxes=np.repeat(graph.boxes[:, None], classes, axis=1),
        )
        return Example(graph, as_detections)

    def of_photo(self, image_id: str, photo: Photo) -> Example:
        inputs, detector = self._run.inputs, self.detector
        if inputs.task == "sgdet" and inputs.logit_names != detector.classes:
            raise InputError(
                "this model was trained on another detector's boxes. Give them as graph lines, with --photos."
            )
        [found] = detector.extract([photo], [None])
        assert found.detection_boxes is not None and found.detection_logits is not None
        assert found.detection_features is not None
        foreground = class_probabilities(found.detection_logits)[:, 1:]
        labels, scores = foreground.argmax(axis=1) + 1, foreground.max(axis=1)
        # Only PredCls relies on the detector's labels. The other tasks name the boxes themselves.
        kept = np.ones(len(labels), bool)
        if inputs.task == "predcls":
            kept = scores >= self._min_score
            labels = self._translate(labels, kept)
            kept &= labels != BACKGROUND
        graph = SceneGraph(
            image_id,
            found.detection_boxes[kept],
            labels[kept].astype(np.int32),
            np.zeros((0, 3), np.int32),
            size=(photo.shape[1], photo.shape[0]),
            object_scores=scores[kept],
        )
        as_given = {
            "box_features": found.detection_features[kept],
            "box_logits": found.detection_logits[kept],
        }
        return Example(graph, dataclasses.replace(found, **as_given))

    def _translate(self, labels: np.ndarray, confident: np.ndarray) -> np.ndarray:
        names, vocabulary = self.detector.classes, self._run.vocabulary
        if names is None:
            if self.detector.class_count != len(vocabulary.objects) + 1:
                raise InputError(
                    f"the detector has {self.detector.class_count - 1} unnamed classes, and the model "
                    f"{len(vocabulary.objects)}. Use a model trained on the detector's data set."
                )
            return labels
        mapping = map_classes(names, vocabulary)
        if not mapping.any():
            raise InputError(
                "this PredCls model shares no class with the detector. Give your own boxes and labels as "
                "graph lines, or train with --config.task=sgdet."
            )
        self.left_out.update(
            names[label - 1] for label in labels[confident & (mapping[labels] == BACKGROUND)]
        )
        return mapping[labels]
