"""Turns a tally's counts into named figures, in percent."""

import numpy as np
from jaxtyping import Bool, Float64

from dbiased_jax.metrics.average_precision import all_point_ap
from dbiased_jax.metrics.detection_precision import mean_precision
from dbiased_jax.metrics.frontier import Point
from dbiased_jax.metrics.recall import CUTOFFS, MEAN_OF, recalls
from dbiased_jax.metrics.tally import Tally

Precisions = dict[str, Float64[np.ndarray, " predicates"]]


def relation_precisions(tally: Tally) -> Precisions:
    return {
        name: log.average_precisions(tally.relation_counts, all_point_ap)
        for name, log in tally.precisions.items()
    }


def overall(tally: Tally, precisions: Precisions, tail: Bool[np.ndarray, " ids"] | None) -> dict[str, float]:
    """A figure is left out if no relation counts towards it, as zR may be."""
    figures: dict[str, float] = {}
    for name, recall in tally.recalls.items():
        if tally.sums[recall].any():
            figures |= _at_cutoffs(name, recalls(tally.sums[recall]))
    if precisions:
        figures |= _open_images(tally, precisions, figures)
    for k in CUTOFFS:
        plain, mean = figures[f"R@{k}"], figures[f"mR@{k}"]
        figures[f"F@{k}"] = 2 * plain * mean / (plain + mean) if plain else 0.0
    figures |= _mean(figures)
    subsets = {"present": tally.relation_counts > 0}
    if tail is not None:
        subsets |= {"head": ~tail[1:], "tail": tail[1:]}
    for name, members in subsets.items():
        if members.any():
            figures |= _at_cutoffs(f"{name}_mR", recalls(tally.sums[tally.recalls["mR"]])[:, members])
    if tally.detections:
        figures["detection_mAP"] = mean_precision(tally.detections, tally.box_counts)
        figures["both_ends"] = 100 * float(tally.reached.sum() / tally.relation_counts.sum())
    return figures


def per_predicate(tally: Tally, precisions: Precisions) -> list[dict[str, float]]:
    columns = {
        f"{prefix}R@{k}": values
        for prefix in ("", "ng-")
        for k, values in zip(CUTOFFS, recalls(tally.sums[tally.recalls[f"{prefix}mR"]]), strict=True)
    } | precisions
    return [
        {"gt_count": count, **{name: 100 * float(values[index]) for name, values in columns.items()}}
        for index, count in enumerate(tally.relation_counts.tolist())
    ]


def frontier_point(tally: Tally, balance: float) -> Point:
    figures: dict[str, float] = {}
    for name in ("R", "mR"):
        figures |= _at_cutoffs(name, recalls(tally.sums[tally.recalls[name].at(balance)]))
    return Point(balance, figures | _mean(figures))


def _at_cutoffs(name: str, by_group: Float64[np.ndarray, "cutoffs groups"]) -> dict[str, float]:
    return {
        f"{name}@{k}": 100 * mean for k, mean in zip(CUTOFFS, by_group.mean(axis=1).tolist(), strict=True)
    }


def _mean(figures: dict[str, float]) -> dict[str, float]:
    return {"Mean": sum(figures[name] for name in MEAN_OF) / len(MEAN_OF)}


def _open_images(tally: Tally, precisions: Precisions, known: dict[str, float]) -> dict[str, float]:
    """The means of `AP_rel` and `AP_phr`, and the scores that join them with R."""
    # Here alone the reference counts an image without relations, as 0.
    images, without_relations, _ = tally.image_counts
    by_image = recalls(tally.sums[tally.recalls["image_mean_R"]])
    figures = _at_cutoffs("image_mean_R", by_image * images / (images + without_relations))
    for score, prefix, weights in (
        ("score_wtd", "wm", tally.relation_counts),
        ("score_unweighted", "m", None),
    ):
        means = {
            prefix + name: 100 * float(np.average(ap, weights=weights)) for name, ap in precisions.items()
        }
        figures |= means | {score: 0.2 * known["R@50"] + 0.4 * sum(means.values())}
    return figures
