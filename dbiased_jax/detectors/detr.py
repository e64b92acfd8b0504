"""DETR (Carion et al., 2020), which finds the classes that it was trained on."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from dbiased_jax.backbones.maps import Backbone, Maps, Sizes, cell_count, conv, inside, scanned
from dbiased_jax.backbones.resnet import normalised
from dbiased_jax.core.regions import Regions, class_probabilities
from dbiased_jax.core.resizing import Size
from dbiased_jax.detectors import box_pooling, detector, suppression
from dbiased_jax.detectors.detector import DETECTORS, MAX_DETECTIONS, Boxes, Detector
from dbiased_jax.pretrained import hub
from dbiased_jax.pretrained.detr import PUBLISHED, read_detr
from dbiased_jax.pretrained.tensors import Params

MIN_SCORE = 0.1
"""Low, because the objects of a user's data set are often not COCO's, and get only weak scores."""
_SAME_CLASS_IOU = 0.7
_BOX_CHUNK = 16

# COCO numbers its 80 classes up to 90. The config names the gaps, but they were never annotated.
_COCO_GAPS = {12: "street sign", 26: "hat", 29: "shoe", 30: "eye glasses", 45: "plate"}
_COCO_GAPS |= {66: "mirror", 68: "window", 69: "desk", 71: "door", 83: "blender"}

Tokens = Float[Array, "#batch _tokens width"]
_layer_norm = functools.partial(nn.LayerNorm, 1e-5, use_fast_variance=False)


class DetrOutputs(NamedTuple):
    levels: list[Maps]
    encoded: Maps
    logits: Float[Array, "batch queries slots"]
    """The class slots, then "no object"."""
    boxes: Float[Array, "batch queries 4"]
    """Centre and size as fractions of the unpadded image."""


class Layer(nn.Module):
    """A post-norm Transformer layer: of the decoder when given a memory, else of the encoder."""

    heads: int
    hidden_width: int

    @nn.compact
    def __call__(
        self,
        tokens: Tokens,
        positions: Tokens,
        real_cells: Bool[Array, "batch 1 1 cells"],
        memory: tuple[Tokens, Tokens] | None,
    ) -> tuple[Tokens, None]:
        def attend(name: str, tokens: Tokens, keys: Tokens, values: Tokens, mask: Array | None) -> Tokens:
            attention = nn.MultiHeadDotProductAttention(self.heads, name=name)
            attended = attention(tokens + positions, keys, values, mask=mask)
            return _layer_norm(name=f"{name}_norm")(tokens + attended)

        tokens = attend("own", tokens, tokens + positions, tokens, real_cells if memory is None else None)
        if memory is not None:
            tokens = attend("cross", tokens, *memory, real_cells)
        hidden = nn.relu(nn.Dense(self.hidden_width, name="widen")(tokens))
        return _layer_norm(name="norm")(tokens + nn.Dense(tokens.shape[-1], name="narrow")(hidden)), None


class DetrNetwork(nn.Module):
    backbone: Backbone
    class_slots: int
    width: int = 256
    queries: int = 100
    encoder_layers: int = 6
    encoder_heads: int = 8
    encoder_hidden_width: int = 2048
    decoder_layers: int = 6
    decoder_heads: int = 8
    decoder_hidden_width: int = 2048

    @nn.compact
    def __call__(self, pixels: UInt8[Array, "batch height width 3"], sizes: Sizes) -> DetrOutputs:
        batch, width, stride = len(pixels), self.width, self.backbone.strides[-1]
        levels = self.backbone(normalised(pixels) * inside(pixels, sizes, 1), sizes)
        cells = conv("projection", width, 1)(levels[-1])
        real_cells = inside(cells, sizes, stride).reshape(batch, 1, 1, -1)
        positions = _sine_positions(cells, cell_count(sizes, stride)).reshape(batch, -1, width)

        layers = scanned(Layer, self.encoder_layers)
        encoder = layers(self.encoder_heads, self.encoder_hidden_width, name="encoder")
        encoded, _ = encoder(cells.reshape(positions.shape), positions, real_cells, None)

        layers = scanned(Layer, self.decoder_layers)
        decoder = layers(self.decoder_heads, self.decoder_hidden_width, name="decoder")
        queries = self.param("query_positions", nn.initializers.normal(1), (1, self.queries, width))
        objects = jnp.zeros((batch, self.queries, width))
        objects, _ = decoder(objects, queries, real_cells, (encoded + positions, encoded))
        objects = _layer_norm(name="norm")(objects)

        hidden = nn.relu(nn.Dense(width, name="box_0")(objects))
        hidden = nn.relu(nn.Dense(width, name="box_1")(hidden))
        return DetrOutputs(
            levels=levels,
            encoded=encoded.reshape(cells.shape),
            logits=nn.Dense(self.class_slots + 1, name="classifier")(objects),
            boxes=nn.sigmoid(nn.Dense(4, name="box_2")(hidden)),
        )


def _sine_positions(cells: Maps, counts: Int[Array, "batch 2"]) -> Maps:
    """Waves of the row, then of the column. The slowest turns once across the unpadded image."""
    _, rows, columns, width = cells.shape
    periods = 10_000 ** np.linspace(0, 1, width // 4, endpoint=False)

    def waves(length: int, count: Array) -> Float[Array, "batch length half_width"]:
        angles = (2 * np.pi * jnp.arange(1, length + 1) / count[:, None])[..., None] / periods
        return jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(len(cells), length, -1)

    by_row, by_column = waves(rows, counts[:, 1])[:, :, None], waves(columns, counts[:, 0])[:, None]
    return jnp.concatenate(jnp.broadcast_arrays(by_row, by_column), axis=-1)


@DETECTORS.register("detr")
class Detr(Detector):
    class Settings(Detector.Settings, frozen=True):
        short_side: detector.ShortSide = 480

    def __init__(
        self, network: DetrNetwork, params: Params, digest: str, settings: Settings, labels: Sequence[str]
    ) -> None:
        """`labels` names the class slots. Those called "N/A" are left out."""
        super().__init__(network, params, digest, settings)
        gaps = _COCO_GAPS if _COCO_GAPS.items() <= set(enumerate(labels)) else {}
        slots = [slot for slot, name in enumerate(labels) if name != "N/A" and slot not in gaps]
        self.classes, self.class_count = tuple(labels[slot] for slot in slots), len(slots) + 1
        self._columns, self._strides = [len(labels), *slots], network.backbone.strides

    @classmethod
    def recognises(cls, source: str) -> bool:
        return hub.model_type(source) == "detr"

    @classmethod
    def load(cls, source: str | None, settings: Settings) -> Self:
        (sizes, params, digest), labels = read_detr(source or PUBLISHED)
        return cls(DetrNetwork(**sizes), params, digest, settings, labels)

    def input_sizes(self, size: Size) -> tuple[Size, Size]:
        return detector.sizes_by_short_side(size, self.settings.short_side, self._strides[-1], enlarge=False)

    def feature_map(self, outputs: DetrOutputs, size: Size) -> Float[np.ndarray, "rows columns channels"]:
        return box_pooling.cover(outputs.encoded, self._strides[-1], size)

    def describe(self, outputs: DetrOutputs, size: Size, boxes: Boxes) -> Regions:
        pool = functools.partial(box_features, outputs, self._strides, np.array(size))
        return Regions(size, boxes, features=box_pooling.in_chunks(pool, boxes, _BOX_CHUNK))

    def detect(self, outputs: DetrOutputs, size: Size) -> Regions:
        logits = np.asarray(outputs.logits)[:, self._columns]
        query_boxes = suppression.from_fractions(np.asarray(outputs.boxes), size)
        kept = choose_queries(class_probabilities(logits), query_boxes)
        return self.describe(outputs, size, query_boxes[kept])._replace(logits=logits[kept])


def choose_queries(
    probabilities: Float[np.ndarray, "queries classes"], boxes: Boxes
) -> Int[np.ndarray, " detections"]:
    """The queries that find an object, best first. Weak queries often repeat a strong one's box."""
    return suppression.distinct(probabilities[:, 1:], boxes, MIN_SCORE, _SAME_CLASS_IOU, MAX_DETECTIONS)


@functools.partial(jax.jit, static_argnums=1)
def box_features(
    outputs: DetrOutputs, strides: tuple[int, ...], size: box_pooling.Size, boxes: Float[Array, "boxes 4"]
) -> Float[Array, "boxes features"]:
    """Fine maps tell small objects apart. The encoder's map replaces the backbone's wide last one."""
    levels = zip([*outputs.levels[:-1], outputs.encoded], strides, strict=True)
    parts = [box_pooling.box_average(cells, stride, size, boxes) for cells, stride in levels]
    # The maps differ in scale, and the largest would drown the others.
    return jnp.concatenate([jax.nn.standardize(part, epsilon=1e-8) for part in parts], axis=-1)
