"""What a detector tells the relation model about one photo."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float


@dataclasses.dataclass(frozen=True, eq=False)
class ImageFeatures:
    """Every part is optional. The field names are also the keys of feature files and of stored records.

    Logits have background in column 0, then the detector's classes. Boxes are in pixels of the upright,
    original photo. Pair rows follow `graphs.ordered_pairs`.
    """

    feature_map: Float[np.ndarray, "rows columns channels"] | None = None
    """Equal cells that together cover exactly the photo."""

    # For the annotated or given boxes, in their order: PredCls and SGCls.
    box_features: Float[np.ndarray, "objects features"] | None = None
    box_logits: Float[np.ndarray, "objects classes"] | None = None
    pair_features: Float[np.ndarray, "pairs pair_features"] | None = None

    # For the detector's own boxes: SGDet.
    detection_boxes: Float[np.ndarray, "detections 4"] | None = None
    detection_features: Float[np.ndarray, "detections features"] | None = None
    detection_logits: Float[np.ndarray, "detections classes"] | None = None
    detection_class_boxes: Float[np.ndarray, "detections classes 4"] | None = None
    detection_pair_features: Float[np.ndarray, "detection_pairs pair_features"] | None = None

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


def class_probabilities(logits: Float[np.ndarray, "rows classes"]) -> Float[np.ndarray, "rows classes"]:
    logits = logits.astype(np.float32, copy=False)
    return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
