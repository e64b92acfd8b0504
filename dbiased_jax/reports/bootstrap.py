"""Differences between two methods, with intervals for the luck of the test images and of training.

docs/reports.md states the method, and how often its intervals cover the truth.
"""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy import special

from dbiased_jax.core.errors import InputError
from dbiased_jax.metrics.outcomes import Outcomes
from dbiased_jax.metrics.recall import CUTOFFS, MEAN_OF, RecallTerms, recalls
from dbiased_jax.metrics.results import Results
from dbiased_jax.reports.comparability import check_distinct_seeds, check_same_test, seed_of

RESAMPLES = 2000
ONE_SEED = "†"
_CUTOFFS = (50, 100)
_UPPER_QUANTILE = 0.975
_RESAMPLES_AT_ONCE = 250


@dataclasses.dataclass(frozen=True)
class Difference:
    """In points, with its 95% interval."""

    value: float
    low: float
    high: float
    covers_seeds: bool
    """False if a side has one run, whose training noise is then unknown."""

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    def __str__(self) -> str:
        value, low, high = (f"{number:+.1f}" for number in (self.value, self.low, self.high))
        return f"{value} [{low}, {high}]{'' if self.covers_seeds else ONE_SEED}"


def compare(
    runs: Sequence[Results], baseline: Sequence[Results], subsets: Mapping[str, Collection[str]] | None = None
) -> dict[str, Difference]:
    """The mean of `runs` less that of `baseline`, for R@50, R@100, mR@50, mR@100 and Mean.

    Each named set of predicates in `subsets` adds `NAME_mR@50` and `NAME_mR@100`, unless it is empty.
    By default these are the baseline's `head` and `tail`.
    """
    if not runs or not baseline:
        raise InputError("a comparison needs a finished run on each side.")
    named, named_baseline = (
        {f"{side} {number}": run for number, run in enumerate(members, 1)}
        for side, members in (("run", runs), ("baseline run", baseline))
    )
    check_same_test(named | named_baseline)
    check_distinct_seeds(named)
    check_distinct_seeds(named_baseline)
    masks = _masks(baseline[0], subsets)
    left, right = (_Side.of(sorted(side, key=seed_of), masks) for side in (runs, baseline))
    # One seed gives two methods the same start and order of images, so equal seeds are drawn together.
    is_paired = set(map(seed_of, runs)) == set(map(seed_of, baseline))
    random = np.random.default_rng(1)
    shifts = _image_shifts(left.influences.mean(axis=0) - right.influences.mean(axis=0))
    if is_paired:
        shifts += _Side(left.names, left.values - right.values, left.influences - right.influences).shifts(
            random
        )
    else:
        shifts += left.shifts(random) - right.shifts(random)
    # Rounding error must not pass for a difference between equal sides. Adding 0 turns -0 into 0.
    values = (left.values.mean(axis=0) - right.values.mean(axis=0)).round(9) + 0.0
    margins = special.ndtri(_UPPER_QUANTILE) * shifts.std(axis=0).round(9)
    covers_seeds = min(len(runs), len(baseline)) > 1
    return {
        name: Difference(value, value - margin, value + margin, covers_seeds)
        for name, value, margin in zip(left.names, values.tolist(), margins.tolist(), strict=True)
    }


def _masks(
    run: Results, subsets: Mapping[str, Collection[str]] | None
) -> dict[str, Bool[np.ndarray, " predicates"]]:
    """The predicates of each mean recall."""
    predicates, tail = list(run.scores.per_predicate), run.scores.tail_predicates
    if subsets is None:
        subsets = {"head": set(predicates).difference(tail), "tail": tail}
    masks = {"mR": np.ones(len(predicates), bool)}
    for name, members in subsets.items():
        if unknown := sorted(set(members).difference(predicates)):
            raise InputError(f"the subset {name!r} names {unknown[0]!r}, which is no predicate of the data.")
        if members:
            masks[f"{name}_mR"] = np.array([predicate in members for predicate in predicates])
    return masks


@dataclasses.dataclass(frozen=True)
class _Side:
    names: list[str]
    values: Float[np.ndarray, "seeds figures"]
    influences: Float[np.ndarray, "seeds images figures"]
    """How far a figure moves when an image is drawn once more."""

    @classmethod
    def of(cls, runs: Sequence[Results], masks: dict[str, Bool[np.ndarray, " predicates"]]) -> "_Side":
        linearised = [_linearise(run.outcomes, masks) for run in runs]
        values = np.array([[value for value, _ in figures.values()] for figures in linearised])
        influences = np.array([[moves for _, moves in figures.values()] for figures in linearised])
        return cls(list(linearised[0]), values, influences.transpose(0, 2, 1))

    def shifts(self, random: np.random.Generator) -> Float[np.ndarray, "resamples figures"]:
        """How the mean moves with other seeds, beyond what other images already show."""
        seeds = len(self.values)
        if seeds == 1:
            return np.zeros((RESAMPLES, len(self.names)))
        deviations = self.values - self.values.mean(axis=0)
        spread = np.square(deviations).sum(axis=0)
        # Seeds also differ by chance hits on single images. Resampling the images has counted that part.
        counted = np.square(self.influences - self.influences.mean(axis=0)).sum(axis=(0, 1))
        remaining = np.sqrt((spread - counted).clip(min=0) / np.where(spread > 0, spread, 1))
        # Drawing n - 1 of n makes the variance unbiased, and Student's t allows for how few there are.
        draws = random.integers(seeds, size=(RESAMPLES, seeds - 1))
        widening = special.stdtrit(seeds - 1, _UPPER_QUANTILE) / special.ndtri(_UPPER_QUANTILE)
        return deviations[draws].mean(axis=1) * remaining * widening


def _linearise(
    outcomes: Outcomes, masks: dict[str, Bool[np.ndarray, " predicates"]]
) -> dict[str, tuple[float, Float[np.ndarray, " images"]]]:
    """Each figure, and each image's influence on it.

    Scored afresh, a resample would lose rare predicates and their share of mR, and so lie off centre.
    """
    terms = outcomes.terms()
    linearised = {name: _influences(own) for name, own in terms.items()}
    figures = {}
    for k in _CUTOFFS:
        for name, mask in {"R": np.ones(1, bool), **masks}.items():
            kind = "R" if name == "R" else "mR"
            by_group, by_term = (values[CUTOFFS.index(k)] for values in linearised[kind])
            by_image = np.bincount(terms[kind].images, by_term * mask[terms[kind].groups]) / mask.sum()
            figures[f"{name}@{k}"] = by_group[mask].mean(), by_image
    main = {name: figures.pop(name) for name in MEAN_OF}
    values, influences = zip(*main.values(), strict=True)
    return main | {"Mean": (math.fsum(values) / len(main), np.mean(influences, axis=0))} | figures


def _influences(
    terms: RecallTerms,
) -> tuple[Float[np.ndarray, "cutoffs groups"], Float[np.ndarray, "cutoffs terms"]]:
    """Each group's recall in percent, and each term's influence on that."""
    sums, groups, hits, weights = terms.sums(), terms.groups, terms.counts[:-1], terms.counts[-1]
    by_group, members = recalls(sums), np.bincount(groups)[groups]
    # Residuals from a mean of n are too small by (n - 1) / n in variance. A lone term has none to show,
    # so its whole hit counts as chance.
    residuals = (hits - by_group[:, groups] * weights) * np.sqrt(members / (members - 1).clip(min=1))
    return 100 * by_group, 100 * np.where(members > 1, residuals, hits) / sums[-1, groups]


def _image_shifts(influences: Float[np.ndarray, "images figures"]) -> Float[np.ndarray, "resamples figures"]:
    centred = (influences - influences.mean(axis=0)).astype(np.float32)
    draws = _image_draws(len(influences))
    # In parts, as a float for each resample and image of Visual Genome would take 200 MB.
    parts = np.split(draws, range(_RESAMPLES_AT_ONCE, RESAMPLES, _RESAMPLES_AT_ONCE))
    return np.vstack([part @ centred for part in parts]).astype(float)


@functools.lru_cache(maxsize=1)
def _image_draws(images: int) -> UInt8[np.ndarray, "resamples images"]:
    """How often each resample holds each image."""
    random = np.random.default_rng(0)
    draws = np.empty((RESAMPLES, images), np.uint8)
    for counts in draws:
        counts[:] = np.bincount(random.integers(images, size=images), minlength=images)
    return draws
