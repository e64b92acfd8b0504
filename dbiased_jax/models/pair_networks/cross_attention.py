"""The second stage of CogTree's SG: each pair attends to the objects of its image."""

from typing import Any

from jaxtyping import Array

from dbiased_jax.core.batch import Batch, Pairs
from dbiased_jax.core.field_types import Detail, Size
from dbiased_jax.models.attention import AttentionBlock
from dbiased_jax.models.encoders.base import POSITION_WIDTH, ObjectContext
from dbiased_jax.models.layers import Linear, join
from dbiased_jax.models.pair_networks.base import PAIR_NETWORKS, PairNetwork, RoleProjection, Roles


@PAIR_NETWORKS.register("cross_attention")
class CrossAttentionPairs(PairNetwork):
    heads: Detail[Size] = 8
    edge_layers: Detail[Size] = 2

    def setup(self) -> None:
        sizes, hidden = self.blueprint, self.blueprint.hidden
        query_inputs = sizes.pair_width + 2 * (sizes.embedding_width + POSITION_WIDTH)
        self.query_ends = RoleProjection(hidden, xavier=False, other_inputs=sizes.pair_width)
        self.query_union = Linear(hidden, fan_in=query_inputs, use_bias=False)
        self.blocks = [
            AttentionBlock(self.heads, sizes.feed_forward, sizes.dropout) for _ in range(self.edge_layers)
        ]
        self.output_ends = RoleProjection(hidden, other_inputs=hidden)
        self.output_query = Linear(hidden, xavier=True, fan_in=3 * hidden, use_bias=False)

    def per_object(self, roles: Roles, context: ObjectContext, embeddings: Array) -> tuple[Any, ...]:
        description = join(embeddings, context.positions)
        return self.query_ends(Roles(description, description)), self.output_ends(roles), context.states

    def per_pair(
        self, prepared: Any, union: Array, batch: Batch, pairs: Pairs, train: bool
    ) -> tuple[Any, ...]:
        query_ends, output_ends, memory = prepared
        queries = query_ends.added(pairs) + self.query_union(union)
        visible = batch.objects.image[pairs.subjects][:, None] == batch.objects.image
        for block in self.blocks:
            queries = block(queries, memory, visible, train)
        return (output_ends.added(pairs) + self.output_query(queries),)
