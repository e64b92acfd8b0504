"""ResNet and ResNeXt. A frozen batch norm is part of the kernel and bias of the convolution before it."""

from typing import NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Bool, Real

from dbiased_jax.backbones.maps import Maps, Sizes, conv, inside, scanned

_RGB_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_RGB_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def normalised(pixels: Real[Array, "batch height width 3"]) -> Maps:
    """From 8-bit values to what networks that began on ImageNet expect."""
    return (pixels / 255 - _RGB_MEAN) / _RGB_DEVIATION


class Stage(NamedTuple):
    blocks: int
    inner_channels: int
    channels: int
    groups: int = 1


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
    """A backbone with one map for each stage. Their cells in the padding hold no meaning."""

    stem_channels: int
    stages: tuple[Stage, ...]
    stride_in_1x1: bool = False
    """Whether a stage halves its maps in the first 1 × 1 convolution, as the original ResNet does."""

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(4 << index for index in range(len(self.stages)))

    @nn.compact
    def __call__(self, images: Maps, sizes: Sizes) -> list[Maps]:
        maps = nn.relu(conv("stem", self.stem_channels, 7, 2)(images))
        maps = nn.max_pool(maps * inside(maps, sizes, 2), (3, 3), (2, 2), ((1, 1), (1, 1)))
        levels, stride_before = [], self.strides[0]
        for index, (stage, stride) in enumerate(zip(self.stages, self.strides, strict=True)):
            first = Bottleneck(
                stage, stride // stride_before, True, self.stride_in_1x1, name=f"first_{index}"
            )
            maps, _ = first(maps, inside(maps, sizes, stride_before))
            rest = scanned(Bottleneck, stage.blocks - 1)(stage, name=f"rest_{index}")
            maps, _ = rest(maps, inside(maps, sizes, stride))
            levels.append(maps)
            stride_before = stride
        return levels
