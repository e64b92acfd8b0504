"""All losses of a training step."""

import math

import jax
import jax.numpy as jnp

from dbiased_jax.core.batch import Batch
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND
from dbiased_jax.losses.cross_entropy import cross_entropy
from dbiased_jax.methods.base import Method, Terms
from dbiased_jax.models.scene_graph_model import Relations, Scene


def loss_terms(method: Method, scene: Scene, relations: Relations, batch: Batch) -> Terms:
    """Those of the method and of the encoder, and their sum under "total"."""
    context, objects = scene.context, batch.objects
    terms = method.loss(_as_sampled(relations, method.config.data.background_share), batch.pairs)
    others = dict(context.losses or {})
    if context.logits is not None:
        others["objects"] = cross_entropy(context.logits, objects.labels, objects.mask)
    if arrays := [name for name, term in {**terms, **others}.items() if jnp.ndim(term)]:
        raise InputError(f"the loss term {arrays[0]!r} must be one number. Average it with share_of_mean.")
    return {**terms, **others, "total": jnp.stack([*terms.values(), *others.values()]).sum()}


def _as_sampled(relations: Relations, background_share: float) -> Relations:
    """The odds among the pairs that were drawn, so that the model itself learns those among all pairs."""
    if background_share == 1:
        return relations
    shift = math.log(background_share) * (jnp.arange(relations.logits.reweighted.shape[1]) == BACKGROUND)
    logits, branches = jax.tree.map(lambda logits: logits + shift, (relations.logits, relations.branches))
    return relations._replace(logits=logits, branches=branches)
