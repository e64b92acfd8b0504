"""Grows VCTree's binary tree on the device, for all images of a batch at once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dbiased_jax.core.batch import Batch
from dbiased_jax.models.geometry import same_image
from dbiased_jax.models.labelling import best_in_each_image
from dbiased_jax.models.recurrence import Traversal, put, reverse_order, take


class BinaryTree(NamedTuple):
    """An index past the last object stands for none."""

    order: Int[Array, " objects"]
    """Each image's objects as they joined its tree, so parents come first."""
    parents: Int[Array, " objects"]
    children: Int[Array, "objects 2"]
    """The first child, and the next sibling, of the spanning tree."""

    def upward(self, batch: Batch) -> Traversal:
        return Traversal(
            reverse_order(self.order, batch), self.children, batch.images.first, batch.images.counts
        )

    def downward(self, batch: Batch) -> Traversal:
        return Traversal(self.order, self.parents[:, None], batch.images.first, batch.images.counts)


class _Growth(NamedTuple):
    tree: BinaryTree
    outside: Array
    best_score: Array
    """For an object outside the tree, its best edge from inside; `best_source` is that edge's start."""
    best_source: Array
    last_child: Array


def grow_tree(scores: Float[Array, "objects objects"], batch: Batch) -> BinaryTree:
    """Prim's algorithm from the object with the best outgoing scores, binarised as it grows."""
    none = len(scores)
    rows = jnp.arange(none)

    def add_next(step: Array, growth: _Growth) -> _Growth:
        nodes = best_in_each_image(growth.best_score, growth.outside, batch)
        sources = take(growth.best_source, nodes, none)
        siblings = take(growth.last_child, sources, none)
        has_sibling = siblings < none
        parents = jnp.where(has_sibling, siblings, sources)
        tree = BinaryTree(
            put(growth.tree.order, jnp.where(nodes < none, batch.images.first + step, none), nodes),
            put(growth.tree.parents, nodes, parents),
            growth.tree.children.at[parents, has_sibling.astype(jnp.int32)].set(nodes, mode="drop"),
        )
        newcomer = take(nodes, batch.objects.image, none)
        offered = scores[jnp.minimum(newcomer, none - 1), rows]
        # Before the first step `best_score` ranks the roots, and no edge stands behind it.
        better = (offered > growth.best_score) | (step == 0)
        return _Growth(
            tree,
            growth.outside & (rows != newcomer),
            jnp.where(better, offered, growth.best_score),
            jnp.where(better, newcomer, growth.best_source),
            put(growth.last_child, sources, nodes),
        )

    nobody = jnp.full(none, none)
    root_scores = jnp.where(same_image(batch.objects), scores, 0).sum(axis=1)
    empty = BinaryTree(rows, nobody, jnp.full((none, 2), none))
    start = _Growth(empty, batch.objects.mask, root_scores, nobody, nobody)
    return jax.lax.fori_loop(0, batch.images.counts.max(), add_next, start).tree
