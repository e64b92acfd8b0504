"""The frontier, the outcomes and the examples; merging them; and the files that keep them."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import PROTOCOLS, TASKS
from dbiased_jax.files import array_files, manifests
from dbiased_jax.formats import run_manifest
from dbiased_jax.metrics import example_images
from dbiased_jax.metrics.frontier import BALANCES, Frontier, Point
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.metrics.results import FILES, Results
from dbiased_jax.metrics.scorer import Scorer
from tests.metrics import plain
from tests.metrics.golden import graph

APART = [[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]]


def random_images(seed, count, given_boxes=True):
    """Scores are coarse, so that the order of the images decides many ties."""
    random = np.random.default_rng(seed)
    images = [plain.random_image(random, given_boxes) for _ in range(count)]
    return [
        (
            truth,
            dataclasses.replace(
                scores,
                object_scores=scores.object_scores.round(1),
                probabilities=scores.probabilities.round(1),
            ),
        )
        for truth, scores in images
    ]


def dial(scores):
    return [
        dataclasses.replace(scores, probabilities=scores.probabilities * np.arange(1, 7) ** balance)
        for balance in BALANCES
    ]


def scorer_of(images, frontier=False, **options):
    scorer = Scorer(plain.VOCABULARY, frontier=frontier, outcomes=True, **options)
    for truth, scores in images:
        scorer.add(truth, scores, dial(scores) if frontier else ())
    return scorer


def point_at(recall, mean_recall):
    return Point(0, {"R@50": recall - 1, "R@100": recall + 1, "mR@50": mean_recall, "mR@100": mean_recall})


def test_the_area_is_that_under_the_points_that_no_other_beats():
    points = [point_at(*at) for at in [(60, 10), (50, 20), (45, 19), (30, 30), (30, 25), (20, 30), (50, 20)]]
    frontier = Frontier(tuple(points))
    assert frontier.curve == [(30, 30), (50, 20), (60, 10)]
    assert frontier.area == pytest.approx((30 * 30 + 20 * 25 + 10 * 15) / 100)
    assert Frontier((point_at(100, 100),)).area == 100


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("given_boxes", [True, False])
def test_outcomes_give_the_scorers_figures_on_any_resample(protocol, given_boxes):
    images = random_images(1, 20, given_boxes)
    outcomes = scorer_of(images, protocol=protocol).outcomes()
    counted = [image for image in images if len(image[0].relations)]
    assert len(counted) < len(images)
    draws = np.random.default_rng(0).multinomial(len(counted), [1 / len(counted)] * len(counted), 3)
    draws[0] = np.eye(len(counted))[outcomes.relation_counts.argmin()]  # This one lacks some predicates.
    figures = outcomes.figures(draws)
    assert len(figures) == 7 and figures["Mean"].any()
    for row, counts in enumerate(draws):
        drawn = [counted[image] for image in np.arange(len(counted)).repeat(counts)]
        metrics = scorer_of(drawn, protocol=protocol).result().metrics
        for name, values in figures.items():
            assert values[row] == pytest.approx(metrics[name], abs=1e-9)


def test_outcomes_and_examples_of_detected_boxes():
    truth = graph(APART, [1, 2, 3], [[0, 1, 1], [0, 1, 1], [1, 0, 2], [0, 2, 3]])
    # The third box is not found, and the first is found twice.
    boxes, pairs = [APART[1], APART[0], [0, 0, 9, 8], [70, 70, 80, 80]], [[2, 0], [1, 0], [0, 1], [0, 3]]
    probabilities = np.eye(6)[[4, 1, 5, 2]] * [[0.2], [0.4], [0.3], [0.9]]
    prediction = PairScores(boxes, [2, 1, 1, 3], np.ones(4), pairs, probabilities)
    outcomes = scorer_of(
        [(truth, prediction), (graph(APART, [1, 2, 3]), prediction), (truth, None)]
    ).outcomes()
    assert outcomes.images.tolist() == [0] * 4 + [1] * 4
    assert outcomes.ranks.tolist() == [1, 1] + [100] * 6
    assert outcomes.predicted.tolist() == [1, 1, 5] + [0] * 5
    assert outcomes.confusions()[1:3].tolist() == [[2, 2, 0, 0, 0, 0], [1, 0, 0, 0, 0, 1]]
    shown = example_images.describe(truth, prediction, plain.VOCABULARY)
    assert [dataclasses.astuple(guess) for guess in shown.triplets] == [
        (0, 3, "predicate 2", 0.9, (), "unannotated"),
        (1, 0, "predicate 1", 0.4, (0, 1), "right"),
        (0, 1, "predicate 5", 0.3, (), "wrong"),
        (2, 0, "predicate 4", 0.2, (), "wrong"),
    ]


def test_the_predicate_on_a_pair_is_kept_however_low_it_ranks():
    pairs = np.argwhere(~np.eye(12, dtype=bool))
    truth = graph([[20 * i, 0, 20 * i + 9, 9] for i in range(12)], [1] * 12, np.insert(pairs, 2, 3, axis=1))
    probabilities = np.outer(np.linspace(1, 0.1, 132), np.eye(6)[3])
    scores = PairScores(truth.boxes, truth.labels, np.ones(12), pairs, probabilities)
    outcomes = scorer_of([(truth, scores)]).outcomes()
    assert outcomes.ranks.tolist() == [*range(100), *[100] * 32]
    assert set(outcomes.predicted) == {3}


def test_examples_are_readable_and_varied():
    images = [[], [1, 2], list(range(1, 10)), *[[1, 1, 2]] * 6, [3, 4, 4], [1, 5, 6, 7]]
    counts, predicates = np.array([len(image) for image in images]), np.concatenate(images[1:])
    assert example_images.choose(counts, predicates) == [3, 4, 5, 6, 9, 10]
    assert example_images.choose(counts[:3], predicates) == [1, 2]


@settings(max_examples=20)
@given(
    seed=st.integers(0, 1000),
    cuts=st.lists(st.integers(0, 10), min_size=1, max_size=3),
    protocol=st.sampled_from(PROTOCOLS),
    task=st.sampled_from(TASKS),
)
def test_merged_shares_equal_the_whole_bit_for_bit(seed, cuts, protocol, task):
    images = random_images(seed, 10, given_boxes=task != "sgdet")
    options = {"frontier": seed % 2 == 0, "protocol": protocol, "task": task, "seen": [[1, 1, 1], [1, 2, 3]]}
    whole, merged = scorer_of(images, **options), scorer_of([], **options)
    for start, stop in itertools.pairwise([0, *sorted(cuts), 10]):
        merged.merge(scorer_of(images[start:stop], **options).state())
    assert merged.result() == whole.result()
    np.testing.assert_equal(vars(merged.outcomes()), vars(whole.outcomes()))


def write_results(folder, seed=0, protocol="vg"):
    images = random_images(seed, 6)
    scorer = scorer_of(images, frontier=True, protocol=protocol, task="sgcls", caveats=["猫"])
    scores, config = dataclasses.replace(scorer.result(), balance=0.25), {"train.steps": 9, "seed": seed}
    shown = tuple(example_images.describe(*image, plain.VOCABULARY) for image in images)
    results = Results(config, "abc", scores, 6, {"loss/total": [(3, 0.5)]}, scorer.outcomes(), shown)
    manifests.write(folder / "run.json", {"config": config, "data_fingerprint": "abc"}, run_manifest.VERSION)
    results.write(folder)
    return results


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_results_come_back_from_three_files(tmp_path, protocol):
    written, read = write_results(tmp_path, protocol=protocol), Results.read(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == set(FILES)
    np.testing.assert_equal(vars(read.outcomes), vars(written.outcomes))
    assert vars(read) | {"outcomes": None} == vars(written) | {"outcomes": None}
    assert json.dumps(read.scores.to_json()) == json.dumps(written.scores.to_json())
    assert (read.balance, len(read.frontier.points)) == (0.25, 21)
    assert json.loads((tmp_path / "metrics.json").read_bytes())["frontier"]["area"] == read.frontier.area


def test_a_run_that_goes_on_or_lacks_a_file_is_not_finished(tmp_path):
    for name in FILES:
        write_results(tmp_path)
        assert Results.is_finished(tmp_path)
        (tmp_path / name).unlink()
        assert not Results.is_finished(tmp_path)
    write_results(tmp_path)
    manifests.write(
        tmp_path / "run.json",
        {"config": {"train.steps": 10}, "data_fingerprint": "abc"},
        run_manifest.VERSION,
    )
    with pytest.raises(InputError, match="Run the same `dbiased train`"):
        Results.read(tmp_path)


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_short_is_named(tmp_path, name):
    write_results(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:40])
    with pytest.raises(InputError, match=name):
        Results.read(tmp_path)


@pytest.mark.parametrize("column", ["relation_counts", "predicates", "ranks", "predicted", "examples"])
@pytest.mark.parametrize("change", [lambda values: values[1:], lambda values: values + 100])
def test_outcomes_that_do_not_fit_the_metrics_are_refused(tmp_path, column, change):
    write_results(tmp_path)
    arrays = array_files.load(tmp_path / "outcomes.npz")
    array_files.save(tmp_path / "outcomes.npz", arrays | {column: change(arrays[column])})
    with pytest.raises(InputError, match="is damaged, or is not of the same run"):
        Results.read(tmp_path)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_point_of_the_frontier_is_the_score_at_its_balance(protocol):
    images = random_images(3, 6)
    point = scorer_of(images, frontier=True, protocol=protocol).result().frontier.points[7]
    dialled = [(truth, list(dial(scores))[7]) for truth, scores in images]
    metrics = scorer_of(dialled, protocol=protocol).result().metrics
    assert point.metrics == {name: metrics[name] for name in point.metrics}
    assert point.metrics["R@100"] > 0
