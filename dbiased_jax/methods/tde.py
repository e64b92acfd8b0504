"""The total direct effect baseline (Tang et al., CVPR 2020), with sum fusion.

It trains without weights. At test time it subtracts what the model says of an average-looking pair.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from dbiased_jax.core import boxes
from dbiased_jax.core.batch import Batch, Pairs
from dbiased_jax.core.errors import InputError
from dbiased_jax.losses.dual_biased import DualLogits
from dbiased_jax.methods.base import METHODS, Method, Terms
from dbiased_jax.models.encoders.base import ObjectContext
from dbiased_jax.models.geometry import image_sizes
from dbiased_jax.models.layers import Columns, Linear, TrainingMean, join
from dbiased_jax.models.pair_networks.base import PairNetwork, RoleProjection, Roles
from dbiased_jax.models.pair_networks.gated import GatedPairs
from dbiased_jax.models.scene_graph_model import Relations, Scene, SceneGraphModel

_MOMENTUM = 0.9995
_LEAST_SCALE = 100


def _layout(batch: Batch, pairs: Pairs) -> Float[Array, "pairs 32"]:
    def describe(corners: Array) -> Array:
        return join(corners, boxes.centres(corners), boxes.sizes(corners))

    scale = jnp.maximum(image_sizes(batch).max(axis=1, keepdims=True), _LEAST_SCALE)
    described = describe(batch.objects.boxes) / scale
    subjects, objects = described[pairs.subjects], described[pairs.objects]
    # As in the reference, these two apply the inclusive +1 to corners that are already scaled.
    union = boxes.union(subjects[:, :4], objects[:, :4])
    shared = boxes.intersection(subjects[:, :4], objects[:, :4])
    overlap = (shared[:, 2:] >= shared[:, :2]).all(axis=1, keepdims=True)
    return join(subjects, objects, describe(union), describe(shared) * overlap)


class CausalPairs(PairNetwork):
    """Gates the context by the pair's layout, and keeps the union feature as a branch of its own."""

    def setup(self) -> None:
        self.projection = RoleProjection(self.blueprint.pair_width)
        self.layout_input = Linear(self.blueprint.hidden, xavier=True)
        self.layout_output = Linear(self.blueprint.pair_width, xavier=True)
        self.typical_layout = TrainingMean(_MOMENTUM)

    def per_object(self, roles: Roles, context: ObjectContext, embeddings: Array) -> Roles:
        return self.projection(roles)

    def per_pair(
        self, prepared: tuple[Roles, Roles | None], union: Array, batch: Batch, pairs: Pairs, train: bool
    ) -> tuple[Array, ...]:
        layout = _layout(batch, pairs)
        self.typical_layout(layout, pairs.mask, train)
        return self._gate(prepared[0], layout, pairs), union

    def counterfactual(self, projected: Roles, batch: Batch, pairs: Pairs) -> Float[Array, "pairs width"]:
        return self._gate(projected, self.typical_layout(_layout(batch, pairs), pairs.mask, False), pairs)

    def _gate(self, projected: Roles, layout: Array, pairs: Pairs) -> Array:
        return nn.relu(projected.added(pairs)) * nn.relu(
            self.layout_output(nn.relu(self.layout_input(layout)))
        )


class CausalModel(SceneGraphModel):
    """At test time `logits` is the direct effect, and `branches` still add up to the factual logits."""

    pair_network: CausalPairs

    def setup(self) -> None:
        super().setup()
        self.typical_appearance = TrainingMean(_MOMENTUM)

    def _rectifies_roles(self) -> bool:
        return False

    def _prepare_pairs(
        self, appearance: Columns, context: ObjectContext, batch: Batch, train: bool
    ) -> tuple[Array, Any]:
        states, factual = super()._prepare_pairs(appearance, context, batch, train)
        typical = self.typical_appearance(join(*appearance), batch.objects.mask, train)
        if train:
            return states, (factual, None)
        wiped = jnp.split(jnp.broadcast_to(typical, appearance.shape), [appearance.features.shape[1]], axis=1)
        return states, (factual, super()._prepare_pairs(Columns(*wiped), context, batch, train)[1])

    def classify(self, scene: Scene, batch: Batch, pairs: Pairs, train: bool = False) -> Relations:
        relations = super().classify(scene, batch, pairs, train)
        if train:
            return relations
        # The union and frequency branches are the same in both worlds, and cancel.
        [imagined] = self._heads((self.pair_network.counterfactual(scene.prepared[1], batch, pairs),), train)
        effect = relations.branches[0] - imagined.reweighted
        return relations._replace(logits=DualLogits(effect, effect))


@METHODS.register("tde")
class TotalDirectEffect(Method):
    promises = {"loss.weighting": "none", "evaluate.decoding": None, "evaluate.balance": None}
    has_posterior = takes_any_network = takes_any_names = False

    def __post_init__(self) -> None:
        if self.config.loss.weighting != "none":
            raise InputError(
                "TDE trains without weights. Set config.loss.weighting=none, or use its variant."
            )

    def model(self, **parts: Any) -> SceneGraphModel:
        if type(parts["pair_network"]) is not GatedPairs:
            raise InputError(
                "TDE replaces the gated pair network. Choose motifs, vctree or mlp, which have that."
            )
        parts["pair_network"] = CausalPairs(parts["blueprint"])
        return CausalModel(**parts)

    def loss(self, relations: Relations, pairs: Pairs) -> Terms:
        branches = jnp.stack([self.cross_entropy(logits, pairs) for logits in relations.branches])
        return super().loss(relations, pairs) | {"branches": branches.sum()}
