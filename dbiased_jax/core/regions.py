"""The one record for the boxes of an image, whether a person gave them or a detector found them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import ordered_pairs
from dbiased_jax.core.resizing import Size

_PER_REGION = ("boxes", "labels", "features", "logits", "class_boxes")


class Regions(NamedTuple):
    """Boxes in pixels of an image of `size`, with whatever else is known of them."""

    size: Size
    boxes: Real[np.ndarray, "regions 4"]
    labels: Int[np.ndarray, " regions"] | None = None
    features: Real[np.ndarray, "regions features"] | None = None
    logits: Real[np.ndarray, "regions classes"] | None = None
    """Background in column 0, then the detector's classes."""
    class_boxes: Real[np.ndarray, "regions classes 4"] | None = None
    feature_map: Real[np.ndarray, "rows columns channels"] | None = None
    """Equal cells that together cover exactly the image."""
    pair_features: Real[np.ndarray, "pairs pair_features"] | None = None

    # Training draws some of the pairs, and adds their targets.
    chosen_pairs: Int[np.ndarray, "pairs 2"] | None = None
    predicates: Int[np.ndarray, " pairs"] | None = None
    related: Int[np.ndarray, "related 2"] | None = None

    @property
    def pairs(self) -> Int[np.ndarray, "pairs 2"]:
        """The chosen pairs, or else all."""
        return ordered_pairs(len(self.boxes)) if self.chosen_pairs is None else self.chosen_pairs

    def pair_rows(self, pairs: Int[np.ndarray, "chosen 2"]) -> Int[np.ndarray, " chosen"]:
        """Their positions among all ordered pairs."""
        subjects, objects = pairs.T
        return subjects * (len(self.boxes) - 1) + objects - (objects > subjects)

    def with_pairs(self, pairs: Int[np.ndarray, "chosen 2"]) -> "Regions":
        """Narrows regions that still have all their pairs."""
        features = None if self.pair_features is None else self.pair_features[self.pair_rows(pairs)]
        return self._replace(chosen_pairs=pairs, pair_features=features)

    def take(self, kept: Int[np.ndarray, " kept"]) -> "Regions":
        """Some of the regions, with all the pairs among them."""
        narrowed = self if self.pair_features is None else self.with_pairs(kept[ordered_pairs(len(kept))])
        rows: dict[str, Any] = {
            part: values[kept] for part in _PER_REGION if (values := getattr(self, part)) is not None
        }
        return narrowed._replace(chosen_pairs=None, **rows)

    def best(self, limit: int | None) -> "Regions":
        """The detections of highest score, in their old order."""
        if not limit or len(self.boxes) <= limit:
            return self
        return self.take(self.best_rows(limit))

    def best_rows(self, limit: int) -> Int[np.ndarray, " kept"]:
        if len(self.boxes) <= limit:
            return np.arange(len(self.boxes))
        xp = self.boxes.__array_namespace__()
        return xp.sort(xp.argsort(-self.best_classes()[1], stable=True)[:limit])

    def with_boxes(self, change: Callable[[np.ndarray], np.ndarray]) -> "Regions":
        """Applies a function to the boxes, and to those for each class."""
        class_boxes = None if self.class_boxes is None else change(self.class_boxes)
        return self._replace(boxes=change(self.boxes), class_boxes=class_boxes)

    def resized(self, size: Size) -> "Regions":
        """In pixels of a larger or smaller copy of the image."""
        factors = size[0] / self.size[0], size[1] / self.size[1]
        return self.with_boxes(lambda corners: boxes.scale(corners, *factors))._replace(size=size)

    def mirrored(self) -> "Regions":
        flipped = self.with_boxes(lambda corners: boxes.mirror(corners, self.size[0]))
        return flipped._replace(feature_map=None if self.feature_map is None else self.feature_map[:, ::-1])

    def best_classes(self) -> tuple[Int[np.ndarray, " regions"], Float[np.ndarray, " regions"]]:
        """The detector's likeliest class other than background, and its probability."""
        assert self.logits is not None
        foreground = class_probabilities(self.logits)[:, 1:]
        return foreground.argmax(axis=1) + 1, foreground.max(axis=1)


def class_probabilities(logits: Real[np.ndarray, "rows classes"]) -> Float[np.ndarray, "rows classes"]:
    xp, logits = logits.__array_namespace__(), logits.astype(np.float32, copy=False)
    return xp.exp(logits - xp.logaddexp.reduce(logits, axis=-1, keepdims=True))
