"""Turns a photo, given boxes, or both into the regions that a run's model reads."""

import collections
import dataclasses
import functools
import logging
from typing import Any

import numpy as np

from dbiased_jax.core import boxes
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND, SceneGraph, Vocabulary
from dbiased_jax.core.regions import Regions, class_probabilities
from dbiased_jax.detectors import traceable
from dbiased_jax.detectors.class_mapping import map_classes
from dbiased_jax.detectors.detector import Detector
from dbiased_jax.detectors.loading import reload_detector
from dbiased_jax.formats.completion import box_extent
from dbiased_jax.formats.photo_folder import is_resized_copy
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.photos import Photo
from dbiased_jax.predict import naming
from dbiased_jax.prepare import photo_features
from dbiased_jax.runs.trained_model import TrainedModel

logger = logging.getLogger(__name__)

_LEAST_IN_A_RELATION = 0.17
"""A likely relation speaks for its objects, so they need less than an object that stands alone."""


def box_outside(graph: SceneGraph, size: tuple[int, int]) -> str | None:
    """Names a box of which clipping would leave nothing. Real annotations often cross the border."""
    is_outside = boxes.lie_outside(graph.boxes, size)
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


def framed(graph: SceneGraph, photo: Photo | None) -> SceneGraph:
    """With the size and the clipped boxes that `prepare` would give it. Refuses what does not fit."""
    if photo is not None:
        _refuse_other_shape(graph, photo)
    size = graph.size or (box_extent(graph) if photo is None else photo.shape[1::-1])
    if problem := box_outside(graph, size):
        raise InputError(f"image {graph.id!r}, {problem}")
    return dataclasses.replace(graph, size=size, boxes=boxes.clip(graph.boxes, *size))


class RegionFinder:
    def __init__(self, model: TrainedModel, detector: str | None, min_score: float | None) -> None:
        self._model, self._run, self._detector_name, self._min_score = model, model.run, detector, min_score
        self.left_out: collections.Counter[str] = collections.Counter()
        """Confident detections of classes that the model does not know."""
        self._has_warned = False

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
        wanted, lexicon = self._run.vocabulary.objects, self._model.lexicon
        return reload_detector(
            trained_on, self._detector_name, wanted, lexicon and lexicon.vectors_of(wanted)
        )

    @functools.cached_property
    def _mention_rates(self) -> np.ndarray | None:
        return self._model.mention_rates()

    @functools.cached_property
    def _nouns(self) -> np.ndarray:
        return naming.noun_ids(self._run.vocabulary.objects)

    @property
    def min_score(self) -> float:
        """For a detected object. A model that names the boxes is surer of them than a shy detector."""
        usual = (
            self.detector.sure_score if self._run.inputs.reads_labels else max(self.detector.sure_score, 0.5)
        )
        return usual if self._min_score is None else self._min_score

    @property
    def detector_vocabulary(self) -> Vocabulary | None:
        """An SGDet model takes given boxes as its detector's output, so they may carry that one's names."""
        inputs = self._run.inputs
        if inputs.reads_detections and inputs.foreign_classes:
            return Vocabulary(inputs.logit_names or (), self._run.vocabulary.predicates)
        return None

    @property
    def ignores_labels(self) -> bool:
        """Any label will do where the model names given boxes, or its detector's classes have no names."""
        inputs, names = self._run.inputs, self.detector_vocabulary or self._run.vocabulary
        return not (inputs.reads_labels or inputs.reads_detections) or not names.objects

    @property
    def needs_given_boxes(self) -> bool:
        """An SGDet model takes no boxes but those of the detector that it was trained on."""
        inputs = self._run.inputs
        return inputs.reads_detections and (
            inputs.origin.given_detections or inputs.logit_names != self.detector.classes
        )

    def of_boxes(self, graph: SceneGraph, photo: Photo | None) -> Regions:
        """`graph` has passed through `framed`."""
        assert graph.size is not None
        inputs, given = self._run.inputs, Regions(graph.size, graph.boxes, graph.labels)
        if not inputs.row_shapes:
            return given
        detector = self.detector
        if photo is None:
            raise InputError("this model looks at pixels. Name the folder of the photos with --photos.")
        [(seen, _)] = detector.regions([photo], [given.resized(photo.shape[1::-1]).boxes], detect=False)
        given = given._replace(features=seen.features, logits=seen.logits, feature_map=seen.feature_map)
        if not inputs.reads_detections:
            return given
        if graph.object_scores is None and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "This SGDet model takes your boxes as its detections. If they are annotations, a score of "
                "the result is no SGDet figure. For that, give it the photos, or use `dbiased evaluate`."
            )
        classes = inputs.foreign_classes or len(self._run.vocabulary.objects) + 1
        # A model trained on our Faster R-CNN's output reads that detector's view of the boxes.
        if seen.logits is None or inputs.logit_names:
            given = given._replace(logits=photo_features.logits_of(graph, classes))
        return given._replace(class_boxes=np.repeat(graph.boxes[:, None], classes, axis=1))

    def of_photo(self, source: SceneGraph, photo: Photo, for_reading: bool) -> tuple[SceneGraph, Regions]:
        """The detections, also as the objects of `source`, with their scores."""
        inputs, detector = self._run.inputs, self.detector
        if self.needs_given_boxes:
            raise InputError(
                "this model was trained on another detector's boxes. Give them as graph lines, with --photos."
            )
        [(_, found)] = detector.regions([photo], [None])
        assert found is not None
        # Only PredCls relies on the detector's labels. The other tasks name the boxes themselves.
        if inputs.reads_labels:
            rows, labels, scores = self._named(found, for_reading)
            found = found.take(rows)
        else:
            if for_reading and detector.is_calibrated:
                found = found.take(
                    np.flatnonzero(naming.are_first_listings(found.boxes, self._probabilities(found)))
                )
            labels, scores = found.best_classes()
        objects: dict[str, Any] = {"boxes": found.boxes, "labels": labels, "object_scores": scores}
        return dataclasses.replace(source, size=found.size, **objects), found._replace(labels=labels)

    def tempered(self, scores: PairScores, detected: Regions) -> PairScores:
        """A model that has learnt its training photos by heart is surer of a box than the detector may be."""
        inputs = self._run.inputs
        if not (inputs.reads_detections and self.detector.is_calibrated) or inputs.foreign_classes:
            return scores
        assert detected.logits is not None
        ceilings = class_probabilities(detected.logits)[np.arange(len(scores.labels)), scores.labels]
        return dataclasses.replace(scores, object_scores=np.minimum(scores.object_scores, ceilings))

    def name_probabilities(self, found: Regions) -> naming.Probabilities:
        """For the model's classes. A box has none if the model lacks its likeliest one."""
        ids, classes = self._class_ids, len(self._run.vocabulary.objects) + 1
        is_known = found.boxes.__array_namespace__().take(ids, found.best_classes()[0]) != BACKGROUND
        by_class = traceable.group_sums(self._probabilities(found).T * is_known, ids[1:], classes)
        probabilities = by_class[1:].T.clip(0, 1)
        if self.detector.takes_any_names and self._mention_rates is not None:
            return naming.as_mentioned(probabilities, self._mention_rates)
        return probabilities

    def _named(self, found: Regions, for_reading: bool) -> naming.Named:
        (labels, scores), ids, detector = found.best_classes(), self._class_ids, self.detector
        is_unknown = ids[labels] == BACKGROUND
        if names := detector.classes:
            self.left_out.update(
                names[label - 1] for label in labels[is_unknown & (scores >= self.min_score)]
            )
        probabilities = self.name_probabilities(found)
        if not for_reading:
            return naming.candidates(found.boxes, probabilities, self._min_score or 0)
        if detector.takes_any_names:
            probabilities = naming.with_doubt(probabilities, self._nouns)
        is_lenient = detector.is_calibrated and self._min_score is None
        return naming.one_each(
            found.boxes, probabilities, _LEAST_IN_A_RELATION if is_lenient else self.min_score
        )

    @functools.cached_property
    def _class_ids(self) -> np.ndarray:
        """The model's id for each of the detector's."""
        names, vocabulary = self.detector.classes, self._run.vocabulary
        if names is None:
            if self.detector.class_count != len(vocabulary.objects) + 1:
                raise InputError(
                    f"the detector has {self.detector.class_count - 1} unnamed classes, and the model "
                    f"{len(vocabulary.objects)}. Use a model trained on the detector's data set."
                )
            return np.arange(self.detector.class_count)
        if not (mapping := map_classes(names, vocabulary)).any():
            raise InputError(
                "this PredCls model shares no class with the detector. Give your own boxes and labels as "
                "graph lines, or train with --config.task=sgdet."
            )
        return mapping

    def _probabilities(self, found: Regions) -> naming.Probabilities:
        """Among hundreds of names several may fit a box, and that makes none of them less likely."""
        assert found.logits is not None
        if self.detector.takes_any_names:
            return traceable.special(found.logits).expit(found.logits[:, 1:])
        return class_probabilities(found.logits)[:, 1:]
