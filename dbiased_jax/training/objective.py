"""All losses of a training step."""

import math
from collections.abc import Sequence
from operator import itemgetter

import jax
import jax.numpy as jnp

from dbiased_jax.core.batch import Batch, Pairs
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND
from dbiased_jax.core.reductions import divide, total
from dbiased_jax.losses.cross_entropy import cross_entropy
from dbiased_jax.methods.base import Method, Terms
from dbiased_jax.models.scene_graph_model import Relations, Scene


def loss_terms(methods: Sequence[Method], scene: Scene, relations: Relations, batch: Batch) -> Terms:
    """Those of the method and of the encoder, and their sum under "total". Each dialect has its method."""
    context, objects = scene.context, batch.objects
    terms = relation_terms(methods, relations, batch.pairs)
    others = dict(context.losses or {})
    if context.logits is not None:
        others["objects"] = cross_entropy(context.logits, objects.labels, objects.mask)
    if arrays := [name for name, term in {**terms, **others}.items() if jnp.ndim(term)]:
        raise InputError(f"the loss term {arrays[0]!r} must be one number. Average it with share_of_mean.")
    return {**terms, **others, "total": jnp.stack([*terms.values(), *others.values()]).sum()}


def relation_terms(methods: Sequence[Method], relations: Relations, pairs: Pairs) -> Terms:
    """A pair is judged among its own set's predicates, so that it is no evidence against any other's."""
    background_share = methods[0].config.data.background_share
    if len(methods) == 1:
        return methods[0].loss(_as_sampled(relations, background_share), pairs)
    parts, own = [], slice(0, 0)
    for method in methods:
        own = slice(own.stop, own.stop + len(method.predicates) + 1)
        logits, branches = jax.tree.map(itemgetter((..., own)), (relations.logits, relations.branches))
        mask = pairs.mask & (pairs.labels >= own.start) & (pairs.labels < own.stop)
        terms = method.loss(
            _as_sampled(relations._replace(logits=logits, branches=branches), background_share),
            pairs._replace(mask=mask, labels=jnp.where(mask, pairs.labels - own.start, BACKGROUND)),
        )
        share = divide(total(mask.sum()), total(pairs.mask.sum()))
        parts.append({name: share * term for name, term in terms.items()})
    return jax.tree.map(lambda *shares: sum(shares), *parts)


def _as_sampled(relations: Relations, background_share: float) -> Relations:
    """The odds among the pairs that were drawn, so that the model itself learns those among all pairs."""
    if background_share == 1:
        return relations
    shift = math.log(background_share) * (jnp.arange(relations.logits.reweighted.shape[1]) == BACKGROUND)
    logits, branches = jax.tree.map(lambda logits: logits + shift, (relations.logits, relations.branches))
    return relations._replace(logits=logits, branches=branches)
