"""Features for a scene graph's photo: of its given boxes, and of ours or another detector's detections."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from dbiased_jax import photos
from dbiased_jax.core import boxes
from dbiased_jax.core.features import FeatureOrigin, ImageFeatures
from dbiased_jax.core.graphs import BACKGROUND, SceneGraph
from dbiased_jax.core.regions import Regions
from dbiased_jax.detectors.detector import Detector
from dbiased_jax.detectors.labelled_photos import LabelledPhotos
from dbiased_jax.files.text_files import file_stamp

_LEAST_PROBABILITY = 1e-4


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
        labelled: LabelledPhotos,
        detections: tuple[tuple[str, ...], Mapping[str, SceneGraph]] | None = None,
    ) -> None:
        """`detections` holds another detector's class names, and its boxes by image id."""
        self._detector, self._photos = detector, labelled
        classes = (
            dict.fromkeys(("box_logits", "detection_logits"), detector.classes) if detector.classes else {}
        )
        self._detections: Mapping[str, SceneGraph] | None = None
        if detections:
            names, by_id = detections
            classes["detection_logits"] = labelled.classes if set(labelled.classes) >= set(names) else names
            ids = np.array([BACKGROUND, *(classes["detection_logits"].index(name) + 1 for name in names)])
            self._detections = {
                image: dataclasses.replace(graph, labels=ids[graph.labels]) for image, graph in by_id.items()
            }
        self.origin = FeatureOrigin(detector.identity, classes, given_detections=bool(detections))

    def where(self, graph: SceneGraph) -> str:
        return str(self._photos.path(graph))

    def stamp(self, graph: SceneGraph) -> bytes:
        theirs = self._given_detections(graph)
        given = b"" if theirs is None else theirs.boxes.tobytes() + np.asarray(theirs.logits).tobytes()
        return file_stamp(self._photos.path(graph)) + bytes([graph.ignore_exif]) + given

    def features(self, graphs: Sequence[SceneGraph]) -> Iterator[ImageFeatures]:
        for start in range(0, len(graphs), self._detector.batch_size):
            batch = graphs[start : start + self._detector.batch_size]
            pixels = [self._photos.load(graph) for graph in batch]
            wanted = [self._wanted(graph, photo) for graph, photo in zip(batch, pixels, strict=True)]
            found = self._detector.regions(pixels, wanted, detect=self._detections is None)
            for graph, (seen, detected) in zip(batch, found, strict=True):
                assert seen.features is not None
                if theirs := self._given_detections(graph):
                    detected = theirs._replace(features=seen.features[len(graph.boxes) :])
                given = seen.take(np.arange(len(graph.boxes)))
                yield ImageFeatures.of(given, detected and detected.resized(graph.size or seen.size))

    def _wanted(self, graph: SceneGraph, photo: photos.Photo) -> Float[np.ndarray, "boxes 4"]:
        """The annotated boxes, then any given detections. They may refer to a resized copy of the photo."""
        theirs, size = self._given_detections(graph), photo.shape[1::-1]
        corners = np.vstack([graph.boxes, theirs.boxes]) if theirs else graph.boxes
        return Regions(graph.size or size, corners).resized(size).boxes

    def _given_detections(self, graph: SceneGraph) -> Regions | None:
        """None where our detector is to find them."""
        if self._detections is None:
            return None
        assert graph.size is not None
        classes = len(self.origin.classes["detection_logits"]) + 1
        if (found := self._detections.get(graph.id)) is None:
            return Regions(graph.size, graph.boxes[:0], logits=np.zeros((0, classes), np.float32))
        return Regions(graph.size, boxes.clip(found.boxes, *graph.size), logits=logits_of(found, classes))
