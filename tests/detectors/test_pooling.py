import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.detectors import box_pooling

CELLS = np.random.default_rng(0).normal(size=(4, 5, 3)).astype(np.float32)
sizes = st.tuples(st.integers(1, 40), st.integers(1, 32))
box_average = jax.jit(box_pooling.box_average)


def with_loud_padding(size):
    columns, rows = np.ceil(np.divide(size, 8)).astype(int)
    padded = np.full_like(CELLS, 1000)
    padded[:rows, :columns] = CELLS[:rows, :columns]
    return padded, CELLS[:rows, :columns]


@given(sizes)
def test_cover_averages_equal_parts_of_the_image(size):
    padded, real = with_loud_padding(size)
    (width, height), (rows, columns, _) = size, real.shape
    pixels = real.repeat(8, axis=0).repeat(8, axis=1)[:height, :width]
    parts = pixels.repeat(rows, axis=0).repeat(columns, axis=1).reshape(rows, height, columns, width, -1)
    np.testing.assert_allclose(
        box_pooling.cover(padded, 8, size), parts.mean(axis=(1, 3), dtype=float), atol=1e-5
    )


@given(st.lists(st.integers(0, 27), min_size=4, max_size=4))
def test_box_average_is_the_mean_of_the_cell_nearest_to_each_half_pixel(corners):
    (x1, y1), (x2, y2) = np.sort(np.reshape(corners, (2, 2)), axis=0)
    rows, columns = (
        np.rint(np.arange(a - 0.25, b + 0.5, 0.5) / 8).astype(int) for a, b in ((y1, y2), (x1, x2))
    )
    [pooled] = box_average(CELLS, 8, np.array([40, 32]), np.float32([[x1, y1, x2, y2]]))
    np.testing.assert_allclose(pooled, CELLS[np.ix_(rows, columns)].mean(axis=(0, 1), dtype=float), atol=1e-5)


@given(sizes, st.lists(st.floats(-100, 100), min_size=4, max_size=4))
def test_no_box_reads_the_padding(size, box):
    padded, real = with_loud_padding(size)
    [pooled] = box_average(padded, 8, np.array(size), np.float32([box]))
    assert (real.min(axis=(0, 1)) - 1e-4 <= pooled).all() and (pooled <= real.max(axis=(0, 1)) + 1e-4).all()
