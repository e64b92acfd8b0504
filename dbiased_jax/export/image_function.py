"""What an export computes: `score_images` on one image, between a check of its values and the decoding.

`stablehlo` describes the arrays that go in and come out.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from dbiased_jax.batching.packing import HALF_PRECISION, Arrays
from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import MAX_SIDE
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.inference.scoring import PAIRS_PER_CHUNK, score_images
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables

BACKGROUND_NAME = "__background__"
_SMALLEST_ROOM, _ROOM_RATIO = 16, 4
_PER_OBJECT = ("boxes", "labels", "scores", "features", "logits", "class_boxes")
_PER_PAIR = ("pairs", "probabilities", "pair_features")


def score_image(run: Run, variables: Variables, image: Arrays) -> Arrays:
    """All shapes are fixed. Rows past the image's "count" may hold anything, and come out as zeros."""
    room, image = len(image["boxes"]), _rounded(image)
    valid = _is_valid(run, _fitted(image, room, pair_rows(room), image["count"]))
    count = jnp.where(valid, image["count"], 0)
    if not run.inputs.reads_detections:
        image["boxes"] = boxes.clip(image["boxes"], *image["image_size"])
    outputs = score_valid_image(run, variables, image | {"count": count}, Decoding.of(run))
    flagged = {name: jnp.where(valid, outputs[name], jnp.nan) for name in ("scores", "probabilities")}
    return outputs | flagged | {"valid": valid}


def score_valid_image(run: Run, variables: Variables, image: Arrays, decoding: Decoding) -> Arrays:
    """A "map_size" gives the columns and rows of a padded map."""
    room, count, image = len(image["boxes"]), image["count"], _rounded(image)
    pair_room = -(-max(pair_rows(room), 1) // PAIRS_PER_CHUNK) * PAIRS_PER_CHUNK
    subjects, others = jnp.divmod(jnp.arange(pair_room), jnp.maximum(count - 1, 1))
    pairs = jnp.stack([subjects, others + (others >= subjects)], axis=1)
    arrays = _fitted({"labels": jnp.zeros(room, jnp.int32), "pairs": pairs} | image, room, pair_room, count)
    arrays |= {"count": count[None], "image_size": image["image_size"][None]}
    if (cells := image.get("feature_map")) is not None:
        map_size = image.get("map_size", cells.shape[1::-1])
        arrays |= {"feature_map": cells[None], "map_size": jnp.array([map_size], jnp.float32)}
    outputs = score_images(run.model(), run.method, variables, arrays)._asdict() | {"pairs": pairs}

    # Padding is surely background, so that it adds no expected relation.
    is_real = arrays["pairs"].any(axis=1, keepdims=True)
    posterior = jnp.where(is_real, decoding.normalise(outputs["probabilities"]), 1)
    return _fitted(outputs | {"probabilities": decoding.weigh(posterior)}, room, pair_rows(room), count)


def score_image_of_any_length(run: Run, max_boxes: int, variables: Variables, image: Arrays) -> Arrays:
    """For symbolic lengths. `score_image` runs in the smallest of a few rooms that the arrays fit."""
    rows, rooms = image["boxes"].shape[0], [max_boxes]
    while rooms[0] // _ROOM_RATIO >= _SMALLEST_ROOM:
        rooms.insert(0, rooms[0] // _ROOM_RATIO)
    # A count past the rows is invalid, also where a room would hold it.
    image = image | {"count": jnp.where(image["count"] > jnp.asarray(rows), -1, image["count"])}

    def in_room(room: int) -> Arrays:
        scored = score_image(run, variables, _fitted(image, room, pair_rows(room)))
        return _fitted(scored, rows, pair_rows(rows))

    branches = [functools.partial(in_room, room) for room in rooms]
    return jax.lax.switch((jnp.asarray(rows) > jnp.array(rooms)).sum(), branches)


def pair_rows(rows: Any) -> Any:
    """JAX cannot tell by itself that this is never negative for a symbolic number of boxes."""
    return jax.core.max_dim(rows * (rows - 1), 0)


def box_limit(run: Run, max_boxes: int) -> int:
    """In SGDet, the predictor would drop the weakest of any more boxes than the run's own limit."""
    return (
        min(max_boxes, run.inputs.max_detections or max_boxes) if run.inputs.reads_detections else max_boxes
    )


def names_with_background(run: Run) -> dict[str, tuple[str, ...]]:
    """Labels and predicates are positions in these."""
    return {
        "object_names": (BACKGROUND_NAME, *run.vocabulary.objects),
        "predicate_names": (BACKGROUND_NAME, *run.vocabulary.predicates),
    }


def _rounded(image: Arrays) -> Arrays:
    return image | {name: image[name].astype(jnp.float16) for name in HALF_PRECISION if name in image}


def _is_valid(run: Run, image: Arrays) -> Bool[Array, ""]:
    """A compiled function cannot raise an error about values, so it reports them. Padding is zeros."""
    corners, count, size = image["boxes"], image["count"], image["image_size"]
    checks = [
        (count >= 0) & (count <= len(corners)),
        (size >= 1) & (size <= MAX_SIDE),
        corners[:, 2:] >= corners[:, :2],
        (count == 0) | ~boxes.are_fractions(corners, size, may_be_specks=count == 1),
        *(jnp.abs(image[name]) <= MAX_SIDE for name in ("boxes", "class_boxes") if name in image),
        *(jnp.isfinite(image[name]) for name in HALF_PRECISION if name in image),
    ]
    if not run.inputs.reads_detections:
        checks.append(~boxes.lie_outside(corners, size))
    if (labels := image.get("labels")) is not None:
        checks.append((labels >= (jnp.arange(len(labels)) < count)) & (labels <= len(run.vocabulary.objects)))
    return jnp.stack([check.all() for check in checks]).all()


def _fitted(arrays: Arrays, objects: Any, pairs: Any, count: Array | None = None) -> Arrays:
    """Pads or crops to these lengths. With a `count`, the rows of later boxes and pairs become zeros."""

    def fit(values: Array, rows: Any, real: Array | None) -> Array:
        # Negative padding crops, so no symbolic lengths are compared.
        zero, widths = jnp.zeros((), values.dtype), [(0, 0, 0)] * (values.ndim - 1)
        padded = jax.lax.pad(values, zero, [(0, rows - values.shape[0], 0), *widths])
        if real is None:
            return padded
        return jnp.where(jax.lax.broadcasted_iota(jnp.int32, padded.shape, 0) < real, padded, zero)

    lengths = dict.fromkeys(_PER_OBJECT, (objects, count))
    lengths |= dict.fromkeys(_PER_PAIR, (pairs, None if count is None else count * (count - 1)))
    return {
        name: fit(values, *lengths[name]) if name in lengths else values for name, values in arrays.items()
    }
