"""The rules for reading and writing at computed positions."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dbiased_jax.export.to_onnx.graph import Graph, Operand
from dbiased_jax.export.to_onnx.lowering import RULES, Rule, Unsupported, Value, as_value, lower, through
from dbiased_jax.export.to_onnx.operators import select


class _Windows:
    """A gather or a scatter, as one of whole rows in a table whose rows run over all the indexed axes."""

    def __init__(self, shape: Sequence[int], sizes: Sequence[int], numbers: Any) -> None:
        self._window_axes, dropped, self._indexed, batched, self._batch_axes = numbers
        self._shape, self._sizes, self._axes = np.array(shape), np.array(sizes), [*self._indexed, *batched]
        self.order = self._axes + [axis for axis in range(len(shape)) if axis not in self._axes]
        self._kept = [axis for axis in self.order if axis not in (*dropped, *batched)]
        self.row_count = math.prod(shape[axis] for axis in self._axes)
        if any(sizes[axis] != shape[axis] for axis in self.order[len(self._axes) :]):
            raise Unsupported("indexing with a partial slice")

    def table(self, values: jax.Array) -> jax.Array:
        return values.transpose(self.order).reshape(self.row_count, -1)

    def rows(self, indices: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Those of each window, moved inside the array, and whether the window lay inside."""
        batch, lengths, sizes = indices.shape[:-1], self._shape[self._axes], self._sizes[self._axes]
        counters = [lax.broadcasted_iota(np.int32, (*batch, 1), axis) for axis in self._batch_axes]
        starts = jnp.concatenate([indices.astype(np.int32), *counters], axis=-1).reshape(-1, len(lengths))
        inside, strides = starts.clip(0, lengths - sizes), self.row_count // np.cumprod(lengths)
        offsets = strides @ np.indices(tuple(sizes)).reshape(len(sizes), -1)
        return (inside * strides).sum(axis=1)[:, None] + offsets, (inside == starts).all(axis=1)[:, None]

    def axes_of(self, rank: int) -> list[int]:
        """The axes of the gathered or scattered values, in the order in which the rows hold them."""
        windows = [self._window_axes[sorted(self._kept).index(axis)] for axis in self._kept]
        return [axis for axis in range(rank) if axis not in windows] + windows


def _gather(graph: Graph, out: Any, source: Value, indices: Value, **settings: Any) -> Operand:
    windows = _Windows(source.shape, settings["slice_sizes"], settings["dimension_numbers"])
    rows, is_inside = lower(graph, windows.rows, indices)
    found: Operand = graph.op("Gather", lower(graph, windows.table, source), rows)
    if settings["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        filler = np.array(settings["fill_value"], out.dtype)
        found = select(
            graph, out, lower(graph, lambda flags: flags[..., None], is_inside), filler, as_value(found, out)
        )
    axes = windows.axes_of(out.ndim)
    return graph.transpose(
        graph.reshape(found, [out.shape[axis] for axis in axes]), np.argsort(axes).tolist()
    )


def _scatter(reduction: str) -> Rule:
    def rule(
        graph: Graph, out: Any, target: Value, indices: Value, updates: Value, **settings: Any
    ) -> Operand:
        numbers = settings["dimension_numbers"]
        lengths = (updates.shape[axis] for axis in numbers.update_window_dims)
        single = *numbers.inserted_window_dims, *numbers.operand_batching_dims
        windows = _Windows(
            out.shape, [1 if axis in single else next(lengths) for axis in range(out.ndim)], numbers
        )

        def operands(target: jax.Array, indices: jax.Array, updates: jax.Array) -> list[jax.Array]:
            """What lies outside goes to a spare row."""
            table, (rows, is_inside) = windows.table(target), windows.rows(indices)
            rows = jnp.where(is_inside | (settings["mode"] == lax.GatherScatterMode.CLIP), rows, len(table))
            updates = updates.transpose(windows.axes_of(updates.ndim)).reshape(rows.size, -1)
            return [
                jnp.concatenate([table, table[:1]]),
                jnp.broadcast_to(rows.reshape(-1, 1), updates.shape),
                updates,
            ]

        if not math.prod(updates.shape):
            return target
        table = graph.op(
            "ScatterElements", *lower(graph, operands, target, indices, updates), reduction=reduction
        )
        ordered = graph.reshape(
            graph.op("Slice", table, [0], [-1]), [out.shape[axis] for axis in windows.order]
        )
        return graph.transpose(ordered, np.argsort(windows.order).tolist())

    return rule


def _dynamic_slice(graph: Graph, out: Any, source: Value, *starts: Value, **_: Any) -> str:
    sizes = np.array(out.shape)
    first = lower(graph, lambda *parts: jnp.stack(parts).clip(0, source.shape - sizes), *starts)
    piece = graph.op("Slice", source, first, graph.op("Add", first, sizes.astype(first.dtype)))
    return graph.reshape(piece, out.shape)  # This tells the runtime its shape.


def _update_slice(target: jax.Array, update: jax.Array, *starts: jax.Array) -> jax.Array:
    moving = tuple(axis for axis in range(target.ndim) if update.shape[axis] < target.shape[axis])
    numbers = lax.ScatterDimensionNumbers(tuple(range(target.ndim)), (), moving)
    first = jnp.array([starts[axis] for axis in moving])
    return lax.scatter(target, first, update, numbers, mode="clip") if moving else update


RULES |= {
    "gather": _gather,
    "scatter": _scatter("none"),
    **{f"scatter-{name}": _scatter(name) for name in ("add", "mul", "min", "max")},
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": through(_update_slice),
}
