"""Runs a model over a stream of images, in few compiled shapes and flat memory."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from dbiased_jax.batching.model_inputs import Sample
from dbiased_jax.batching.packing import Shape, pack
from dbiased_jax.datasets.records import Example
from dbiased_jax.inference.forward import PAIRS_PER_CHUNK, Outputs, forward
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables
from dbiased_jax.runtime.replication import replicate

# Room for one image of 80 detections. A lone image that fits is not padded to a whole batch.
SMALL = Shape(images=1, objects=80, pairs=10 * PAIRS_PER_CHUNK)
_OBJECTS_PER_IMAGE = 8
_MAP_GRAIN = 8
_ACCELERATOR_CHUNK = 4 * SMALL.pairs

Share = list[tuple[Example, Sample]]
Result = TypeVar("Result")


class Engine:
    def __init__(self, run: Run, devices: Sequence[Any] | None = None) -> None:
        self.run = run
        self.devices = list(devices or jax.local_devices())
        images, detects = run.config.evaluate.batch_size, run.config.task == "sgdet"
        objects_per_image, chunk = _OBJECTS_PER_IMAGE, PAIRS_PER_CHUNK
        # An accelerator pays for each turn of a loop, however little that holds. Given pair features take
        # 52 MB an image, so there the transfer decides, and large batches would only cost memory.
        if self.devices[0].platform != "cpu" and not run.inputs.row_shape("pair_features"):
            objects_per_image, chunk = SMALL.objects if detects else 2 * objects_per_image, _ACCELERATOR_CHUNK
        objects = max(SMALL.objects, objects_per_image * images)
        pairs = objects * (SMALL.objects if detects else 32)
        self._room = Shape(images, objects, -(-pairs // chunk) * chunk)
        self.forward = functools.partial(forward, run.model(), run.method, chunk=chunk)
        self._forward = jax.pmap(self.forward, in_axes=(None, 0), devices=self.devices)

    def place(self, variables: Variables) -> Variables:
        """Copies weights to the devices, so that `score_pairs` need not do so at each call."""
        return replicate(variables, self.devices)

    def score_pairs(
        self, variables: Variables, examples: Iterable[Example]
    ) -> Iterator[tuple[Example, PairScores]]:
        """Every ordered pair of every image, in order. Packing, devices and caller work side by side."""
        variables = self.place(variables)
        planned = (
            (shares, self.shape(_samples(shares), number == 0))
            for number, shares in enumerate(self._batches(examples))
        )
        packed = _one_ahead(lambda shares, shape: pack(_samples(shares), shape, self.run.inputs), planned)
        launched = ((shares, self._forward(variables, batch)) for shares, batch in packed)
        for shares, outputs in _one_ahead(lambda _, outputs: jax.device_get(outputs), launched):
            yield from _unpack(shares, outputs)

    def shape(self, shares: Sequence[Sequence[Sample]], may_be_small: bool = True) -> Shape:
        images, objects, pairs = np.max([_needs(share) for share in shares], axis=0).tolist()
        maps = [
            sample.feature_map.shape[:2]
            for share in shares
            for sample in share
            if sample.feature_map is not None
        ]
        # Maps keep the largest size so far; otherwise each mix of upright and wide photos would compile.
        rows, columns = (-(-np.max([(1, 1), *maps], axis=0) // _MAP_GRAIN) * _MAP_GRAIN).tolist()
        self._room = room = self._room._replace(
            map_rows=max(rows, self._room.map_rows), map_columns=max(columns, self._room.map_columns)
        )
        if may_be_small and images <= SMALL.images and objects <= SMALL.objects:
            return Shape(*SMALL[:3], *room[3:])
        return room.grown(objects, pairs)

    def _batches(self, examples: Iterable[Example]) -> Iterator[list[Share]]:
        """Fills one device after another. An image too large for the usual room gets a device to itself."""
        shares: list[Share] = [[]]
        used = np.zeros(3, int)
        for example in examples:
            sample = self.run.inputs.view(example)
            if shares[-1] and (used + _needs([sample]) > self._room[:3]).any():
                if len(shares) == len(self.devices):
                    yield shares
                    shares = []
                shares.append([])
                used[:] = 0
            shares[-1].append((example, sample))
            used += _needs([sample])
        if shares[0]:
            yield shares + [[]] * (len(self.devices) - len(shares))


def _one_ahead(
    work: Callable[[list[Share], Any], Result], batches: Iterable[tuple[list[Share], Any]]
) -> Iterator[tuple[list[Share], Result]]:
    """Works on the next batch in a thread, while the caller has this one."""
    with ThreadPoolExecutor(max_workers=1) as worker:
        pending = []
        for shares, given in batches:
            pending.append((shares, worker.submit(work, shares, given)))
            if len(pending) > 1:
                shares, done = pending.pop(0)
                yield shares, done.result()
        for shares, done in pending:
            yield shares, done.result()


def _samples(shares: list[Share]) -> list[list[Sample]]:
    return [[sample for _, sample in share] for share in shares]


def _needs(samples: Sequence[Sample]) -> tuple[int, int, int]:
    return (
        len(samples),
        sum(len(sample.boxes) for sample in samples),
        sum(len(sample.pairs) for sample in samples),
    )


def _unpack(shares: list[Share], outputs: Outputs) -> Iterator[tuple[Example, PairScores]]:
    for share, labels, scores, probabilities in zip(shares, *outputs, strict=True):
        for example, sample in share:
            objects, pairs = len(sample.boxes), len(sample.pairs)
            boxes = sample.boxes
            if sample.class_boxes is not None:
                boxes = sample.class_boxes[np.arange(objects), labels[:objects]]
            yield (
                example,
                PairScores(boxes, labels[:objects], scores[:objects], sample.pairs, probabilities[:pairs]),
            )
            labels, scores, probabilities = labels[objects:], scores[objects:], probabilities[pairs:]
