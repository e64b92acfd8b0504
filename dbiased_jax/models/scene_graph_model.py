"""The relation stage as a whole: objects in context, then a predicate for each pair."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dbiased_jax.core.batch import Batch, Pairs
from dbiased_jax.losses.dual_biased import DualLogits
from dbiased_jax.models.blueprint import Blueprint
from dbiased_jax.models.encoders.base import Encoder, Evidence, ObjectContext
from dbiased_jax.models.head import DualBiasedHead, FrequencyBias
from dbiased_jax.models.labelling import best_class, late_nms
from dbiased_jax.models.layers import ClassEmbedding, Columns, join
from dbiased_jax.models.pair_networks.base import PairNetwork, RoleLayer
from dbiased_jax.models.text_names import TextEmbedding, TextVectors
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
    per_image: Any
    """What the union features are pooled from."""


class Relations(NamedTuple):
    logits: DualLogits
    embeddings: Float[Array, "pairs embedding"]
    branches: tuple[Float[Array, "pairs classes"], ...]
    """The terms that add up to the re-weighted logits."""


def stored_features(batch: Batch, train: bool) -> Float[Array, "objects features"]:
    return batch.objects.features.astype(jnp.float32)


class SceneGraphModel(nn.Module):
    """`encode`, then `classify`, which may take the pairs in chunks."""

    blueprint: Blueprint
    encoder: Encoder
    pair_network: PairNetwork
    union: UnionFeatures
    box_features: Callable[[Batch, bool], Float[Array, "objects features"]] = stored_features
    """Or a Flax module, which then trains with the rest."""
    two_classifiers: bool = False

    def setup(self) -> None:
        blueprint, vectors = self.blueprint, self.blueprint.vectors
        classes, width = blueprint.object_classes, blueprint.embedding_width
        input_classes = blueprint.foreign_classes or classes
        if blueprint.text_names:
            self.class_text, self.predicate_text = TextVectors(classes), TextVectors(self._outputs)
            self.input_text, self.label_text = TextEmbedding(width), TextEmbedding(width)
        else:
            self.input_embedding = ClassEmbedding(
                input_classes, width, vectors.input_classes if vectors else None
            )
            self.label_embedding = ClassEmbedding(classes, width, vectors.classes if vectors else None)
        self.roles = RoleLayer(blueprint.role_gain, self._rectifies_roles())
        if blueprint.frequency_bias:
            assert blueprint.frequencies is not None
            self.frequency_bias = FrequencyBias(blueprint.frequencies, shared=not self.two_classifiers)

    @property
    def _outputs(self) -> int:
        return self.blueprint.predicate_classes + self.blueprint.other_outputs + self.blueprint.rivals

    def _class_table(self, role: str, train: bool) -> Float[Array, "classes width"]:
        if self.blueprint.text_names:
            return getattr(self, f"{role}_text")(self.class_text(), train)
        return getattr(self, f"{role}_embedding")()

    def _rectifies_roles(self) -> bool:
        return self.encoder.rectify_roles

    def __call__(self, batch: Batch, train: bool = False) -> tuple[Scene, Relations]:
        scene = self.encode(batch, train)
        return scene, self.classify(scene, batch, batch.pairs, train)

    def encode(self, batch: Batch, train: bool = False) -> Scene:
        evidence = self._evidence(batch, train)
        context = self.encoder.contextualise(evidence, batch, train)
        if context.logits is None:
            labels, scores = batch.objects.labels, jnp.ones(len(batch.objects.labels))
        else:
            suppress = self.blueprint.task == "sgdet" and not train
            labels = late_nms(context.logits, batch) if suppress else best_class(context.logits)
            scores = jnp.take_along_axis(nn.softmax(context.logits), labels[:, None], axis=1)[:, 0]
        relation_labels = labels if context.labels is None else context.labels
        appearance = Columns(evidence.appearance.features, self._class_table("label", train)[relation_labels])
        states, prepared = self._prepare_pairs(appearance, context, batch, train)
        return Scene(context, states, labels, scores, relation_labels, prepared, self.union.per_image(batch))

    def classify(self, scene: Scene, batch: Batch, pairs: Pairs, train: bool = False) -> Relations:
        union = self.union(batch, pairs, scene.per_image, train)
        features = self.pair_network.per_pair(scene.prepared, union, batch, pairs, train)
        terms = self._heads(features, train)
        if self.blueprint.frequency_bias:
            labels = scene.relation_labels
            terms.append(self.frequency_bias(subjects=labels[pairs.subjects], objects=labels[pairs.objects]))
        logits = jax.tree.map(lambda *parts: sum(parts), *terms)
        if not train:
            logits = jax.tree.map(self._own_columns, logits)
        return Relations(logits, features[0], tuple(term.reweighted for term in terms))

    def _own_columns(self, logits: Float[Array, "pairs outputs"]) -> Float[Array, "pairs classes"]:
        own, others = jnp.split(logits, [self.blueprint.predicate_classes], axis=1)
        if not self.blueprint.rivals:
            return own
        return join(nn.logsumexp(join(own[:, :1], others), axis=1, keepdims=True), own[:, 1:])

    def _evidence(self, batch: Batch, train: bool) -> Evidence:
        objects, table = batch.objects, self._class_table("input", train)
        features = self.box_features(batch, train)
        if not self.blueprint.names_objects:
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
    def _heads(self, features: tuple[Any, ...], train: bool) -> list[DualLogits]:
        # The other features, which only the Transformer and TDE have, are not all arrays.
        features = (
            nn.Dropout(self.blueprint.pair_dropout, deterministic=not train)(features[0]),
            *features[1:],
        )
        text = self.predicate_text() if self.blueprint.text_names else None
        return [
            DualBiasedHead(self._outputs, not self.two_classifiers, name=f"head_{index}")(
                feature, train, text
            )
            for index, feature in enumerate(features)
        ]
