"""Runs a model over a stream of images, in few compiled shapes and flat memory."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int

from dbiased_jax.batching.packing import Arrays, Shape, lay_out
from dbiased_jax.batching.read_ahead import map_ahead
from dbiased_jax.core.regions import Regions
from dbiased_jax.datasets.records import Example
from dbiased_jax.inference.scoring import PAIRS_PER_CHUNK, Outputs, embed, score_images
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables
from dbiased_jax.runtime.replication import replicate

# Room for one image of 80 detections. A lone image that fits is not padded to a whole batch.
SMALL = Shape(images=1, objects=80, pairs=10 * PAIRS_PER_CHUNK)
_OBJECTS_PER_IMAGE = 8
_MAP_GRAIN = 8
_ACCELERATOR_CHUNK = 4 * SMALL.pairs
_FEWEST_EMBEDDED_PAIRS = 128

Tag = TypeVar("Tag")
Shares = list[list[tuple[Any, Regions]]]
"""The tagged images of each device."""


class Engine:
    def __init__(self, run: Run, devices: Sequence[Any] | None = None) -> None:
        self.run = run
        self.devices = list(devices or jax.local_devices())
        images, detects = run.config.evaluate.batch_size, run.inputs.reads_detections
        objects_per_image, chunk = _OBJECTS_PER_IMAGE, PAIRS_PER_CHUNK
        # An accelerator pays for each turn of a loop, however little that holds. Given pair features take
        # 52 MB an image, so there the transfer decides, and large batches would only cost memory.
        if self.devices[0].platform != "cpu" and not run.inputs.row_shape("pair_features"):
            objects_per_image, chunk = SMALL.objects if detects else 2 * objects_per_image, _ACCELERATOR_CHUNK
        objects = max(SMALL.objects, objects_per_image * images)
        pairs = objects * (SMALL.objects if detects else 32)
        self._room = Shape(images, objects, -(-pairs // chunk) * chunk)
        self._model = run.model()
        self.score_images = functools.partial(score_images, self._model, run.method, chunk=chunk)
        self._score = jax.pmap(self.score_images, in_axes=(None, 0), devices=self.devices)
        self._embed = jax.jit(functools.partial(embed, self._model))

    def place(self, variables: Variables) -> Variables:
        """Copies weights to the devices, so that `score_pairs` need not do so at each call."""
        return replicate(variables, self.devices)

    def score_pairs(
        self, variables: Variables, examples: Iterable[Example]
    ) -> Iterator[tuple[Example, PairScores]]:
        return self.score(variables, ((example, self.run.inputs.view(example)) for example in examples))

    def score(
        self, variables: Variables, images: Iterable[tuple[Tag, Regions]]
    ) -> Iterator[tuple[Tag, PairScores]]:
        """All pairs of each image, in order, with its tag. Packing, devices and caller work side by side."""

        def laid_out(number: int, shares: Shares) -> tuple[Shares, Arrays]:
            regions = [[each for _, each in share] for share in shares]
            return shares, lay_out(regions, self.shape(regions, number == 0), self.run.inputs)

        variables = self.place(variables)
        batches = map_ahead(laid_out, enumerate(self._batches(images)))
        launched = ((shares, self._score(variables, arrays)) for shares, arrays in batches)
        for shares, outputs in map_ahead(lambda shares, outputs: (shares, jax.device_get(outputs)), launched):
            yield from _unpack(shares, outputs)

    def embeddings(
        self, variables: Variables, regions: Regions, pairs: Int[np.ndarray, "chosen 2"]
    ) -> tuple[Float[np.ndarray, "objects hidden"], Float[np.ndarray, "chosen embedding"]]:
        """Of all the image's objects, and of the chosen pairs."""
        rows = regions.pair_rows(pairs)
        if not self._model.pair_network.sees_all_pairs:
            regions, rows = regions.with_pairs(pairs), np.arange(len(pairs))
        shape = self.shape([[regions]])._replace(pairs=_FEWEST_EMBEDDED_PAIRS).grown(0, len(regions.pairs))
        arrays = {name: values[0] for name, values in lay_out([[regions]], shape, self.run.inputs).items()}
        of_objects, of_pairs = jax.device_get(self._embed(variables, arrays))
        return of_objects[: len(regions.boxes)], of_pairs[rows]

    def shape(self, shares: Sequence[Sequence[Regions]], may_be_small: bool = True) -> Shape:
        images, objects, pairs = np.max([_needs(share) for share in shares], axis=0).tolist()
        maps = [
            each.feature_map.shape[:2] for share in shares for each in share if each.feature_map is not None
        ]
        # Maps keep the largest size so far; otherwise each mix of upright and wide photos would compile.
        rows, columns = (-(-np.max([(1, 1), *maps], axis=0) // _MAP_GRAIN) * _MAP_GRAIN).tolist()
        self._room = room = self._room._replace(
            map_rows=max(rows, self._room.map_rows), map_columns=max(columns, self._room.map_columns)
        )
        if may_be_small and images <= SMALL.images and objects <= SMALL.objects:
            return Shape(*SMALL[:3], *room[3:])
        return room.grown(objects, pairs)

    def _batches(self, images: Iterable[tuple[Any, Regions]]) -> Iterator[Shares]:
        """Fills one device after another. An image too large for the usual room gets a device to itself."""
        shares: Shares = [[]]
        used = np.zeros(3, int)
        for tag, regions in images:
            if shares[-1] and (used + _needs([regions]) > self._room[:3]).any():
                if len(shares) == len(self.devices):
                    yield shares
                    shares = []
                shares.append([])
                used[:] = 0
            shares[-1].append((tag, regions))
            used += _needs([regions])
        if shares[0]:
            yield shares + [[]] * (len(self.devices) - len(shares))


def _needs(share: Sequence[Regions]) -> tuple[int, int, int]:
    return len(share), sum(len(each.boxes) for each in share), sum(len(each.pairs) for each in share)


def _unpack(shares: Shares, outputs: Outputs) -> Iterator[tuple[Any, PairScores]]:
    for share, boxes, labels, scores, probabilities in zip(shares, *outputs, strict=True):
        objects = pairs = slice(0, 0)
        for tag, regions in share:
            objects = slice(objects.stop, objects.stop + len(regions.boxes))
            pairs = slice(pairs.stop, pairs.stop + len(regions.pairs))
            per_object = boxes[objects], labels[objects], scores[objects]
            yield tag, PairScores(*per_object, regions.pairs, probabilities[pairs])
