"""Completes a config from the data, and compares it with the one that a run folder already has."""

import copy
import dataclasses
import math
from pathlib import Path

from ml_collections import ConfigDict

from dbiased_jax.config import comparison
from dbiased_jax.datasets.samples import Inputs
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.errors import InputError
from dbiased_jax.long_tail import default_tail_threshold
from dbiased_jax.losses.weights import default_beta
from dbiased_jax.runs import paths
from dbiased_jax.runs.run import Run
from dbiased_jax.training.feed import Feed, training_splits

# Eight epochs of a few dozen images would be too few updates to learn anything.
LEAST_STEPS = 600
# Chosen on VRD. A longer run gets less, so that its weights still remember the same share of it.
_WEIGHT_DECAY, _DECAY_STEPS = 0.3, 2000


def plan_run(config: ConfigDict, prepared: PreparedSet) -> Run:
    """A new run, with every field that was left at None derived from the data."""
    config, description = copy.deepcopy(config), prepared.description
    data, loss, train = config.data, config.loss, config.train
    inputs = Inputs.choose(
        config.task,
        description.row_shapes,
        description.origin,
        prepared.vocabulary,
        data.boxes_only,
        data.max_detections,
    )
    statistics = prepared.statistics(training_splits(data.train_on_validation, prepared))
    run = Run(config, prepared.vocabulary, statistics, inputs, description.fingerprint)
    feed, counts = Feed(run, prepared), statistics.predicate_counts
    counts[0] = feed.background_pairs()

    def derive(section: ConfigDict, field: str, value: float | str) -> None:
        if section[field] is None:
            section[field] = value

    derive(train, "steps", max(LEAST_STEPS, math.ceil(train.epochs * feed.is_used.sum() / train.batch_size)))
    derive(train, "validate_every", min(2000, math.ceil(train.steps / 6)))
    derive(train, "checkpoint_every", train.validate_every)
    derive(train, "monitor", "score_wtd" if description.protocol == "open-images" else "Mean")
    derive(config.optimizer, "warmup_steps", min(500, train.steps // 20))
    derive(config.optimizer, "weight_decay", _WEIGHT_DECAY * min(1, _DECAY_STEPS / train.steps))
    derive(data, "shapes", 1 if train.steps <= 1000 else 2 if train.steps <= 5000 else 6)
    derive(loss, "beta", default_beta(counts))
    derive(loss, "tail_threshold", default_tail_threshold(counts))
    return run


def resume_run(stored: Run, config: ConfigDict, prepared: PreparedSet, workdir: Path) -> Run:
    """The stored run, for as many steps as `config` asks. Any other difference is refused."""
    if stored.data_fingerprint != prepared.description.fingerprint:
        raise InputError(
            f"{workdir} was trained on another data set (fingerprint {stored.data_fingerprint[:12]}) than "
            f"{prepared.folder} ({prepared.description.fingerprint[:12]}). Choose another --workdir."
        )
    before, now = paths.comparable_fields(stored.config, workdir), paths.comparable_fields(config)
    if differences := comparison.differences(before, now):
        raise InputError(f"{workdir} holds a run with another config. Choose another --workdir.{differences}")
    asked = plan_run(config, prepared).config
    if asked.train.steps != stored.config.train.steps:
        stored = dataclasses.replace(stored, best_balance=None)  # It was for the weights so far.
    stored.config.train.steps, stored.config.train.epochs = asked.train.steps, asked.train.epochs
    stored.config.train.checkpoint_every = (
        config.train.checkpoint_every or stored.config.train.checkpoint_every
    )
    stored.config.evaluate.batch_size = config.evaluate.batch_size
    return stored


def describe(run: Run) -> str:
    config, loss = run.config, run.config.loss
    tail = f"{run.is_tail.sum()} of {len(run.vocabulary.predicates)} predicates"
    tail += ", as named" if loss.tail else f", with under {loss.tail_threshold:.3g} samples"
    weights = loss.weighting + (f", beta {loss.beta:.6g}" if loss.weighting == "ief" else "")
    return (
        f"Model: {config.model.encoder}, {config.task}, method {loss.method}\n"
        f"Inputs: {', '.join(run.inputs.row_shapes) or 'labels and boxes only'}\n"
        f"Weights: {weights}. Tail: {tail}\n"
        f"Steps: {config.train.steps:,} of {config.train.batch_size} images, "
        f"{config.optimizer.warmup_steps:,} of them warm-up"
    )
