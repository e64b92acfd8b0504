"""The rules for loops, branches and calls."""

import functools
from typing import Any

from dbiased_jax.export.to_onnx.graph import Graph, Tensor
from dbiased_jax.export.to_onnx.lowering import (
    RULES,
    Rule,
    Value,
    as_value,
    evaluate,
)
from dbiased_jax.export.to_onnx.operators import select, stack, unstack


def _while(
    graph: Graph, out: Any, *operands: Value, cond_nconsts: int, body_nconsts: int, **jaxprs: Any
) -> list[str]:
    fixed = cond_nconsts + body_nconsts
    goes_on = functools.partial(evaluate, graph, jaxprs["cond_jaxpr"], *operands[:cond_nconsts])

    def step(turn: Tensor, *state: Value) -> list[Value]:
        after = evaluate(graph, jaxprs["body_jaxpr"], *operands[cond_nconsts:fixed], *state)
        return goes_on(*after) + after

    return graph.loop("", goes_on(*operands[fixed:])[0], operands[fixed:], step)


def _scan(
    graph: Graph, out: Any, *operands: Value, jaxpr: Any, length: int, reverse: bool, **counts: Any
) -> list[Any]:
    """Unrolled."""
    fixed, carried = counts["num_consts"], counts["num_carry"]
    state, results = list(operands[fixed : fixed + carried]), {}
    columns = [unstack(graph, out, column, axis=0) for column in operands[fixed + carried :]]
    for turn in range(length)[:: -1 if reverse else 1]:
        row = map(as_value, (column[turn] for column in columns), jaxpr.in_avals[fixed + carried :])
        after = evaluate(graph, jaxpr, *operands[:fixed], *state, *row)
        state, results[turn] = after[:carried], after[carried:]
    by_column = zip(*(results[turn] for turn in range(length)), strict=True)
    return [*state, *(stack(graph, out, *column, axis=0) for column in by_column)]


def _cond(graph: Graph, out: Any, index: Value, *operands: Value, branches: Any, **_: Any) -> list[str]:
    """All branches are computed."""
    results = [evaluate(graph, branch, *operands) for branch in branches]
    return [select(graph, cases[0], index, *cases) for cases in zip(*results, strict=True)]


def _call(parameter: str) -> Rule:
    return lambda graph, out, *operands, **settings: evaluate(graph, settings[parameter], *operands)


RULES |= {
    "while": _while,
    "scan": _scan,
    "cond": _cond,
    **dict.fromkeys(("jit", "remat2"), _call("jaxpr")),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), _call("call_jaxpr")),
}
