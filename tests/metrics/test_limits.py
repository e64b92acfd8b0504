"""The scorer at its limits, and past them."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import MAX_BOXES, MAX_SIDE, ordered_pairs
from dbiased_jax.metrics import matching
from dbiased_jax.metrics import scorer as scorer_module
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.metrics.scorer import Scorer
from tests.metrics import plain
from tests.metrics.golden import graph


def scored(images, **options):
    scorer = Scorer(plain.VOCABULARY, **options)
    for truth, prediction in images:
        scorer.add(truth, prediction)
    return scorer.result().metrics


def scored_with_peak(images, **options):
    tracemalloc.start()
    try:
        return scored(images, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def row_of_boxes(count, relations):
    """All of one class, and none overlaps another."""
    return graph([[20 * place, 0, 20 * place + 9, 9] for place in range(count)], [1] * count, relations)


def on_every_pair(count):
    return np.pad(ordered_pairs(count), ((0, 0), (0, 1)), constant_values=1)


@given(st.lists(st.integers(0, 4)), st.lists(st.integers(0, 4)), st.integers(1, 8))
def test_blocks_hold_every_equal_pair_once(left, right, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "MATCHES_PER_BLOCK", size)
        blocks = list(matching.equal_pairs(np.array(left, int), np.array(right, int)))
    pairs = [[i, j] for i, a in enumerate(left) for j, b in enumerate(right) if a == b]
    assert [pair for block in blocks for pair in np.column_stack(block).tolist()] == pairs
    assert all(len(rows) <= size or len(set(rows)) == 1 for rows, _ in blocks)
    assert sum(len(set(rows)) for rows, _ in blocks) == len({i for i, _ in pairs})


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("size", [1, 50])
def test_the_size_of_blocks_changes_no_figure(monkeypatch, seed, size):
    random = np.random.default_rng(seed)
    boxes, pairs = plain.random_boxes(random, 12), ordered_pairs(12)
    relations = np.column_stack([pairs, random.integers(1, 3, len(pairs))])
    probabilities = random.dirichlet(np.ones(plain.PREDICATES + 1), len(pairs))
    found = PairScores(plain.random_boxes(random, 12), [1] * 12, random.random(12), pairs, probabilities)
    images = [(graph(boxes, [1] * 12, relations), found), plain.random_image(random, given_boxes=False)]
    expected = scored(images, protocol="open-images")
    monkeypatch.setattr(matching, "MATCHES_PER_BLOCK", size)
    assert scored(images, protocol="open-images") == expected


def test_a_relation_on_every_pair_is_not_joined_with_every_candidate():
    image = row_of_boxes(200, on_every_pair(200))
    metrics, peak = scored_with_peak([(image, image)], protocol="open-images", task="predcls")
    assert [metrics["R@100"], metrics["vg_R@100"]] == pytest.approx([100 * 100 / (200 * 199)] * 2)
    assert peak < 30e6  # The boxes of all 4 million matches would take 127 MB.


def test_large_images_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(scorer_module, "RELATIONS_PER_MATCH", 5000)
    images = [(row_of_boxes(100, on_every_pair(100)), row_of_boxes(100, [[0, 1, 1]]))] * 30
    metrics, peak = scored_with_peak(images, task="predcls")
    assert metrics["R@100"] == pytest.approx(100 / 9900)
    assert peak < 2 * scored_with_peak(images[:1], task="predcls")[1]


def test_detections_are_not_joined_with_all_boxes_at_once():
    image = row_of_boxes(MAX_BOXES, [[0, 1, 1]])
    metrics, peak = scored_with_peak([(image, image)] * 10)
    # 100 detections reach a recall of 0.1, and so 11 of the 101 points.
    assert metrics["detection_mAP"] == pytest.approx(100 * 11 / 101)
    assert peak < 30e6


def test_boxes_past_the_limits_are_refused():
    small, many = row_of_boxes(2, [[0, 1, 1]]), row_of_boxes(MAX_BOXES + 1, [[0, 1, 1]])
    far = graph([[0, 0, 9, 9], [MAX_SIDE, 0, MAX_SIDE + 1, 9]], [1, 1], [[0, 1, 1]])
    for bad, message in [(many, "1,001 {} boxes; the limit is 1,000"), (far, "{} graph.* most 1,000,000")]:
        dense = PairScores(bad.boxes, bad.labels, np.ones(len(bad.labels)), [[0, 1]], np.ones((1, 6)))
        for side, image in [("annotated", (bad, None)), *(("predicted", (small, p)) for p in (bad, dense))]:
            with pytest.raises(InputError, match=message.format(side)):
                scored([image])
