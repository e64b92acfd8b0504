"""The relation stage as a whole: objects in context, then a predicate for each pair."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dbiased_jax.batch import Batch, Pairs
from dbiased_jax.losses.dual_biased import DualLogits
from dbiased_jax.models.encoders.base import Encoder, Evidence, ObjectContext
from dbiased_jax.models.head import DualBiasedHead, FrequencyBias
from dbiased_jax.models.labelling import best_class, late_nms
from dbiased_jax.models.layers import ClassEmbedding, Columns
from dbiased_jax.models.pair_networks import PairNetwork, RoleLayer
from dbiased_jax.models.union import UnionFeatures


class Scene(NamedTuple):
    """Everything that is computed once per object or image."""

    context: ObjectContext
    states: Float[Array, "objects hidden"]
    labels: Int[Array, " objects"]
    """The final labels, with their probabilities in `scores`."""
    scores: Float[Array, " objects"]
    relation_labels: Int[Array, " objects"]
    """The labels that the relation stage reads: the true ones under teacher forcing, for example."""
    prepared: Any
    summed_maps: Array | None


class Relations(NamedTuple):
    logits: DualLogits
    embeddings: Float[Array, "pairs embedding"]
    branches: tuple[Float[Array, "pairs classes"], ...]
    """The terms that add up to the re-weighted logits."""


class SceneGraphModel(nn.Module):
    """`encode`, then `classify`, which may take the pairs in chunks."""

    predicate_classes: int
    single_classifier: bool
    head_dropout: float
    input_embedding: ClassEmbedding
    label_embedding: ClassEmbedding
    encoder: Encoder
    roles: RoleLayer
    union: UnionFeatures
    pair_network: PairNetwork
    frequency_bias: FrequencyBias | None

    def __call__(self, batch: Batch, train: bool = False) -> tuple[Scene, Relations]:
        scene = self.encode(batch, train)
        return scene, self.classify(scene, batch, batch.pairs, train)

    def encode(self, batch: Batch, train: bool = False) -> Scene:
        evidence = self._evidence(batch)
        context = self.encoder.contextualise(evidence, batch, train)
        if context.logits is None:
            labels, scores = batch.objects.labels, jnp.ones(len(batch.objects.labels))
        else:
            suppress = self.encoder.task == "sgdet" and not train
            labels = late_nms(context.logits, batch) if suppress else best_class(context.logits)
            scores = jnp.take_along_axis(nn.softmax(context.logits), labels[:, None], axis=1)[:, 0]
        relation_labels = labels if context.labels is None else context.labels
        appearance = Columns(evidence.appearance.stored, self.label_embedding()[relation_labels])
        states, prepared = self._prepare_pairs(appearance, context, batch, train)
        return Scene(context, states, labels, scores, relation_labels, prepared, self.union.per_image(batch))

    def classify(self, scene: Scene, batch: Batch, pairs: Pairs, train: bool = False) -> Relations:
        union = self.union(batch, pairs, scene.summed_maps, train)
        features = self.pair_network.per_pair(scene.prepared, union, batch, pairs, train)
        terms = self._heads(features, train)
        if self.frequency_bias is not None:
            labels = scene.relation_labels
            terms.append(self.frequency_bias(subjects=labels[pairs.subjects], objects=labels[pairs.objects]))
        logits = jax.tree.map(lambda *parts: sum(parts), *terms)
        return Relations(logits, features[0], tuple(term.reweighted for term in terms))

    def _evidence(self, batch: Batch) -> Evidence:
        objects, table = batch.objects, self.input_embedding()
        features = objects.features.astype(jnp.float32)
        if self.encoder.task == "predcls":
            return Evidence(
                Columns(features, table[objects.labels]), jax.nn.one_hot(objects.labels, len(table))
            )
        probabilities = nn.softmax(objects.logits.astype(jnp.float32))
        return Evidence(Columns(features, probabilities @ table), probabilities)

    def _prepare_pairs(
        self, appearance: Columns, context: ObjectContext, batch: Batch, train: bool
    ) -> tuple[Float[Array, "objects hidden"], Any]:
        states = self.encoder.relate(appearance, context, train)
        return states, self.pair_network.per_object(self.roles(states), context, appearance.computed)

    @nn.compact
    def _heads(self, features: tuple[Array, ...], train: bool) -> list[DualLogits]:
        # The other features, which only the Transformer and TDE have, are not all arrays.
        features = nn.Dropout(self.head_dropout, deterministic=not train)(features[0]), *features[1:]
        return [
            DualBiasedHead(self.predicate_classes, self.single_classifier, name=f"head_{index}")(
                feature, fuse=train
            )
            for index, feature in enumerate(features)
        ]
