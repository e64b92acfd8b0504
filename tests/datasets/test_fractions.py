import jax
import numpy as np
import pytest

from dbiased_jax.core.boxes import are_fractions


@pytest.mark.parametrize(
    ("box", "size", "may_be_specks", "expected"),
    [
        ([0.1, 0.2, 0.5, 1.2], (640, 480), True, True),
        ([0.1, 0.2, 0.5, 0.9], None, True, True),
        ([0.1, 0.2, 0.5, 0.9], (1, 1), True, True),
        ([0.1, 0.2, 0.5, 0.9], (8, 8), False, False),
        ([0.1, 0.2, 0.5, 1.5], (640, 480), False, False),
        ([0, 0, 1, 1], (640, 480), False, True),
        ([0, 0, 1, 1], (640, 480), True, False),
    ],
)
def test_numpy_and_jax_tell_fractions_from_pixels_alike(box, size, may_be_specks, expected):
    for function in (are_fractions, jax.jit(are_fractions)):
        assert function(np.float32([box]), size, may_be_specks) == expected
