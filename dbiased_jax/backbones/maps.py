"""What a backbone is, and the layers for maps of padded images."""

import functools
from typing import Any, Protocol

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

Maps = Float[Array, "batch _rows _columns _channels"]
Sizes = Int[Array, "batch 2"]
"""Width and height of each image in pixels, before padding."""


class Backbone(Protocol):
    """A module that gives one map for each of its strides, which are pixels to a cell, finest first."""

    @property
    def strides(self) -> tuple[int, ...]: ...

    def __call__(self, images: Maps, sizes: Sizes) -> list[Maps]: ...


def cell_count(pixels: Any, stride: Any) -> Any:
    """Cells along a side, a partly filled last one included."""
    return -(-pixels // stride)


def inside(
    maps: Shaped[Array, "batch rows columns channels"], sizes: Sizes, stride: int
) -> Bool[Array, "batch rows columns 1"]:
    """The cells that the maps would have without padding.

    Zeroing the others before each spatial convolution gives it the border that it would see on the
    unpadded image, so padding changes no result.
    """
    rows = jnp.arange(maps.shape[1]) * stride < sizes[:, 1:]
    columns = jnp.arange(maps.shape[2]) * stride < sizes[:, :1]
    return rows[:, :, None, None] & columns[:, None, :, None]


def conv(name: str, channels: int, window: int, stride: int = 1, groups: int = 1) -> nn.Conv:
    convolve = _grouped_conv if groups > 1 else None
    layer = functools.partial(nn.Conv, feature_group_count=groups, conv_general_dilated=convolve, name=name)
    # "SAME" padding is lopsided at stride 2, unlike PyTorch's.
    return layer(channels, (window, window), stride, window // 2)


def _grouped_conv(
    maps: Maps, kernel: Array, strides: Any, padding: Any, *, feature_group_count: int, **options: Any
) -> Maps:
    """On a CPU, XLA runs a loop over the groups faster than a grouped convolution."""
    convolve = functools.partial(lax.conv_general_dilated, window_strides=strides, padding=padding, **options)

    def groups_first(whole: Array) -> Array:
        return jnp.moveaxis(whole.reshape(*whole.shape[:-1], feature_group_count, -1), -2, 0)

    def one_by_one() -> Maps:
        groups = lax.map(
            lambda group: convolve(lhs=group[0], rhs=group[1]), (groups_first(maps), groups_first(kernel))
        )
        return lax.collapse(jnp.moveaxis(groups, 0, -2), -2)

    return lax.platform_dependent(
        cpu=one_by_one,
        default=lambda: convolve(lhs=maps, rhs=kernel, feature_group_count=feature_group_count),
    )


def scanned(layer: type[nn.Module], count: int) -> type[nn.Module]:
    """`count` layers in a row, compiled once. Each hands on its first argument and shares the others."""
    return nn.scan(
        layer,
        variable_axes={"params": 0},
        split_rngs={"params": True},
        in_axes=nn.broadcast,
        length=count,
        check_constancy_invariants=False,  # The check traces every layer twice.
    )
