"""A plug-in: one file that adds an encoder and a loss term, and a config that uses them.

    dbiased train --config examples/plugin.py --workdir runs/plugin --config.loss.entropy_weight=0.05
    dbiased evaluate --workdir runs/plugin --plugin examples/plugin.py

Without --data it trains on generated scenes, so its scores show that the code runs and nothing more.
"""

import flax.linen as nn
import jax
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from dbiased_jax.core.batch import Batch, Pairs
from dbiased_jax.core.reductions import share_of_mean
from dbiased_jax.methods.base import METHODS, Terms
from dbiased_jax.methods.dual_biased import DualBiased
from dbiased_jax.models.encoders.base import ENCODERS, Encoder, Evidence, ObjectContext
from dbiased_jax.models.geometry import box_geometry, same_image
from dbiased_jax.models.layers import Columns, Linear
from dbiased_jax.models.scene_graph_model import Relations


@ENCODERS.register("pooled")
class Pooled(Encoder):
    """Gives each object the mean state of its image's objects as context."""

    def setup(self) -> None:
        self.object_layer = Linear(self.blueprint.hidden)
        self.classifier = Linear(self.blueprint.object_classes)
        self.edge_layer = Linear(self.blueprint.hidden)

    def contextualise(self, evidence: Evidence, batch: Batch, train: bool) -> ObjectContext:
        positions = box_geometry(batch)
        own = nn.relu(self.object_layer(evidence.appearance.extended(positions)))
        # The objects of all images lie in one array, so a mask keeps the images apart.
        neighbours = same_image(batch.objects)
        states = own + neighbours @ own / neighbours.sum(axis=1, keepdims=True)
        return ObjectContext(
            states, positions, self.classifier(states) if self.blueprint.names_objects else None
        )

    def relate(
        self, appearance: Columns, context: ObjectContext, train: bool
    ) -> Float[Array, "objects hidden"]:
        return nn.relu(self.edge_layer(appearance.extended(context.states)))


@METHODS.register("humble")
class Humble(DualBiased):
    """DBiased-P, with one more term that discourages overconfidence (Pereyra et al., 2017)."""

    entropy_weight: float = 0.1
    """An annotated field is a setting. This one is `config.loss.entropy_weight`."""

    def loss(self, relations: Relations, pairs: Pairs) -> Terms:
        log_probabilities = jax.nn.log_softmax(relations.logits.reweighted)
        confidence = (jax.numpy.exp(log_probabilities) * log_probabilities).sum(axis=1)
        # This mean leaves out the padding, and gives the same result on any number of devices.
        term = self.entropy_weight * share_of_mean(confidence, pairs.mask)
        return super().loss(relations, pairs) | {"confidence": term}


def get_config() -> ConfigDict:
    data = {"generated_images": 600, "boxes_only": True}
    return ConfigDict({"data": data, "model": {"encoder": "pooled"}, "loss": {"method": "humble"}})
