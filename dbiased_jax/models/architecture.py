"""Assembles a model from its sizes and from what the training data tells."""

import dataclasses

import numpy as np
from jaxtyping import Float

from dbiased_jax.models.attention import FeedForward
from dbiased_jax.models.encoders.base import POSITION_WIDTH, Encoder
from dbiased_jax.models.encoders.mlp import MLP
from dbiased_jax.models.encoders.motifs import Motifs
from dbiased_jax.models.encoders.transformer import Transformer
from dbiased_jax.models.encoders.vctree import VCTree
from dbiased_jax.models.head import FrequencyBias, FrequencyTable
from dbiased_jax.models.layers import ClassEmbedding
from dbiased_jax.models.lstm import LabelDecoder
from dbiased_jax.models.pair_networks import CrossAttentionPairs, GatedPairs, PairNetwork, RoleLayer
from dbiased_jax.models.scene_graph_model import SceneGraphModel
from dbiased_jax.models.tde import CausalModel, CausalPairs
from dbiased_jax.models.union import UnionFeatures


@dataclasses.dataclass(frozen=True, eq=False)
class WordVectors:
    """Starting values of the class embeddings, background first. NaN marks a row that starts at random."""

    classes: Float[np.ndarray, "classes width"]
    input_classes: Float[np.ndarray, "input_classes width"]
    start: Float[np.ndarray, "1 width"]
    """What the decoder reads before its first label."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """Class counts include background. The sizes are described in `config/defaults.py`."""

    task: str
    object_classes: int
    predicate_classes: int
    foreign_classes: int | None = None
    """The width of the detector's logits, where these do not follow the data set's classes."""
    single_classifier: bool = False
    causal: bool = False

    encoder: str
    hidden: int
    embedding_width: int
    pair_width: int
    union_hidden: int
    union_groups: int
    map_width: int
    heads: int
    feed_forward: int
    object_layers: int
    edge_layers: int
    dropout: float
    pair_dropout: float = 0.0
    layout_noise: float = 0.0
    role_gain: float
    refine_pairs: bool
    frequency_bias: bool

    def build(self, frequencies: FrequencyTable, vectors: WordVectors | None = None) -> SceneGraphModel:
        encoder = self._encoder(frequencies, vectors)
        input_classes = self.foreign_classes or self.object_classes
        return (CausalModel if self.causal else SceneGraphModel)(
            predicate_classes=self.predicate_classes,
            single_classifier=self.single_classifier,
            head_dropout=self.pair_dropout,
            input_embedding=ClassEmbedding(
                input_classes, self.embedding_width, vectors.input_classes if vectors else None
            ),
            label_embedding=ClassEmbedding(
                self.object_classes, self.embedding_width, vectors.classes if vectors else None
            ),
            encoder=encoder,
            roles=RoleLayer(self.role_gain, rectify=encoder.rectify_roles and not self.causal),
            union=UnionFeatures(
                self.pair_width,
                self.union_hidden,
                self.map_width,
                self.union_groups,
                self.pair_dropout,
                self.layout_noise,
            ),
            pair_network=self._pair_network(),  # type: ignore[arg-type]
            frequency_bias=FrequencyBias(frequencies, self.single_classifier)
            if self.frequency_bias
            else None,
        )

    def _encoder(self, frequencies: FrequencyTable, vectors: WordVectors | None) -> Encoder:
        common = self.task, self.object_classes, self.hidden, self.dropout
        if self.encoder == "mlp":
            return MLP(*common, self.feed_forward)
        if self.encoder in ("transformer", "sg"):
            edge_layers = 0 if self.encoder == "sg" else self.edge_layers
            return Transformer(*common, self.heads, self.feed_forward, self.object_layers, edge_layers)
        decoder = LabelDecoder(
            self.object_classes,
            self.hidden,
            self.embedding_width,
            self.dropout,
            orthogonal=self.encoder == "vctree",
            vectors=np.concatenate([vectors.start, vectors.classes]) if vectors else None,
        )
        if self.encoder == "motifs":
            return Motifs(*common, decoder)
        return VCTree(*common, decoder, None if self.foreign_classes else frequencies)

    def _pair_network(self) -> PairNetwork:
        if self.causal:
            return CausalPairs(self.pair_width, self.hidden)
        if self.encoder != "sg":
            refine = FeedForward(self.pair_width, self.dropout) if self.refine_pairs else None
            return GatedPairs(self.pair_width, expose_roles=self.encoder == "transformer", refine=refine)
        return CrossAttentionPairs(
            hidden=self.hidden,
            union_width=self.pair_width,
            description_width=self.embedding_width + POSITION_WIDTH,
            layers=self.edge_layers,
            heads=self.heads,
            feed_forward=self.feed_forward,
            dropout=self.dropout,
        )
