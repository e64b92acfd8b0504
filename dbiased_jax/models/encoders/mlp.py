"""Each object by itself, with no context. The paper has no such encoder; on small sets, context overfits."""

import flax.linen as nn
from jaxtyping import Array, Float

from dbiased_jax.core.batch import Batch
from dbiased_jax.models.encoders.base import ENCODERS, Encoder, Evidence, ObjectContext
from dbiased_jax.models.geometry import box_geometry
from dbiased_jax.models.layers import Columns, Linear


@ENCODERS.register("mlp")
class MLP(Encoder):
    def setup(self) -> None:
        self.object_layer = Linear(self.blueprint.feed_forward)
        self.object_dropout = nn.Dropout(self.blueprint.dropout)
        self.classifier = Linear(self.blueprint.object_classes)
        self.edge_layer = Linear(self.blueprint.hidden)

    def contextualise(self, evidence: Evidence, batch: Batch, train: bool) -> ObjectContext:
        positions = box_geometry(batch)
        if not self.blueprint.names_objects:
            return ObjectContext(states=positions, positions=positions)
        states = nn.relu(self.object_layer(evidence.appearance.extended(positions)))
        return ObjectContext(states, positions, self.classifier(self.object_dropout(states, not train)))

    def relate(
        self, appearance: Columns, context: ObjectContext, train: bool
    ) -> Float[Array, "objects hidden"]:
        return nn.relu(self.edge_layer(appearance))
