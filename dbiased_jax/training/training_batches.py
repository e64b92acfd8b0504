"""A run's training batches, from its config and its prepared sets."""

import functools
from collections.abc import Generator

import numpy as np
from jaxtyping import Bool, Int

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


class SetFeed:
    """One set's share."""

    def __init__(self, run: Run, prepared: PreparedSet) -> None:
        self.dialect = [each.vocabulary for each in run.by_dialect].index(prepared.vocabulary)
        self._run, self._own, self._prepared = run, run.by_dialect[self.dialect], prepared
        data = run.config.data
        self.index = prepared.index(training_splits(data.train_on_validation, prepared))
        self.sampler = Sampler(
            run.inputs,
            data.pairs_per_image,
            data.foreground_per_image,
            mirrored_predicates(run, self._own) if data.flip else None,
            data.every_relation,
            data.background_share,
        )
        if not self.index.annotated_pairs.any():
            raise InputError(f"no training image of {prepared.folder} has a relation between two boxes.")
        if not self.sampler.pair_counts(self.index)[self.is_used].any():
            raise InputError(
                f"no training image of {prepared.folder} has two detections that match annotated boxes. "
                "Check that the detections are in pixels of the original photos."
            )
        if data.flip and data.flip_swaps and run.inputs.row_shape("pair_features"):
            raise InputError("given pair features cannot be mirrored. Turn config.data.flip off.")

    @functools.cached_property
    def is_used(self) -> Bool[np.ndarray, " images"]:
        """An image without relations was most likely never annotated, so its pairs are no background."""
        return self.index.relations > 0

    @functools.cached_property
    def _resampling(self) -> Resampling | None:
        return self._own.method.resampling(self.index.relations, self.index.predicates)

    def background_pairs(self) -> int:
        """About how many an epoch stands for."""
        return int(self.sampler.background_counts(self.index)[self.is_used].sum())

    def usual_pairs(self) -> float:
        """The mean number of related pairs in an image."""
        return float(self.index.annotated_pairs[self.is_used].mean())

    def repeats(self) -> Int[np.ndarray, " images"]:
        return self.is_used * (self._resampling.image_repeats if self._resampling else 1)

    def source(self) -> pipeline.Source:
        ids = self._run.ids_of(self._prepared.vocabulary)
        drop_rates = self._resampling.drop_rates if self._resampling else None
        first_column = self._run.columns[self.dialect].start
        return pipeline.Source(self._prepared, self.index, self.sampler, drop_rates, ids, first_column)


class Feed:
    def __init__(self, run: Run, *sets: PreparedSet) -> None:
        self._config, self.sets = run.config, [SetFeed(run, prepared) for prepared in sets]

    def plan(self, devices: int) -> Plan:
        map_sizes = np.concatenate([each.index.map_sizes for each in self.sets])
        return Plan(
            repeats=np.concatenate([each.repeats() for each in self.sets]),
            objects=np.concatenate([each.sampler.object_counts(each.index) for each in self.sets]),
            pairs=np.concatenate([each.sampler.pair_counts(each.index) for each in self.sets]),
            map_size=map_sizes.max(axis=0, initial=1).tolist(),
            batch_size=self._config.train.batch_size,
            devices=devices,
            shapes=self._config.data.shapes,
            seed=self._config.seed,
        )

    def batches(self, steps: range, devices: int, own: slice = slice(None)) -> Generator[Batch, None, None]:
        """Batches are dealt to `devices`, and only the shares of the `own` ones are read."""
        sources = [each.source() for each in self.sets]
        return pipeline.training_batches(
            sources, self.plan(devices), seed=self._config.seed, steps=steps, own=own
        )
