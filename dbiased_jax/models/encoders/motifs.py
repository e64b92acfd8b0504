"""Neural Motifs (Zellers et al., CVPR 2018): bidirectional LSTMs over the boxes, from right to left."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dbiased_jax.core import boxes
from dbiased_jax.core.batch import Batch
from dbiased_jax.models.encoders.base import ENCODERS, Encoder, Evidence, ObjectContext, Position
from dbiased_jax.models.layers import Columns, Linear
from dbiased_jax.models.lstm import LabelDecoder, TwoWayLSTM
from dbiased_jax.models.recurrence import chain, reverse_order

_DECISIVE = 1e9


@ENCODERS.register("motifs")
class Motifs(Encoder):
    def setup(self) -> None:
        self.decoder = LabelDecoder.of(self.blueprint, orthogonal=False)
        self.position = Position()
        self.object_lstm = TwoWayLSTM(self.blueprint.hidden, tree=False)
        self.object_output = Linear(self.blueprint.hidden)
        self.edge_lstm = TwoWayLSTM(self.blueprint.hidden, tree=False)
        self.edge_output = Linear(self.blueprint.hidden)

    def contextualise(self, evidence: Evidence, batch: Batch, train: bool) -> ObjectContext:
        objects = batch.objects
        order = jnp.lexsort((-boxes.centres(objects.boxes)[:, 0], objects.image))
        passes = chain(order, batch), chain(reverse_order(order, batch), batch)
        positions = self.position(batch, train)
        inputs = evidence.appearance.extended(positions)
        states = self.object_output(self.object_lstm(inputs, passes))
        context = ObjectContext(states, positions, structure=passes)
        if not self.blueprint.names_objects:
            return context

        inputs = inputs.extended(states)
        if not train:
            return context._replace(logits=self.decoder(inputs, passes[0], train)[0])
        if self.blueprint.task == "sgcls":
            logits, labels = self.decoder(inputs, passes[0], train, labels=objects.labels)
        else:
            # Teacher forcing, except that a detection with no true class takes the decoder's choice.
            nudges = _DECISIVE * jax.nn.one_hot(objects.labels, self.blueprint.object_classes)
            logits, labels = self.decoder(inputs, passes[0], train, nudges=nudges)
        return context._replace(logits=logits, labels=labels)

    def relate(
        self, appearance: Columns, context: ObjectContext, train: bool
    ) -> Float[Array, "objects hidden"]:
        return self.edge_output(self.edge_lstm(appearance.extended(context.states), context.structure))
