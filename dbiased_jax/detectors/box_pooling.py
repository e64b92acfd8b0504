"""Reading boxes out of padded feature maps. Cells in the padding are never read."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from dbiased_jax.backbones.maps import cell_count
from dbiased_jax.core import boxes as box_ops
from dbiased_jax.detectors import traceable

ROI_BINS = 7
_SAMPLES_PER_BIN = 2
_einsum = functools.partial(jnp.einsum, precision="highest")

Map = Float[Array, "rows columns channels"]
Size = Int[Array, "2"]
"""Width and height in pixels, before padding."""


def in_chunks(function: Callable[[np.ndarray], Any], rows: Real[np.ndarray, "rows width"], chunk: int) -> Any:
    """Applies a compiled function of `chunk` rows, such as boxes, to any number, so that it compiles once."""
    if traceable.is_traced(rows):
        return function(rows)
    padded = np.zeros((max(1, math.ceil(len(rows) / chunk)), chunk, rows.shape[1]), rows.dtype)
    padded.reshape(-1, rows.shape[1])[: len(rows)] = rows
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *map(function, padded))


def box_average(
    cells: Map, stride: int, size: Size, boxes: Float[Array, "boxes 4"]
) -> Float[Array, "boxes channels"]:
    """The mean over each box, with cells weighted by the area that it covers."""
    # Symmetric padding centres cell i on pixel i * stride, half a cell before the middle of its square.
    starts, ends = (boxes[:, :2] - 0.5) / stride + 0.5, (boxes[:, 2:] + 0.5) / stride + 0.5
    counts = cell_count(size, stride)
    by_row = _shares(starts[:, 1], ends[:, 1], counts[1], cells.shape[0])
    by_column = _shares(starts[:, 0], ends[:, 0], counts[0], cells.shape[1])
    return _einsum("by,bx,yxc->bc", by_row, by_column, cells)


def cover(cells: Map, stride: int, size: tuple[int, int]) -> Float[np.ndarray, "_rows _columns channels"]:
    """Resamples a map into equal cells that cover exactly the image, whose sides `stride` need not divide."""
    columns, rows = cell_count(np.array(size), stride)
    return np.asarray(_cover(cells, stride, np.array(size)))[:rows, :columns]


@jax.jit
def _cover(cells: Map, stride: int, size: Size) -> Map:
    def shares(pixels: Array, length: int) -> Float[Array, "length length"]:
        count = cell_count(pixels, stride)
        edges = jnp.arange(length + 1) * (pixels / (stride * count))
        return _shares(edges[:-1], edges[1:], count, length)

    return _einsum("iy,jx,yxc->ijc", shares(size[1], cells.shape[0]), shares(size[0], cells.shape[1]), cells)


def _shares(
    starts: Float[Array, " spans"], ends: Float[Array, " spans"], real_cells: Array, cells: int
) -> Float[Array, "spans cells"]:
    """The share of each span that lies in each unit cell. A span outside the real cells takes the nearest."""
    sliver = 1e-2
    starts = jnp.clip(starts, 0, real_cells - sliver)
    ends = jnp.minimum(jnp.maximum(ends, starts + sliver), real_cells)
    edges = jnp.clip(jnp.arange(cells + 1), starts[:, None], ends[:, None])
    return jnp.diff(edges) / (ends - starts)[:, None]


@functools.partial(jax.jit, static_argnums=1)
def roi_align(
    levels: Sequence[Map], strides: tuple[int, ...], size: Size, boxes: Float[Array, "boxes 4"]
) -> Float[Array, "boxes bins bins channels"]:
    """The original ROIAlign, with no half-pixel shift, on the level that suits each box's area."""
    octave = jnp.floor(jnp.log2(jnp.sqrt(box_ops.area(boxes)) / 224 + 1e-6))
    level = jnp.clip(octave + math.log2(16 / strides[0]), 0, len(strides) - 1).astype(int)
    stride = jnp.array(strides)[level, None]
    start = boxes[:, :2] / stride
    extent = jnp.maximum(boxes[:, 2:] / stride - start, 1)
    samples = ROI_BINS * _SAMPLES_PER_BIN
    points = start[..., None] + extent[..., None] * ((jnp.arange(samples) + 0.5) / samples)

    # Along each axis, a bin is a weighted sum of the two neighbours of each of its samples.
    counts = cell_count(size, stride)[..., None]
    on_map = (points >= -1) & (points <= counts)
    points = jnp.clip(points, 0, counts - 1)
    below = jnp.floor(points)
    taps = (len(boxes), 2, ROI_BINS, 2 * _SAMPLES_PER_BIN)
    neighbours = jnp.stack([below, jnp.minimum(below + 1, counts - 1)], axis=-1).astype(int).reshape(taps)
    weights = jnp.stack([1 - (points - below), points - below], axis=-1) * on_map[..., None]
    weights = weights.reshape(taps) / _SAMPLES_PER_BIN

    # All levels lie in one table, so that each box is gathered once.
    table = jnp.concatenate([cells.reshape(-1, cells.shape[-1]) for cells in levels])
    firsts = np.cumsum([0, *(cells.shape[0] * cells.shape[1] for cells in levels[:-1])])
    widths = jnp.array([cells.shape[1] for cells in levels])
    row_starts = jnp.array(firsts)[level, None, None] + neighbours[:, 1] * widths[level, None, None]
    gathered = table[row_starts[:, :, None, :, None] + neighbours[:, 0, None, :, None, :]]
    return _einsum("byi,bxj,byxijc->byxc", weights[:, 1], weights[:, 0], gathered)
