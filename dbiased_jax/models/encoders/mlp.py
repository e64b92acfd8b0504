"""Each object by itself, with no context. The paper has no such encoder; on small sets, context overfits."""

import flax.linen as nn
from jaxtyping import Array, Float

from dbiased_jax.batch import Batch
from dbiased_jax.models.encoders.base import Encoder, Evidence, ObjectContext
from dbiased_jax.models.geometry import box_geometry
from dbiased_jax.models.layers import Columns, Linear


class MLP(Encoder):
    classifier_hidden: int

    def setup(self) -> None:
        self.object_layer = Linear(self.classifier_hidden)
        self.object_dropout = nn.Dropout(self.dropout)
        self.classifier = Linear(self.classes)
        self.edge_layer = Linear(self.hidden)

    def contextualise(self, evidence: Evidence, batch: Batch, train: bool) -> ObjectContext:
        positions = box_geometry(batch)
        if self.task == "predcls":
            return ObjectContext(states=positions, positions=positions)
        states = nn.relu(self.object_layer(evidence.appearance.extended(positions)))
        return ObjectContext(states, positions, self.classifier(self.object_dropout(states, not train)))

    def relate(
        self, appearance: Columns, context: ObjectContext, train: bool
    ) -> Float[Array, "objects hidden"]:
        return nn.relu(self.edge_layer(appearance))
