"""What a model may see of an image in a given task."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dbiased_jax.core import boxes
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FeatureOrigin, class_probabilities
from dbiased_jax.core.graphs import Vocabulary, ordered_pairs
from dbiased_jax.core.resizing import reference_scale
from dbiased_jax.datasets.records import Example, RowShapes

_GIVEN_FIELDS = {"features": "box_features", "pair_features": "pair_features", "feature_map": "feature_map"}
_STORED_FIELDS = {
    "predcls": _GIVEN_FIELDS,
    "sgcls": {**_GIVEN_FIELDS, "logits": "box_logits"},
    "sgdet": {
        "boxes": "detection_boxes",
        "features": "detection_features",
        "logits": "detection_logits",
        "class_boxes": "detection_class_boxes",
        "pair_features": "detection_pair_features",
        "feature_map": "feature_map",
    },
}


class Sample(NamedTuple):
    """One image, before packing. Boxes and size are in the photo's own pixels."""

    size: tuple[int, int]
    boxes: Float[np.ndarray, "objects 4"]
    labels: Int[np.ndarray, " objects"]
    pairs: Int[np.ndarray, "pairs 2"]
    features: Float[np.ndarray, "objects features"] | None = None
    logits: Float[np.ndarray, "objects classes"] | None = None
    class_boxes: Float[np.ndarray, "objects classes 4"] | None = None
    pair_features: Float[np.ndarray, "pairs pair_features"] | None = None
    feature_map: Float[np.ndarray, "rows columns channels"] | None = None
    scale: float = 1.0
    """From those pixels to the model's, which are those of the photo as the reference resizes it."""
    predicates: Int[np.ndarray, " pairs"] | None = None
    related: Int[np.ndarray, "related 2"] | None = None

    def with_pairs(self, pairs: Int[np.ndarray, "chosen 2"]) -> "Sample":
        """Narrows a sample that still has all its ordered pairs."""
        if self.pair_features is None:
            return self._replace(pairs=pairs)
        subjects, objects = pairs.T
        rows = subjects * (len(self.boxes) - 1) + objects - (objects > subjects)
        return self._replace(pairs=pairs, pair_features=self.pair_features[rows])

    def with_objects(self, kept: Int[np.ndarray, " kept"]) -> "Sample":
        """Narrows a sample that still has all its ordered pairs."""
        pairs = ordered_pairs(len(kept))
        per_object: dict[str, Any] = {
            field: values[kept]
            for field in ("boxes", "labels", "features", "logits", "class_boxes")
            if (values := getattr(self, field)) is not None
        }
        return self.with_pairs(kept[pairs])._replace(pairs=pairs, **per_object)

    def mirrored(self) -> "Sample":
        width = self.size[0]
        return self._replace(
            boxes=boxes.mirror(self.boxes, width),
            class_boxes=None if self.class_boxes is None else boxes.mirror(self.class_boxes, width),
            feature_map=None if self.feature_map is None else self.feature_map[:, ::-1],
        )


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The stored features that a model reads."""

    task: str
    row_shapes: dict[str, tuple[int, ...]]
    origin: FeatureOrigin = dataclasses.field(default_factory=FeatureOrigin)
    foreign_classes: int | None = None
    """The width of the logits where they do not follow the data set's classes; 1 where there are none."""
    max_detections: int | None = None

    @classmethod
    def choose(
        cls,
        task: str,
        stored: RowShapes,
        origin: FeatureOrigin,
        vocabulary: Vocabulary,
        boxes_only: bool = False,
        max_detections: int | None = None,
    ) -> "Inputs":
        fields = {role: field for role, field in _STORED_FIELDS[task].items() if field in stored}
        if boxes_only and task == "predcls":
            fields = {}
        if "pair_features" in fields:
            fields.pop("feature_map", None)
        if task == "sgdet" and "boxes" not in fields:
            raise InputError("SGDet needs detections. Prepare the set with --photos or --features.")
        if task == "sgcls" and not fields.keys() & {"features", "logits"}:
            raise InputError(
                "SGCls needs box features or logits. Prepare the set with --photos or --features."
            )

        foreign_classes = None
        if task != "predcls":
            [width] = stored[fields["logits"]] if "logits" in fields else (1,)
            names = origin.classes.get(_STORED_FIELDS[task]["logits"], vocabulary.objects)
            if width != len(vocabulary.objects) + 1 or names != vocabulary.objects:
                foreign_classes = width
                fields.pop("class_boxes", None)
        row_shapes = {field: stored[field] for field in fields.values()}
        return cls(
            task, row_shapes, origin if row_shapes else FeatureOrigin(), foreign_classes, max_detections
        )

    def row_shape(self, role: str) -> tuple[int, ...] | None:
        """For a field of `Sample`."""
        return self.row_shapes.get(_STORED_FIELDS[self.task].get(role, ""))

    @property
    def logit_names(self) -> tuple[str, ...] | None:
        field = _STORED_FIELDS[self.task].get("logits", "")
        return self.origin.classes.get(field) if field in self.row_shapes else None

    def check(self, stored: RowShapes, origin: FeatureOrigin, where: str) -> None:
        """Refuses features other than those that the model was trained on."""
        for field, shape in self.row_shapes.items():
            if stored.get(field) != shape:
                found = f"rows of shape {stored[field]}" if field in stored else "none"
                raise InputError(
                    f"the model reads {field} with rows of shape {shape}, but {where} has {found}."
                )
        logits = _STORED_FIELDS[self.task].get("logits", "")
        if self.row_shapes and origin.detector != self.origin.detector:
            raise InputError(
                f"the model was trained on features of {self.origin.detector or 'imported files'}, but "
                f"{where} has those of {origin.detector or 'imported files'}. "
                "Use the same detector and photo size."
            )
        if logits in self.row_shapes and origin.classes.get(logits) != self.origin.classes.get(logits):
            raise InputError(f"the {logits} of {where} are for other classes than the model was trained on.")

    def view(self, example: Example) -> Sample:
        """With all its ordered pairs. Only PredCls gets labels, and SGDet gets no annotated box."""
        graph, features = example
        assert graph.size is not None
        parts = {"boxes": graph.boxes} | {
            role: getattr(features, field)
            for role, field in _STORED_FIELDS[self.task].items()
            if field in self.row_shapes
        }
        count = len(parts["boxes"])
        sample = Sample(
            size=graph.size,
            labels=graph.labels if self.task == "predcls" else np.zeros(count, np.int32),
            pairs=ordered_pairs(count),
            scale=reference_scale(graph.size),
            **parts,
        )
        if self.task != "sgdet" or count <= (self.max_detections or count):
            return sample
        confidence = class_probabilities(parts["logits"])[:, 1:].max(axis=1)
        return sample.with_objects(np.sort(np.argsort(-confidence, kind="stable")[: self.max_detections]))
