"""The objective of DBiased-P (Eq. 4 to 10) and its ablations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND
from dbiased_jax.core.reductions import share_of_mean
from dbiased_jax.losses.cross_entropy import cross_entropy


class DualLogits(NamedTuple):
    """The two classifiers' outputs. Class 0 is background."""

    reweighted: Float[Array, "pairs classes"]
    unweighted: Float[Array, "pairs classes"]

    @property
    def joined(self) -> Float[Array, "*pairs classes"]:
        """Like one classifier that was trained with the root of the class weights, but less noisy."""
        return (self.reweighted + self.unweighted) / 2


class DualLoss(NamedTuple):
    total: Float[Array, ""]
    reweighted: Float[Array, ""]
    unweighted: Float[Array, ""]
    kl: Float[Array, ""]


def masked_log_softmax(
    logits: Float[Array, "pairs classes"], kept: Bool[Array, " classes"]
) -> Float[Array, "pairs classes"]:
    """Log-probabilities among the kept classes (Eq. 7 and 8), and 0 for the others.

    The paper's minus infinity would make the divergence, or its gradient, NaN.
    """
    lowest = jnp.finfo(jnp.float32).min / 2
    return jnp.where(kept, jax.nn.log_softmax(jnp.where(kept, logits.astype(jnp.float32), lowest)), 0)


def masked_kl(
    *,
    teacher: Float[Array, "pairs classes"],
    student: Float[Array, "pairs classes"],
    kept: Bool[Array, " classes"],
) -> Float[Array, " pairs"]:
    """KL(teacher || student) between the softmaxes over the kept classes (Eq. 9)."""
    log_teacher = masked_log_softmax(teacher, kept)
    return (jnp.exp(log_teacher) * (log_teacher - masked_log_softmax(student, kept))).sum(axis=-1)


def dual_biased_loss(
    logits: DualLogits,
    labels: Int[ArrayLike, " pairs"],
    *,
    class_weights: Float[ArrayLike, " classes"],
    is_tail: Bool[ArrayLike, " classes"],
    kl_weight: float = 0.5,
    mask: Bool[ArrayLike, " pairs"] | None = None,
    regularizer: str = "head",
    kl_background: bool = True,
    kl_background_pair_weight: float = 1.0,
    stop_gradient: bool = True,
    axis_name: str | None = None,
) -> DualLoss:
    """L = L_uw + L_rw + kl_weight * L_kl (Eq. 10).

    Args:
        logits: The output of `DualBiasedHead`.
        labels: Each pair's predicate id, 0 for no relation.
        class_weights: From `class_weights`.
        is_tail: From `tail_mask`.
        kl_weight: The paper's lambda.
        mask: False for padding.
        regularizer: "head" is the paper's method. The others are its Table IV: "hard" teaches with the
            one-hot label, "hard_logits" with the softmax of that one-hot, and "tail" lets the re-weighted
            classifier teach the unweighted one on the tail.
        kl_background: Whether the background class takes part in the divergence.
        kl_background_pair_weight: The weight, in L_kl, of pairs with no relation.
        stop_gradient: Whether the teacher is shielded from the gradient of L_kl.
        axis_name: The `pmap` axis, if any. Each device then returns its share: `psum` losses and gradients.
    """
    labels, is_tail, classes = jnp.asarray(labels), jnp.asarray(is_tail), logits.reweighted.shape[-1]
    if not jnp.shape(class_weights) == is_tail.shape == (classes,):
        raise InputError(f"class_weights and is_tail need {classes} entries each, the background's first.")
    mask = jnp.ones(labels.shape, bool) if mask is None else jnp.asarray(mask)
    kept = (is_tail if regularizer == "tail" else ~is_tail).at[BACKGROUND].set(kl_background)
    shield = jax.lax.stop_gradient if stop_gradient else lambda teacher: teacher
    one_hot = jax.nn.one_hot(labels, len(kept))
    match regularizer:
        case "head":
            divergence = masked_kl(teacher=shield(logits.unweighted), student=logits.reweighted, kept=kept)
        case "tail":
            divergence = masked_kl(teacher=shield(logits.reweighted), student=logits.unweighted, kept=kept)
        case "hard_logits":
            divergence = masked_kl(teacher=one_hot, student=logits.reweighted, kept=kept)
        case "hard":
            divergence = -(one_hot * masked_log_softmax(logits.reweighted, kept)).sum(axis=-1)
        case _:
            raise InputError(f"regularizer must be head, hard, hard_logits or tail, not {regularizer!r}")

    divergence *= jnp.where(labels == BACKGROUND, kl_background_pair_weight, 1)
    kl = share_of_mean(divergence, mask.astype(jnp.float32), axis_name)
    reweighted = cross_entropy(logits.reweighted, labels, mask, class_weights, axis_name)
    unweighted = cross_entropy(logits.unweighted, labels, mask, None, axis_name)
    return DualLoss(unweighted + reweighted + kl_weight * kl, reweighted, unweighted, kl)
