"""All losses of a training step."""

import json
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from dbiased_jax.batch import Batch
from dbiased_jax.graphs import BACKGROUND
from dbiased_jax.losses.cogtree import TreeLoss, rename_leaves
from dbiased_jax.losses.cross_entropy import cross_entropy
from dbiased_jax.losses.dual_biased import dual_biased_loss
from dbiased_jax.models.geometry import same_image
from dbiased_jax.models.scene_graph_model import Relations, Scene
from dbiased_jax.reductions import DEVICE_AXIS, share_of_mean
from dbiased_jax.runs.run import Run

Losses = dict[str, Float[Array, ""]]
"""This device's share of each term, and of their weighted sum under "total"."""


class Weighting(NamedTuple):
    """Arguments of the step rather than constants, so that runs that differ in these alone compile once."""

    classes: Float[ArrayLike, " classes"]
    is_tail: Bool[ArrayLike, " classes"]
    kl: float

    @classmethod
    def of(cls, run: Run) -> "Weighting":
        return cls(run.class_weights, run.is_tail, run.config.loss.kl_weight)


Objective = Callable[[Scene, Relations, Batch, Weighting], Losses]


def make_objective(run: Run) -> Objective:
    def objective(scene: Scene, relations: Relations, batch: Batch, weighting: Weighting) -> Losses:
        relations = _as_sampled(relations, run.config.data.background_share)
        losses = _PREDICATE_LOSSES[run.config.loss.method](run, relations, batch, weighting)
        others, context, objects = {}, scene.context, batch.objects
        if context.logits is not None:
            others["objects"] = cross_entropy(context.logits, objects.labels, objects.mask, None, DEVICE_AXIS)
        if context.link_logits is not None:
            others["links"] = _link_loss(context.link_logits, batch)
        return {**losses, **others, "total": sum(others.values(), losses["total"])}

    return objective


def _as_sampled(relations: Relations, background_share: float) -> Relations:
    """The odds among the pairs that were drawn, so that the model itself learns those among all pairs."""
    if background_share == 1:
        return relations
    shift = math.log(background_share) * (jnp.arange(relations.logits.reweighted.shape[1]) == BACKGROUND)
    logits, branches = jax.tree.map(lambda logits: logits + shift, (relations.logits, relations.branches))
    return relations._replace(logits=logits, branches=branches)


def _dual_biased(run: Run, relations: Relations, batch: Batch, weighting: Weighting) -> Losses:
    loss = run.config.loss
    return dual_biased_loss(
        relations.logits,
        batch.pairs.labels,
        class_weights=weighting.classes,
        is_tail=weighting.is_tail,
        kl_weight=weighting.kl,
        mask=batch.pairs.mask,
        regularizer=loss.regularizer,
        kl_background=loss.kl_background,
        kl_background_pair_weight=loss.kl_background_pair_weight,
        stop_gradient=loss.stop_gradient,
        axis_name=DEVICE_AXIS,
    )._asdict()


def _weighted(logits: Float[Array, "pairs classes"], batch: Batch, weighting: Weighting) -> Float[Array, ""]:
    return cross_entropy(logits, batch.pairs.labels, batch.pairs.mask, weighting.classes, DEVICE_AXIS)


def _single(run: Run, relations: Relations, batch: Batch, weighting: Weighting) -> Losses:
    return {"total": _weighted(relations.logits.reweighted, batch, weighting)}


def _tde(run: Run, relations: Relations, batch: Batch, weighting: Weighting) -> Losses:
    fused = _weighted(relations.logits.reweighted, batch, weighting)
    branches = sum((_weighted(logits, batch, weighting) for logits in relations.branches), jnp.zeros(()))
    return {"total": fused + branches, "fused": fused, "branches": branches}


def _cogtree(run: Run, relations: Relations, batch: Batch, weighting: Weighting) -> Losses:
    tree = rename_leaves(json.loads(run.config.loss.cogtree), run.vocabulary.predicate_ids.__getitem__)
    logits, pairs = relations.logits.reweighted, batch.pairs
    flat = _weighted(logits, batch, weighting)
    along_tree = TreeLoss.create(tree, run.class_weights)(logits, pairs.labels, pairs.mask, DEVICE_AXIS)
    return {"total": flat + along_tree, "reweighted": flat, "tree": along_tree}


_PREDICATE_LOSSES = {"dbiased": _dual_biased, "single": _single, "tde": _tde, "cogtree": _cogtree}


def _link_loss(logits: Float[Array, "objects objects"], batch: Batch) -> Float[Array, ""]:
    """VCTree's binary loss: the mean over all entries of an image, then over images."""
    assert batch.related is not None
    neighbours = same_image(batch.objects)
    weights = (neighbours & batch.objects.mask) / neighbours.sum(axis=1) ** 2
    losses = optax.sigmoid_binary_cross_entropy(logits, batch.related.astype(jnp.float32))
    return share_of_mean(losses.ravel(), weights.ravel(), DEVICE_AXIS)
