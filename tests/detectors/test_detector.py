import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.core.errors import InputError
from dbiased_jax.detectors.detector import sizes_by_short_side

sides = st.integers(1, 60_000)


@pytest.mark.parametrize(
    ("size", "short_side", "enlarge", "expected"),
    [
        ((500, 375), 600, True, (800, 600)),
        ((333, 500), 600, True, (600, 900)),
        ((1024, 400), 600, True, (1000, 391)),
        ((500, 375), 480, False, (500, 375)),
        ((8000, 6000), 480, False, (640, 480)),
        ((1, 1), 480, False, (1, 1)),
    ],
)
def test_resized_size(size, short_side, enlarge, expected):
    assert sizes_by_short_side(size, short_side, 32, enlarge=enlarge)[0] == expected


@given(sides, sides, st.booleans())
def test_any_photo_fits_a_bounded_canvas_of_whole_cells(width, height, enlarge):
    size, canvas = sizes_by_short_side((width, height), 480, 32, enlarge=enlarge)
    assert 1 <= min(size) <= 480 and max(size) <= 1100
    assert enlarge or (size[0] <= width and size[1] <= height)
    for side, padded in zip(size, canvas, strict=True):
        assert padded % 32 == 0 and side <= padded < side + 128


def test_landscape_photos_share_few_shapes():
    sizes = (sizes_by_short_side((width, 1000), 480, 32, enlarge=False) for width in range(1100, 1800))
    assert {padded for _, padded in sizes} == {(640, 480), (768, 480), (896, 480)}


def test_photos_in_one_call_do_not_affect_each_other(rcnn, case_photo):
    images = [case_photo, case_photo[:, :390], case_photo[::-1]]
    boxes = [np.float32([[5, 5, 300, 200]]), None, np.float32([[0, 0, 9, 9], [50, 60, 420, 300]])]
    batched = copy.copy(rcnn)
    batched.batch_size = 2
    for image, entry, together in zip(
        images, boxes, batched.extract(images, boxes, detect=False), strict=True
    ):
        [alone] = rcnn.extract([image], [entry], detect=False)
        np.testing.assert_allclose(together.feature_map, alone.feature_map, atol=1e-4)
        if entry is None:
            assert together.box_features is together.box_logits is None
        else:
            np.testing.assert_allclose(together.box_features, alone.box_features, atol=1e-4)


@pytest.mark.parametrize("count", [0, 1, 101, 1000])
def test_any_number_of_boxes(rcnn, case_photo, count):
    corners = np.random.default_rng(0).uniform(0, 300, (count, 2, 2))
    boxes = np.sort(corners, axis=1).reshape(count, 4)
    everything, last = rcnn.extract([case_photo] * 2, [boxes, boxes[-1:]], detect=False)
    assert (everything.box_features.shape, everything.box_logits.shape) == ((count, 32), (count, 12))
    np.testing.assert_allclose(everything.box_features[-1:], last.box_features, atol=1e-5)


@pytest.mark.parametrize(
    ("images", "boxes", "message"),
    [
        ([np.zeros((4, 4), np.uint8)], [None], r"not uint8 \(4, 4\)"),
        ([np.zeros((4, 4, 3))], [None], "not float64"),
        ([np.zeros((4, 4, 3), np.uint8)], [], "1 photos and 0 box arrays"),
        ([np.zeros((4, 4, 3), np.uint8)], [np.zeros((2, 5))], "four finite numbers"),
        ([np.zeros((4, 4, 3), np.uint8)], [np.full((1, 4), np.nan)], "four finite numbers"),
    ],
)
def test_wrong_arrays_are_refused(rcnn, images, boxes, message):
    with pytest.raises(InputError, match=message):
        rcnn.extract(images, boxes)
