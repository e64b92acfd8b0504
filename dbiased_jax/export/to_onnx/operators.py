"""The rules for arithmetic, shapes, reductions and layers."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from dbiased_jax.export.to_onnx.graph import Graph, Operand
from dbiased_jax.export.to_onnx.lowering import (
    RULES,
    Rule,
    Unsupported,
    Value,
    as_value,
    through,
)


def _operator(kind: str) -> Rule:
    return lambda graph, out, *operands, **_: graph.op(kind, *operands)


def _logical(kind: str) -> Rule:
    return lambda graph, out, *operands: graph.op(kind if out.dtype == bool else f"Bitwise{kind}", *operands)


def _as_number(graph: Graph, value: Value) -> Operand:
    """Many operators take no booleans."""
    return graph.cast(value, np.int32) if value.dtype == bool else value


def _typed(graph: Graph, result: str, out: Any) -> str:
    """Undoes `_as_number`."""
    return graph.cast(result, bool) if out.dtype == bool else result


def _convert(graph: Graph, out: Any, value: Value, **_: Any) -> Operand:
    if out.dtype.kind not in "biuf":
        raise Unsupported(f"conversion to {out.dtype}")
    converted = graph.cast(value, out.dtype)
    return graph.cast(converted, np.float32) if out.dtype == np.float16 else converted


def select(graph: Graph, out: Any, which: Value, *cases: Value) -> str:
    chosen = _as_number(graph, cases[0])
    for number, case in enumerate(cases[1:], 1):
        is_it = which if which.dtype == bool else graph.op("Equal", which, np.array(number, which.dtype))
        chosen = graph.op("Where", is_it, _as_number(graph, case), chosen)
    return _typed(graph, chosen, out)


def _integer_power(graph: Graph, out: Any, value: Value, *, y: int) -> Operand:
    factors: list[Operand] = [value] * abs(y) or [np.ones(out.shape, out.dtype)]
    power = functools.reduce(functools.partial(graph.op, "Mul"), factors)
    return graph.op("Reciprocal", power) if y < 0 else power


def _broadcast(graph: Graph, out: Any, value: Value, *, broadcast_dimensions: Any, **_: Any) -> Operand:
    lengths = dict(zip(broadcast_dimensions, value.shape, strict=True))
    shape = tuple(lengths.get(axis, 1) for axis in range(out.ndim))
    ranked = graph.reshape(value, shape)
    return ranked if shape == out.shape else graph.op("Expand", ranked, list(out.shape))


def _reshape(graph: Graph, out: Any, value: Value, *, dimensions: Any, **_: Any) -> Operand:
    return graph.reshape(graph.transpose(value, dimensions or ()), out.shape)


def _iota(graph: Graph, out: Any, *, dimension: int, **_: Any) -> Operand:
    steps = np.arange(out.shape[dimension], dtype=out.dtype)
    return _broadcast(graph, out, steps, broadcast_dimensions=[dimension])


def _slice(
    graph: Graph, out: Any, value: Value, *, start_indices: Any, limit_indices: Any, strides: Any
) -> str:
    axes, steps = list(range(out.ndim)), list(strides or [1] * out.ndim)
    return graph.op("Slice", value, list(start_indices), list(limit_indices), axes, steps)


def _reverse(graph: Graph, out: Any, value: Value, *, dimensions: Any) -> str:
    backwards, ends = [-1] * len(dimensions), [-out.shape[axis] - 1 for axis in dimensions]
    return graph.op("Slice", value, backwards, ends, list(dimensions), backwards)


def _concatenate(graph: Graph, out: Any, *parts: Value, dimension: int) -> str:
    return graph.op("Concat", *(part for part in parts if part.shape[dimension]), axis=dimension)


def stack(graph: Graph, out: Any, *parts: Value, axis: int) -> str:
    return graph.op("Concat", *(graph.op("Unsqueeze", part, [axis]) for part in parts), axis=axis)


def _split(graph: Graph, out: Any, value: Value, *, sizes: Any, axis: int) -> list[str]:
    ends = np.cumsum(sizes).tolist()
    return [
        graph.op("Slice", value, [end - size], [end], [axis]) for size, end in zip(sizes, ends, strict=True)
    ]


def unstack(graph: Graph, out: Any, value: Value, *, axis: int) -> list[Operand]:
    if isinstance(value, np.ndarray):  # A runtime multiplies faster by weights that are constants.
        return list(map(np.asarray, np.moveaxis(value, axis, 0)))
    return [graph.op("Gather", value, index, axis=axis) for index in range(value.shape[axis])]


def _pad(graph: Graph, out: Any, value: Value, filler: Value, *, padding_config: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise Unsupported("pad between elements")
    if not math.prod(value.shape):
        return graph.op("Expand", filler, list(out.shape))
    return graph.op("Pad", value, [*before, *after], filler)


def _reduction(kind: str, of_nothing: int = 0) -> Rule:
    def rule(graph: Graph, out: Any, value: Value, *, axes: Any, **_: Any) -> Operand:
        if not math.prod(value.shape):
            return np.full(out.shape, of_nothing, out.dtype)
        reduced = graph.op(kind, _as_number(graph, value), list(axes), keepdims=0, noop_with_empty_axes=1)
        return _typed(graph, reduced, out)

    return rule


def _position(kind: str) -> Rule:
    def rule(graph: Graph, out: Any, value: Value, *, axes: Any, **_: Any) -> str:
        return graph.cast(graph.op(kind, _as_number(graph, value), axis=axes[0], keepdims=0), out.dtype)

    return rule


def _top_k(graph: Graph, out: Any, value: Value, *, k: int, axis: int = -1, **_: Any) -> list[str]:
    best, positions = graph.op_with_outputs(2, "TopK", value, [k], axis=axis)
    return [best, graph.cast(positions, np.int32)]


def _sort(graph: Graph, out: Any, *values: Value, dimension: int, num_keys: int, **_: Any) -> list[Any]:
    """TopK is stable, so the keys can be taken one by one, the least important first."""
    columns: list[Any] = list(values)
    for key in reversed(range(num_keys)):
        numbers = _as_number(graph, as_value(columns[key], values[key]))
        order = graph.op_with_outputs(2, "TopK", numbers, [out.shape[dimension]], axis=dimension, largest=0)[
            1
        ]
        columns = [graph.op("GatherElements", column, order, axis=dimension) for column in columns]
    return columns


def _product(
    graph: Graph, out: Any, left: Value, right: Value, *, dimension_numbers: Any, **_: Any
) -> Operand:
    def matrices(value: Value, side: int) -> Operand:
        summed, batch = (list(axes[side]) for axes in dimension_numbers)
        free = [axis for axis in range(len(value.shape)) if axis not in summed + batch]
        groups = [batch] * bool(batch) + ([summed, free] if side else [free, summed])
        ordered = graph.transpose(value, [axis for group in groups for axis in group])
        shaped = graph.reshape(ordered, [math.prod(value.shape[axis] for axis in group) for group in groups])
        return shaped if value.dtype == np.float32 else graph.cast(shaped, np.float32)

    if out.dtype != np.float32:
        raise Unsupported(f"matrix product in {out.dtype}")
    if not math.prod(left.shape):
        return np.zeros(out.shape, out.dtype)
    return graph.reshape(graph.op("MatMul", matrices(left, 0), matrices(right, 1)), out.shape)


def _convolve(graph: Graph, out: Any, maps: Value, kernel: Value, **settings: Any) -> Operand:
    if set(settings["lhs_dilation"]) != {1} or settings["batch_group_count"] != 1:
        raise Unsupported("transposed convolution")
    of_maps, of_kernel, of_result = settings["dimension_numbers"]
    result = graph.op(
        "Conv",
        graph.transpose(maps, of_maps),
        graph.transpose(kernel, of_kernel),
        strides=settings["window_strides"],
        pads=np.transpose(settings["padding"]).ravel().tolist(),
        dilations=settings["rhs_dilation"],
        group=settings["feature_group_count"],
    )
    return graph.transpose(result, np.argsort(of_result).tolist())


def _max_pool(graph: Graph, out: Any, maps: Value, *, padding: Any, **settings: Any) -> Operand:
    window, strides = settings["window_dimensions"], settings["window_strides"]
    others = *window[::3], *strides[::3], *settings["base_dilation"], *settings["window_dilation"]
    if out.ndim != 4 or set(others) != {1}:
        raise Unsupported("pooling other than over rows and columns")
    pads, by_channel = np.transpose(padding[1:3]).ravel().tolist(), graph.transpose(maps, (0, 3, 1, 2))
    pooled = graph.op("MaxPool", by_channel, kernel_shape=window[1:3], strides=strides[1:3], pads=pads)
    return graph.transpose(pooled, (0, 2, 3, 1))


_SAME_NAME = "abs add asinh atan ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
RULES |= {
    **{name: _operator(name.title()) for name in _SAME_NAME.split()},
    **{name: _operator(kind) for name, kind in _COMPARISONS.items()},
    **{name: _logical(name.title()) for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(("copy", "stop_gradient"), lambda graph, out, value: value),
    "lt_to": _operator("Less"),
    "le_to": _operator("LessOrEqual"),
    "ne": through(lambda left, right: ~(left == right)),
    "square": through(lambda value: value * value),
    "rsqrt": through(lambda value: 1 / jnp.sqrt(value)),
    "log1p": through(lambda value: jnp.log(1 + value)),
    "expm1": through(lambda value: jnp.exp(value) - 1),
    "erfc": through(lambda value: 1 - lax.erf(value)),
    # ONNX Runtime's Sigmoid is too coarse near 0 to rank weak scores, or to give their logits back.
    "logistic": through(lambda value: 1 / (1 + jnp.exp(-value))),
    "is_finite": through(lambda value: jnp.abs(value) < np.inf),
    "clamp": through(lambda low, value, high: jnp.minimum(jnp.maximum(value, low), high)),
    "rem": lambda graph, out, left, right: graph.op("Mod", left, right, fmod=1),
    "integer_pow": _integer_power,
    "convert_element_type": _convert,
    "select_n": select,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda graph, out, value, **_: graph.reshape(value, out.shape),
    "transpose": lambda graph, out, value, permutation: graph.transpose(value, permutation),
    "tile": lambda graph, out, value, reps: graph.op("Tile", value, list(reps)),
    "iota": _iota,
    "slice": _slice,
    "rev": _reverse,
    "concatenate": _concatenate,
    "stack": stack,
    "split": _split,
    "unstack": unstack,
    "pad": _pad,
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_prod": _reduction("ReduceProd", 1),
    **dict.fromkeys(("reduce_max", "reduce_or"), _reduction("ReduceMax")),
    **dict.fromkeys(("reduce_min", "reduce_and"), _reduction("ReduceMin", 1)),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "cumsum": lambda graph, out, value, axis, reverse: graph.op("CumSum", value, axis, reverse=reverse),
    "top_k": _top_k,
    "sort": _sort,
    "dot_general": _product,
    "conv_general_dilated": _convolve,
    "reduce_window_max": _max_pool,
}
