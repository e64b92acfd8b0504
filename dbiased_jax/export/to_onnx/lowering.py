"""Writes a JAX function of fixed shapes as ONNX operators, with a rule for each primitive of its jaxpr.

A rule gets the graph, the shape and type of its first result, and the primitive's operands and parameters.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from dbiased_jax.export.to_onnx.graph import Graph, Operand, Tensor

OPSET = 18

Value = Tensor | np.ndarray
Rule = Callable[..., Any]


class Unsupported(Exception):
    """Its text names the operation."""


def lower(graph: Graph, function: Callable[..., Any], *arguments: Any) -> Any:
    """Arguments and results are trees of values. Whatever else the function reads becomes a constant."""
    values, structure = jax.tree.flatten(arguments, is_leaf=lambda part: isinstance(part, Tensor))
    values = [value if isinstance(value, Tensor) else np.asarray(value) for value in values]
    forms = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in values]
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*structure.unflatten(forms))
    return jax.tree.structure(results).unflatten(_evaluate(graph, jaxpr, *values))


def _evaluate(graph: Graph, closed: Any, *arguments: Value) -> list[Value]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), map(np.asarray, getattr(closed, "consts", ()))
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> Value:
        return (
            np.asarray(variable.val, variable.aval.dtype)
            if isinstance(variable, Literal)
            else known[variable]
        )

    for equation in jaxpr.eqns:
        name, forms = equation.primitive.name, [variable.aval for variable in equation.outvars]
        if name not in _RULES:
            raise Unsupported(name)
        if any(form.size for form in forms):
            results = _RULES[name](graph, forms[0], *map(read, equation.invars), **equation.params)
        else:
            results = [""] * len(forms)
        results = results if isinstance(results, list) else [results]
        known.update(zip(equation.outvars, map(_value, results, forms), strict=True))
    return list(map(read, jaxpr.outvars))


def _value(result: Operand, form: Any) -> Value:
    if not math.prod(form.shape):  # Operators differ on empty arrays, so none is given one.
        return np.zeros(form.shape, form.dtype)
    return Tensor(result, tuple(form.shape), form.dtype) if isinstance(result, str) else result


def _operator(kind: str) -> Rule:
    return lambda graph, out, *operands, **_: graph.op(kind, *operands)


def _through(function: Callable[..., Any]) -> Rule:
    """For a primitive that simpler ones can express."""
    return lambda graph, out, *operands, **_: lower(graph, function, *operands)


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


def _select(graph: Graph, out: Any, which: Value, *cases: Value) -> str:
    chosen = _as_number(graph, cases[0])
    for number, case in enumerate(cases[1:], 1):
        is_it = which if which.dtype == bool else graph.op("Equal", which, np.array(number, which.dtype))
        chosen = graph.op("Where", is_it, _as_number(graph, case), chosen)
    return _typed(graph, chosen, out)


def _integer_power(graph: Graph, out: Any, value: Value, *, y: int) -> Operand:
    power = functools.reduce(functools.partial(graph.op, "Mul"), [value] * abs(y) or [np.ones_like(out)])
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


def _stack(graph: Graph, out: Any, *parts: Value, axis: int) -> str:
    return graph.op("Concat", *(graph.op("Unsqueeze", part, [axis]) for part in parts), axis=axis)


def _split(graph: Graph, out: Any, value: Value, *, sizes: Any, axis: int) -> list[str]:
    ends = np.cumsum(sizes).tolist()
    return [
        graph.op("Slice", value, [end - size], [end], [axis]) for size, end in zip(sizes, ends, strict=True)
    ]


def _unstack(graph: Graph, out: Any, value: Value, *, axis: int) -> list[Operand]:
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
        numbers = _as_number(graph, _value(columns[key], values[key]))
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
        offsets = strides @ np.indices(sizes).reshape(len(sizes), -1)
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
        found = _select(
            graph, out, lower(graph, lambda flags: flags[..., None], is_inside), filler, _value(found, out)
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


def _while(
    graph: Graph, out: Any, *operands: Value, cond_nconsts: int, body_nconsts: int, **jaxprs: Any
) -> list[str]:
    fixed = cond_nconsts + body_nconsts
    goes_on = functools.partial(_evaluate, graph, jaxprs["cond_jaxpr"], *operands[:cond_nconsts])

    def step(turn: Tensor, *state: Value) -> list[Value]:
        after = _evaluate(graph, jaxprs["body_jaxpr"], *operands[cond_nconsts:fixed], *state)
        return goes_on(*after) + after

    return graph.loop("", goes_on(*operands[fixed:])[0], operands[fixed:], step)


def _scan(
    graph: Graph, out: Any, *operands: Value, jaxpr: Any, length: int, reverse: bool, **counts: Any
) -> list[Any]:
    """Unrolled."""
    fixed, carried = counts["num_consts"], counts["num_carry"]
    state, results = list(operands[fixed : fixed + carried]), {}
    columns = [_unstack(graph, out, column, axis=0) for column in operands[fixed + carried :]]
    for turn in range(length)[:: -1 if reverse else 1]:
        row = map(_value, (column[turn] for column in columns), jaxpr.in_avals[fixed + carried :])
        after = _evaluate(graph, jaxpr, *operands[:fixed], *state, *row)
        state, results[turn] = after[:carried], after[carried:]
    by_column = zip(*(results[turn] for turn in range(length)), strict=True)
    return [*state, *(_stack(graph, out, *column, axis=0) for column in by_column)]


def _cond(graph: Graph, out: Any, index: Value, *operands: Value, branches: Any, **_: Any) -> list[str]:
    """All branches are computed."""
    results = [_evaluate(graph, branch, *operands) for branch in branches]
    return [_select(graph, cases[0], index, *cases) for cases in zip(*results, strict=True)]


def _call(parameter: str) -> Rule:
    return lambda graph, out, *operands, **settings: _evaluate(graph, settings[parameter], *operands)


_SAME_NAME = "abs add asinh atan ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_RULES: dict[str, Rule] = {
    **{name: _operator(name.title()) for name in _SAME_NAME.split()},
    **{name: _operator(kind) for name, kind in _COMPARISONS.items()},
    **{name: _logical(name.title()) for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(("copy", "stop_gradient"), lambda graph, out, value: value),
    "ne": _through(lambda left, right: ~(left == right)),
    "square": _through(lambda value: value * value),
    "rsqrt": _through(lambda value: 1 / jnp.sqrt(value)),
    "log1p": _through(lambda value: jnp.log(1 + value)),
    "expm1": _through(lambda value: jnp.exp(value) - 1),
    "erfc": _through(lambda value: 1 - lax.erf(value)),
    # ONNX Runtime's Sigmoid is too coarse near 0 to rank weak scores, or to give their logits back.
    "logistic": _through(lambda value: 1 / (1 + jnp.exp(-value))),
    "is_finite": _through(lambda value: jnp.abs(value) < np.inf),
    "clamp": _through(lambda low, value, high: jnp.minimum(jnp.maximum(value, low), high)),
    "rem": lambda graph, out, left, right: graph.op("Mod", left, right, fmod=1),
    "integer_pow": _integer_power,
    "convert_element_type": _convert,
    "select_n": _select,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda graph, out, value, **_: graph.reshape(value, out.shape),
    "transpose": lambda graph, out, value, permutation: graph.transpose(value, permutation),
    "tile": lambda graph, out, value, reps: graph.op("Tile", value, list(reps)),
    "iota": _iota,
    "slice": _slice,
    "rev": _reverse,
    "concatenate": _concatenate,
    "stack": _stack,
    "split": _split,
    "unstack": _unstack,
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
    "gather": _gather,
    "scatter": _scatter("none"),
    **{f"scatter-{name}": _scatter(name) for name in ("add", "mul", "min", "max")},
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _through(_update_slice),
    "while": _while,
    "scan": _scan,
    "cond": _cond,
    **dict.fromkeys(("jit", "remat2"), _call("jaxpr")),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), _call("call_jaxpr")),
}
