"""A run's training batches, from its config and its prepared set."""

import functools
from collections.abc import Generator

import numpy as np
from jaxtyping import Bool

from dbiased_jax.batching import pipeline
from dbiased_jax.batching.batch_plan import Plan
from dbiased_jax.batching.pair_sampling import Sampler
from dbiased_jax.core.batch import Batch
from dbiased_jax.core.errors import InputError
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.methods.resampling import Resampling
from dbiased_jax.runs.run import Run
from dbiased_jax.training.flips import mirrored_predicates


def training_splits(train_on_validation: bool, prepared: PreparedSet) -> list[str]:
    return ["train", "val"] if train_on_validation and prepared.has_relations("val") else ["train"]


class Feed:
    def __init__(self, run: Run, prepared: PreparedSet) -> None:
        self._config, self._prepared = run.config, prepared
        data = run.config.data
        self._index = prepared.index(training_splits(data.train_on_validation, prepared))
        mirrored = mirrored_predicates(run) if data.flip else None
        self._sampler = Sampler(
            run.inputs,
            data.pairs_per_image,
            data.foreground_per_image,
            mirrored,
            data.every_relation,
            data.background_share,
        )
        if not self._index.annotated_pairs.any():
            raise InputError(f"no training image of {prepared.folder} has a relation between two boxes.")
        if not self._sampler.pair_counts(self._index)[self.is_used].any():
            raise InputError(
                f"no training image of {prepared.folder} has two detections that match annotated boxes. "
                "Check that the detections are in pixels of the original photos."
            )
        if data.flip and data.flip_swaps and run.inputs.row_shape("pair_features"):
            raise InputError("given pair features cannot be mirrored. Turn config.data.flip off.")
        self._run = run

    @functools.cached_property
    def is_used(self) -> Bool[np.ndarray, " images"]:
        """An image without relations was most likely never annotated, so its pairs are no background."""
        return self._index.relations > 0

    @functools.cached_property
    def _resampling(self) -> Resampling | None:
        return self._run.method.resampling(self._index.relations, self._index.predicates)

    def background_pairs(self) -> int:
        """About how many an epoch stands for."""
        return int(self._sampler.background_counts(self._index)[self.is_used].sum())

    def usual_pairs(self) -> float:
        """The mean number of related pairs in an image."""
        return float(self._index.annotated_pairs[self.is_used].mean())

    def plan(self, devices: int) -> Plan:
        return Plan(
            repeats=self.is_used * (self._resampling.image_repeats if self._resampling else 1),
            objects=self._sampler.object_counts(self._index),
            pairs=self._sampler.pair_counts(self._index),
            map_size=self._index.map_sizes.max(axis=0, initial=1).tolist(),
            batch_size=self._config.train.batch_size,
            devices=devices,
            shapes=self._config.data.shapes,
            seed=self._config.seed,
        )

    def batches(self, steps: range, devices: int, own: slice = slice(None)) -> Generator[Batch, None, None]:
        """Batches are dealt to `devices`, and only the shares of the `own` ones are read."""
        return pipeline.training_batches(
            self._prepared,
            self._index,
            self.plan(devices),
            self._sampler,
            self._resampling.drop_rates if self._resampling else None,
            seed=self._config.seed,
            steps=steps,
            own=own,
        )
