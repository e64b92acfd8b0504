"""The Transformer block, over flat rows with a mask that keeps images apart."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dbiased_jax.models.layers import NORM_EPSILON, Linear


class FeedForward(nn.Module):
    """A layer norm, a residual two-layer network, and another layer norm."""

    hidden: int
    dropout: float

    @nn.compact
    def __call__(self, inputs: Float[Array, "rows width"], train: bool) -> Float[Array, "rows width"]:
        inputs = nn.LayerNorm(NORM_EPSILON, name="input_norm")(inputs)
        change = Linear(inputs.shape[1], name="contract")(nn.relu(Linear(self.hidden, name="expand")(inputs)))
        change = nn.Dropout(self.dropout, deterministic=not train)(change)
        return nn.LayerNorm(NORM_EPSILON, name="output_norm")(inputs + change)


class AttentionBlock(nn.Module):
    """Attention, then a feed-forward layer, each followed by its residual sum and a layer norm."""

    heads: int
    feed_forward: int
    dropout: float

    @nn.compact
    def __call__(
        self,
        queries: Float[Array, "queries width"],
        memory: Float[Array, "objects width"],
        visible: Bool[Array, "queries objects"],
        train: bool,
    ) -> Float[Array, "queries width"]:
        width = queries.shape[1]
        head_width = width // self.heads
        drop = nn.Dropout(self.dropout, deterministic=not train)

        def per_head(name: str, rows: Array) -> Float[Array, "heads rows head_width"]:
            kernel_init = nn.initializers.normal(math.sqrt(2 / (width + head_width)))
            projected = Linear(width, kernel_init=kernel_init, name=name)(rows)
            return projected.reshape(len(rows), self.heads, head_width).swapaxes(0, 1)

        scores = (per_head("query", queries) / math.sqrt(head_width)) @ per_head("key", memory).swapaxes(1, 2)
        weights = nn.softmax(jnp.where(visible, scores, jnp.finfo(scores.dtype).min))
        gathered = (drop(weights) @ per_head("value", memory)).swapaxes(0, 1).reshape(queries.shape)
        mixed = Linear(width, kernel_init=nn.initializers.normal(width**-0.5), name="mix")(gathered)
        return FeedForward(self.feed_forward, self.dropout, name="feed_forward")(queries + drop(mixed), train)
