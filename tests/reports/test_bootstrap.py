"""Differences and their intervals, against the scorer's figures, textbook intervals and simulation."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from dbiased_jax.core.errors import InputError
from dbiased_jax.reports.bootstrap import compare
from tests.reports.made_runs import bare_run, outcomes_of, run_of

FIGURES = ("R@50", "R@100", "mR@50", "mR@100", "Mean")


def margin(difference):
    return (difference.high - difference.low) / 2


@given(st.integers(0, 10**6), st.booleans())
def test_differences_are_those_of_the_scored_figures(seed, is_open_images):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 5, random.integers(1, 8))
    truth = outcomes_of(sizes, random.integers(1, 7, sizes.sum()), np.ones(sizes.sum()), 6)

    def ranked():
        ranks, top_two = random.integers(30, 101, (2, sizes.sum()))
        return dataclasses.replace(truth, ranks=ranks, top_two_ranks=top_two if is_open_images else None)

    sides = [[bare_run(ranked(), n) for n in range(random.integers(1, 4))] for _ in range(2)]
    forward, backward = compare(*sides), compare(*sides[::-1])
    for name in FIGURES:
        left, right = (np.mean([run.outcomes.figures()[name] for run in side]) for side in sides)
        assert forward[name].value == pytest.approx(left - right)
        assert forward[name].low + forward[name].high == pytest.approx(2 * (left - right))
        assert margin(backward[name]) == pytest.approx(margin(forward[name]), rel=0.1, abs=1e-4)


@pytest.mark.parametrize("is_open_images", [False, True])
def test_without_rare_predicates_it_is_the_plain_paired_bootstrap(is_open_images):
    random = np.random.default_rng(0)
    sizes = random.integers(1, 9, 300)
    predicates, luck = random.integers(1, 5, sizes.sum()), random.random(300).repeat(sizes)
    sides = [
        outcomes_of(sizes, predicates, luck + random.normal(0, 0.2, len(luck)) < p, 4) for p in (0.6, 0.5)
    ]
    if is_open_images:
        sides = [dataclasses.replace(side, top_two_ranks=side.ranks) for side in sides]
    draws = random.multinomial(300, np.full(300, 1 / 300), 4000)
    left, right = (side.figures(draws) for side in sides)
    found = compare([bare_run(sides[0])], [bare_run(sides[1])])
    for name in FIGURES:
        low, high = np.percentile(left[name] - right[name], [2.5, 97.5])
        assert (found[name].low, found[name].high) == pytest.approx((low, high), abs=0.06 * (high - low))
        assert not found[name].covers_seeds


@pytest.mark.parametrize("baseline_seeds", [(0, 1, 2), (3, 4, 5)])
def test_where_only_seeds_differ_it_is_students_interval(baseline_seeds):
    def run(hits, seed):
        return bare_run(outcomes_of([10] * 20, [1] * 200, np.tile(np.arange(10) < hits, 20), 1), seed)

    found = compare([run(5, 0), run(6, 1), run(8, 2)], [run(4, seed) for seed in baseline_seeds])["R@50"]
    expected = stats.ttest_1samp([10, 20, 40], 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected, abs=2)
    assert found.covers_seeds


def test_equal_seeds_are_paired_in_any_order():
    runs = [run_of(seed, hits) for seed, hits in enumerate((2, 5, 9))]
    assert {str(found) for found in compare(runs, runs[::-1]).values()} == {"+0.0 [+0.0, +0.0]"}


def test_rounding_error_is_no_difference():
    outcomes = outcomes_of([7, 7], [1] * 14, ([1] * 3 + [0] * 4) * 2, 1)
    for count in range(2, 12):
        found = compare([bare_run(outcomes, seed) for seed in range(count)], [bare_run(outcomes)])
        assert not any(difference.excludes_zero for difference in found.values())


def test_one_lucky_hit_on_a_rare_predicate_proves_nothing():
    lucky, unlucky = (bare_run(outcomes_of([1] * 50, [1] * 49 + [2], [1] * 49 + [hit], 2)) for hit in (1, 0))
    found = compare([lucky], [unlucky], {"rare": ["p2"], "common": ["p1"], "none": []})
    assert (found["mR@50"].value, found["rare_mR@100"].value, found["common_mR@100"].high) == (50, 100, 0)
    assert not found["mR@50"].excludes_zero
    assert "none_mR@50" not in found


def test_head_and_tail_are_the_default_subsets():
    run = run_of()
    tail_only = dataclasses.replace(run.outcomes, ranks=np.where(run.outcomes.predicates == 4, 0, 100))
    found = compare([dataclasses.replace(run, outcomes=tail_only)], [run])
    assert (found["head_mR@50"].value, found["tail_mR@50"].value) == pytest.approx((-60, 40))


@pytest.mark.parametrize(
    ("runs", "subsets", "message"),
    [
        ([], None, "each side"),
        ([run_of(1), run_of(1)], None, "both seed 1"),
        ([run_of(data="other")], None, "differ in data"),
        ([run_of(task="sgdet")], None, "differ in task"),
        ([run_of(names=("a", "b", "c", "d"))], None, "different relations"),
        ([run_of()], {"mine": ["under"]}, "'under'"),
    ],
)
def test_refusals(runs, subsets, message):
    with pytest.raises(InputError, match=message):
        compare(runs, [run_of()], subsets)


def coverage(trials, seeds, seed_noise, images=200, predicates=25, is_paired=True):
    """The share of intervals that hold the true difference, with fresh images and seeds in each trial.

    A relation is hit if its method's skill on the predicate, plus normal noise of the image, the seed and
    the relation itself, is above 0. The rarest predicates have one or two relations.
    """
    random = np.random.default_rng(0)
    shares = np.arange(1, predicates + 1) ** -2.0
    shares /= shares.sum()
    skills = np.linspace(0.3, -0.3, predicates), np.linspace(0.6, -1.2, predicates)
    gains = 100 * np.subtract(*special.ndtr(np.divide(skills, np.sqrt(1 + seed_noise**2))))
    covered = []
    for _ in range(trials):
        labels = random.choice(predicates, 4 * images, p=shares)
        is_present = np.isin(np.arange(predicates), labels)
        shared = random.normal(0, 0.6, images).repeat(4)
        sides = []
        for side, skill in enumerate(skills):
            own = skill[labels] + shared + random.normal(0, 0.48, len(labels))
            hits = (
                own + random.normal(0, seed_noise, (seeds, 1)) + random.normal(0, 0.64, (seeds, len(labels)))
                > 0
            )
            first = 0 if is_paired else side * seeds
            outcomes = (outcomes_of([4] * images, labels + 1, row, predicates) for row in hits)
            sides.append([bare_run(made, seed) for seed, made in enumerate(outcomes, first)])
        found = compare(*sides, {})
        truths = {"R@50": gains @ shares, "mR@50": (gains * is_present).mean()}
        truths["Mean"] = np.mean(list(truths.values()))
        covered.append([found[name].low <= truth <= found[name].high for name, truth in truths.items()])
    return np.mean(covered, axis=0)


@pytest.mark.parametrize("seed_noise", [0, 0.3])
def test_intervals_cover_the_truth(seed_noise):
    shares = coverage(200, 3, seed_noise)
    assert shares.min() >= 0.9 and shares.mean() < 0.995


@pytest.mark.slow
@pytest.mark.parametrize("is_paired", [True, False])
@pytest.mark.parametrize("seed_noise", [0, 0.05, 0.3])
@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_intervals_cover_the_truth_in_many_settings(seeds, seed_noise, is_paired):
    assert coverage(500, seeds, seed_noise, is_paired=is_paired).min() >= 0.88
