"""Self-attention over an image's objects, for both the plain Transformer and CogTree's SG."""

import flax.linen as nn
from jaxtyping import Array, Bool, Float

from dbiased_jax.core.batch import Batch
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.field_types import Detail, Size
from dbiased_jax.models.attention import AttentionBlock
from dbiased_jax.models.blueprint import Blueprint
from dbiased_jax.models.encoders.base import ENCODERS, Encoder, Evidence, ObjectContext, Position
from dbiased_jax.models.geometry import same_image
from dbiased_jax.models.layers import Columns, Linear


class _Stack(nn.Module):
    blueprint: Blueprint
    layers: int
    heads: int

    @nn.compact
    def __call__(
        self, inputs: Columns, visible: Bool[Array, "objects objects"], train: bool
    ) -> Float[Array, "objects width"]:
        sizes = self.blueprint
        states = Linear(sizes.hidden, name="input")(inputs)
        for index in range(self.layers):
            block = AttentionBlock(self.heads, sizes.feed_forward, sizes.dropout, name=f"block_{index}")
            states = block(states, states, visible, train)
        return states


@ENCODERS.register("sg")
class SG(Encoder):
    """Its second stage attends from the pairs, and so is a pair network."""

    heads: Detail[Size] = 8
    object_layers: Detail[Size] = 4

    pair_network = "cross_attention"

    def __post_init__(self) -> None:
        if (hidden := self.blueprint.hidden) % self.heads:
            raise InputError(f"config.model.hidden ({hidden}) must be a multiple of heads ({self.heads}).")
        super().__post_init__()

    def setup(self) -> None:
        self.position = Position(self.blueprint.dropout)
        self.object_stack = _Stack(self.blueprint, self.object_layers, self.heads)
        self.classifier = Linear(self.blueprint.object_classes)

    def contextualise(self, evidence: Evidence, batch: Batch, train: bool) -> ObjectContext:
        positions, visible = self.position(batch, train), same_image(batch.objects)
        states = self.object_stack(evidence.appearance.extended(positions), visible, train)
        logits = self.classifier(states) if self.blueprint.names_objects else None
        return ObjectContext(states, positions, logits, structure=visible)

    def relate(
        self, appearance: Columns, context: ObjectContext, train: bool
    ) -> Float[Array, "objects hidden"]:
        return context.states


@ENCODERS.register("transformer")
class Transformer(SG):
    edge_layers: Detail[Size] = 2

    pair_network = "gated_and_direct"

    def setup(self) -> None:
        super().setup()
        self.edge_stack = _Stack(self.blueprint, self.edge_layers, self.heads)

    def relate(
        self, appearance: Columns, context: ObjectContext, train: bool
    ) -> Float[Array, "objects hidden"]:
        return self.edge_stack(appearance.extended(context.states), context.structure, train)
