"""Every test runs with the shape annotations checked. These show that the checks can fail."""

import numpy as np
import pytest

from dbiased_jax.detectors.suppression import suppress
from tests.shape_checks import ShapeError, checked


@pytest.mark.parametrize(
    ("boxes", "scores", "blamed"),
    [
        (np.ones((3, 5)), np.ones(3), "boxes"),
        (np.ones((3, 4)), np.ones(2), "scores"),
        (np.ones((3, 4)), np.ones(3, bool), "scores"),
    ],
)
def test_a_wrong_length_axis_or_number_type_is_caught(boxes, scores, blamed):
    with pytest.raises(ShapeError, match=f"suppress: {blamed} is"):
        suppress(boxes, scores, 0.5)


def test_a_wrong_result_is_caught():
    def one_short(scores):
        return scores[1:]

    one_short.__annotations__ = dict.fromkeys(("scores", "return"), suppress.__annotations__["scores"])
    with pytest.raises(ShapeError, match="the result"):
        checked(one_short)(np.ones(3))
