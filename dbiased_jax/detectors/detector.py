"""The interface and the registry of the detectors, and the batching that they share."""

import abc
import collections
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import flax.linen as nn
import jax
import msgspec
import numpy as np
from jaxtyping import Float
from PIL import Image

from dbiased_jax.backbones.maps import cell_count
from dbiased_jax.core import boxes as box_ops
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import ImageFeatures
from dbiased_jax.core.regions import Regions
from dbiased_jax.core.registry import Registry
from dbiased_jax.core.resizing import Size, long_side_limit, reference_size
from dbiased_jax.detectors.labelled_photos import LabelledPhotos
from dbiased_jax.photos import Photo, checked_size
from dbiased_jax.pretrained.tensors import Params

MAX_DETECTIONS = 80

Boxes = Float[np.ndarray, "boxes 4"]
ShortSide = Annotated[int, msgspec.Meta(ge=32, le=1600)]

_PADDING_STEP = 128
_ACCELERATOR_BATCH = 4


class Detector(abc.ABC):
    """Turns photos into `Regions`, with a network that takes padded 8-bit pixels and their sizes."""

    class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
        """What a user may choose. Each kind has its own subclass, and its values join the identity."""

    resampling: ClassVar = Image.Resampling.BILINEAR
    sure_score: ClassVar = 0.8
    """A detection with this score is worth showing."""
    is_calibrated: ClassVar = False
    """Whether its scores are the probabilities of being right on the set's photos."""
    takes_any_names = False
    """Whether it reads its classes as text, and has no weights of its own for each."""
    classes: tuple[str, ...] | None = None
    """Names without background, in logit order. None where the weights carry no names."""
    class_count: int
    """Columns of the logits, background included."""

    def __init__(self, network: nn.Module, params: Params, digest: str, settings: Any) -> None:
        self.network, self.params, self.settings = network, jax.device_put(params), settings
        kind = next((name for name in DETECTORS if DETECTORS[name] is type(self)), type(self).__name__)
        self.identity = {"kind": kind, "weights": digest} | msgspec.json.decode(msgspec.json.encode(settings))
        """As JSON holds it. Features of detectors that differ in this must not be mixed."""
        # One photo already keeps a CPU busy, so there a batch would only add padding.
        self.batch_size = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH

    @classmethod
    def recognises(cls, source: str) -> bool:
        """Whether a hub id, folder or file is of this kind."""
        return False

    @classmethod
    def settings_for(cls, classes: Sequence[str]) -> dict[str, Any]:
        """The settings that make it look for these names. There are none where its classes are fixed."""
        return {}

    @classmethod
    @abc.abstractmethod
    def load(cls, source: str | None, settings: Any) -> "Detector":
        """`source` is None where the user gave only the name of the kind."""

    @classmethod
    def for_set(cls, source: str | None, settings: Any, photos: LabelledPhotos, scratch: Path) -> "Detector":
        """The detector that prepares a set. It may learn from the photos, and keep its work in `scratch`."""
        return cls.load(source, settings)

    def looking_for(self, classes: Sequence[str], vectors: np.ndarray | None = None) -> "Detector":
        """With other names, if it can change them once loaded. `vectors` are those of their text."""
        return self

    def own_weights(self) -> dict[str, np.ndarray]:
        """What it has learnt from a set. These arrays travel with the set, its runs and their exports."""
        return {}

    @abc.abstractmethod
    def input_sizes(self, size: Size) -> tuple[Size, Size]:
        """The size to which a photo is resized, and that to which it is then padded."""

    @abc.abstractmethod
    def feature_map(self, outputs: Any, size: Size) -> Float[np.ndarray, "rows columns channels"]:
        """From one result of `run_network`. Here and below, `size` and all boxes are the resized image's."""

    @abc.abstractmethod
    def describe(self, outputs: Any, size: Size, boxes: Boxes) -> Regions:
        """Given boxes, with their features and any logits."""

    @abc.abstractmethod
    def detect(self, outputs: Any, size: Size) -> Regions:
        """The detector's own boxes, with their features and logits."""

    def extract(
        self, photos: Sequence[Photo], boxes: Sequence[Boxes | None], *, detect: bool = True
    ) -> list[ImageFeatures]:
        """The result of `regions`, under the names of feature files."""
        return [ImageFeatures.of(*both) for both in self.regions(photos, boxes, detect=detect)]

    def regions(
        self, photos: Sequence[Photo], boxes: Sequence[Boxes | None], *, detect: bool = True
    ) -> list[tuple[Regions, Regions | None]]:
        """For each photo, its given boxes if any, and with `detect` its detections. Both hold the map.

        Boxes go in and come out in pixels of the photo. No result depends on the other photos.
        """
        if len(photos) != len(boxes):
            raise InputError(f"Got {len(photos)} photos and {len(boxes)} box arrays. Give one or None each.")
        checked = [_checked_boxes(() if entry is None else entry) for entry in boxes]
        results = {}
        for index, size, outputs in self.run_network(photos):
            given, cells = (
                Regions(photos[index].shape[1::-1], checked[index]),
                self.feature_map(outputs, size),
            )
            if boxes[index] is not None:
                described = self.describe(outputs, size, given.resized(size).boxes)
                given = described._replace(size=given.size, boxes=given.boxes)
            detected = None
            if detect:
                detected = onto_photo(self.detect(outputs, size), given.size)._replace(feature_map=cells)
            results[index] = (
                _checked_range(given._replace(feature_map=cells)),
                detected and _checked_range(detected),
            )
        return [results[index] for index in range(len(photos))]

    def run_network(self, photos: Sequence[Photo]) -> Iterator[tuple[int, Size, Any]]:
        """Each photo's index, resized size and padded network outputs, in the order of the batches."""
        sizes, by_shape = {}, collections.defaultdict(list)
        for index, photo in enumerate(photos):
            sizes[index], padded = self.input_sizes(checked_size(photo))
            by_shape[padded].append(index)
        for (width, height), indices in by_shape.items():
            for start in range(0, len(indices), self.batch_size):
                batch = indices[start : start + self.batch_size]
                pixels = np.zeros((self.batch_size, height, width, 3), np.uint8)
                batch_sizes = np.ones((self.batch_size, 2), np.int32)
                for row, index in enumerate(batch):
                    resized = Image.fromarray(photos[index]).resize(sizes[index], self.resampling)
                    pixels[row, : resized.height, : resized.width] = np.asarray(resized)
                    batch_sizes[row] = resized.size
                outputs = _apply_and_unbatch(self.network, self.params, pixels, batch_sizes)
                yield from ((index, sizes[index], outputs[row]) for row, index in enumerate(batch))

    def apply(self, method: str, *inputs: Any) -> Any:
        """Runs a method of the network, compiled."""
        return run_method(self.network, method, self.params, *inputs)


DETECTORS = Registry[type[Detector]]("detector", built_in="dbiased_jax.detectors")


def sizes_by_short_side(size: Size, short_side: int, stride: int, *, enlarge: bool) -> tuple[Size, Size]:
    """A rule for `input_sizes`. The short side is less than asked where the long one would pass its limit."""
    width, height = reference_size(size, short_side)
    if not enlarge and min(width, height) > min(size):
        width, height = size
    # The long side overshoots by a few pixels, or without bound on a thin strip.
    longest = long_side_limit(short_side) * 11 // 10
    width, height = min(width, longest), min(height, longest)
    usual = cell_count(short_side, stride) * stride

    def pad(side: int) -> int:
        """To one of a few lengths, as each is compiled. Most photos have the `usual` one."""
        step = cell_count(side, _PADDING_STEP) * _PADDING_STEP
        return usual if side <= usual < step else step

    return (width, height), (pad(width), pad(height))


@functools.partial(jax.jit, static_argnums=(0, 1))
def run_method(network: nn.Module, method: str, params: Params, *inputs: Any) -> Any:
    """Compiled, and at full precision."""
    # Accelerators round products by default, and stored features should not depend on the device.
    with jax.default_matmul_precision("highest"):
        return network.apply({"params": params}, *inputs, method=method)


@functools.partial(jax.jit, static_argnums=0)
def _apply_and_unbatch(network: nn.Module, params: Params, pixels: jax.Array, sizes: jax.Array) -> list[Any]:
    leaves, structure = jax.tree.flatten(run_method(network, "__call__", params, pixels, sizes))
    return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)]


def onto_photo(detected: Regions, size: Size) -> Regions:
    def inside(boxes: Float[np.ndarray, "*batch 4"]) -> Float[np.ndarray, "*batch 4"]:
        xp, boxes = boxes.__array_namespace__(), box_ops.clip(boxes, *size)
        # With both ends included, a box narrower than a pixel would end before it starts.
        return xp.concat([boxes[..., :2], xp.maximum(boxes[..., :2], boxes[..., 2:])], axis=-1)

    return detected.resized(size).with_boxes(inside)


def _checked_boxes(boxes: Any) -> Boxes:
    boxes = np.asarray(boxes, np.float32)
    if len(boxes) and (boxes.shape[1:] != (4,) or not np.isfinite(boxes).all()):
        raise InputError(f"Boxes must be rows of four finite numbers; got an array of shape {boxes.shape}.")
    return boxes.reshape(-1, 4)


def _checked_range(regions: Regions) -> Regions:
    for part in ("feature_map", "features", "logits", "boxes"):
        limit = np.finfo(np.float32 if part == "boxes" else np.float16).max
        if (values := getattr(regions, part)) is not None and not (np.abs(values) <= limit).all():
            raise InputError(f"The detector's {part} does not fit in 16 bits. Its weights may be damaged.")
    return regions
