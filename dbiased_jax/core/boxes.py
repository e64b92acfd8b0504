"""Box arithmetic for NumPy and JAX arrays.

A box is (x1, y1, x2, y2) in pixels with both ends included, so its width is x2 - x1 + 1, as in the field's
evaluators. The rule depends on scale: never apply it to boxes given as fractions of the image.
Leading axes broadcast: `iou(a[:, None], b[None])` compares all with all.
"""

from typing import Any

from jaxtyping import Bool, Float, Real

# Any array with `__array_namespace__`; naming jax.Array here would import JAX.
AnyArray = Any
Boxes = Real[AnyArray, "*batch 4"]
Paired = Real[AnyArray, "*#batch 4"]
"""The leading axes of two such arrays broadcast."""

_LARGEST_FRACTION = 1.5
"""Detectors' boxes reach past the border."""
_TINY_SIDE = 8


def sizes(boxes: Boxes) -> Real[AnyArray, "*batch 2"]:
    """Width and height."""
    return boxes[..., 2:] - boxes[..., :2] + 1


def centres(boxes: Boxes) -> Float[AnyArray, "*batch 2"]:
    return boxes[..., :2] + sizes(boxes) / 2


def area(boxes: Boxes) -> Real[AnyArray, "*batch"]:
    """Zero for an inverted box."""
    extent = boxes.__array_namespace__().maximum(sizes(boxes), 0)
    return extent[..., 0] * extent[..., 1]


def intersection(a: Paired, b: Paired) -> Boxes:
    """The shared box, inverted where there is none."""
    xp = a.__array_namespace__()
    return xp.concat([xp.maximum(a[..., :2], b[..., :2]), xp.minimum(a[..., 2:], b[..., 2:])], axis=-1)


def union(a: Paired, b: Paired) -> Boxes:
    """The smallest box that encloses both."""
    xp = a.__array_namespace__()
    return xp.concat([xp.minimum(a[..., :2], b[..., :2]), xp.maximum(a[..., 2:], b[..., 2:])], axis=-1)


def iou(a: Paired, b: Paired) -> Float[AnyArray, "*batch"]:
    shared = area(intersection(a, b))
    return shared / (area(a) + area(b) - shared)


def clip(boxes: Boxes, width: Any, height: Any) -> Boxes:
    xp = boxes.__array_namespace__()
    limits = xp.asarray([width - 1, height - 1, width - 1, height - 1], dtype=boxes.dtype)
    return xp.minimum(xp.maximum(boxes, 0), limits)


def lie_outside(boxes: Boxes, size: Any) -> Bool[AnyArray, "*batch"]:
    """Whether clipping to an image of this width and height would leave nothing."""
    return ((boxes[..., :2] >= size) | (boxes[..., 2:] < 0)).any(axis=-1)


def scale(boxes: Boxes, x_factor: Any, y_factor: Any) -> Boxes:
    xp = boxes.__array_namespace__()
    return boxes * xp.asarray([x_factor, y_factor, x_factor, y_factor], dtype=boxes.dtype)


def mirror(boxes: Boxes, width: float) -> Boxes:
    """The boxes of the horizontally flipped image."""
    x1, y1, x2, y2 = (boxes[..., side] for side in range(4))
    return boxes.__array_namespace__().stack([width - 1 - x2, y1, width - 1 - x1, y2], axis=-1)


def are_fractions(
    boxes: Real[AnyArray, "boxes 4"], size: Any = None, may_be_specks: Any = False
) -> Bool[AnyArray, ""]:
    """Whether one image's boxes, of which there is at least one, seem to be fractions of it and not pixels.

    `size` is its width and height, if known. With `may_be_specks`, whole numbers are honest boxes of a pixel
    or two; without, they are rounded fractions.
    """
    xp = boxes.__array_namespace__()
    side = xp.asarray(0 if size is None else size).max()
    # A stated size of 1 × 1 is the unit square of fractions, not a tiny image.
    is_tiny = (side > 1) & (side <= _TINY_SIDE)
    are_specks = (boxes == xp.floor(boxes)).all() & may_be_specks
    return (boxes.max() < _LARGEST_FRACTION) & ~is_tiny & ~are_specks
