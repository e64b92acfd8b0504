"""DETR (Carion et al., 2020) as a Flax module, and its parameters from a `transformers` checkpoint."""

from typing import Annotated, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from dbiased_jax.detectors.resnet import (
    STRIDES,
    Maps,
    ResNet,
    Sizes,
    cell_count,
    conv,
    inside,
    read_resnet,
    scanned,
)
from dbiased_jax.detectors.weights import Params, Weights, stack

_RGB_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_RGB_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_EPSILON = 1e-5

Positive = Annotated[int, msgspec.Meta(gt=0)]
Tokens = Float[Array, "batch tokens width"]


class DetrConfig(msgspec.Struct, frozen=True):
    """The part of `config.json` that shapes the network."""

    d_model: Positive
    num_queries: Positive
    encoder_layers: Positive
    encoder_attention_heads: Positive
    encoder_ffn_dim: Positive
    decoder_layers: Positive
    decoder_attention_heads: Positive
    decoder_ffn_dim: Positive


class DetrOutputs(NamedTuple):
    levels: list[Maps]
    encoded: Maps
    logits: Float[Array, "batch queries slots"]
    """The checkpoint's class slots, then "no object"."""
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
            return _layer_norm(f"{name}_norm")(
                tokens + attention(tokens + positions, keys, values, mask=mask)
            )

        tokens = attend("own", tokens, tokens + positions, tokens, real_cells if memory is None else None)
        if memory is not None:
            tokens = attend("cross", tokens, *memory, real_cells)
        hidden = nn.relu(nn.Dense(self.hidden_width, name="widen")(tokens))
        return _layer_norm("norm")(tokens + nn.Dense(tokens.shape[-1], name="narrow")(hidden)), None


class DetrNetwork(nn.Module):
    body: ResNet
    config: DetrConfig
    class_slots: int

    @nn.compact
    def __call__(self, pixels: UInt8[Array, "batch height width 3"], sizes: Sizes) -> DetrOutputs:
        config, batch, width = self.config, len(pixels), self.config.d_model
        levels = self.body((pixels / 255 - _RGB_MEAN) / _RGB_DEVIATION * inside(pixels, sizes, 1), sizes)
        cells = conv("projection", width, 1)(levels[-1])
        real_cells = inside(cells, sizes, STRIDES[-1]).reshape(batch, 1, 1, -1)
        positions = _sine_positions(cells, sizes).reshape(batch, -1, width)

        encoder = scanned(Layer, config.encoder_layers)(
            config.encoder_attention_heads, config.encoder_ffn_dim, name="encoder"
        )
        encoded, _ = encoder(cells.reshape(positions.shape), positions, real_cells, None)

        decoder = scanned(Layer, config.decoder_layers)(
            config.decoder_attention_heads, config.decoder_ffn_dim, name="decoder"
        )
        queries = self.param("queries", nn.initializers.zeros, (1, config.num_queries, width))
        objects = jnp.zeros((batch, config.num_queries, width))
        objects, _ = decoder(objects, queries, real_cells, (encoded + positions, encoded))
        objects = _layer_norm("norm")(objects)

        hidden = nn.relu(nn.Dense(width, name="box_0")(objects))
        hidden = nn.relu(nn.Dense(width, name="box_1")(hidden))
        return DetrOutputs(
            levels=levels,
            encoded=encoded.reshape(cells.shape),
            logits=nn.Dense(self.class_slots + 1, name="classifier")(objects),
            boxes=nn.sigmoid(nn.Dense(4, name="box_2")(hidden)),
        )


def _layer_norm(name: str) -> nn.LayerNorm:
    return nn.LayerNorm(_EPSILON, use_fast_variance=False, name=name)


def _sine_positions(cells: Maps, sizes: Sizes) -> Maps:
    """Waves of the row, then of the column. The slowest turns once across the unpadded image."""
    _, rows, columns, width = cells.shape
    periods = 10_000 ** np.linspace(0, 1, width // 4, endpoint=False)
    counts = cell_count(sizes, STRIDES[-1])

    def waves(length: int, count: Array) -> Float[Array, "batch length half_width"]:
        angles = (2 * np.pi * jnp.arange(1, length + 1) / count[:, None])[..., None] / periods
        return jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(len(cells), length, -1)

    by_row, by_column = waves(rows, counts[:, 1])[:, :, None], waves(columns, counts[:, 0])[:, None]
    return jnp.concatenate(jnp.broadcast_arrays(by_row, by_column), axis=-1)


def read_detr(
    weights: Weights, config: DetrConfig, class_slots: int, stride_in_1x1: bool
) -> tuple[DetrNetwork, Params]:
    backbone, width = "model.backbone.conv_encoder.model", config.d_model
    body, body_params = read_resnet(
        weights, stem=backbone, body=backbone, epsilon=_EPSILON, stride_in_1x1=stride_in_1x1
    )
    return DetrNetwork(body, config, class_slots), {
        "body": body_params,
        "projection": weights.conv("model.input_projection", body.stages[-1].channels, width, 1),
        "encoder": _read_layers(
            weights,
            "encoder",
            width,
            config.encoder_layers,
            config.encoder_attention_heads,
            config.encoder_ffn_dim,
        ),
        "queries": weights.tensor("model.query_position_embeddings.weight", config.num_queries, width)[None],
        "decoder": _read_layers(
            weights,
            "decoder",
            width,
            config.decoder_layers,
            config.decoder_attention_heads,
            config.decoder_ffn_dim,
        ),
        "norm": weights.layer_norm("model.decoder.layernorm", width),
        "classifier": weights.dense("class_labels_classifier", width, class_slots + 1),
        **{
            f"box_{index}": weights.dense(f"bbox_predictor.layers.{index}", width, outputs)
            for index, outputs in enumerate((width, width, 4))
        },
    }


def _read_layers(
    weights: Weights, side: str, width: int, count: int, heads: int, hidden_width: int
) -> Params:
    def read(layer: str) -> Params:
        params = {
            **_read_attention(weights, f"{layer}.self_attn", "own", width, heads),
            "widen": weights.dense(f"{layer}.fc1", width, hidden_width),
            "narrow": weights.dense(f"{layer}.fc2", hidden_width, width),
            "norm": weights.layer_norm(f"{layer}.final_layer_norm", width),
        }
        if side == "decoder":
            params |= _read_attention(weights, f"{layer}.encoder_attn", "cross", width, heads)
        return params

    return stack([read(f"model.{side}.layers.{index}") for index in range(count)])


def _read_attention(weights: Weights, source: str, name: str, width: int, heads: int) -> Params:
    if width % heads:
        raise weights.mismatch(f"its config has {heads} heads for a width of {width}")
    params = {}
    for role in ("query", "key", "value"):
        projection = weights.dense(f"{source}.{role[0]}_proj", width, width)
        params[role] = {
            part: values.reshape(*values.shape[:-1], heads, -1) for part, values in projection.items()
        }
    params["out"] = weights.dense(f"{source}.out_proj", width, width)
    params["out"]["kernel"] = params["out"]["kernel"].reshape(heads, -1, width)
    return {name: params, f"{name}_norm": weights.layer_norm(f"{source}_layer_norm", width)}
