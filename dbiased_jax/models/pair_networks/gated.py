"""The union feature gates the pair's context, as in Motifs, VCTree and the Transformer."""

from typing import Any

from jaxtyping import Array

from dbiased_jax.core.batch import Batch, Pairs
from dbiased_jax.models.attention import FeedForward
from dbiased_jax.models.encoders.base import ObjectContext
from dbiased_jax.models.pair_networks.base import (
    PAIR_NETWORKS,
    JoinedRoles,
    PairNetwork,
    RoleProjection,
    Roles,
)


@PAIR_NETWORKS.register("gated")
class GatedPairs(PairNetwork):
    refine_pairs: bool = False
    """One more block on the gated feature and the two class embeddings. The paper has none."""

    def setup(self) -> None:
        width = self.blueprint.pair_width
        self.projection = RoleProjection(width)
        self.from_classes = RoleProjection(width, xavier=False)
        self.refine = FeedForward(width, self.blueprint.dropout)

    def per_object(self, roles: Roles, context: ObjectContext, embeddings: Array) -> tuple[Roles, Roles, Any]:
        classes = self.from_classes(Roles(embeddings, embeddings)) if self.refine_pairs else None
        return roles, self.projection(roles), classes

    def per_pair(
        self, prepared: Any, union: Array, batch: Batch, pairs: Pairs, train: bool
    ) -> tuple[Any, ...]:
        _, projected, classes = prepared
        gated = projected.added(pairs) * union
        return (self.refine(gated + classes.added(pairs), train) if self.refine_pairs else gated,)


@PAIR_NETWORKS.register("gated_and_direct")
class GatedAndDirectPairs(GatedPairs):
    """The Transformer also classifies [subject; object] directly."""

    def per_pair(
        self, prepared: Any, union: Array, batch: Batch, pairs: Pairs, train: bool
    ) -> tuple[Any, ...]:
        return *super().per_pair(prepared, union, batch, pairs, train), JoinedRoles(prepared[0], pairs)
