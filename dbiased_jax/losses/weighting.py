"""Loss weights that fall with a predicate's frequency."""

import numpy as np
from jaxtyping import ArrayLike, Float32, Real

from dbiased_jax.core.errors import InputError

# IEF weights flatten near 1 / (1 - beta) samples. The paper's beta puts that at 7% of Visual Genome's
# relations, and the usual 0.999 at 4% of VRD's.
_FLAT_SHARE = 0.04


def default_beta(counts: Real[np.ndarray, " predicates+1"]) -> float:
    return 1 - 1 / max(1.0, _FLAT_SHARE * float(counts[1:].sum()))


def class_weights(
    counts: Real[ArrayLike, " predicates+1"], weighting: str = "ief", beta: float | None = None
) -> Float32[np.ndarray, " predicates+1"]:
    """Weights with mean 1, as in Eq. 5 of the paper.

    Args:
        counts: Training samples of each class, background first. Counts under 1 are taken as 1.
        weighting: "if" (1 / n), "isf" (1 / sqrt n), "ief" ((1 - beta) / (1 - beta^n)) or "none".
        beta: For "ief". By default it follows the number of samples.
    """
    samples = np.maximum(np.asarray(counts, np.float64), 1)
    match weighting:
        case "none":
            weights = np.ones_like(samples)
        case "if":
            weights = 1 / samples
        case "isf":
            weights = 1 / np.sqrt(samples)
        case "ief":
            beta = default_beta(samples) if beta is None else beta
            weights = (1 - beta) / (1 - beta**samples)
        case _:
            raise InputError(f"weighting must be none, if, isf or ief, not {weighting!r}")
    return (weights / weights.mean()).astype(np.float32)
