"""The pre-norm Transformer of ViT and CLIP, which serves for image patches and for text alike."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from dbiased_jax.backbones.maps import scanned

RGB_MEAN = [0.48145466, 0.4578275, 0.40821073]
RGB_DEVIATION = [0.26862954, 0.26130258, 0.27577711]
"""Of the pixels on which CLIP was trained."""

Tokens = Float[Array, "batch tokens width"]

layer_norm = functools.partial(nn.LayerNorm, 1e-5, use_fast_variance=False)
_product = functools.partial(lax.dot_general, preferred_element_type=jnp.float32)


class TowerSizes(NamedTuple):
    width: int
    layers: int
    heads: int
    hidden_width: int


def dense(name: str, outputs: int, dtype: DTypeLike, use_bias: bool = True) -> nn.Dense:
    """Multiplies in `dtype`, and sums in float32."""
    return nn.Dense(outputs, use_bias, dtype, dot_general=_product, name=name)


class Layer(nn.Module):
    sizes: TowerSizes
    causal: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, tokens: Tokens) -> tuple[Tokens, None]:
        width, dtype = self.sizes.width, self.dtype
        normed = layer_norm(name="attention_norm")(tokens)
        roles = (dense(role, width, dtype)(normed) for role in ("query", "key", "value"))
        tokens += dense("out", width, dtype)(self._attend(*roles))
        hidden = dense("widen", self.sizes.hidden_width, dtype)(layer_norm(name="norm")(tokens))
        return tokens + dense("narrow", width, dtype)(hidden * nn.sigmoid(1.702 * hidden)), None

    def _attend(self, queries: Tokens, keys: Tokens, values: Tokens) -> Tokens:
        batch, count, width = queries.shape
        einsum = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)

        def by_head(tokens: Tokens) -> Float[Array, "batch heads tokens head_width"]:
            return tokens.astype(self.dtype).reshape(batch, count, self.sizes.heads, -1).swapaxes(1, 2)

        scores = einsum(
            "bhqc,bhkc->bhqk", by_head(queries * (self.sizes.heads / width) ** 0.5), by_head(keys)
        )
        if self.causal:
            scores = jnp.where(jnp.tri(count, dtype=bool), scores, jnp.finfo(scores.dtype).min)
        weights = nn.softmax(scores).astype(self.dtype)
        return einsum("bhqk,bhkc->bhqc", weights, by_head(values)).swapaxes(1, 2).reshape(queries.shape)


class Tower(nn.Module):
    """The layers and their closing norm. In a `causal` tower, no token sees a later one."""

    sizes: TowerSizes
    causal: bool = False
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, tokens: Tokens) -> Tokens:
        layers = scanned(Layer, self.sizes.layers)(self.sizes, self.causal, self.dtype, name="layers")
        return layer_norm(name="norm")(layers(tokens)[0])
