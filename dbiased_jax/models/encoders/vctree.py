"""VCTree (Tang et al., CVPR 2019), in its supervised form: TreeLSTMs over a tree of likely relations."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from dbiased_jax.core import boxes
from dbiased_jax.core.batch import Batch
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.reductions import share_of_mean
from dbiased_jax.models.encoders.base import (
    ENCODERS,
    POSITION_WIDTH,
    Encoder,
    Evidence,
    ObjectContext,
    Position,
)
from dbiased_jax.models.encoders.tree import grow_tree
from dbiased_jax.models.geometry import box_geometry, same_image
from dbiased_jax.models.head import FrequencyTable
from dbiased_jax.models.labelling import best_class
from dbiased_jax.models.layers import Columns, Linear, MaskedBatchNorm, join, uniform
from dbiased_jax.models.lstm import LabelDecoder, TwoWayLSTM

_AREA_UNIT = 1024**2


def _overlap_statistics(batch: Batch) -> Float[Array, "objects 6"]:
    corners, neighbours = batch.objects.boxes, same_image(batch.objects)
    shared = neighbours * boxes.area(boxes.intersection(corners[:, None], corners[None]))
    count = (shared > 0).sum(axis=1)
    area = shared.sum(axis=1) / _AREA_UNIT
    iou = (neighbours * boxes.iou(corners[:, None], corners[None])).sum(axis=1)
    own_area = (boxes.sizes(corners) - 1).prod(axis=1) / _AREA_UNIT
    return jnp.stack([count, area, iou, area / count, iou / count, own_area], axis=1)


def _gate_weights(key: Array, shape: tuple[int]) -> Float[Array, " inputs"]:
    """The last weighs a prior of minus several hundred. If negative, it would hold the gate open for good."""
    weights = uniform(shape[0] ** -0.5)(key, shape)
    return weights.at[-1].set(jnp.abs(weights[-1]))


class LinkScorer(nn.Module):
    """Logits for whether two objects are related. Entries across images mean nothing."""

    hidden: int
    frequencies: FrequencyTable | None
    """The start of the class-pair prior. Without it, as for a detector's foreign classes, that is flat."""

    @nn.compact
    def __call__(self, evidence: Evidence, batch: Batch, train: bool) -> Float[Array, "objects objects"]:
        def reduced(name: str, values: Array) -> Array:
            return Linear(POSITION_WIDTH, xavier=True, name=name)(jax.lax.stop_gradient(values))

        def normalised(name: str, values: Array) -> Array:
            projected = Linear(POSITION_WIDTH, name=name)(values)
            return nn.relu(MaskedBatchNorm(name=f"{name}_norm")(projected, batch.objects.mask, train))

        def layer(name: str, values: Array) -> Array:
            return nn.relu(Linear(self.hidden, xavier=True, name=name)(values))

        summary = layer(
            "summary",
            join(
                reduced("features", evidence.appearance.features),
                reduced("embeddings", evidence.appearance.computed),
                normalised("box", box_geometry(batch)),
                normalised("overlap", _overlap_statistics(batch)),
            ),
        )
        as_column, as_row = layer("as_column", summary), layer("as_row", summary)
        classes = evidence.probabilities.shape[1]
        class_prior = self.param("class_prior", lambda _: self._initial_prior(classes))
        prior = evidence.probabilities @ class_prior @ evidence.probabilities.T

        # One linear unit on [column * row; column; row; prior], without building that for every pair.
        inputs = 3 * self.hidden + 1
        kernel = self.param("kernel", _gate_weights, (inputs,))
        bias = self.param("bias", uniform(inputs**-0.5), (1,))
        on_product, on_column, on_row = jnp.split(kernel[:-1], 3)
        gate = (as_row * on_product + on_column) @ as_column.T + (as_row @ on_row + bias)[:, None]
        return nn.sigmoid(gate + kernel[-1] * prior) * prior

    def _initial_prior(self, classes: int) -> Float[Array, "classes classes"]:
        if self.frequencies is None:
            return -jnp.ones((classes, classes))
        sums = self.frequencies.summed_over_predicates()
        return jnp.asarray(sums + sums.T)


def _link_loss(logits: Float[Array, "objects objects"], batch: Batch) -> Float[Array, ""]:
    """A binary loss: the mean over all entries of an image, then over images."""
    assert batch.related is not None
    neighbours = same_image(batch.objects)
    weights = (neighbours & batch.objects.mask) / neighbours.sum(axis=1) ** 2
    losses = optax.sigmoid_binary_cross_entropy(logits, batch.related.astype(jnp.float32))
    return share_of_mean(losses.ravel(), weights.ravel())


@ENCODERS.register("vctree")
class VCTree(Encoder):
    rectify_roles = True

    def __post_init__(self) -> None:
        if self.blueprint.hidden % 2:
            raise InputError("config.model.hidden must be even for vctree, whose two passes share it.")
        super().__post_init__()

    def setup(self) -> None:
        blueprint = self.blueprint
        self.decoder = LabelDecoder.of(blueprint, orthogonal=True)
        self.position = Position()
        self.links = LinkScorer(
            blueprint.hidden, None if blueprint.foreign_classes else blueprint.frequencies
        )
        self.object_lstm = TwoWayLSTM(self.blueprint.hidden // 2, tree=True)
        self.edge_lstm = TwoWayLSTM(self.blueprint.hidden // 2, tree=True)

    def contextualise(self, evidence: Evidence, batch: Batch, train: bool) -> ObjectContext:
        link_logits = self.links(evidence, batch, train)
        tree = grow_tree(nn.sigmoid(jax.lax.stop_gradient(link_logits)), batch)
        passes = tree.upward(batch), tree.downward(batch)
        positions = self.position(batch, train)
        inputs = evidence.appearance.extended(positions)
        states = self.object_lstm(inputs, passes)
        losses = {"links": _link_loss(link_logits, batch)} if train else None
        context = ObjectContext(states, positions, structure=(passes, link_logits), losses=losses)
        if not self.blueprint.names_objects:
            return context

        # Gumbel noise turns the decoder's best class into a sample from its softmax.
        nudges = (
            jax.random.gumbel(self.make_rng("dropout"), (len(states), self.blueprint.object_classes))
            if train
            else None
        )
        logits, _ = self.decoder(inputs.extended(states), passes[1], train, nudges=nudges)
        return context._replace(logits=logits, labels=best_class(logits))

    def relate(
        self, appearance: Columns, context: ObjectContext, train: bool
    ) -> Float[Array, "objects hidden"]:
        return self.edge_lstm(appearance.extended(context.states), context.structure[0])
