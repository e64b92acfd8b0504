"""An image's given and detected `Regions` under the names that files and users know them by."""

import dataclasses
from typing import Any

import numpy as np

from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.core.regions import Regions

FITTED_DETECTOR = "detector.npz"
"""In a set, run or export: the weights of a detector that was fitted to the set, which exist nowhere else."""

# The stored name of each part of `Regions`.
GIVEN_NAMES = {
    "features": "box_features",
    "pair_features": "pair_features",
    "feature_map": "feature_map",
    "logits": "box_logits",
}
DETECTED_NAMES = {
    part: f"detection_{part}" for part in ("boxes", "features", "logits", "class_boxes", "pair_features")
} | {"feature_map": "feature_map"}


@dataclasses.dataclass(frozen=True, eq=False)
class ImageFeatures:
    """The fields are also the keys of feature files and records. `feature_checks` states their shapes."""

    feature_map: np.ndarray | None = None

    # For the annotated or given boxes, in their order: PredCls and SGCls.
    box_features: np.ndarray | None = None
    box_logits: np.ndarray | None = None
    pair_features: np.ndarray | None = None

    # For the detector's own boxes: SGDet.
    detection_boxes: np.ndarray | None = None
    detection_features: np.ndarray | None = None
    detection_logits: np.ndarray | None = None
    detection_class_boxes: np.ndarray | None = None
    detection_pair_features: np.ndarray | None = None

    @classmethod
    def of(cls, given: Regions, detected: Regions | None) -> "ImageFeatures":
        arrays = {name: getattr(detected, part) for part, name in DETECTED_NAMES.items() if detected}
        return cls(**arrays | {name: getattr(given, part) for part, name in GIVEN_NAMES.items()})

    def regions(self, graph: SceneGraph, detected: bool) -> Regions:
        """The detections, or else the graph's own boxes."""
        assert graph.size is not None
        if detected:
            return Regions(graph.size, **{part: getattr(self, name) for part, name in DETECTED_NAMES.items()})
        parts = {part: getattr(self, name) for part, name in GIVEN_NAMES.items()}
        return Regions(graph.size, graph.boxes, graph.labels, **parts)

    def arrays(self) -> dict[str, np.ndarray]:
        """The parts that are present."""
        return {field: values for field, values in vars(self).items() if values is not None}

    def row_shapes(self) -> dict[str, tuple[int, ...]]:
        """The axes that are the same for every image."""
        return {
            field: values.shape[2 if field == "feature_map" else 1 :]
            for field, values in self.arrays().items()
        }


@dataclasses.dataclass(frozen=True)
class FeatureOrigin:
    """Where a prepared set's features came from."""

    detector: dict[str, Any] | None = None
    """The identity of the detector that computed them, if one of ours did."""
    classes: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    """Names for the columns of "box_logits" and "detection_logits", without background, where known."""
    given_detections: bool = False
    """Whether the detections are another detector's, for which ours only computed features."""
