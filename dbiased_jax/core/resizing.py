"""How the field's reference code resizes a photo: to a short side of 600, and a long one of at most 1000."""

from jaxtyping import Float, Real

from dbiased_jax.core.boxes import AnyArray

Size = tuple[int, int]
"""Width and height in pixels."""

SHORT_SIDE = 600
_LONG_SIDE = 1000


def long_side_limit(short_side: int) -> int:
    return max(_LONG_SIDE, short_side * _LONG_SIDE // SHORT_SIDE)


def reference_scale(sizes: Real[AnyArray, "*batch 2"]) -> Float[AnyArray, "*batch"]:
    """The factor before any rounding to whole pixels."""
    return sizes.__array_namespace__().minimum(SHORT_SIDE / sizes.min(-1), _LONG_SIDE / sizes.max(-1))


def reference_size(size: Size, short_side: int = SHORT_SIDE) -> Size:
    """The short side is rounded, and the long one follows it. So that one may overshoot its limit."""
    short, long = sorted(size)
    target = max(1, min(short_side, round(long_side_limit(short_side) * short / long)))
    other = target * long // short
    return (target, other) if size[0] < size[1] else (other, target)
