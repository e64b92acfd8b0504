"""An object that is listed several times is still one object."""

import numpy as np
import pytest

from dbiased_jax.core.graphs import MAX_BOXES, PROTOCOLS, ordered_pairs
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.metrics.scorer import Scorer
from tests.metrics import plain
from tests.metrics.golden import graph

BOXES = np.array([[50.4, 20.7, 150.2, 300.6], [20.3, 150.5, 30.8, 161.1]])
TRUTH = graph(BOXES, [1, 2], [[0, 1, 3]])
THREE_GUESSES = [[0, 1, 1], [2, 3, 2], [4, 5, 3]]


def scored(truth, prediction, **options):
    scorer = Scorer(plain.VOCABULARY, **options)
    scorer.add(truth, prediction)
    return scorer.result().metrics


def with_fresh_boxes(shared):
    ends = shared.relations[:, :2].ravel()
    rows = np.column_stack([np.arange(len(ends)).reshape(-1, 2), shared.relations[:, 2]])
    scores = {"object_scores": shared.object_scores[ends], "relation_scores": shared.relation_scores}
    return graph(shared.boxes[ends], shared.labels[ends], rows, **scores)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("objects", [4, 12])
def test_two_boxes_a_triplet_score_as_shared_ones_also_past_the_box_limit(protocol, objects):
    random = np.random.default_rng(objects)
    boxes = [[20 * place, 0, 20 * place + 9, 9] for place in range(objects)]
    labels, pairs = random.integers(1, 4, objects), ordered_pairs(objects)
    truth = graph(boxes, labels, np.column_stack([pairs, random.integers(1, 6, len(pairs))]))
    shared = plain.as_graph(
        PairScores(boxes, labels, random.random(objects), pairs, random.random((len(pairs), 6)))
    )
    fresh = with_fresh_boxes(shared)
    assert (len(fresh.boxes) > MAX_BOXES) == (objects == 12)
    options = {"protocol": protocol, "task": "sgcls"}
    assert scored(truth, fresh, **options) == scored(truth, shared, **options)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "copies",
    [(BOXES, BOXES), (BOXES.round(), BOXES // 1), (BOXES + 0.004, BOXES - 0.04)],
    ids=["equal", "whole pixels", "decimals"],
)
def test_rounding_and_scores_make_no_new_object(protocol, copies):
    boxes, labels, object_scores = np.vstack([BOXES, *copies]), [1, 2] * 3, [0.9, 0.9, 0.8, 0.8, 0.7, 0.7]
    listed = graph(boxes, labels, THREE_GUESSES, object_scores=object_scores)
    table = np.eye(6)[1:4] + 1e-9
    dense = PairScores(boxes, labels, object_scores, [row[:2] for row in THREE_GUESSES], table)
    for prediction in (listed, dense):
        metrics = scored(TRUTH, prediction, protocol=protocol)
        assert (metrics["R@20"], metrics["mR@20"], metrics["ng-mR@20"]) == (0, 0, 20)


@pytest.mark.parametrize("shift", [0, 0.01])
def test_the_listing_with_the_best_product_speaks_for_a_pair(shift):
    scores = {"object_scores": [0.5, 0.5, 1, 1], "relation_scores": [0.9, 0.3]}
    prediction = graph(np.vstack([BOXES, BOXES + shift]), [1, 2] * 2, [[0, 1, 1], [2, 3, 3]], **scores)
    assert scored(TRUTH, prediction)["R@20"] == 100


def test_another_label_or_place_is_another_object():
    relations = [[0, 1, 1], [2, 1, 3]]
    assert scored(TRUTH, graph([*BOXES, BOXES[0]], [3, 2, 1], relations))["R@20"] == 100
    assert scored(TRUTH, graph([*BOXES, BOXES[0] + 2], [1, 2, 1], relations))["R@20"] == 100


def test_equal_boxes_that_the_annotation_gives_stay_apart():
    truth = graph([*BOXES, BOXES[0]], [1, 2, 1], [[0, 1, 1], [2, 1, 2]])
    reordered = graph(truth.boxes[[1, 0, 2]].round(), [2, 1, 1], [[1, 0, 1], [2, 0, 2]])
    assert scored(truth, truth)["R@20"] == scored(truth, reordered)["R@20"] == 100


def test_accuracy_follows_two_labels_of_one_box_in_either_order():
    boxes = [BOXES[0], *BOXES]
    truth, swapped = graph(boxes, [1, 3, 2], [[0, 2, 1]]), graph(boxes, [3, 1, 2], [[1, 2, 1]])
    assert scored(truth, swapped, task="predcls")["A@20"] == 100
