import copy

import numpy as np
import pytest

from dbiased_jax import photos
from dbiased_jax.core.regions import class_probabilities
from dbiased_jax.detectors.detr import MIN_SCORE, choose_queries

# From DetrForObjectDetection of transformers 5.27.1, on the photos at their own size and without padding.
# Its boxes end one past their last pixel.
VERIFIED = {
    "2370799.jpg": [
        ("motorcycle", 0.9983, [41.14, 141.08, 207.52, 225.67]),
        ("person", 0.9982, [236.02, 113.4, 276.71, 176.66]),
        ("person", 0.9928, [100.24, 90.57, 163.47, 190.07]),
    ],
    "2373554.jpg": [
        ("person", 0.9991, [184.26, 50.25, 270.47, 238.34]),
        ("skis", 0.9985, [221.45, 235.18, 269.88, 271.38]),
    ],
    "2332650.jpg": [
        ("person", 0.9982, [207.37, 75.6, 284.66, 288.24]),
        ("sink", 0.9764, [82.14, 292.0, 286.31, 374.77]),
        ("toilet", 0.9564, [152.99, 226.76, 214.57, 295.09]),
    ],
}


@pytest.fixture(scope="module")
def skier(shared):
    return photos.load(shared / "data/photos/2373554.jpg")


def test_classes_are_the_80_of_coco(detr):
    assert (len(detr.classes), detr.class_count) == (80, 81)
    assert [detr.classes[index] for index in (0, 11, 60, 79)] == [
        "person",
        "stop sign",
        "dining table",
        "toothbrush",
    ]


@pytest.mark.parity
@pytest.mark.parametrize("name", VERIFIED)
def test_detections_match_transformers(detr, shared, name):
    [found] = detr.extract([photos.load(shared / "data/photos" / name)], [None])
    probabilities = class_probabilities(found.detection_logits)[:, 1:]
    assert (probabilities.max(axis=1) > 0.95).sum() == len(VERIFIED[name])
    for row, (label, score, box) in enumerate(VERIFIED[name]):
        assert detr.classes[probabilities[row].argmax()] == label
        assert probabilities[row].max() == pytest.approx(score, abs=2e-4)
        np.testing.assert_allclose(found.detection_boxes[row], np.subtract(box, [0, 0, 1, 1]), atol=0.02)
    assert probabilities.max(axis=1).min() >= MIN_SCORE


def test_given_boxes_get_the_features_of_equal_detections(detr, skier):
    [found] = detr.extract([skier], [None])
    [given] = detr.extract([skier], [found.detection_boxes], detect=False)
    np.testing.assert_allclose(given.box_features, found.detection_features, atol=1e-5)
    assert (found.feature_map.shape, given.box_features.shape) == ((9, 16, 256), (2, 2048))
    np.testing.assert_allclose(given.box_features.std(axis=1), 1, atol=1e-3)
    assert (
        found.box_features is found.detection_class_boxes is given.box_logits is given.detection_boxes is None
    )


def test_a_shrunk_photo_gives_boxes_in_its_own_pixels(detr, skier):
    small = copy.copy(detr)
    small.settings = detr.Settings(281)  # The doubled photo shrinks back to the size that the reference saw.
    [found] = small.extract([skier.repeat(2, axis=0).repeat(2, axis=1)], [None])
    np.testing.assert_allclose(
        found.detection_boxes[0], np.multiply(VERIFIED["2373554.jpg"][0][2], 2), atol=8
    )


def test_tiny_photos_in_a_batch_match_one_without_padding(detr, skier, monkeypatch):
    crop, boxes = skier[50:127, 180:281], np.float32([[5, 5, 100, 76], [-30, -30, -10, -10]])
    batched = copy.copy(detr)
    batched.batch_size = 3
    dot, padded = batched.extract([skier[:1, :1], crop], [np.zeros((1, 4)), boxes])
    assert dot.feature_map.shape == (1, 1, 256)
    assert not dot.detection_boxes.any()

    monkeypatch.setattr(detr, "input_sizes", lambda size: (size, size))
    [alone] = detr.extract([crop], [boxes])
    assert len(alone.detection_boxes)
    for name, values in vars(alone).items():
        if values is not None:
            np.testing.assert_allclose(getattr(padded, name), values, atol=2e-3, err_msg=name)


def test_weak_and_repeated_queries_are_dropped():
    queries = [
        ([0.4, 0.6, 0.0], [0, 0, 99, 79]),  # Repeats the next one.
        ([0.1, 0.9, 0.0], [0, 0, 99, 99]),
        ([0.5, 0.0, 0.5], [0, 0, 99, 79]),  # As close, but of another class.
        ([0.3, 0.0, 0.7], [300, 0, 399, 99]),
        ([0.8, 0.2, 0.0], [300, 0, 399, 97]),  # The same box under another name.
        ([0.9, 0.05, 0.05], [500, 0, 599, 99]),
    ]
    probabilities, boxes = map(np.float32, zip(*queries, strict=True))
    assert choose_queries(probabilities, boxes).tolist() == [1, 3, 2]
    assert choose_queries(probabilities[-1:], boxes[-1:]).tolist() == []
