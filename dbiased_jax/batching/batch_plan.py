"""Which images each device trains on at each step, and in what shape. Only the seed and the step decide."""

import itertools

import numpy as np
from jaxtyping import Int

from dbiased_jax.batching.packing import Shape
from dbiased_jax.datasets.index import PerImage

EMPTY = -1

# Shapes are fitted to this many steps each, however long the run, so that a longer run starts the same.
_FITTED_STEPS = 2000
_CANDIDATES = 40
_GRAIN = np.array([8, 64])

Needs = Int[np.ndarray, "steps 2"]
"""The most objects, and the most pairs, on any device."""


class Plan:
    def __init__(
        self,
        *,
        repeats: PerImage,
        objects: PerImage,
        pairs: PerImage,
        map_size: tuple[int, int],
        batch_size: int,
        devices: int,
        shapes: int,
        seed: int,
    ) -> None:
        """An epoch holds each image `repeats` times. `objects` and `pairs` are the room that it needs."""
        self._pool = np.repeat(np.arange(len(repeats)), repeats)
        # The extra last row is what an EMPTY slot finds.
        self._sizes = np.pad(np.column_stack([objects, pairs]), ((0, 1), (0, 0)))
        self._batch_size, self._devices, self._seed = batch_size, devices, seed
        self._slots = -(-batch_size // devices)
        # Every seed gets the shapes of seed 0, so that the runs of a sweep share their compiled steps.
        rooms = _fit_rooms(self._needs(self._dealt(0, 0, _FITTED_STEPS * shapes)), shapes)
        while (self._needs(self.images(0, _FITTED_STEPS)) > rooms[-1]).any():
            rooms[-1] += -(-rooms[-1] // (8 * _GRAIN)) * _GRAIN
        self.shapes = [Shape(self._slots, int(objects), int(pairs), *map_size) for objects, pairs in rooms]

    def images(self, start: int, stop: int) -> Int[np.ndarray, "steps devices slots"]:
        """Each step's batch, dealt to the devices back and forth by size so that they work equally."""
        return self._dealt(self._seed, start, stop)

    def _dealt(self, seed: int, start: int, stop: int) -> Int[np.ndarray, "steps devices slots"]:
        epoch_length, first, last = len(self._pool), start * self._batch_size, stop * self._batch_size
        epochs = range(first // epoch_length, last // epoch_length + 1)
        order = np.concatenate([np.random.default_rng([seed, e]).permutation(self._pool) for e in epochs])
        batches = order[first % epoch_length :][: last - first].reshape(-1, self._batch_size)
        by_size = np.take_along_axis(batches, np.argsort(-self._sizes[batches, 1], kind="stable"), axis=1)
        spare = self._slots * self._devices - self._batch_size
        rounds = np.pad(by_size, ((0, 0), (0, spare)), constant_values=EMPTY)
        rounds = rounds.reshape(-1, self._slots, self._devices)
        rounds[:, 1::2] = rounds[:, 1::2, ::-1].copy()
        return rounds.swapaxes(1, 2)

    def shape(self, images: Int[np.ndarray, "devices slots"]) -> Shape:
        [(objects, pairs)] = self._needs(images[None]).tolist()
        # Past the fitted shapes both sizes double together, so that the rare larger batches share one shape.
        top = self.shapes[-1]
        larger = (top._replace(objects=top.objects << n, pairs=top.pairs << n) for n in itertools.count(1))
        shapes = itertools.chain(self.shapes, larger)
        return next(shape for shape in shapes if objects <= shape.objects and pairs <= shape.pairs)

    def _needs(self, images: Int[np.ndarray, "steps devices slots"]) -> Needs:
        return self._sizes[images].sum(axis=2).max(axis=1)


def _fit_rooms(needs: Needs, count: int) -> Int[np.ndarray, "rooms 2"]:
    """At most `count` ascending sizes that hold every need, each added where it saves the most padding."""
    quantiles = np.quantile(needs, np.linspace(0, 1, _CANDIDATES + 1)[1:], axis=0)
    rooms = np.unique(np.maximum(np.ceil(quantiles / _GRAIN), 1).astype(np.int64) * _GRAIN, axis=0)
    relative_size = (rooms / rooms.mean(axis=0)).sum(axis=1)
    costs = np.where((needs[:, None] <= rooms).all(axis=2), relative_size, np.inf)
    chosen = {len(rooms) - 1}
    for _ in range(count - 1):
        paid = costs[:, list(chosen)].min(axis=1, keepdims=True)
        chosen.add(int(np.minimum(paid, costs).sum(axis=0).argmin()))
    return rooms[sorted(chosen)]
