"""Sums that span devices, so that the device count never changes a result."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

DEVICE_AXIS = "devices"


def total(value: Any, axis_name: str | None = DEVICE_AXIS) -> Any:
    """Adds up an array, or a tree of them. Outside the train step there is no DEVICE_AXIS to add over."""
    try:
        # On one device XLA would still copy every array.
        is_alone = axis_name is None or jax.lax.axis_size(axis_name) == 1
    except NameError:
        if axis_name != DEVICE_AXIS:
            raise
        is_alone = True
    return value if is_alone else jax.lax.psum(value, axis_name)


def divide(numerator: Array, denominator: Any) -> Array:
    """The quotient, or the numerator (an empty sum) where the denominator is zero."""
    return numerator / jnp.where(denominator > 0, denominator, 1)


def share_of_mean(
    values: Float[Array, " items"], weights: Shaped[Array, " items"], axis_name: str | None = DEVICE_AXIS
) -> Float[Array, ""]:
    """This device's part of a weighted mean over all devices. The parts, and their gradients, add up."""
    local_sum = jnp.where(weights > 0, values * weights, 0).sum()
    return divide(local_sum, total(weights.sum(), axis_name))
