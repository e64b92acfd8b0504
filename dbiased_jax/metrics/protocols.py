"""What each protocol means by its recalls. docs/evaluation.md says the same in words."""

import enum
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dbiased_jax.metrics.matching import Triplets, first_ranks, one_to_one_ranks

Average = enum.Enum("Average", ["OVER_IMAGES", "OVER_ZERO_SHOT_IMAGES", "OVER_PREDICATES", "POOLED"])


class Shortlist(NamedTuple):
    """Which of an image's candidates are ranked."""

    per_pair: int | None = 1
    score_above: float | None = None
    annotated_pairs_only: bool = False
    balance: float | None = None
    """For a point of the frontier, the balance that the candidates are decoded with."""


class Recall(NamedTuple):
    """The definition of one recall."""

    shortlist: Shortlist
    average: Average
    matching: Callable[[Triplets, Triplets], np.ndarray] = first_ranks

    def at(self, balance: float) -> "Recall":
        return self._replace(shortlist=self.shortlist._replace(balance=balance))


class ProtocolRules(NamedTuple):
    title: str
    constraint: str
    summary: str
    """Without the title, which a reader of a table would take for the table's data."""
    recalls: dict[str, Recall]
    pooled_ranks_field: str | None = None
    """The field of `Outcomes` that keeps the ranks behind R, if they are not those behind mR."""
    has_precision: bool = False
    """Whether the candidates of R also give average precisions."""


CONSTRAINED, UNCONSTRAINED = Shortlist(), Shortlist(per_pair=None)
_TOP_TWO = Shortlist(per_pair=2, score_above=1e-5)
PAIR_ACCURACY = Recall(Shortlist(annotated_pairs_only=True), Average.POOLED)

_VG_RECALLS = {
    "R": Recall(CONSTRAINED, Average.OVER_IMAGES),
    "mR": Recall(CONSTRAINED, Average.OVER_PREDICATES),
    "zR": Recall(CONSTRAINED, Average.OVER_ZERO_SHOT_IMAGES),
    "ng-R": Recall(UNCONSTRAINED, Average.OVER_IMAGES),
    "ng-mR": Recall(UNCONSTRAINED, Average.OVER_PREDICATES),
    "ng-zR": Recall(UNCONSTRAINED, Average.OVER_ZERO_SHOT_IMAGES),
}
# A protocol with an R of its own also gives Visual Genome's, under other names.
_BESIDE_OWN_R = {f"vg_{name}" if name in ("R", "ng-R") else name: one for name, one in _VG_RECALLS.items()}
_ONE_PER_PAIR = "one predicate per ordered pair; any number in the ng- figures"

PROTOCOL_RULES = {
    "vg": ProtocolRules(
        "Visual Genome", _ONE_PER_PAIR, "R is averaged over images, with one predicate a pair", _VG_RECALLS
    ),
    "open-images": ProtocolRules(
        "Open Images",
        "two predicates per ordered pair; one in the mR and vg_R figures; any number in the ng- figures",
        "R is pooled over images, with two predicates a pair",
        {
            "R": Recall(_TOP_TWO, Average.POOLED),
            **_BESIDE_OWN_R,
            "image_mean_R": Recall(_TOP_TWO, Average.OVER_IMAGES),
        },
        pooled_ranks_field="top_two_ranks",
        has_precision=True,
    ),
    "vrd": ProtocolRules(
        "VRD",
        _ONE_PER_PAIR,
        "R is pooled over images, with one predicate a pair and one relation a candidate",
        {
            "R": Recall(CONSTRAINED, Average.POOLED, one_to_one_ranks),
            **_BESIDE_OWN_R,
            "phrase-R": Recall(
                CONSTRAINED, Average.POOLED, functools.partial(one_to_one_ranks, phrases=True)
            ),
        },
        pooled_ranks_field="one_to_one_ranks",
    ),
}
