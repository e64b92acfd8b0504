"""Packs regions into a batch of a given shape, in two steps.

`lay_out` copies the rows of several images into arrays of fixed lengths. `to_batch` derives all the rest,
in NumPy for training and in JAX for scoring.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.core.batch import Batch, Images, PackedObjects, Pairs
from dbiased_jax.core.regions import Regions
from dbiased_jax.core.resizing import reference_scale

Arrays = dict[str, Any]
"""The parts of `Regions` for several images, end to end and then zeros, so that a pair (0, 0) is padding.
"count", "image_size" and "map_size" have a row for each image."""

HALF_PRECISION = ("features", "logits", "pair_features", "feature_map")
"""Stored in 16 bits, so a model always gets them rounded likewise."""
_ALIGNMENT = 64


class Shape(NamedTuple):
    """What one device's batch has room for."""

    images: int
    objects: int
    pairs: int
    map_rows: int = 1
    map_columns: int = 1

    def grown(self, objects: int, pairs: int) -> "Shape":
        """Doubles whatever is too small, so that rare large batches share few shapes."""

        def doubled(room: int, need: int) -> int:
            return room << (max(need - 1, 0) // room).bit_length()

        return self._replace(objects=doubled(self.objects, objects), pairs=doubled(self.pairs, pairs))


def pack(
    shares: Sequence[Sequence[Regions]],
    shape: Shape,
    inputs: Inputs,
    train: bool = False,
    exact: bool = False,
) -> Batch:
    """One share of images for each device. Every array of the result starts with the device axis.

    `exact` neither rounds features nor resizes boxes, for comparisons with other implementations.
    """
    return to_batch(lay_out(shares, shape, inputs, train, exact), resize=not exact)


def float_shapes(
    inputs: Inputs, objects: Any, pairs: Any, cells: Sequence[Any]
) -> dict[str, tuple[Any, ...]]:
    """Of the boxes and the features that a model reads. The lengths may be symbolic."""
    leading_axes = {
        **dict.fromkeys(("features", "logits", "class_boxes"), (objects,)),
        "pair_features": (pairs,),
        "feature_map": cells,
    }
    return {"boxes": (objects, 4)} | {
        part: (*axes, *row) for part, axes in leading_axes.items() if (row := inputs.row_shape(part))
    }


def lay_out(
    shares: Sequence[Sequence[Regions]],
    shape: Shape,
    inputs: Inputs,
    train: bool = False,
    exact: bool = False,
) -> Arrays:
    def zeros(dtype: type, *axes: int) -> np.ndarray:
        # On the CPU, JAX uses an aligned array in place and copies any other.
        size = len(shares) * math.prod(axes) * np.dtype(dtype).itemsize
        memory = np.zeros(size + _ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(len(shares), *axes)

    floats = float_shapes(inputs, shape.objects, shape.pairs, (shape.images, *shape[3:]))
    arrays = {
        **{
            part: zeros(np.float16 if part in HALF_PRECISION and not exact else np.float32, *axes)
            for part, axes in floats.items()
        },
        "count": zeros(np.int32, shape.images),
        "image_size": zeros(np.int32, shape.images, 2) + 1,
        "map_size": zeros(np.float32, shape.images, 2) + 1,
        "labels": zeros(np.int32, shape.objects),
        "pairs": zeros(np.int32, shape.pairs, 2),
    }
    if train:
        arrays["predicates"] = zeros(np.int32, shape.pairs)
        arrays["related"] = zeros(bool, shape.objects, shape.objects)
    for device, share in enumerate(shares):
        objects = pairs = slice(0, 0)
        for slot, regions in enumerate(share):
            objects = slice(objects.stop, objects.stop + len(regions.boxes))
            pairs = slice(pairs.stop, pairs.stop + len(regions.pairs))
            arrays["count"][device, slot], arrays["image_size"][device, slot] = (
                len(regions.boxes),
                regions.size,
            )
            arrays["pairs"][device, pairs] = regions.pairs + objects.start
            for part in (
                "boxes",
                "labels",
                "features",
                "logits",
                "class_boxes",
                "pair_features",
                "predicates",
            ):
                if part in arrays and (values := getattr(regions, part)) is not None:
                    arrays[part][device, pairs if part in ("pair_features", "predicates") else objects] = (
                        values
                    )
            if "feature_map" in arrays and regions.feature_map is not None:
                rows, columns, _ = regions.feature_map.shape
                arrays["feature_map"][device, slot, :rows, :columns] = regions.feature_map
                arrays["map_size"][device, slot] = columns, rows
            if train and regions.related is not None:
                one, other = (regions.related + objects.start).T
                arrays["related"][device, one, other] = arrays["related"][device, other, one] = True
    return arrays


def to_batch(arrays: Arrays, resize: bool = True) -> Batch:
    """The model's pixels are those of the photo as the reference resizes it. There may be a device axis."""
    counts, sizes, labels = arrays["count"], arrays["image_size"], arrays["labels"]
    xp = counts.__array_namespace__()
    ends = xp.cumsum(counts, axis=-1, dtype=np.int32)
    image = (xp.arange(labels.shape[-1])[:, None] >= ends[..., None, :]).sum(axis=-1, dtype=np.int32)
    is_real = image < counts.shape[-1]
    scales = xp.where((counts > 0) & resize, reference_scale(sizes), 1)
    of_objects = xp.take_along_axis(scales.astype(np.float32), xp.where(is_real, image, 0), axis=-1)

    def resized(part: str) -> Any:
        # Masking after the product keeps XLA from fusing it into later sums, which would round differently.
        # Motifs orders boxes by their centres, so the last bit decides between boxes that share one.
        as_rows = (..., *[None] * (arrays[part].ndim - labels.ndim))
        return xp.where(is_real[as_rows], arrays[part] * of_objects[as_rows], 0)

    subjects, objects = arrays["pairs"][..., 0], arrays["pairs"][..., 1]
    return Batch(
        Images(
            sizes=(sizes * scales[..., None]).astype(np.float32),
            first=xp.where(counts > 0, ends - counts, 0),
            counts=counts,
            feature_maps=arrays.get("feature_map"),
            map_sizes=arrays["map_size"] if "feature_map" in arrays else None,
        ),
        PackedObjects(
            boxes=resized("boxes"),
            image=image,
            mask=is_real,
            labels=labels,
            features=arrays.get("features", xp.zeros((*labels.shape, 0), np.float16)),
            logits=arrays.get("logits", xp.zeros((*labels.shape, 1), np.float16)),
            class_boxes=resized("class_boxes") if "class_boxes" in arrays else None,
        ),
        Pairs(
            subjects=subjects,
            objects=objects,
            mask=subjects != objects,
            labels=arrays.get("predicates", xp.zeros_like(subjects)),
            features=arrays.get("pair_features"),
        ),
        related=arrays.get("related"),
    )
