"""Lets code of fixed shapes run in NumPy, where nothing is compiled, and also be traced for an export."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
import scipy.special
from jaxtyping import Bool, Float, Int

from dbiased_jax.core.boxes import AnyArray

State = TypeVar("State")


def on_host(arrays: Any) -> Any:
    """A tree of JAX's arrays as NumPy's, unless they are being traced."""
    return arrays if is_traced(arrays) else jax.device_get(arrays)


def is_traced(arrays: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arrays))


def special(values: AnyArray) -> Any:
    """SciPy's special functions, for this kind of array."""
    return jax.scipy.special if is_traced(values) else scipy.special


def while_loop(goes_on: Callable[[State], Any], step: Callable[[State], State], state: State) -> State:
    if is_traced(state):
        return jax.lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def group_sums(
    rows: Float[AnyArray, "rows width"], groups: Int[np.ndarray, " rows"], count: int
) -> Float[AnyArray, "groups width"]:
    if is_traced(rows):
        return jax.ops.segment_sum(rows, groups, count)
    sums = np.zeros((count, rows.shape[1]), np.float32)
    np.add.at(sums, groups, rows)
    return sums


def chosen_first(is_chosen: Bool[AnyArray, " rows"]) -> Int[AnyArray, " rows"]:
    """Starts like `flatnonzero`. The other positions follow, as padding."""
    return is_chosen.__array_namespace__().argsort(~is_chosen, stable=True)
