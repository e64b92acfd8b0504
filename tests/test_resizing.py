import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.core.resizing import long_side_limit, reference_scale, reference_size


@pytest.mark.parametrize(
    ("size", "resized", "scale"),
    [
        ((500, 375), (800, 600), 1.6),
        ((1000, 1000), (600, 600), 0.6),
        ((1920, 1080), (999, 562), 1000 / 1920),
        ((333, 2000), (166, 996), 0.5),
        ((5000, 1), (5000, 1), 0.2),
    ],
)
def test_worked_examples(size, resized, scale):
    assert (reference_size(size), reference_scale(np.array(size))) == (resized, scale)


@given(st.integers(20, 9000), st.integers(20, 9000), st.integers(32, 1600))
def test_the_size_is_the_scaled_one_rounded(width, height, short_side):
    scaled = min(short_side, long_side_limit(short_side) * min(width, height) / max(width, height))
    assert reference_scale(np.array([width, height])) == min(
        600 / min(width, height), 1000 / max(width, height)
    )
    assert abs(min(reference_size((width, height), short_side)) - scaled) <= 0.5 + 1e-9
