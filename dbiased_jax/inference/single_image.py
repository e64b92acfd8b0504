"""All that the predictor does between one image's arrays and its decoded scores, as one JAX function.

The arrays may have symbolic lengths. The networks need fixed ones, so they run in the smallest of a few
rooms that the image fits.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from dbiased_jax.core import boxes
from dbiased_jax.core.batch import Batch, Images, Objects, Pairs
from dbiased_jax.core.graphs import ordered_pairs
from dbiased_jax.core.resizing import SHORT_SIDE, long_side_limit
from dbiased_jax.formats.validation import MAX_SIDE
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.inference.forward import PAIRS_PER_CHUNK, forward
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables

Arrays = Mapping[str, Any]

_SMALLEST_ROOM, _ROOM_RATIO = 16, 4
# Training stored these in 16 bits, and the predictor rounds them likewise.
_HALF_PRECISION = ("features", "logits", "pair_features", "feature_map")


def score_image(run: Run, max_boxes: int, variables: Variables, image: Arrays) -> dict[str, Array]:
    """`stablehlo` describes the arrays of `image` and of the result."""
    image = {
        name: values.astype(jnp.float16) if name in _HALF_PRECISION else values
        for name, values in image.items()
    }
    valid = _is_valid(run, image)
    image["count"] = jnp.where(valid, image["count"], 0)
    if run.config.task != "sgdet":
        image["boxes"] = boxes.clip(image["boxes"], *image["image_size"])

    rooms = [max_boxes]
    while rooms[0] // _ROOM_RATIO >= _SMALLEST_ROOM:
        rooms.insert(0, rooms[0] // _ROOM_RATIO)
    rows = jnp.asarray(image["boxes"].shape[0])
    scored = jax.lax.switch(
        (rows > jnp.array(rooms)).sum(),
        [functools.partial(_score_in_room, run, room) for room in rooms],
        variables,
        image,
    )
    for name in ("scores", "probabilities"):
        scored[name] = jnp.where(valid, scored[name], jnp.nan)
    return {**scored, "valid": valid}


def pair_rows(rows: Any) -> Any:
    """For a symbolic number of boxes. JAX cannot tell by itself that this is never negative."""
    return jax.core.max_dim(rows * (rows - 1), 0)


def _is_valid(run: Run, image: Arrays) -> Bool[Array, ""]:
    """A compiled function cannot raise an error about values, so it reports them."""
    corners, count, size = image["boxes"], image["count"], image["image_size"]
    is_real = jnp.arange(corners.shape[0]) < count

    def in_all(holds: Array, rows: Array = is_real) -> Array:
        return (holds.all(axis=range(1, holds.ndim)) | ~rows).all()

    checks = [
        (count >= 0) & (count <= corners.shape[0]),
        ((size >= 1) & (size <= MAX_SIDE)).all(),
        in_all(corners[:, 2:] >= corners[:, :2]),
        # Fractions of the image, which the predictor refuses too.
        (count < 2) | ~in_all(corners < 2),
        *(in_all(jnp.abs(image[name]) <= MAX_SIDE) for name in ("boxes", "class_boxes") if name in image),
        *(in_all(jnp.isfinite(image[name])) for name in ("features", "logits") if name in image),
    ]
    if run.config.task != "sgdet":
        checks.append(in_all((corners[:, :2] < size) & (corners[:, 2:] >= 0)))
    if (labels := image.get("labels")) is not None:
        checks.append(in_all((labels >= 1) & (labels <= len(run.vocabulary.objects))))
    if (features := image.get("pair_features")) is not None:
        checks.append(in_all(jnp.isfinite(features), jnp.arange(features.shape[0]) < count * (count - 1)))
    if "feature_map" in image:
        checks.append(jnp.isfinite(image["feature_map"]).all())
    return jnp.stack(checks).all()


def _score_in_room(run: Run, room: int, variables: Variables, image: Arrays) -> dict[str, Array]:
    batch = _pack(image, room)
    labels, scores, probabilities = forward(run.model(), run.method, variables, batch)
    rows, count = image["boxes"].shape[0], image["count"]
    corners = image["boxes"]
    if "class_boxes" in image:
        corners = _resized(image["class_boxes"], count, room)[jnp.arange(room), labels]
    decoding = Decoding.of(run)
    # Padding is surely background, so that it adds no expected relation.
    posterior = jnp.where(batch.pairs.mask[:, None], decoding.normalise(probabilities), 1)
    per_pair = functools.partial(_resized, kept=count * (count - 1), rows=pair_rows(rows))
    return {
        "boxes": _resized(corners, count, rows),
        "labels": _resized(labels, count, rows),
        "scores": _resized(scores, count, rows),
        "pairs": per_pair(jnp.stack([batch.pairs.subjects, batch.pairs.objects], axis=1)),
        "probabilities": per_pair(decoding.weigh(posterior)),
    }


def _pack(image: Arrays, room: int) -> Batch:
    """What `packing.pack` gives for this image alone."""
    count, size = image["count"], image["image_size"].astype(jnp.float32)
    scale = jnp.minimum(SHORT_SIDE / size.min(), long_side_limit(SHORT_SIDE) / size.max())
    mask = jnp.arange(room) < count

    def scaled(name: str) -> Array:
        # Masking after the product keeps XLA from fusing it into later sums, which would round differently.
        # Motifs orders boxes by their centres, so the last bit decides between boxes that share one.
        return _resized(image[name] * scale, count, room)

    def or_zeros(name: str, dtype: Any, *row_shape: int) -> Array:
        return _resized(image[name], count, room) if name in image else jnp.zeros((room, *row_shape), dtype)

    # The pairs of the first boxes keep their order among those of the whole room.
    candidates = jnp.asarray(ordered_pairs(max(room, 2)))
    pair_count, pair_room = count * (count - 1), -(-len(candidates) // PAIRS_PER_CHUNK) * PAIRS_PER_CHUNK
    chosen = jnp.flatnonzero(candidates.max(axis=1) < count, size=pair_room)
    subjects, objects = _resized(candidates[chosen], pair_count, pair_room).T

    feature_map, pair_features = image.get("feature_map"), image.get("pair_features")
    return Batch(
        Images(
            sizes=size[None] * scale,
            first=jnp.zeros(1, jnp.int32),
            counts=count[None],
            feature_maps=None if feature_map is None else feature_map[None],
            map_sizes=None if feature_map is None else jnp.array([feature_map.shape[1::-1]], jnp.float32),
        ),
        Objects(
            boxes=scaled("boxes"),
            image=(~mask).astype(jnp.int32),
            mask=mask,
            labels=or_zeros("labels", jnp.int32),
            features=or_zeros("features", jnp.float16, 0),
            logits=or_zeros("logits", jnp.float16, 1),
            class_boxes=scaled("class_boxes") if "class_boxes" in image else None,
        ),
        Pairs(
            subjects=subjects,
            objects=objects,
            mask=jnp.arange(pair_room) < pair_count,
            labels=jnp.zeros(pair_room, jnp.int32),
            features=None if pair_features is None else _resized(pair_features, pair_count, pair_room),
        ),
        related=None,
    )


def _resized(values: Shaped[Array, "old ..."], kept: Int[Array, ""], rows: Any) -> Shaped[Array, "rows ..."]:
    """The first `kept` rows, then zeros. Negative padding crops, so no symbolic lengths are compared."""
    zero, others = jnp.zeros((), values.dtype), values.ndim - 1
    padded = jax.lax.pad(values, zero, [(0, rows - values.shape[0], 0)] + [(0, 0, 0)] * others)
    return jnp.where(jax.lax.broadcasted_iota(jnp.int32, padded.shape, 0) < kept, padded, zero)
