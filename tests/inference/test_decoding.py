import numpy as np
import pytest

from dbiased_jax import DualLogits, InputError, PairScores, Vocabulary
from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.core.graphs import ordered_pairs
from dbiased_jax.datasets.statistics import Statistics
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.predict.graph_selection import READABLE, SCORABLE, Selection, drop_weak_objects
from dbiased_jax.runs.run import Run
from tests.builders import config_of, graph_of

COUNTS = np.array([10_000.0, 400, 100, 0])
POSTERIOR = np.array([0.5, 0.3, 0.15, 0.05])
ISF = 1 / np.array([100, 20, 10, 1])
GRAPH = graph_of([[0, 0, 9, 9]] * 4, [1] * 4)


def decoded(variant, probabilities, balance=None, best_balance=None, **fields):
    config, statistics = config_of(f"base:{variant}", **fields), Statistics(COUNTS, *np.zeros((3, 0)))
    run = Run(
        config,
        Vocabulary(("a",), ("x", "y", "z")),
        statistics,
        Inputs(config.task, {}),
        "",
        best_balance,
    )
    scores = PairScores(
        GRAPH.boxes, GRAPH.labels, np.ones(4), [[0, 1]], [probabilities / probabilities.sum()]
    )
    return Decoding.of(run, balance)(scores).probabilities[0]


def test_logit_adjustment_divides_by_the_root_of_the_counts():
    expected = POSTERIOR / [100, 20, 10, 1]
    np.testing.assert_allclose(decoded("logit_adjustment", POSTERIOR), expected / expected.sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("variant", "weights"), [("classic", ISF), ("isf", np.sqrt(ISF)), ("plain", 1), ("tail_r", 1)]
)
def test_the_balance_undoes_the_weights_and_ranks_by_expected_gain(variant, weights):
    np.testing.assert_allclose(decoded(variant, POSTERIOR * weights, 0), [0, 0.3, 0.15, 0], rtol=1e-5)
    np.testing.assert_allclose(decoded(variant, POSTERIOR * weights, 1), [0, 0.3, 0.6, 0], rtol=1e-5)
    gain = (1 / 500 + 1 / 300) / (1 / 500 + 1 / 1200)
    np.testing.assert_allclose(
        decoded(variant, POSTERIOR * weights, 0.5), [0, 0.3, 0.15 * gain, 0], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("variant", "usual_pairs", "crowding"),
    [
        ("plain", 0.75, 2),
        ("plain", 3.0, 0.5),
        ("plain", 0.01, 4),
        ("plain,sgdet", 0.75, 1),
        ("classic,plain", 0.75, 1),
    ],
)
def test_a_crowded_image_leans_to_mean_recall(variant, usual_pairs, crowding):
    """The image's one pair is related with probability 0.5, so a hit is one of 1.5 expected."""
    gain = (1 / 500 / crowding + 1 / 300) / (1 / 500 / crowding + 1 / 1200)
    for balance, rare in [(0, 0.15), (0.5, 0.15 * gain), (1, 0.6)]:
        found = decoded(variant, POSTERIOR, balance, evaluate__usual_pairs=usual_pairs)
        np.testing.assert_allclose(found, [0, 0.3, rare, 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("variant", "balance"), [("tde", 0.5), ("resampling", 0.5), ("isf", 1.5), ("isf", np.nan)]
)
def test_a_balance_that_cannot_apply_is_refused(variant, balance):
    with pytest.raises(InputError, match="balance"):
        decoded(variant, POSTERIOR, balance)


def test_joined_classifiers_that_agree_decode_as_the_reweighted_one():
    joined = np.exp(DualLogits(np.log(POSTERIOR * ISF), np.log(POSTERIOR)).joined)
    np.testing.assert_allclose(decoded("", joined), decoded("classic", POSTERIOR * ISF), rtol=1e-5)


def test_only_the_default_recipe_takes_the_best_balance_unasked():
    np.testing.assert_array_equal(decoded("", POSTERIOR, best_balance=0.3), decoded("", POSTERIOR, 0.3))
    np.testing.assert_array_equal(decoded("", POSTERIOR, 1, best_balance=0.3), decoded("", POSTERIOR, 1))
    for variant in ("classic", "plain", "single", "logit_adjustment"):
        np.testing.assert_array_equal(decoded(variant, POSTERIOR, None, 0.3), decoded(variant, POSTERIOR))


def test_a_readable_graph_has_one_strong_relation_for_two_objects():
    probabilities = np.zeros((12, 2))
    probabilities[[0, 3, 5, 1], 1] = 0.6, 0.9, 0.4, 0.1  # (0, 1), (1, 0), (1, 3) and (0, 2)
    scores = PairScores(GRAPH.boxes, GRAPH.labels, [1, 1, 0.5, 0.5], ordered_pairs(4), probabilities)
    graph = READABLE.graph(GRAPH, scores)
    assert graph.relations.tolist() == [[1, 0, 1], [1, 3, 1]]
    assert len(Selection.choose(True, False, None, 0.01).graph(GRAPH, scores).relations) == 3
    assert len(SCORABLE.graph(GRAPH, scores).relations) == 12
    narrowed, kept = drop_weak_objects(graph, 0.8)
    assert (kept.tolist(), narrowed.relations.tolist()) == ([0, 1, 3], [[1, 0, 1], [1, 2, 1]])
