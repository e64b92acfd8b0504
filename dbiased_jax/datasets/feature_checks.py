"""Refuses features that do not fit their image, each other, or 16 bits."""

import math
from collections.abc import Mapping

import numpy as np

from dbiased_jax.core.boxes import are_fractions
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FeatureOrigin
from dbiased_jax.core.graphs import MAX_BOXES, MAX_SIDE
from dbiased_jax.datasets.records import MAX_FEATURE_BYTES, Example, RowShapes, stored_type


def check_features(example: Example, origin: FeatureOrigin, expected: RowShapes | None, where: str) -> None:
    """`expected` holds the row shapes of the images before this one."""
    arrays = example.features.arrays()
    if any(field.startswith("detection_") for field in arrays):
        for field in ("detection_boxes", "detection_logits"):
            if field not in arrays:
                raise InputError(f"{where}: there are detections but no {field}. Add it.")
    check_limits({field: values.shape for field, values in arrays.items()}, where)
    for field, shape in _shapes(example, origin).items():
        if field in arrays:
            _check_array(arrays[field], field, shape, f"{where}, {field}")
    if (detections := arrays.get("detection_boxes")) is not None:
        if len(inverted := np.flatnonzero((detections[:, 2:] < detections[:, :2]).any(axis=1))):
            raise InputError(f"{where}, detection_boxes[{inverted[0]}]: inverted. Give x1, y1, x2, y2.")
        if detections.any() and are_fractions(detections, example.graph.size, len(detections) == 1):
            raise InputError(f"{where}, detection_boxes: these seem to be fractions. Give pixels.")
    if expected is not None:
        check_row_shapes(example.features.row_shapes(), expected, where)


def check_limits(shapes: Mapping[str, tuple[int, ...]], where: str) -> None:
    """Takes only shapes, so that a file can be refused before it is unpacked."""
    size = sum(math.prod(shape) * np.dtype(stored_type(field)).itemsize for field, shape in shapes.items())
    if size > MAX_FEATURE_BYTES:
        raise InputError(
            f"{where}: the arrays would take {size:,} bytes; the limit is {MAX_FEATURE_BYTES:,}. "
            "Give fewer boxes, or narrower features."
        )
    if (detections := (shapes.get("detection_boxes") or (0,))[0]) > MAX_BOXES:
        raise InputError(
            f"{where}: {detections:,} detections; the limit is {MAX_BOXES:,}. Keep the best ones."
        )


def check_row_shapes(found: RowShapes, expected: RowShapes, where: str) -> None:
    if found != expected:
        field = next(field for field in {**found, **expected} if found.get(field) != expected.get(field))
        here, earlier = (
            f"rows of shape {rows[field]}" if field in rows else "absent" for rows in (found, expected)
        )
        raise InputError(
            f"{where}, {field}: {here} here, but {earlier} "
            "for earlier images. Every image needs the same arrays, of the same widths."
        )


def _shapes(example: Example, origin: FeatureOrigin) -> dict[str, tuple[int | str, ...]]:
    """A name stands for any positive length."""
    graph, features = example
    objects = len(graph.boxes)
    detections = np.shape(features.detection_boxes)[0] if np.ndim(features.detection_boxes) else 0  # type: ignore[arg-type]
    named = {field: len(names) + 1 for field, names in origin.classes.items()}
    logits_shape = np.shape(features.detection_logits)  # type: ignore[arg-type]
    return {
        "feature_map": ("rows", "columns", "channels"),
        "box_features": (objects, "width"),
        "box_logits": (objects, named.get("box_logits", "classes")),
        "pair_features": (objects * (objects - 1), "width"),
        "detection_boxes": (detections, 4),
        "detection_features": (detections, "width"),
        "detection_logits": (detections, named.get("detection_logits", "classes")),
        "detection_class_boxes": (*logits_shape, 4),
        "detection_pair_features": (detections * (detections - 1), "width"),
    }


def _check_array(values: np.ndarray, field: str, shape: tuple[int | str, ...], where: str) -> None:
    if values.ndim != len(shape) or not all(
        length > 0 if isinstance(wanted, str) else length == wanted
        for length, wanted in zip(values.shape, shape, strict=True)
    ):
        raise InputError(f"{where}: has shape {values.shape}; expected ({', '.join(map(str, shape))}).")
    if values.dtype.kind not in "fiub":
        raise InputError(f"{where}: holds {values.dtype} values. Give numbers.")
    if field.endswith("logits") and values.shape[1] < 2:
        raise InputError(f"{where}: has one column. Give background in column 0, then the classes.")
    limit = MAX_SIDE if field.endswith("boxes") else float(np.finfo(np.float16).max)
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if np.isnan(low):
        place = np.unravel_index(values.argmin(), values.shape)
        raise InputError(f"{where}: holds NaN at {list(map(int, place))}. Repair it.")
    if max(-low, high) > limit:
        worst = max(low, high, key=abs)
        raise InputError(f"{where}: holds {worst:g}, which is beyond ±{limit:.0f}. Repair or rescale it.")
