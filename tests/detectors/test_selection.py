import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.core import boxes as box_ops
from dbiased_jax.detectors import suppression
from dbiased_jax.detectors.faster_rcnn import choose_detections
from tests.builders import random_boxes


def apart(count, classes):
    boxes = np.arange(count)[:, None] * 20.0 + [0, 0, 9, 9]
    return boxes[:, None].repeat(classes, axis=1)


def test_decode_moves_scales_and_caps():
    offsets = np.array([[0, 0, 0, 0], [0.5, -1, np.log(2), 0], [0, 0, 99, 0]])
    decoded = suppression.decode(np.array([0.0, 0, 15, 9]), offsets)
    np.testing.assert_allclose(decoded, [[0, 0, 15, 9], [0, -10, 31, -1], [-492, 0, 507, 9]], atol=1e-9)


@given(st.integers(0, 1000), st.integers(0, 30), st.floats(0.05, 0.9))
def test_a_box_is_kept_exactly_when_no_better_kept_box_covers_it(seed, count, max_iou):
    rng = np.random.default_rng(seed)
    boxes, scores = np.sort(rng.uniform(0, 50, (count, 2, 2)), axis=1).reshape(count, 4), rng.random(count)
    kept = suppression.suppress(boxes, scores, max_iou)
    covered = (box_ops.iou(boxes[:, None], boxes[kept]) > max_iou) & (scores[:, None] < scores[kept])
    assert kept.tolist() == [row for row in np.argsort(-scores) if not covered[row].any()]
    assert suppression.suppress(boxes, scores, max_iou, limit=3).tolist() == kept[:3].tolist()


@given(st.integers(0, 1000), st.integers(1, 12))
def test_distinct_suppresses_within_each_class_and_then_among_all(seed, limit):
    rng = np.random.default_rng(seed)
    boxes = random_boxes(8, rng)[rng.integers(0, 8, 40)] + rng.normal(0, 0.4, (40, 4))
    class_scores = rng.random((40, 3))
    scores, labels = class_scores.max(axis=1), class_scores.argmax(axis=1)
    groups = (np.flatnonzero((labels == label) & (scores >= 0.5)) for label in range(3))
    left = np.concatenate([rows[suppression.suppress(boxes[rows], scores[rows], 0.5)] for rows in groups])
    expected = left[suppression.suppress(boxes[left], scores[left], 0.9, limit)]
    assert suppression.distinct(class_scores, boxes, 0.5, 0.5, limit).tolist() == expected.tolist()


def test_a_suppressed_proposal_falls_back_to_its_next_class():
    class_boxes = apart(3, 3)
    class_boxes[0, 1] = class_boxes[1, 1]
    probabilities = np.array([[0.1, 0.6, 0.3], [0.1, 0.895, 0.005], [0.99, 0.005, 0.005]])
    np.testing.assert_equal(choose_detections(probabilities, class_boxes), ([0, 1], [2, 1]))
    np.testing.assert_equal(choose_detections(probabilities[2:], class_boxes[2:]), ([], []))


def test_the_best_80_of_a_class_come_from_its_first_300():
    scores = np.linspace(0.1, 0.9, 320)
    kept, _ = choose_detections(np.stack([1 - scores, scores], axis=1), apart(320, 2))
    assert kept.tolist() == list(range(220, 300))
