"""The frozen ResNet or ResNeXt body of both detectors."""

import dataclasses
import functools
import itertools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from dbiased_jax.detectors.weights import Params, Weights, stack

STRIDES = (4, 8, 16, 32)

Maps = Float[Array, "batch rows columns channels"]
Sizes = Int[Array, "batch 2"]
"""Width and height of each image in pixels, before padding."""


def cell_count(pixels: Any, stride: Any) -> Any:
    """Cells along a side, a partly filled last one included."""
    return -(-pixels // stride)


def inside(maps: Maps, sizes: Sizes, stride: int) -> Bool[Array, "batch rows columns 1"]:
    """The cells that the maps would have without padding.

    Zeroing the others before each spatial convolution gives it the border that it would see on the
    unpadded image, so padding changes no result.
    """
    rows = jnp.arange(maps.shape[1]) * stride < sizes[:, 1:]
    columns = jnp.arange(maps.shape[2]) * stride < sizes[:, :1]
    return rows[:, :, None, None] & columns[:, None, :, None]


def conv(name: str, channels: int, window: int, stride: int = 1, groups: int = 1) -> nn.Conv:
    # "SAME" padding is lopsided at stride 2, unlike PyTorch's.
    return nn.Conv(
        channels,
        (window, window),
        stride,
        window // 2,
        feature_group_count=groups,
        conv_general_dilated=_grouped_conv if groups > 1 else None,
        name=name,
    )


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


@dataclasses.dataclass(frozen=True)
class Stage:
    blocks: int
    inner_channels: int
    channels: int
    groups: int


class Bottleneck(nn.Module):
    stage: Stage
    stride: int = 1
    projects: bool = False
    stride_in_1x1: bool = False

    @nn.compact
    def __call__(self, maps: Maps, real: Bool[Array, "batch rows columns 1"]) -> tuple[Maps, None]:
        stage = self.stage
        shortcut = conv("shortcut", stage.channels, 1, self.stride)(maps) if self.projects else maps
        early, late = (self.stride, 1) if self.stride_in_1x1 else (1, self.stride)
        inner = nn.relu(conv("reduce", stage.inner_channels, 1, early)(maps)) * real[:, ::early, ::early]
        inner = nn.relu(conv("spatial", stage.inner_channels, 3, late, stage.groups)(inner))
        return nn.relu(conv("expand", stage.channels, 1)(inner) + shortcut), None


class ResNet(nn.Module):
    """Gives one map for each of `STRIDES`. Their cells in the padding hold no meaning."""

    stem_channels: int
    stages: tuple[Stage, ...]
    stride_in_1x1: bool = False
    """Whether a stage halves its maps in the first 1 × 1 convolution, as the original ResNet does."""

    @nn.compact
    def __call__(self, images: Float[Array, "batch height width 3"], sizes: Sizes) -> list[Maps]:
        maps = nn.relu(conv("stem", self.stem_channels, 7, 2)(images))
        maps = nn.max_pool(maps * inside(maps, sizes, 2), (3, 3), (2, 2), ((1, 1), (1, 1)))
        levels, stride_before = [], STRIDES[0]
        for index, (stage, stride) in enumerate(zip(self.stages, STRIDES, strict=True)):
            first = Bottleneck(
                stage, stride // stride_before, True, self.stride_in_1x1, name=f"first_{index}"
            )
            maps, _ = first(maps, inside(maps, sizes, stride_before))
            rest = scanned(Bottleneck, stage.blocks - 1)(stage, name=f"rest_{index}")
            maps, _ = rest(maps, inside(maps, sizes, stride))
            levels.append(maps)
            stride_before = stride
        return levels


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


def read_resnet(
    weights: Weights, *, stem: str, body: str, epsilon: float, stride_in_1x1: bool
) -> tuple[ResNet, Params]:
    """Depths, widths and groups come from the tensors whose names start with `stem` and `body`."""
    if stride_in_1x1:
        weights.note("stride_in_1x1")
    stem_channels = weights.shape(f"{stem}.conv1.weight", None, 3, 7, 7)[0]
    params = {
        "stem": weights.normed_conv(f"{stem}.conv1", f"{stem}.bn1", 3, stem_channels, 7, epsilon=epsilon)
    }
    stages, inputs = [], stem_channels
    for index in range(len(STRIDES)):
        layer = f"{body}.layer{index + 1}"
        stage = measure_stage(weights, layer)
        shortcut = f"{layer}.0.downsample"
        params[f"first_{index}"] = _read_block(weights, f"{layer}.0", stage, inputs, epsilon) | {
            "shortcut": weights.normed_conv(
                f"{shortcut}.0", f"{shortcut}.1", inputs, stage.channels, 1, epsilon=epsilon
            )
        }
        inputs = stage.channels
        params[f"rest_{index}"] = stack(
            [
                _read_block(weights, f"{layer}.{block}", stage, inputs, epsilon)
                for block in range(1, stage.blocks)
            ]
        )
        stages.append(stage)
    return ResNet(stem_channels, tuple(stages), stride_in_1x1), params


def measure_stage(weights: Weights, layer: str) -> Stage:
    inner_channels, group_width, _, _ = weights.shape(f"{layer}.0.conv2.weight", None, None, 3, 3)
    if inner_channels % group_width:
        raise weights.mismatch(f"the groups of {layer}.0.conv2.weight do not divide its channels")
    return Stage(
        blocks=next(
            block
            for block in itertools.count(2)
            if not any(f"{layer}.{block}.conv{part}.weight" in weights for part in (1, 2, 3))
        ),
        inner_channels=inner_channels,
        channels=weights.shape(f"{layer}.0.conv3.weight", None, inner_channels, 1, 1)[0],
        groups=inner_channels // group_width,
    )


def _read_block(weights: Weights, block: str, stage: Stage, inputs: int, epsilon: float) -> Params:
    shapes = {
        "reduce": (inputs, stage.inner_channels, 1),
        "spatial": (stage.inner_channels // stage.groups, stage.inner_channels, 3),
        "expand": (stage.inner_channels, stage.channels, 1),
    }
    return {
        name: weights.normed_conv(f"{block}.conv{part}", f"{block}.bn{part}", *shape, epsilon=epsilon)
        for part, (name, shape) in enumerate(shapes.items(), start=1)
    }
