"""Lets a model read its classes and predicates as text vectors, and not as numbers."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from dbiased_jax.core.boxes import AnyArray
from dbiased_jax.models.layers import Linear

COLLECTION = "text"
"""Of the Flax variables that hold the vectors. Training fills them in once, and never changes them."""
TEXT_WIDTH = 512
_DROPOUT = 0.3
"""A model that has met each name in many blurred forms does better on new names."""


def centred(
    vectors: Float[AnyArray, "names width"], known: Float[AnyArray, "known width"]
) -> Float[AnyArray, "names width"]:
    """Text vectors are all much alike, so only their directions from the `known` ones tell. Zeros stay."""
    mean = known.sum(axis=0) / known.any(axis=1).sum().clip(1)
    differences = (vectors - mean) * vectors.any(axis=1, keepdims=True)
    return differences / ((differences**2).sum(axis=1, keepdims=True) + 1e-6) ** 0.5


class TextVectors(nn.Module):
    """A row for each id. That of a background is zero."""

    rows: int

    @nn.compact
    def __call__(self) -> Float[Array, "rows text_width"]:
        stored = self.variable(COLLECTION, "vectors", jnp.zeros, (self.rows, TEXT_WIDTH), jnp.float32)
        return centred(stored.value, stored.value)


class TextEmbedding(nn.Module):
    """In place of a `ClassEmbedding`. Like names get like rows, and so does a name that training lacked."""

    width: int

    @nn.compact
    def __call__(self, vectors: Float[Array, "rows text_width"], train: bool) -> Float[Array, "rows width"]:
        vectors = nn.Dropout(_DROPOUT, deterministic=not train)(vectors)
        return Linear(self.width, kernel_init=nn.initializers.normal(1), use_bias=False, name="text")(vectors)
