"""The three networks of OWL-ViT (Minderer et al., 2022): for an image, for its tokens, and for text.

With a `dtype` of bfloat16, the towers multiply in that type and sum in float32.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, UInt8

from dbiased_jax.backbones.maps import Sizes
from dbiased_jax.backbones.vit import RGB_DEVIATION, RGB_MEAN, Tower, TowerSizes, dense, layer_norm

_embedding = nn.initializers.normal(0.02)


class OwlImage(nn.Module):
    """One token for each patch. The photo is stretched to fill the input, so there is no padding to mask."""

    tower: TowerSizes
    patch: int = 32
    side: int = 768
    """Of the square for which the positions were learned. They are interpolated for any other input."""
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, pixels: UInt8[Array, "batch pixel_rows pixel_columns 3"], sizes: Sizes | None = None
    ) -> Float[Array, "batch rows columns width"]:
        batch, width, patch, grid = len(pixels), self.tower.width, self.patch, self.side // self.patch
        rows, columns = pixels.shape[1] // patch, pixels.shape[2] // patch
        patches = pixels[:, : rows * patch, : columns * patch].reshape(batch, rows, patch, columns, patch, 3)
        patches = (patches.swapaxes(2, 3) / 255 - jnp.array(RGB_MEAN)) / jnp.array(RGB_DEVIATION)
        cells = dense("patches", width, self.dtype, use_bias=False)(
            patches.reshape(batch, rows * columns, -1)
        )
        positions = self.param("positions", _embedding, (grid, grid, width))
        cells += jax.image.resize(positions, (rows, columns, width), "cubic").reshape(1, -1, width)
        summary = jnp.broadcast_to(self.param("summary", _embedding, (width,)), (batch, 1, width))
        tokens = layer_norm(name="input_norm")(jnp.concatenate([summary, cells], axis=1))
        tokens = Tower(self.tower, dtype=self.dtype, name="tower")(tokens)
        return layer_norm(name="norm")(tokens[:, 1:] * tokens[:, :1]).reshape(batch, rows, columns, width)


class Guesses(NamedTuple):
    """What each token says of the one object that it stands for."""

    embeddings: Float[Array, "*tokens text_width"]
    """Of unit length."""
    shift: Float[Array, "*tokens 1"]
    scale: Float[Array, "*tokens 1"]
    boxes: Float[Array, "*tokens 4"]
    """Centre and size as fractions of the image."""

    def logits(self, names: Float[Array, "names text_width"]) -> Float[Array, "*tokens names"]:
        """For unit text vectors. Each logit stands alone, and is read by a sigmoid."""
        return (self.embeddings @ names.T + self.shift) * self.scale


class OwlHeads(nn.Module):
    text_width: int = 512

    @nn.compact
    def __call__(self, tokens: Float[Array, "*batch rows columns width"]) -> Guesses:
        *_, rows, columns, width = tokens.shape
        hidden = nn.gelu(nn.Dense(width, name="box_0")(tokens), approximate=False)
        hidden = nn.gelu(nn.Dense(width, name="box_1")(hidden), approximate=False)
        return Guesses(
            embeddings=unit(nn.Dense(self.text_width, name="embedding")(tokens)),
            shift=nn.Dense(1, name="shift")(tokens),
            scale=nn.elu(nn.Dense(1, name="scale")(tokens)) + 1,
            boxes=nn.sigmoid(nn.Dense(4, name="box_2")(hidden) + _box_prior(rows, columns)),
        )


class OwlText(nn.Module):
    tower: TowerSizes
    vocabulary_size: int = 49408
    length: int = 16
    text_width: int = 512
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, ids: Int[Array, "texts length"]) -> Float[Array, "texts text_width"]:
        """Unit vectors. A text is read at its end mark, which has the highest id and sees no padding."""
        tokens = nn.Embed(self.vocabulary_size, self.tower.width, name="words")(ids)
        tokens += self.param("positions", _embedding, (self.length, self.tower.width))[None, : ids.shape[1]]
        tokens = Tower(self.tower, causal=True, dtype=self.dtype, name="tower")(tokens)
        ends = tokens[jnp.arange(len(ids)), ids.argmax(axis=1)]
        return unit(nn.Dense(self.text_width, use_bias=False, name="projection")(ends))


def unit(vectors: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    return vectors / (jnp.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)


def _box_prior(rows: int, columns: int) -> Float[np.ndarray, "rows columns 4"]:
    """The logits of a box as large as a patch, around the lower right corner of each."""
    y, x = np.indices((rows, columns)) + 1
    boxes = np.stack(np.broadcast_arrays(x / columns, y / rows, 1 / columns, 1 / rows), axis=-1)
    return (np.log(boxes + 1e-4) - np.log1p(1e-4 - boxes)).astype(np.float32)
