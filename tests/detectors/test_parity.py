"""Faster R-CNN against Scene-Graph-Benchmark.pytorch, from the checkpoint and the photo onwards."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from dbiased_jax.core import boxes as box_ops
from dbiased_jax.core.regions import class_probabilities

pytestmark = pytest.mark.parity

MAPS, OWN_BOXES, PIXELS = 3e-4, 5e-3, 0.02


@pytest.fixture(scope="module")
def expected(case):
    return load_file(case / "io.safetensors")


@pytest.fixture(scope="module")
def network_run(rcnn, case_photo):
    [(_, size, levels)] = rcnn.run_network([case_photo])
    return size, levels


@pytest.fixture(scope="module")
def to_photo(expected, case_photo):
    return lambda boxes: box_ops.scale(boxes, *(case_photo.shape[1::-1] / expected["image_size"]))


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def assert_map_close(padded, channels_first):
    _, rows, columns = channels_first.shape
    cells = np.asarray(padded)[:rows, :columns].reshape(rows, columns, -1)
    assert_close(cells, channels_first.transpose(1, 2, 0), MAPS)


def rows_matching(boxes, expected_boxes):
    """Boxes with almost equal scores may swap places."""
    rows = np.abs(expected_boxes[:, None] - boxes[None]).max(axis=-1).argmin(axis=1)
    assert sorted(rows) == list(range(len(boxes)))
    return rows


def test_pyramid(network_run, expected):
    size, levels = network_run
    assert size == tuple(expected["image_size"])
    assert levels[0].shape[1] > expected["p2"].shape[2], "the case should cover our wider padding"
    for name, cells in zip(["p2", "p3", "p4", "p5"], levels, strict=True):
        assert_map_close(cells, expected[name])


def test_proposals(rcnn, network_run, expected):
    size, levels = network_run
    p4_logits, p4_offsets = rcnn.apply("score_anchors", levels)[2]
    assert_map_close(p4_logits, expected["rpn.p4_objectness_logits"])
    assert_map_close(p4_offsets, expected["rpn.p4_offsets"])
    boxes, logits = rcnn.propose(levels, size)
    rows = rows_matching(boxes, expected["proposals.boxes"])
    assert_close(boxes[rows], expected["proposals.boxes"], PIXELS)
    assert_close(1 / (1 + np.exp(-logits[rows])), expected["proposals.scores"], MAPS)


def test_detections(rcnn, network_run, expected):
    size, levels = network_run
    found = rcnn.detect(levels, size)
    boxes, labels = expected["detections.boxes"], expected["detections.labels"]
    rows = rows_matching(found.boxes, boxes)
    assert_close(found.boxes[rows], boxes, PIXELS)
    assert_close(found.class_boxes[rows], expected["detections.boxes_per_class"], PIXELS)
    np.testing.assert_array_equal(found.class_boxes[rows, labels], found.boxes[rows])
    assert_close(found.logits[rows], expected["detections.logits"], OWN_BOXES)
    assert_close(class_probabilities(found.logits)[rows, labels], expected["detections.scores"], OWN_BOXES)
    assert_close(found.features[rows], expected["detections.box_features"], OWN_BOXES)


def test_detections_come_back_in_photo_pixels_and_at_least_one_wide(rcnn, case_photo, expected, to_photo):
    [found] = rcnn.extract([case_photo], [None])
    class_boxes = to_photo(expected["detections.boxes_per_class"])
    class_boxes[..., 2:] = np.maximum(class_boxes[..., 2:], class_boxes[..., :2])
    boxes = class_boxes[np.arange(len(class_boxes)), expected["detections.labels"]]
    rows = rows_matching(found.detection_boxes, boxes)
    assert_close(found.detection_boxes[rows], boxes, PIXELS)
    assert_close(found.detection_class_boxes[rows], class_boxes, PIXELS)


def test_given_boxes(rcnn, case_photo, expected):
    [found] = rcnn.extract([case_photo], [expected["given.original_boxes"]], detect=False)
    assert_close(found.box_logits, expected["given.logits"], MAPS)
    assert_close(found.box_features, expected["given.box_features"], MAPS)


@pytest.mark.parametrize("group", ["outside", "proposals"])
def test_logits_of_stored_boxes(rcnn, case_photo, expected, to_photo, group):
    [found] = rcnn.extract([case_photo], [to_photo(expected[f"{group}.boxes"])], detect=False)
    assert_close(found.box_logits, expected[f"{group}.logits"], MAPS)
