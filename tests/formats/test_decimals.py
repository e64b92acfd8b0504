import numpy as np

from dbiased_jax.files import decimals


def test_the_digits_are_those_that_numpy_prints():
    random = np.random.default_rng(0)
    edges = np.float32([*2.0 ** np.arange(-149, 128), *10.0 ** np.arange(-44, 39), 0])
    values = np.concatenate(
        [
            edges,
            np.nextafter(edges, np.inf),
            np.nextafter(edges, 0),
            random.integers(0, 0x7F800000, 20_000, np.uint32).view(np.float32),
            random.random(20_000).round(3),
            random.integers(0, 2**24, 20_000) / 2.0 ** random.integers(0, 24, 20_000),  # Ties in rounding.
        ],
        dtype=np.float32,
    )
    values = np.concatenate([values, -values[::10]])
    assert list(map(repr, decimals.shortest(values).tolist())) == [repr(float(str(each))) for each in values]
