"""Completes a config from the data."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.config import checks, comparison, parts
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.long_tail import default_tail_threshold
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.losses.weighting import default_beta
from dbiased_jax.runs.run import Run
from dbiased_jax.training import other_sets
from dbiased_jax.training.training_batches import Feed


class _Recipe(NamedTuple):
    sam_radius: float
    least_steps: int
    """Eight epochs of a few dozen images would be too few updates to learn anything."""


# Chosen on VRD.
_WITHOUT_FEATURES = _Recipe(sam_radius=0.25, least_steps=600)
# Chosen on the robot photos. With features SAM does harm, and a small set is soon memorised.
_WITH_FEATURES = _Recipe(sam_radius=0.0, least_steps=200)
# Chosen on VRD. A larger set gets less, so that the weights still remember as many epochs.
_WEIGHT_DECAY, _DECAY_EPOCH_STEPS = 0.3, 250


def plan_run(config: ConfigDict, prepared: PreparedSet, others: Sequence[PreparedSet] = ()) -> Run:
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
    sees_pixels = inputs.row_shape("features") and any(
        map(inputs.row_shape, ("feature_map", "pair_features"))
    )
    if data.needs_pixels and not sees_pixels and not (data.boxes_only and config.task == "predcls"):
        raise InputError(
            f"this config is the paper's model, which reads box and union features, and {prepared.folder} "
            "lacks them. Prepare the set with --photos or --features. To train another model, "
            "which sees only what the set has, add --config.data.needs_pixels=false."
        )
    other_sets.check(config, inputs, prepared, others)
    own, *other_dialects = other_sets.dialects([prepared, *others], data.train_on_validation)
    run = Run(
        config,
        *own,
        inputs,
        description.fingerprint,
        fitted_detector=description.fitted_detector,
        other_fingerprints=other_sets.fingerprints(others),
        other_dialects=tuple(other_dialects),
    )
    feeds, counts = Feed(run, prepared, *others).sets, own.statistics.predicate_counts
    for number, (_, statistics) in enumerate([own, *other_dialects]):
        drawn = statistics.predicate_counts
        if data.every_relation:
            drawn[:] = np.bincount(statistics.triplets[:, 2], statistics.annotated, len(drawn))
        drawn[0] = sum(feed.background_pairs() for feed in feeds if feed.dialect == number)

    def derive(section: ConfigDict, field: str, value: float | str) -> None:
        if section[field] is None:
            section[field] = value

    recipe = _WITH_FEATURES if inputs.row_shapes else _WITHOUT_FEATURES
    epoch_steps = sum(int(feed.is_used.sum()) for feed in feeds) / train.batch_size
    derive(config.model, "encoder", _default_encoder(run))
    derive(config.model, "text_names", bool(other_dialects))
    derive(config.optimizer, "sam_radius", recipe.sam_radius)
    derive(train, "least_steps", recipe.least_steps)
    derive(train, "steps", max(train.least_steps, math.ceil(train.epochs * epoch_steps)))
    derive(train, "validate_every", min(2000, math.ceil(train.steps / 6)))
    derive(train, "checkpoint_every", train.validate_every)
    derive(train, "monitor", "score_wtd" if description.protocol == "open-images" else "Mean")
    derive(config.optimizer, "warmup_steps", min(500, train.steps // 20))
    derive(config.optimizer, "weight_decay", _WEIGHT_DECAY * min(1, _DECAY_EPOCH_STEPS / epoch_steps))
    derive(data, "shapes", 1 if train.steps <= 1000 else 2 if train.steps <= 5000 else 6)
    derive(loss, "beta", default_beta(counts))
    derive(loss, "tail_threshold", default_tail_threshold(counts))
    if config.evaluate.balance_per_image:
        derive(config.evaluate, "usual_pairs", feeds[0].usual_pairs())
    if other_dialects and not config.model.text_names:
        raise InputError("sets with different names need config.model.text_names. Leave that field unset.")
    checks.check(config)
    if needed := parts.build_method(config).earlier_run(loss):
        raise InputError(
            f"the method {loss.method} builds on an earlier run. Train the {needed.variant} variant first, "
            f"and name its folder with --config.loss.{needed.setting}."
        )
    return dataclasses.replace(run)  # Without what it has cached of the unfinished config.


def _default_encoder(run: Run) -> str:
    """Context helps only in PredCls with features, and not every method takes a Transformer."""
    if (
        run.config.task == "predcls"
        and run.inputs.row_shapes
        and parts.build_method(run.config).takes_any_network
    ):
        return "transformer"
    return "mlp"


def describe(run: Run, devices: Sequence[Any]) -> str:
    config, loss = run.config, run.config.loss
    tail = f"{run.is_tail.sum()} of {len(run.vocabulary.predicates)} predicates"
    tail += ", as named" if loss.tail else f", with under {loss.tail_threshold:.3g} samples"
    if not run.is_tail.any():
        tail += ". To count some as rare, raise loss.tail_threshold"
    bases = [name for name, base in parts.METHODS.items() if base in type(run.method).__mro__[1:]]
    method = loss.method + (f", which extends {bases[0]}" if bases else "")
    weights = loss.weighting + (f", beta {loss.beta:.6g}" if loss.weighting == "ief" else "")
    return (
        f"Model: {config.model.encoder}, {config.task}, method {method}\n"
        f"{comparison.from_paper(config)}\n"
        f"Inputs: {', '.join(run.inputs.row_shapes) or 'labels and boxes only'}\n"
        f"{other_sets.describe(run)}"
        f"Devices: {len(devices)} × {devices[0].device_kind} ({devices[0].platform})\n"
        f"Weights: {weights}. Tail: {tail}\n"
        f"Steps: {config.train.steps:,} of {config.train.batch_size} images, "
        f"{config.optimizer.warmup_steps:,} of them warm-up"
    )
