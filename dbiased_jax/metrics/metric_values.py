"""Turns the running sums into named figures, in percent."""

import numpy as np
from jaxtyping import Bool, Float64, Int

from dbiased_jax.metrics.recall import CUTOFFS, Recall

MEAN_OF = ("R@50", "R@100", "mR@50", "mR@100")


def at_cutoffs(name: str, fractions: Float64[np.ndarray, " cutoffs"]) -> dict[str, float]:
    return {f"{name}@{k}": 100 * float(fraction) for k, fraction in zip(CUTOFFS, fractions, strict=True)}


def recalls(recall: Recall, prefix: str = "") -> dict[str, float]:
    """R, mR and, if any relation is zero-shot, zR."""
    figures = at_cutoffs(f"{prefix}R", recall.overall.means()[:, 0])
    figures |= at_cutoffs(f"{prefix}mR", recall.by_predicate.means().mean(axis=1))
    if recall.zero_shot.images[0]:
        figures |= at_cutoffs(f"{prefix}zR", recall.zero_shot.means()[:, 0])
    return figures


def group_recalls(recall: Recall, tail: Bool[np.ndarray, " predicates+1"] | None) -> dict[str, float]:
    """Mean recall over the predicates that occur, over the head and over the tail."""
    groups = {"present": recall.by_predicate.images > 0}
    if tail is not None:
        groups |= {"head": ~tail[1:], "tail": tail[1:]}
    figures: dict[str, float] = {}
    for name, members in groups.items():
        if members.any():
            figures |= at_cutoffs(f"{name}_mR", recall.by_predicate.means()[:, members].mean(axis=1))
    return figures


def trade_offs(figures: dict[str, float]) -> dict[str, float]:
    """F@K and Mean, which each join R and mR in one figure."""
    joined = {}
    for k in CUTOFFS:
        recall, mean_recall = figures[f"R@{k}"], figures[f"mR@{k}"]
        joined[f"F@{k}"] = 2 * recall * mean_recall / (recall + mean_recall) if recall else 0.0
    return joined | {"Mean": sum(figures[name] for name in MEAN_OF) / len(MEAN_OF)}


def frontier_point(constrained: Recall, pooled: Recall | None) -> dict[str, float]:
    """R, mR and Mean alone. R comes from `pooled` under the protocols that pool it."""
    figures = recalls(constrained) | (at_cutoffs("R", pooled.pooled()) if pooled else {})
    figures |= trade_offs(figures)
    return {name: value for name, value in figures.items() if name.startswith(("R@", "mR@", "Mean"))}


def open_images(
    top_two: Recall,
    precisions: dict[str, Float64[np.ndarray, " predicates"]],
    annotated: Int[np.ndarray, " predicates"],
    all_images: int,
) -> dict[str, float]:
    """The protocol's own recalls, the means of `AP_rel` and `AP_phr`, and the scores that join them."""
    figures = at_cutoffs("R", top_two.pooled())
    # Here alone the reference counts an image without relations, as 0.
    figures |= at_cutoffs("image_mean_R", top_two.overall.means()[:, 0] * top_two.overall.images / all_images)
    for score, prefix, weights in (("score_wtd", "wm", annotated), ("score_unweighted", "m", None)):
        means = {
            prefix + name: 100 * float(np.average(ap, weights=weights)) for name, ap in precisions.items()
        }
        figures |= means | {score: 0.2 * figures["R@50"] + 0.4 * sum(means.values())}
    return figures
