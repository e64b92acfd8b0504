"""Clocks, and the two yardsticks of a run: the unit of time and the machine's peak rate."""

import functools
import statistics
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

WARM_CALLS = 5
_UNIT_SHAPES = (2048, 4096), (4096, 4096)
UNIT_FLOPS = 2 * 2048 * 4096 * 4096


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def warm_seconds(call: Callable[[], object]) -> float:
    """The median of a few calls after the first two, which compile and fault in memory."""
    return statistics.median([seconds(call) for _ in range(2 + WARM_CALLS)][2:])


def unit_seconds() -> float:
    """One float32 product of [2048, 4096] and [4096, 4096] in NumPy."""
    left, right = (np.ones(shape, np.float32) for shape in _UNIT_SHAPES)
    return warm_seconds(lambda: left @ right)


def peak_flops(unit: float) -> float:
    """The rate of that product, in NumPy or on JAX's first device, whichever is higher."""
    left, right = (jax.random.normal(jax.random.key(0), shape) / 64 for shape in _UNIT_SHAPES)
    # One product takes an accelerator little longer than launching it does.
    repeats = 1 if jax.default_backend() == "cpu" else 50

    def products() -> None:
        functools.reduce(jnp.matmul, [right] * repeats, left).block_until_ready()

    return UNIT_FLOPS / min(unit, warm_seconds(products) / repeats)
