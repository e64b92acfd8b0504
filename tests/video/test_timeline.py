"""Tracks and smoothing, on scores that the tests make up."""

import itertools

import numpy as np
import pytest

from dbiased_jax import PairScores, SceneGraph, Vocabulary
from dbiased_jax.core.graphs import ordered_pairs
from dbiased_jax.predict.graph_selection import READABLE, SCORABLE
from dbiased_jax.predict.reader import Reader
from dbiased_jax.video.camera import Camera
from dbiased_jax.video.clips import Frame
from dbiased_jax.video.timeline import Timeline
from tests.video.stand_in import SIZE, painted

VOCABULARY = Vocabulary(("person", "hat", "cap", "person 1"), ("wear", "hold"))
LEFT, RIGHT, HAT = ("person", 10, 20, 50, 110), ("person", 60, 20, 100, 110), ("hat", 45, 10, 65, 25)
CAP = ("cap", *HAT[1:])
STILL = painted()


def follow(steps, fps=5, selection=READABLE, pixels=lambda number: STILL):
    """A step has the objects, and the predicates' probabilities for some of their pairs."""
    timeline, lines = Timeline(VOCABULARY, selection, Reader(VOCABULARY), 0.5), []
    for number, (objects, chances) in enumerate(steps):
        boxes = np.float32([each[1:] for each in objects]).reshape(-1, 4)
        labels = np.int32([VOCABULARY.object_ids[each[0]] for each in objects])
        pairs = ordered_pairs(len(objects))
        rows = np.reshape([chances.get(tuple(pair), (0, 0)) for pair in pairs.tolist()], (-1, 2))
        probabilities = np.column_stack([1 - rows.sum(axis=1), rows])
        found = PairScores(boxes, labels, np.full(len(labels), 0.9), pairs, probabilities)
        source = SceneGraph(str(number), boxes, labels, np.zeros((0, 3), np.int32), SIZE)
        lines.append(timeline.add(Frame(number, number / fps, pixels(number)), source, found)[1])
    return lines


def triplets(line):
    names = [each["name"] for each in line["objects"]]
    return [(names[each["subject"]], each["predicate"], names[each["object"]]) for each in line["relations"]]


def worn(chance):
    return [LEFT, HAT], {(0, 1): (chance, 0)}


WORN = [("person 2", "wear", "hat 1")]


def test_noise_about_a_threshold_changes_nothing():
    chances = [0.6, *np.random.default_rng(0).uniform(0.2, 0.65, 40)]
    assert len({len(follow([worn(chance)])[0]["relations"]) for chance in chances}) == 2
    lines = follow(map(worn, chances))
    assert all(triplets(line) == WORN and line["relations"][0]["since"] == 0 for line in lines)
    assert 0.35 < lines[-1]["relations"][0]["score"] < 0.5


@pytest.mark.parametrize("fps", [2, 5, 15])
def test_a_real_change_shows_within_a_second_or_two_at_any_rate(fps):
    lines = follow(map(worn, [0.01] * 3 * fps + [0.9] * 3 * fps + [0.01] * 2 * fps), fps)
    [ended] = [each for line in lines for each in line["ended"]]
    assert (ended["subject"], ended["predicate"]) == ({"name": "person 2", "track": 1}, "wear")
    assert 3 <= ended["since"] <= 4.5 and 6 <= ended["until"] <= 7
    assert all(bool(line["relations"]) == (ended["since"] <= line["time"] < ended["until"]) for line in lines)


def test_a_hat_has_one_wearer_in_every_frame():
    random = np.random.default_rng(0)
    steps = [([LEFT, RIGHT, HAT], {(0, 2): (0.9, 0)})] * 5
    for left, right in random.uniform(0.5, 0.9, (20, 2)):
        steps.append(([LEFT, RIGHT, HAT], {(0, 2): (left, 0), (1, 2): (right, 0)}))
    found = list(map(triplets, follow(steps + [([LEFT, RIGHT, HAT], {(1, 2): (0.9, 0)})] * 8)))
    assert found[:25] == [WORN] * 25 and found[-1] == [("person 3", "wear", "hat 1")]
    assert max(map(len, found)) == 1


@pytest.mark.parametrize("selection", [READABLE, SCORABLE])
def test_names_follow_the_objects_and_not_their_order(selection):
    lines = follow(
        [([LEFT], {}), ([RIGHT, LEFT], {}), ([LEFT, RIGHT], {}), *[([RIGHT], {})] * 6], 5, selection
    )
    seen = {(each["name"], each["track"], each["box"][0]) for line in lines for each in line["objects"]}
    assert seen == {("person 2", 1, 10), ("person 3", 2, 60)}
    assert len(lines[-1]["objects"]) == 1


def test_a_missed_object_is_bridged_then_remembered_then_forgotten():
    missed = [([LEFT], {})]
    lines = follow(
        [worn(0.9), *missed * 3, worn(0.9), *missed * 7, worn(0.9), *missed * 11, *[worn(0.9)] * 2]
    )
    assert all(triplets(line) == WORN for line in lines[:9])
    assert [len(line["objects"]) for line in lines[9:12]] == [1, 1, 1]
    assert [lines[row]["objects"][1]["name"] for row in (12, -1)] == ["hat 1", "hat 2"]


def test_a_single_sighting_adds_nothing():
    lines = follow([([LEFT], {}), worn(0.9), *[([LEFT], {})] * 4])
    assert [(len(line["objects"]), line["relations"]) for line in lines] == [(1, [])] * 6


def test_a_label_outlasts_a_doubt_but_not_a_lasting_correction():
    cap = [CAP], {}
    lines = follow([([HAT], {}), cap, cap, ([HAT], {}), *[cap] * 15])
    seen = [(each["label"], each["name"], each["track"]) for line in lines for each in line["objects"]]
    assert seen[:6] == [("hat", "hat 1", 1)] * 6 and seen[-1] == ("cap", "cap 1", 1)


def identities(line):
    return [(each["name"], each["track"]) for each in line["objects"]]


@pytest.mark.parametrize("selection", [READABLE, SCORABLE])
def test_a_renamed_object_keeps_its_track_and_its_relations(selection):
    as_cap = [LEFT, CAP], worn(0.9)[1]
    lines = follow([worn(0.9)] * 2 + [as_cap] * 15 + [worn(0.9)] * 20, 5, selection)
    names = [name for name, _ in itertools.groupby(identities(line)[1] for line in lines)]
    assert names == [("hat 1", 2), ("cap 1", 2), ("hat 1", 2)]
    assert all(len(line["objects"]) == 2 and not line["ended"] for line in lines)
    assert {line["relations"][0]["since"] for line in lines} == {0}


def test_a_relation_ends_under_the_names_that_it_last_had():
    lines = follow([worn(0.9)] + [([LEFT, CAP], worn(0.9)[1])] * 10 + [([LEFT], {})] * 6)
    [ended] = [each for line in lines for each in line["ended"]]
    assert (ended["object"], ended["since"]) == ({"name": "cap 1", "track": 2}, 0)


@pytest.mark.parametrize("twin", [CAP, ("hat", 45, 10, 65, 21)])
def test_an_object_that_one_frame_shows_twice_keeps_its_first_track(twin):
    lines = follow([([HAT], {}), ([HAT, twin], {}), *[([twin], {})] * 12])
    assert [[each["track"] for each in line["objects"]] for line in lines] == [[1]] * 14
    assert lines[-1]["objects"][0]["label"] == twin[0]


@pytest.mark.parametrize("selection", [READABLE, SCORABLE])
def test_two_labels_that_are_shown_together_on_one_box_keep_their_own_tracks(selection):
    lines = follow([([HAT, CAP], {}), ([CAP, HAT], {})] * 3, 5, selection)
    assert list(map(identities, lines)) == [[("hat 1", 1), ("cap 1", 2)]] * 6


@pytest.mark.parametrize("selection", [READABLE, SCORABLE])
def test_another_thing_in_part_of_the_place_gets_its_own_track(selection):
    lines = follow([([HAT], {}), *[([("cap", 52, 10, 72, 25)], {})] * 12], 5, selection)
    assert identities(lines[-1]) == [("cap 1", 2)]


def test_in_full_a_candidate_that_frames_lack_sinks_below_the_steady_ones():
    steady = {(0, 1): (0.5, 0)}
    steps = [([LEFT, HAT, RIGHT], steady | {(2, 1): (0.8, 0)}), ([LEFT, HAT], steady)]
    first, second = follow(steps, 5, SCORABLE)
    assert triplets(first)[:2] == [("person 3", "wear", "hat 1"), *WORN] == triplets(second)[1::-1]
    assert second["objects"][2]["score"] == pytest.approx(0.9 / (1 + np.exp(0.2 / 1.5)), abs=1e-3)


def test_in_full_the_boxes_are_the_detectors_own():
    hats = [("hat", left, 10, left + 20, 25) for left in (45, 47, 44, 46)]
    lines = follow([([hat], {}) for hat in hats], 5, SCORABLE)
    assert [line["objects"][0]["box"] for line in lines] == [list(hat[1:]) for hat in hats]


def test_a_small_object_keeps_its_track_in_a_pan_of_more_than_its_width():
    steps = [([("hat", 20 + 15 * number, 10, 28 + 15 * number, 18)], {}) for number in range(5)]
    lines = follow(steps, pixels=lambda number: np.roll(STILL, 15 * number, axis=1))
    assert [[each["track"] for each in line["objects"]] for line in lines] == [[1]] * 5


def test_a_small_object_that_moves_by_its_own_width_leaves_no_trail():
    lines = follow([([("hat", 10 * number, 10, 10 * number + 9, 19)], {}) for number in range(6)])
    assert [[each["track"] for each in line["objects"]] for line in lines] == [[1]] * 6


def test_a_cut_ends_all_at_once_even_if_the_boxes_stay():
    other = painted(people=[100], hat=None, ground=1)
    lines = follow([worn(0.9)] * 4, pixels=lambda number: STILL if number < 3 else other)
    assert triplets(lines[3]) == [("person 3", "wear", "hat 2")]
    assert [(each["since"], each["until"]) for each in lines[3]["ended"]] == [(0, 0.6)]


def test_a_cut_that_goes_unnoticed_leaves_nothing_after_a_second():
    last = follow([worn(1)] * 20 + [([], {})] * 6)[-1]
    assert last["objects"] == last["relations"] == []


def test_neither_a_lamp_nor_a_blank_picture_is_a_cut():
    for first, second in ((STILL, STILL // 2), (STILL * 0, STILL * 0)):
        camera = Camera()
        assert camera.shift(first) is None and camera.shift(second).tolist() == [0, 0]
