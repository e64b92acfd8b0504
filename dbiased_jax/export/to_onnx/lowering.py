"""Writes a JAX function of fixed shapes as ONNX operators, with a rule for each primitive of its jaxpr.

A rule gets the graph, the shape and type of its first result, and the primitive's operands and parameters.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from dbiased_jax.export.to_onnx.graph import Graph, Operand, Tensor

Value = Tensor | np.ndarray
Rule = Callable[..., Any]

RULES: dict[str, Rule] = {}
"""By the name of the primitive. The modules `operators`, `indexing` and `control_flow` fill it."""


class Unsupported(Exception):
    """Its text names the operation."""


def lower(graph: Graph, function: Callable[..., Any], *arguments: Any) -> Any:
    """Arguments and results are trees of values. Whatever else the function reads becomes a constant."""
    values, structure = jax.tree.flatten(arguments, is_leaf=lambda part: isinstance(part, Tensor))
    values = [value if isinstance(value, Tensor) else np.asarray(value) for value in values]
    forms = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in values]
    jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*jax.tree.unflatten(structure, forms))
    return jax.tree.unflatten(jax.tree.structure(results), evaluate(graph, jaxpr, *values))


def evaluate(graph: Graph, closed: Any, *arguments: Value) -> list[Value]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), map(np.asarray, getattr(closed, "consts", ()))
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(variable: Any) -> Value:
        form = variable.aval
        return np.asarray(variable.val, form.dtype) if isinstance(variable, Literal) else known[variable]

    for equation in jaxpr.eqns:
        name, forms = equation.primitive.name, [variable.aval for variable in equation.outvars]
        if name not in RULES:
            raise Unsupported(name)
        if any(form.size for form in forms):
            results = RULES[name](graph, forms[0], *map(read, equation.invars), **equation.params)
        else:
            results = [""] * len(forms)
        results = results if isinstance(results, list) else [results]
        known.update(zip(equation.outvars, map(as_value, results, forms), strict=True))
    return list(map(read, jaxpr.outvars))


def as_value(result: Operand, form: Any) -> Value:
    if not math.prod(form.shape):  # Operators differ on empty arrays, so none is given one.
        return np.zeros(form.shape, form.dtype)
    return Tensor(result, tuple(form.shape), form.dtype) if isinstance(result, str) else result


def through(function: Callable[..., Any]) -> Rule:
    """For a primitive that simpler ones can express."""
    return lambda graph, out, *operands, **_: lower(graph, function, *operands)
