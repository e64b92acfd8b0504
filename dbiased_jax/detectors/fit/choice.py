"""From the heads' candidates to an image's detections, by rules that are tuned on validation photos."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from dbiased_jax.core import boxes as box_ops
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.core.regions import Regions
from dbiased_jax.core.resizing import Size
from dbiased_jax.detectors import suppression, traceable
from dbiased_jax.detectors.owl import MAX_DETECTIONS, with_background
from dbiased_jax.metrics.detection_precision import Quality

SHORTLIST = 300
"""The candidates of each head that are considered."""
_VOTING_IOU = 0.6
_MIN_SCORE_RANGE = 0.005, 0.05
_LOST_HITS = 0.02


class Shortlist(NamedTuple):
    scores: Float[np.ndarray, "candidates classes"]
    boxes: Float[np.ndarray, "candidates 4"]


class Rules(NamedTuple):
    cell_share: float = 0.5
    """The weight of the cell head's scores. The token head has the rest."""
    same_class_iou: float = 0.5
    slope: float = 1.0
    offset: float = 0.0
    """These two turn the logit of a score into that of being right."""
    min_score: float = _MIN_SCORE_RANGE[0]

    def mixed(self, of_tokens: np.ndarray, of_cells: np.ndarray | None = None) -> np.ndarray:
        return (
            of_tokens if of_cells is None else (1 - self.cell_share) * of_tokens + self.cell_share * of_cells
        )

    def logits(self, scores: Float[np.ndarray, "boxes classes"]) -> Float[np.ndarray, "boxes classes+1"]:
        return with_background(self.slope * _log_odds(scores) + self.offset).astype(np.float32)


def _log_odds(scores: Float[np.ndarray, "*batch"]) -> Float[np.ndarray, "*batch"]:
    return traceable.special(scores).logit(scores.clip(1e-6, 1 - 1e-6))


def choose(shortlists: Sequence[Shortlist], size: Size, rules: Rules) -> Regions:
    """From the token head's shortlist, and any of a cell head."""
    found, count = padded_choice(shortlists, size, rules)
    return found.take(np.arange(int(count)))


def padded_choice(
    shortlists: Sequence[Shortlist], size: Size, rules: Rules
) -> tuple[Regions, Int[np.ndarray, ""]]:
    """The detections, and their count. Padding follows them, and scores no higher than any."""
    scores, boxes = _joined(shortlists[0], shortlists[1], rules) if shortlists[1:] else shortlists[0]
    kept, count = suppression.padded_distinct(scores, boxes, 0, rules.same_class_iou, MAX_DETECTIONS)
    is_real = count > np.arange(len(kept))
    # Each kept box moves to the weighted mean of those that it has suppressed.
    labels, is_like = scores.argmax(axis=1), box_ops.iou(boxes[kept, None], boxes[None]) > _VOTING_IOU
    votes = (is_like & (labels[kept, None] == labels)) * (scores.max(axis=1) ** 2 + 1e-12)
    means = (votes @ boxes / votes.sum(axis=1, keepdims=True)).astype(np.float32)
    found = Regions(size, means, logits=rules.logits(scores[kept] * is_real[:, None]))
    is_sure = is_real & (found.best_classes()[1] >= rules.min_score)
    return found.take(traceable.chosen_first(is_sure)), is_sure.sum()


def _joined(tokens: Shortlist, cells: Shortlist, rules: Rules) -> Shortlist:
    """A candidate's score mixes its own with that of the other head's like box."""
    xp = tokens.boxes.__array_namespace__()
    likeness = ((box_ops.iou(tokens.boxes[:, None], cells.boxes[None]) - 0.3) / 0.4).clip(0, 1)
    scores = rules.mixed(
        xp.concat([tokens.scores, _support(likeness.T, tokens.scores)]),
        xp.concat([_support(likeness, cells.scores), cells.scores]),
    )
    return Shortlist(scores, xp.concat([tokens.boxes, cells.boxes]))


def _support(
    likeness: Float[np.ndarray, "boxes others"], scores: Float[np.ndarray, "others classes"]
) -> Float[np.ndarray, "boxes classes"]:
    backers = (likeness * scores.max(axis=1)).argmax(axis=1)
    return scores[backers] * likeness[np.arange(len(backers)), backers, None]


def tune(truths: Sequence[SceneGraph], shortlists: Sequence[Sequence[Shortlist]]) -> Rules:
    """The shortlists are in pixels of `truths`, each of which has a box."""

    def quality(rules: Rules) -> Quality:
        detected = []
        for truth, of_photo in zip(truths, shortlists, strict=True):
            assert truth.size is not None
            found = choose(of_photo, truth.size, rules)
            labels, scores = found.best_classes()
            detected.append(
                SceneGraph(truth.id, found.boxes, labels, truth.relations[:0], object_scores=scores)
            )
        return Quality.of(truths, detected)

    def worth(rules: Rules) -> float:
        result = quality(rules)
        return (result.mean_precision + 100 * float(result.matches.is_found.mean())) / 2

    # A few photos cannot tell close settings apart, and then the usual ones stay.
    rules, noise = Rules(min_score=0), 25 / sum(len(truth.labels) for truth in truths) ** 0.5
    shares = (0.0, 0.25, 0.75) if shortlists[0][1:] else ()
    for field, values in {"cell_share": shares, "same_class_iou": (0.4, 0.65)}.items():
        others = (rules._replace(**{field: value}) for value in values)
        rules = max([(worth(rules) + noise, rules), *((worth(other), other) for other in others)])[1]
    matches = quality(rules).matches
    slope, offset = calibrate(_log_odds(matches.scores), matches.is_hit)
    rules = rules._replace(slope=slope, offset=offset)
    matches = quality(rules).matches
    weakest = np.quantile(matches.scores[matches.is_hit], _LOST_HITS) if matches.is_hit.any() else 0
    return rules._replace(min_score=float(np.clip(weakest, *_MIN_SCORE_RANGE)))


def calibrate(logits: Float[np.ndarray, " detections"], is_hit: np.ndarray) -> tuple[float, float]:
    """The slope and offset of a logistic regression, which few detections keep near 1 and 0."""
    from scipy.optimize import minimize  # Slow to import, and of no use in predicting.

    def cost(line: np.ndarray) -> float:
        return (
            np.logaddexp(0, (line[0] * logits + line[1]) * (1 - 2 * is_hit)).sum()
            + ((line - (1, 0)) ** 2).sum()
        )

    slope, offset = minimize(cost, (1.0, 0.0), bounds=((0.25, 4), (None, None))).x
    return float(slope), float(offset)
