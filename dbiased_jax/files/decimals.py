"""Writes a float32 as 0.93 rather than 0.9300000071525574."""

import numpy as np
from jaxtyping import Float32, Float64

# Within these, the powers of ten that scale a value to 6 to 9 digits are exact in a float64.
_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -13, 5
_DECADES = np.array([float(f"1e{power}") for power in range(_LOWEST_EXPONENT + 1, _HIGHEST_EXPONENT + 1)])
# A float32 needs at most 9 digits. Where fewer than 6 will do, rounding to 6 ends in zeros.
_SCALES = np.array(
    [
        [float(10 ** (digits - 1 - exponent)) for exponent in range(_LOWEST_EXPONENT, _HIGHEST_EXPONENT + 1)]
        for digits in (6, 7, 8, 9)
    ]
)


def shortest(values: Float32[np.ndarray, " count"]) -> Float64[np.ndarray, " count"]:
    """For each value, the number of the fewest decimal digits that reads back as the same float32."""
    exact = values.astype(np.float64)
    sizes = np.abs(exact)
    scales = _SCALES[:, _DECADES.searchsorted(sizes, side="right")]
    rounded = np.rint(exact * scales) / scales
    fewest = (rounded.astype(np.float32) == values).argmax(axis=0)
    short = rounded[fewest, np.arange(len(values))]
    is_extreme = (sizes >= 10.0 ** (_HIGHEST_EXPONENT + 1)) | ((sizes < 10.0**_LOWEST_EXPONENT) & (sizes > 0))
    if is_extreme.any():
        short[is_extreme] = _through_text(values[is_extreme])
    return short


def _through_text(values: Float32[np.ndarray, " count"]) -> Float64[np.ndarray, " count"]:
    """Right for any value, and slow."""
    short = values.astype(np.bytes_).astype(np.float64)
    return np.where(short.astype(np.float32) == values, short, values)
