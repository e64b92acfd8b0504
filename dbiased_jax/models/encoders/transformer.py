"""Self-attention over an image's objects, for both the plain Transformer and CogTree's SG."""

import flax.linen as nn
from jaxtyping import Array, Bool, Float

from dbiased_jax.batch import Batch
from dbiased_jax.models.attention import AttentionBlock
from dbiased_jax.models.encoders.base import Encoder, Evidence, ObjectContext, Position
from dbiased_jax.models.geometry import same_image
from dbiased_jax.models.layers import Columns, Linear


class _Stack(nn.Module):
    width: int
    layers: int
    heads: int
    feed_forward: int
    dropout: float

    @nn.compact
    def __call__(
        self, inputs: Columns, visible: Bool[Array, "objects objects"], train: bool
    ) -> Float[Array, "objects width"]:
        states = Linear(self.width, name="input")(inputs)
        for index in range(self.layers):
            block = AttentionBlock(self.heads, self.feed_forward, self.dropout, name=f"block_{index}")
            states = block(states, states, visible, train)
        return states


class Transformer(Encoder):
    heads: int
    feed_forward: int
    object_layers: int
    edge_layers: int
    """SG has none: its second stage attends from the pairs."""

    def setup(self) -> None:
        self.position = Position(self.dropout)
        self.object_stack = _Stack(
            self.hidden, self.object_layers, self.heads, self.feed_forward, self.dropout
        )
        self.classifier = Linear(self.classes)
        self.edge_stack = _Stack(self.hidden, self.edge_layers, self.heads, self.feed_forward, self.dropout)

    def contextualise(self, evidence: Evidence, batch: Batch, train: bool) -> ObjectContext:
        positions, visible = self.position(batch, train), same_image(batch.objects)
        states = self.object_stack(evidence.appearance.extended(positions), visible, train)
        logits = None if self.task == "predcls" else self.classifier(states)
        return ObjectContext(states, positions, logits, structure=visible)

    def relate(
        self, appearance: Columns, context: ObjectContext, train: bool
    ) -> Float[Array, "objects hidden"]:
        if not self.edge_layers:
            return context.states
        return self.edge_stack(appearance.extended(context.states), context.structure, train)
