"""The union feature u of a pair: from its layout, and from the image's feature map where there is one."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dbiased_jax import boxes
from dbiased_jax.batch import Batch, Pairs
from dbiased_jax.models.geometry import image_sizes, pair_geometry
from dbiased_jax.models.layers import Linear

GRID = 2
# Averages over less than this many cells would be lost in the rounding of the summed map.
_LEAST_EXTENT = 0.5


def summed_maps(
    maps: Float[Array, "images rows columns channels"],
) -> Float[Array, "images rows+1 columns+1 channels"]:
    """Summed-area tables: entry (y, x) adds up the cells above and to the left of that corner."""
    above, left = (jnp.tri(length + 1, length, -1) for length in maps.shape[1:3])
    maps = maps.astype(jnp.float32)
    return jnp.einsum("yr,xc,ircf->iyxf", above, left, maps, precision=jax.lax.Precision.HIGHEST)


def pool_unions(
    summed: Float[Array, "images rows+1 columns+1 channels"], batch: Batch, pairs: Pairs
) -> Float[Array, "pairs grid*grid*channels"]:
    """Exact area averages of the map over a grid on each union box, at a cost free of the box's size."""
    assert batch.images.map_sizes is not None
    image = jnp.minimum(batch.objects.image[pairs.subjects], len(summed) - 1)
    cells = batch.images.map_sizes[image]
    union = boxes.union(batch.objects.boxes[pairs.subjects], batch.objects.boxes[pairs.objects])
    cells_per_pixel = cells / image_sizes(batch)[pairs.subjects]
    extent = jnp.clip(boxes.sizes(union) * cells_per_pixel, _LEAST_EXTENT, cells)
    start = jnp.clip(boxes.centres(union) * cells_per_pixel - extent / 2, 0, cells - extent)

    lines = start[:, None] + extent[:, None] * jnp.linspace(0, 1, GRID + 1)[:, None]
    lower = jnp.minimum(jnp.floor(lines), cells[:, None] - 1).astype(jnp.int32)
    fraction = lines - lower
    columns, rows = lower[:, None, :, 0], lower[:, :, None, 1]
    right, down = fraction[:, None, :, 0, None], fraction[:, :, None, 1, None]

    def along_row(row: Array) -> Float[Array, "pairs lines lines channels"]:
        before, after = (summed[image[:, None, None], row, columns + step] for step in (0, 1))
        return before + right * (after - before)

    top = along_row(rows)
    corners = top + down * (along_row(rows + 1) - top)
    sums = jnp.diff(jnp.diff(corners, axis=1), axis=2)
    return sums.reshape(len(image), -1) * (GRID**2 / extent.prod(axis=1, keepdims=True))


class UnionFeatures(nn.Module):
    width: int
    hidden: int

    @nn.compact
    def __call__(self, batch: Batch, pairs: Pairs, summed: Array | None) -> Float[Array, "pairs width"]:
        if pairs.features is not None:
            given = pairs.features.astype(jnp.float32)
            if given.shape[1] == self.width:
                return given
            return Linear(self.width, xavier=True, name="resize")(given)
        hidden = Linear(self.hidden, xavier=True, name="from_geometry")(pair_geometry(batch, pairs))
        if summed is not None:
            hidden += Linear(self.hidden, use_bias=False, name="from_map")(pool_unions(summed, batch, pairs))
        # u multiplies the pair's context. Starting near 1 lets that context through from the first step.
        return Linear(self.width, bias_init=nn.initializers.ones, name="output")(nn.relu(hidden))
