"""What a model may see of an image in a given task."""

import dataclasses
from typing import Any

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import DETECTED_NAMES, GIVEN_NAMES, FeatureOrigin
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.core.regions import Regions
from dbiased_jax.datasets.records import Example, RowShapes

_STORED_NAMES = {
    "predcls": {part: name for part, name in GIVEN_NAMES.items() if part != "logits"},
    "sgcls": GIVEN_NAMES,
    "sgdet": DETECTED_NAMES,
}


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
        fields = {part: field for part, field in _STORED_NAMES[task].items() if field in stored}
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
            names = origin.classes.get(_STORED_NAMES[task]["logits"], vocabulary.objects)
            if width != len(vocabulary.objects) + 1 or names != vocabulary.objects:
                foreign_classes = width
                fields.pop("class_boxes", None)
        row_shapes = {field: stored[field] for field in fields.values()}
        return cls(
            task, row_shapes, origin if row_shapes else FeatureOrigin(), foreign_classes, max_detections
        )

    @property
    def reads_labels(self) -> bool:
        """Otherwise the model names the boxes itself."""
        return self.task == "predcls"

    @property
    def reads_detections(self) -> bool:
        """Otherwise the boxes are given."""
        return self.task == "sgdet"

    def row_shape(self, part: str) -> tuple[int, ...] | None:
        """For a part of `Regions`; None if the model does not read it."""
        return self.row_shapes.get(_STORED_NAMES[self.task].get(part, ""))

    @property
    def logit_names(self) -> tuple[str, ...] | None:
        return self._logit_names(self.origin)

    def _logit_names(self, origin: FeatureOrigin) -> tuple[str, ...] | None:
        return origin.classes.get(_STORED_NAMES[self.task]["logits"]) if self.row_shape("logits") else None

    def check(self, stored: RowShapes, origin: FeatureOrigin, where: str) -> None:
        """Refuses features other than those that the model was trained on."""
        for field, shape in self.row_shapes.items():
            if stored.get(field) != shape:
                found = f"rows of shape {stored[field]}" if field in stored else "none"
                raise InputError(
                    f"the model reads {field} with rows of shape {shape}, but {where} has {found}."
                )
        if self.row_shapes and origin.detector != self.origin.detector:
            raise InputError(
                f"the model was trained on features of {self.origin.detector or 'imported files'}, but "
                f"{where} has those of {origin.detector or 'imported files'}. "
                "Use the same detector and photo size."
            )
        if self._logit_names(origin) != self.logit_names:
            raise InputError(f"the logits of {where} are for other classes than the model was trained on.")

    def view(self, example: Example) -> Regions:
        return self.visible(example.features.regions(example.graph, self.reads_detections))

    def visible(self, regions: Regions) -> Regions:
        """Without the parts that the model does not read, and without detections past its limit."""
        unread = [part for part in ("class_boxes", *GIVEN_NAMES) if not self.row_shape(part)]
        absent: dict[str, Any] = dict.fromkeys(unread if self.reads_labels else [*unread, "labels"])
        regions = regions._replace(**absent)
        return regions.best(self.max_detections) if self.reads_detections else regions
