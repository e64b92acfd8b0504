"""The rules by which detections become objects, and scores become a graph for a reader."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax import PairScores, Vocabulary
from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import ordered_pairs
from dbiased_jax.predict import naming
from dbiased_jax.predict.reader import Reader
from tests.builders import random_boxes

NAMES = Vocabulary(("person", "hat", "horse", "plant"), ("wearing", "rides", "on", "next to", "in", "holds"))
PERSON, OTHER_PERSON, HAT = [30, 0, 70, 60], [50, 0, 90, 60], [52, 0, 68, 12]
HORSE, OTHER_HORSE = [0, 40, 90, 99], [30, 42, 120, 99]


def read(objects, relations, threshold=None, top_k=10, score=0.9):
    """Objects as (label, box), and probabilities by (subject, predicate, object)."""
    pairs = ordered_pairs(len(objects))
    probabilities = np.zeros((len(pairs), len(NAMES.predicates) + 1))
    for (subject, predicate, object_), value in relations.items():
        probabilities[pairs.tolist().index([subject, object_]), NAMES.predicate_ids[predicate]] = value
    labels, corners = [NAMES.object_ids[label] for label, _ in objects], [box for _, box in objects]
    scores = PairScores(corners, labels, [score] * len(objects), pairs, probabilities)
    return [(s, NAMES.predicates[p - 1], o) for s, o, p in Reader(NAMES).choose(scores, top_k, threshold)[0]]


@pytest.mark.parametrize("threshold", [None, 0])
def test_a_hat_has_one_wearer_and_a_rider_one_horse(threshold):
    people = [("person", PERSON), ("person", OTHER_PERSON)]
    wearers = {(0, "wearing", 2): 0.7, (1, "wearing", 2): 0.8, (2, "on", 0): 0.6, (2, "on", 1): 0.6}
    assert read([*people, ("hat", HAT)], wearers, threshold) == [(1, "wearing", 2)]
    riders = {(0, "rides", 2): 0.7, (0, "rides", 3): 0.6, (1, "rides", 2): 0.6}
    horses = [("horse", HORSE), ("horse", OTHER_HORSE)]
    assert read(people + horses, riders, threshold) == [(0, "rides", 2), (1, "rides", 2)]


def test_a_thing_that_is_larger_than_its_holders_has_one_too():
    objects = [("person", PERSON), ("person", OTHER_PERSON), ("plant", HORSE)]
    assert read(objects, {(0, "holds", 2): 0.7, (1, "holds", 2): 0.8}) == [(1, "holds", 2)]


def test_a_telling_relation_beats_a_likelier_idle_or_vague_one():
    objects = [("person", PERSON), ("horse", HORSE), ("plant", [92, 50, 99, 99])]
    relations = {(0, "rides", 1): 0.35, (0, "on", 1): 0.5, (2, "next to", 1): 0.9}
    assert read(objects, relations) == [(2, "next to", 1), (0, "rides", 1)]
    assert read(objects, relations, top_k=1) == [(0, "rides", 1)]


def test_nothing_is_in_its_own_kind_unless_the_boxes_are_the_users():
    plants, relations = [("plant", HAT), ("plant", OTHER_PERSON)], {(0, "in", 1): 0.8}
    assert read(plants, relations) == []
    assert read(plants, relations, score=1) == [(0, "in", 1)]


def test_doubtful_relations_show_only_under_a_threshold_that_they_reach():
    objects, relations = [("person", PERSON), ("hat", HAT)], {(0, "wearing", 1): 0.5}
    assert read(objects, relations, score=0.1) == read(objects, relations, 0.006, score=0.1) == []
    assert read(objects, relations, 0.004, score=0.1) == [(0, "wearing", 1)]


@given(st.integers(0, 2**32 - 1), st.integers(0, 9), st.sampled_from([None, 0, 0.05]))
def test_any_scores_give_a_short_sorted_graph_with_one_relation_for_two_objects(seed, count, threshold):
    random, pairs = np.random.default_rng(seed), ordered_pairs(count)
    probabilities = random.dirichlet([0.3] * 7, len(pairs))
    objects = random_boxes(count, random), random.integers(1, 5, count), random.random(count)
    scores = PairScores(*objects, pairs, probabilities)
    relations, chosen = Reader(NAMES).choose(scores, 6, threshold)
    products = chosen * scores.object_scores[relations[:, :2]].prod(axis=1)
    assert len({frozenset(ends) for ends in relations[:, :2].tolist()}) == len(relations) <= 6
    assert (np.diff(products) <= 1e-7).all() and (products >= (threshold or 0) - 1e-7).all()
    worn = relations[np.isin(relations[:, 2], [1, 6]), 1].tolist()
    assert len(set(worn)) == len(worn)


def test_one_object_gets_one_box_and_one_name():
    detections = {
        "a person": ([0, 0, 99, 199], [0.9, 0, 0]),
        "the same under another name": ([1, 1, 99, 195], [0, 0.5, 0]),
        "part of that person": ([0, 0, 99, 60], [0.4, 0, 0]),
        "a child in front": ([10, 120, 50, 199], [0.85, 0, 0]),
        "a coat": ([0, 40, 99, 170], [0, 0.6, 0.3]),
        "the coat as a jacket": ([0, 40, 99, 130], [0, 0.3, 0.5]),
        "too weak": ([300, 0, 350, 50], [0, 0, 0.1]),
    }
    corners, probabilities = (np.array(each, np.float32) for each in zip(*detections.values(), strict=True))
    rows, labels, _ = naming.one_each(corners, probabilities, min_score=0.2)
    assert [list(detections)[row] for row in rows] == ["a person", "a child in front", "a coat"]
    assert labels.tolist() == [1, 1, 2]


@given(st.integers(0, 2**32 - 1), st.integers(0, 40), st.integers(1, 6))
def test_candidates_keep_their_scores_and_never_repeat_a_name_in_one_place(seed, count, classes):
    random = np.random.default_rng(seed)
    corners, probabilities = random_boxes(count, random), random.random((count, classes), np.float32)
    rows, labels, scores = naming.candidates(corners, probabilities, 0)
    np.testing.assert_array_equal(scores, probabilities[rows, labels - 1])
    assert len(rows) <= 60 and scores.max(initial=0) == probabilities.max(initial=0)
    are_rivals = (labels[:, None] == labels) & ~np.eye(len(rows), dtype=bool)
    assert (boxes.iou(corners[rows, None], corners[None, rows])[are_rivals] <= 0.5).all()


def test_doubt_comes_from_the_nouns_past_the_second_in_a_list_of_the_usual_length():
    def doubted(probabilities, length):
        padded = np.pad(np.float32([probabilities]), ((0, 0), (0, length - len(probabilities))))
        return naming.with_doubt(padded, np.arange(length))[0, 0]

    assert doubted([0.5, 0.5], 249) == pytest.approx(0.5)
    assert doubted([0.5, 0.25, 0.25, 0.25], 249) == pytest.approx(1 / (2 + 3 * 2 / 3))
    assert doubted([0.5, 0.25, 0.25, 0.25], 498) == pytest.approx(1 / (2 + 3 * 1 / 3))
    assert doubted([0.5, 0.5], 2) == pytest.approx(1 / (2 + 3 * 0.16 * 247 / 249))


def test_kinds_of_one_thing_cast_no_doubt_on_each_other():
    nouns = naming.noun_ids(["shirt", "hat", "red shirt", "Blue_Shirt", "old t-shirt"])
    among_kinds = naming.with_doubt(np.float32([[0.6, 0.1, 0.5, 0.5, 0.5]]), nouns)
    np.testing.assert_allclose(among_kinds[:, :2], naming.with_doubt(np.float32([[0.6, 0.1]]), nouns[:2]))
