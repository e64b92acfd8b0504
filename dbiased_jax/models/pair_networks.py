"""From two objects' states and their union feature to the features that the predicate head reads.

A layer on [subject; object] is the sum of a layer on each, so `per_object` does that work once per object
and `per_pair` only gathers and adds.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from dbiased_jax.batch import Batch, Pairs
from dbiased_jax.models.attention import AttentionBlock, FeedForward
from dbiased_jax.models.encoders.base import ObjectContext
from dbiased_jax.models.layers import Linear, join


class Roles(NamedTuple):
    """One vector for each object as a subject, and one as an object."""

    subjects: Float[Array, "objects width"]
    objects: Float[Array, "objects width"]

    def added(self, pairs: Pairs) -> Float[Array, "pairs width"]:
        return self.subjects[pairs.subjects] + self.objects[pairs.objects]


class JoinedRoles(NamedTuple):
    """Stands for [subject; object] of each pair in a product, which it then takes once per object."""

    roles: Roles
    pairs: Pairs

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.pairs.mask), 2 * self.roles.subjects.shape[1]

    def __matmul__(self, kernel: Float[Array, "2*hidden width"]) -> Float[Array, "pairs width"]:
        return Roles(*map(jnp.matmul, self.roles, jnp.split(kernel, 2))).added(self.pairs)


class RoleLayer(nn.Module):
    gain: float
    rectify: bool

    @nn.compact
    def __call__(self, states: Float[Array, "objects hidden"]) -> Roles:
        hidden = states.shape[1]
        kernel_init = nn.initializers.normal(self.gain / hidden**0.5)
        both = Linear(2 * hidden, kernel_init=kernel_init, bias_init=nn.initializers.zeros, name="split")(
            states
        )
        return Roles(*jnp.split(nn.relu(both) if self.rectify else both, 2, axis=1))


class RoleProjection(nn.Module):
    """The two halves of a layer on [subject; object], which may have `other_inputs` more columns."""

    width: int
    xavier: bool = True
    other_inputs: int = 0

    @nn.compact
    def __call__(self, roles: Roles) -> Roles:
        fan_in = 2 * roles.subjects.shape[1] + self.other_inputs
        return Roles(
            Linear(self.width, self.xavier, fan_in, name="subject")(roles.subjects),
            Linear(self.width, self.xavier, fan_in, use_bias=False, name="object")(roles.objects),
        )


class PairNetwork(nn.Module):
    def per_object(
        self, roles: Roles, context: ObjectContext, embeddings: Float[Array, "objects embedding"]
    ) -> Any:
        raise NotImplementedError

    def per_pair(
        self, prepared: Any, union: Float[Array, "pairs union"], batch: Batch, pairs: Pairs, train: bool
    ) -> tuple[Float[Array, "pairs _"], ...]:
        """Each feature gets a head of its own, and their logits add up. The first is the pair's embedding."""
        raise NotImplementedError


class GatedPairs(PairNetwork):
    """The union feature gates the pair's context, as in Motifs, VCTree and the Transformer."""

    width: int
    expose_roles: bool = False
    """The Transformer also classifies [subject; object] directly."""
    refine: FeedForward | None = None
    """Not in the paper: a block on the gated feature plus the two class embeddings."""

    def setup(self) -> None:
        self.projection = RoleProjection(self.width)
        self.from_classes = RoleProjection(self.width, xavier=False)

    def per_object(self, roles: Roles, context: ObjectContext, embeddings: Array) -> tuple[Roles, Roles, Any]:
        classes = None if self.refine is None else self.from_classes(Roles(embeddings, embeddings))
        return roles, self.projection(roles), classes

    def per_pair(
        self, prepared: tuple[Roles, Roles, Any], union: Array, batch: Batch, pairs: Pairs, train: bool
    ) -> tuple[Any, ...]:
        roles, projected, classes = prepared
        gated = projected.added(pairs) * union
        if self.refine is not None:
            gated = self.refine(gated + classes.added(pairs), train)
        return (gated, JoinedRoles(roles, pairs)) if self.expose_roles else (gated,)


class CrossAttentionPairs(PairNetwork):
    """CogTree's SG: each pair attends to the objects of its image."""

    hidden: int
    union_width: int
    description_width: int
    """An object's class embedding and position together."""
    layers: int
    heads: int
    feed_forward: int
    dropout: float

    def setup(self) -> None:
        query_inputs = self.union_width + 2 * self.description_width
        self.query_ends = RoleProjection(self.hidden, xavier=False, other_inputs=self.union_width)
        self.query_union = Linear(self.hidden, fan_in=query_inputs, use_bias=False)
        self.blocks = [
            AttentionBlock(self.heads, self.feed_forward, self.dropout) for _ in range(self.layers)
        ]
        self.output_ends = RoleProjection(self.hidden, other_inputs=self.hidden)
        self.output_query = Linear(self.hidden, xavier=True, fan_in=3 * self.hidden, use_bias=False)

    def per_object(
        self, roles: Roles, context: ObjectContext, embeddings: Array
    ) -> tuple[Roles, Roles, Array]:
        description = join(embeddings, context.positions)
        return self.query_ends(Roles(description, description)), self.output_ends(roles), context.states

    def per_pair(
        self, prepared: tuple[Roles, Roles, Array], union: Array, batch: Batch, pairs: Pairs, train: bool
    ) -> tuple[Array, ...]:
        query_ends, output_ends, memory = prepared
        queries = query_ends.added(pairs) + self.query_union(union)
        visible = batch.objects.image[pairs.subjects][:, None] == batch.objects.image
        for block in self.blocks:
            queries = block(queries, memory, visible, train)
        return (output_ends.added(pairs) + self.output_query(queries),)
