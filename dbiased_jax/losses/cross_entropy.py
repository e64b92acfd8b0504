"""Cross-entropy over padded rows, with optional class weights."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from dbiased_jax.core.reductions import DEVICE_AXIS, share_of_mean


def cross_entropy(
    logits: Float[Array, "rows classes"],
    labels: Int[Array, " rows"],
    mask: Bool[Array, " rows"],
    class_weights: Float[ArrayLike, " classes"] | None = None,
    axis_name: str | None = DEVICE_AXIS,
) -> Float[Array, ""]:
    """Eq. 4 with weights and Eq. 6 without, divided by the sum of the rows' weights.

    A plain mean would shrink the weighted loss a hundredfold, as most pairs are background.
    """
    weights = mask.astype(jnp.float32)
    if class_weights is not None:
        weights *= jnp.asarray(class_weights)[labels]
    losses = optax.softmax_cross_entropy_with_integer_labels(logits.astype(jnp.float32), labels)
    return share_of_mean(losses, weights, axis_name)
