"""The fixed-shape arrays that a model reads.

Objects and pairs of all images lie in flat arrays, image after image, with padding at the end.
Compute therefore follows the real counts, and not the largest image.
"""

from typing import NamedTuple

from jaxtyping import Bool, Float, Int

from dbiased_jax.core.boxes import AnyArray


class Images(NamedTuple):
    sizes: Float[AnyArray, "images 2"]
    first: Int[AnyArray, " images"]
    """The row of each image's first object."""
    counts: Int[AnyArray, " images"]
    feature_maps: Float[AnyArray, "images rows columns channels"] | None
    map_sizes: Float[AnyArray, "images 2"] | None
    """The columns and rows of each map that are not padding."""


class PackedObjects(NamedTuple):
    boxes: Float[AnyArray, "objects 4"]
    image: Int[AnyArray, " objects"]
    """Padding belongs to an image past the last one."""
    mask: Bool[AnyArray, " objects"]
    labels: Int[AnyArray, " objects"]
    """Inputs in PredCls. Otherwise training targets, and zeros at test time."""
    features: Float[AnyArray, "objects features"]
    logits: Float[AnyArray, "objects detector_classes"]
    class_boxes: Float[AnyArray, "objects classes 4"] | None


class Pairs(NamedTuple):
    subjects: Int[AnyArray, " pairs"]
    objects: Int[AnyArray, " pairs"]
    mask: Bool[AnyArray, " pairs"]
    labels: Int[AnyArray, " pairs"]
    features: Float[AnyArray, "pairs pair_features"] | None


class Batch(NamedTuple):
    images: Images
    objects: PackedObjects
    pairs: Pairs
    related: Bool[AnyArray, "objects objects"] | None
    """In training, which objects have an annotated relation in either direction."""
