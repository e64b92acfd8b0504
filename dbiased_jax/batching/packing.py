"""Packs samples into a batch of a given shape."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dbiased_jax.batching.model_inputs import Inputs, Sample
from dbiased_jax.core.batch import Batch, Images, Objects, Pairs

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
    shares: Sequence[Sequence[Sample]],
    shape: Shape,
    inputs: Inputs,
    train: bool = False,
    feature_type: type = np.float16,
) -> Batch:
    """One share of samples for each device. Every array of the result starts with the device axis."""
    batch = _empty(len(shares), shape, inputs, train, feature_type)
    images, objects, pairs, related = batch
    for device, samples in enumerate(shares):
        first_object = first_pair = 0
        for slot, sample in enumerate(samples):
            images.sizes[device, slot] = sample.size[0] * sample.scale, sample.size[1] * sample.scale
            images.first[device, slot], images.counts[device, slot] = first_object, len(sample.boxes)
            if images.feature_maps is not None and images.map_sizes is not None:
                assert sample.feature_map is not None
                rows, columns, _ = sample.feature_map.shape
                images.feature_maps[device, slot, :rows, :columns] = sample.feature_map
                images.map_sizes[device, slot] = columns, rows

            own = device, slice(first_object, first_object + len(sample.boxes))
            objects.image[own], objects.mask[own], objects.labels[own] = slot, True, sample.labels
            objects.boxes[own] = sample.boxes * sample.scale
            _fill(objects.features, own, sample.features)
            _fill(objects.logits, own, sample.logits)
            if objects.class_boxes is not None and sample.class_boxes is not None:
                objects.class_boxes[own] = sample.class_boxes * sample.scale

            own = device, slice(first_pair, first_pair + len(sample.pairs))
            pairs.subjects[own], pairs.objects[own] = (sample.pairs + first_object).T
            pairs.mask[own] = True
            _fill(pairs.labels, own, sample.predicates)
            _fill(pairs.features, own, sample.pair_features)
            if related is not None and sample.related is not None:
                one, other = (sample.related + first_object).T
                related[device, one, other] = related[device, other, one] = True
            first_object += len(sample.boxes)
            first_pair += len(sample.pairs)
    return batch


def _fill(target: np.ndarray | None, rows: tuple[int, slice], values: np.ndarray | None) -> None:
    if target is not None and values is not None:
        target[rows] = values


def _empty(devices: int, shape: Shape, inputs: Inputs, train: bool, feature_type: type) -> Batch:
    def zeros(dtype: type, *axes: int) -> np.ndarray:
        # On the CPU, JAX uses an aligned array in place and copies any other.
        size = devices * math.prod(axes) * np.dtype(dtype).itemsize
        memory = np.zeros(size + _ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(devices, *axes)

    def optional(role: str, dtype: type, *axes: int) -> np.ndarray | None:
        row_shape = inputs.row_shape(role)
        return None if row_shape is None else zeros(dtype, *axes, *row_shape)

    maps = optional("feature_map", feature_type, shape.images, shape.map_rows, shape.map_columns)
    return Batch(
        Images(
            sizes=zeros(np.float32, shape.images, 2) + 1,
            first=zeros(np.int32, shape.images),
            counts=zeros(np.int32, shape.images),
            feature_maps=maps,
            map_sizes=None if maps is None else zeros(np.float32, shape.images, 2) + 1,
        ),
        Objects(
            boxes=zeros(np.float32, shape.objects, 4),
            image=zeros(np.int32, shape.objects) + shape.images,
            mask=zeros(bool, shape.objects),
            labels=zeros(np.int32, shape.objects),
            features=zeros(feature_type, shape.objects, *inputs.row_shape("features") or (0,)),
            logits=zeros(feature_type, shape.objects, *inputs.row_shape("logits") or (1,)),
            class_boxes=optional("class_boxes", np.float32, shape.objects),
        ),
        Pairs(
            subjects=zeros(np.int32, shape.pairs),
            objects=zeros(np.int32, shape.pairs),
            mask=zeros(bool, shape.pairs),
            labels=zeros(np.int32, shape.pairs),
            features=optional("pair_features", feature_type, shape.pairs),
        ),
        related=zeros(bool, shape.objects, shape.objects) if train else None,
    )
