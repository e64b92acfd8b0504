"""Pillow's bicubic resize, bit for bit, for an image whose size is known only when the graph runs.

The operator Resize finds its weights in float32, so some pixels come out one level off. That is enough to
move a detector's scores.
"""

import functools

import numpy as np

from dbiased_jax.detectors.fit.views import is_height_first
from dbiased_jax.export.to_onnx.graph import Graph, Operand, Tensor
from dbiased_jax.export.to_onnx.lowering import lower

_ONE = 1 << 22
"""Pillow's weights are whole multiples of one part in this many."""
_REACH = 2.0
_SWAPPED = 1, 0, 2


def stretched(graph: Graph, image: Tensor, size: Tensor, side: int) -> Tensor:
    """From (height, width, 3) to (1, side, side, 3). Pillow rounds to 8 bits after each direction."""
    swaps = lower(graph, lambda size: is_height_first(size[0], size[1], side), size)
    # A loop of one turn or none stands in for an "if".
    [pixels] = graph.loop(
        1,
        swaps,
        [image._replace(shape=(None, None, 3))],
        lambda turn, pixels: [np.True_, graph.transpose(pixels, _SWAPPED)],
    )
    for _ in range(2):
        pixels = _resample_rows(graph, graph.transpose(pixels, _SWAPPED), side)
    pixels = graph.op("Where", swaps, graph.transpose(pixels, _SWAPPED), pixels)
    return Tensor(graph.reshape(pixels, (1, side, side, 3)), (1, side, side, 3), image.dtype)


def _resample_rows(graph: Graph, pixels: Operand, side: int) -> str:
    op = graph.op
    rows, weights = _taps(graph, graph.cast(op("Gather", op("Shape", pixels), 0), np.float64), side)

    def add_tap(tap: Tensor, sums: Tensor) -> list[Operand]:
        values = graph.cast(op("Gather", pixels, op("Gather", rows, tap)), np.int32)
        weighted = op("Mul", values, graph.reshape(op("Gather", weights, tap), (side, 1, 1)))
        return [np.True_, op("Add", sums, weighted)]

    halves = op("Expand", np.int32(_ONE // 2), op("Concat", [side], op("Shape", pixels, start=1), axis=0))
    start = Tensor(halves, (side, None, 3), np.dtype(np.int32))
    [sums] = graph.loop(op("Gather", op("Shape", rows), 0), np.True_, [start], add_tap)
    return graph.cast(op("Clip", op("Div", sums, np.int32(_ONE)), np.int32(0), np.int32(255)), np.uint8)


def _taps(graph: Graph, length: Operand, side: int) -> tuple[str, str]:
    """The old rows that each new one reads, and their weights. Both have the shape (taps, side)."""
    op = graph.op
    add, subtract, multiply = (functools.partial(op, kind) for kind in ("Add", "Sub", "Mul"))
    scale = op("Div", length, float(side))
    spread = op("Max", scale, 1.0)
    reach, centres = multiply(spread, _REACH), multiply(np.arange(side) + 0.5, scale)
    taps = op("Range", 0.0, add(multiply(op("Ceil", reach), 2.0), 1.0), 1.0)
    first = op("Max", op("Floor", add(subtract(centres, reach), 0.5)), 0.0)
    rows = add(first, op("Unsqueeze", taps, [1]))
    distances = op("Abs", multiply(add(subtract(rows, centres), 0.5), op("Div", 1.0, spread)))

    def cubic(*coefficients: Operand) -> Operand:
        return functools.reduce(lambda sum_, next_: add(multiply(sum_, distances), next_), coefficients)

    # Keys' kernel, with a = -0.5.
    weights = op("Where", op("Less", distances, 1.0), cubic(1.5, -2.5, 0.0, 1.0), cubic(-0.5, 2.5, -4.0, 2.0))
    weights = op("Where", op("And", op("Less", distances, _REACH), op("Less", rows, length)), weights, 0.0)
    weights = multiply(op("Div", weights, op("ReduceSum", weights, [0])), float(_ONE))
    rounded = add(weights, multiply(op("Sign", weights), 0.5))  # The cast then cuts towards zero.
    return graph.cast(op("Min", rows, subtract(length, 1.0)), np.int64), graph.cast(rounded, np.int32)
