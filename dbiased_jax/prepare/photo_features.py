"""Features for a scene graph's photo: of its given boxes, and of ours or another detector's detections."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from dbiased_jax import photos
from dbiased_jax.core import boxes
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FeatureOrigin, ImageFeatures
from dbiased_jax.core.graphs import BACKGROUND, GraphSet, SceneGraph
from dbiased_jax.detectors.detector import Detector
from dbiased_jax.files.text_files import file_stamp

_LEAST_PROBABILITY = 1e-4


def in_graph_pixels(features: ImageFeatures, photo: photos.Photo, graph: SceneGraph) -> ImageFeatures:
    """Annotations may refer to a larger or smaller copy of the photo."""
    factors = 1 / _photo_per_graph_pixel(photo, graph)
    scaled = {
        field: boxes.scale(values, *factors)
        for field, values in features.arrays().items()
        if "boxes" in field
    }
    return dataclasses.replace(features, **scaled)


def in_photo_pixels(
    corners: np.ndarray, photo: photos.Photo, graph: SceneGraph
) -> Float[np.ndarray, "boxes 4"]:
    return boxes.scale(corners, *_photo_per_graph_pixel(photo, graph))


def _photo_per_graph_pixel(photo: photos.Photo, graph: SceneGraph) -> Float[np.ndarray, " 2"]:
    size = photo.shape[1::-1]
    return np.divide(size, graph.size or size)


def logits_of(detections: SceneGraph, classes: int) -> Float[np.ndarray, "detections classes"]:
    """For boxes that come with one label and score. The rest of the probability goes to background."""
    scores = np.ones(len(detections.labels)) if detections.object_scores is None else detections.object_scores
    probabilities = np.zeros((len(scores), classes), np.float32)
    probabilities[:, BACKGROUND] = 1 - scores
    probabilities[np.arange(len(scores)), detections.labels] = scores
    return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))


class PhotoFeatures:
    """The features of a set's photos, for all three tasks."""

    def __init__(
        self,
        detector: Detector,
        folder: Path,
        graph_set: GraphSet,
        detections: tuple[tuple[str, ...], Mapping[str, SceneGraph]] | None = None,
    ) -> None:
        """`detections` holds another detector's class names, and its boxes by image id."""
        self._detector, self._folder = detector, folder
        if missing := [graph for graph in graph_set.graphs if not self._path(graph).is_file()]:
            raise InputError(
                f"{folder} lacks {len(missing):,} of the photos, such as {self._path(missing[0])}. "
                "Add them, or remove those images from the annotations."
            )
        classes = (
            dict.fromkeys(("box_logits", "detection_logits"), detector.classes) if detector.classes else {}
        )
        self._detections: Mapping[str, SceneGraph] | None = None
        if detections:
            names, by_id = detections
            known = graph_set.vocabulary.object_ids
            classes["detection_logits"] = (
                graph_set.vocabulary.objects if known.keys() >= set(names) else names
            )
            ids = np.array([BACKGROUND, *(classes["detection_logits"].index(name) + 1 for name in names)])
            self._detections = {
                image: dataclasses.replace(graph, labels=ids[graph.labels]) for image, graph in by_id.items()
            }
        self.origin = FeatureOrigin(detector.identity, classes)

    def where(self, graph: SceneGraph) -> str:
        return str(self._path(graph))

    def stamp(self, graph: SceneGraph) -> bytes:
        given = b"".join(values.tobytes() for values in self._given_detections(graph))
        return file_stamp(self._path(graph)) + bytes([graph.ignore_exif]) + given

    def features(self, graphs: Sequence[SceneGraph]) -> Iterator[ImageFeatures]:
        for start in range(0, len(graphs), self._detector.batch_size):
            batch = graphs[start : start + self._detector.batch_size]
            pixels = [photos.load(self._path(graph), graph.ignore_exif) for graph in batch]
            wanted = [
                in_photo_pixels(
                    np.concatenate([graph.boxes, *self._given_detections(graph)[:1]]), photo, graph
                )
                for graph, photo in zip(batch, pixels, strict=True)
            ]
            found = self._detector.extract(pixels, wanted, detect=self._detections is None)
            for features, photo, graph in zip(found, pixels, batch, strict=True):
                yield self._split_off_detections(in_graph_pixels(features, photo, graph), graph)

    def _path(self, graph: SceneGraph) -> Path:
        return self._folder / (graph.photo or graph.id)

    def _given_detections(self, graph: SceneGraph) -> tuple[np.ndarray, ...]:
        """Their boxes and logits, or nothing where our detector is to find them."""
        if self._detections is None:
            return ()
        classes = len(self.origin.classes["detection_logits"]) + 1
        if (detections := self._detections.get(graph.id)) is None:
            return np.zeros((0, 4), np.float32), np.zeros((0, classes), np.float32)
        assert graph.size is not None
        return boxes.clip(detections.boxes, *graph.size), logits_of(detections, classes)

    def _split_off_detections(self, features: ImageFeatures, graph: SceneGraph) -> ImageFeatures:
        if not (given := self._given_detections(graph)):
            return features
        assert features.box_features is not None
        count = len(graph.boxes)
        return ImageFeatures(
            feature_map=features.feature_map,
            box_features=features.box_features[:count],
            box_logits=None if features.box_logits is None else features.box_logits[:count],
            detection_boxes=given[0],
            detection_logits=given[1],
            detection_features=features.box_features[count:],
        )
