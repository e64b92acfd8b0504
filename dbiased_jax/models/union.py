"""The union feature u of a pair: from its layout, and from the image's feature map where there is one."""

import itertools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dbiased_jax.core import boxes
from dbiased_jax.core.batch import Batch, Pairs
from dbiased_jax.core.errors import InputError
from dbiased_jax.models.blueprint import Blueprint
from dbiased_jax.models.geometry import image_sizes, pair_geometry
from dbiased_jax.models.layers import Linear, join, uniform

GRID = 2
# Averages over less than this many cells would be lost in the rounding of the summed map.
_LEAST_EXTENT = 0.5


def summed_maps(
    maps: Float[Array, "images rows columns channels"],
) -> Float[Array, "images rows+1 columns+1 channels"]:
    """Summed-area tables: entry (y, x) adds up the cells above and to the left of that corner."""
    above, left = (jnp.tri(length + 1, length, -1) for length in maps.shape[1:3])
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
    lower = jnp.clip(jnp.floor(lines).astype(jnp.int32), 0, cells[:, None].astype(jnp.int32) - 1)
    nearness = lower + 1 - lines, lines - lower

    # Flat look-ups that promise to be in bounds are several times as fast on the CPU as indexing three axes.
    _, rows, columns, channels = summed.shape
    table = summed.reshape(-1, channels)
    top_left = (image[:, None, None] * rows + lower[:, :, None, 1]) * columns + lower[:, None, :, 0]
    corners: Any = sum(
        (nearness[down][:, :, None, 1] * nearness[right][:, None, :, 0])[..., None]
        * table.at[top_left + down * columns + right].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
        for down, right in itertools.product((0, 1), repeat=2)
    )
    sums = jnp.diff(jnp.diff(corners, axis=1), axis=2)
    return sums.reshape(len(image), -1) * (GRID**2 / extent.prod(axis=1, keepdims=True))


class UnionFeatures(nn.Module):
    """Two layers on the pooled map and the layout. Both are factored, as they run for every pair.

    Any module with these two methods can take its place. The result of `per_image` comes back as `summed`.
    """

    blueprint: Blueprint

    def __post_init__(self) -> None:
        sizes = self.blueprint
        if sizes.union_hidden % sizes.union_groups or sizes.pair_width % sizes.union_groups:
            raise InputError("config.model.union_groups must divide both union_hidden and pair_width.")
        super().__post_init__()

    def setup(self) -> None:
        self.project_map = Linear(self.blueprint.map_width, use_bias=False)

    def per_image(self, batch: Batch) -> Float[Array, "images rows columns map_width"] | None:
        if (maps := batch.images.feature_maps) is None:
            return None
        return summed_maps(self.project_map(maps.astype(jnp.float32)))

    @nn.compact
    def __call__(
        self, batch: Batch, pairs: Pairs, summed: Array | None, train: bool
    ) -> Float[Array, "pairs width"]:
        sizes = self.blueprint
        width, groups = sizes.pair_width, sizes.union_groups
        if pairs.features is not None:
            given = pairs.features.astype(jnp.float32)
            return given if given.shape[1] == width else Linear(width, xavier=True, name="resize")(given)
        layout = pair_geometry(batch, pairs)
        layout = layout if sizes.count_boxes else layout[:, :-1]
        if train and sizes.layout_noise:
            layout += sizes.layout_noise * jax.random.normal(self.make_rng("dropout"), layout.shape)
        hidden = Linear(sizes.union_hidden, xavier=True, name="from_geometry")(layout)
        if summed is not None:
            pooled = pool_unions(summed, batch, pairs)
            hidden += Linear(sizes.union_hidden, use_bias=False, name="from_map")(pooled)
        hidden = nn.Dropout(sizes.pair_dropout, deterministic=not train)(nn.relu(hidden))
        block = sizes.union_hidden // groups, width // groups
        kernel = self.param("output_kernel", uniform(block[0] ** -0.5), (groups, *block))
        # u multiplies the pair's context. Starting near 1 lets that context through from the first step.
        bias = self.param("output_bias", nn.initializers.ones, (width,))
        return join(*map(jnp.matmul, jnp.split(hidden, groups, axis=1), kernel)) + bias
