"""From class logits to one label per object."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dbiased_jax.core import boxes
from dbiased_jax.core.batch import Batch
from dbiased_jax.core.graphs import BACKGROUND

LATE_NMS_IOU = 0.5


def best_class(logits: Float[Array, "objects classes"]) -> Int[Array, " objects"]:
    """The likeliest class other than background."""
    return logits[:, 1:].argmax(axis=1) + 1


def best_in_each_image(
    scores: Float[Array, " objects"], eligible: Bool[Array, " objects"], batch: Batch
) -> Int[Array, " images"]:
    """Each image's eligible object of highest score, the first on ties; past the last object if none."""
    members = (batch.objects.image == jnp.arange(len(batch.images.counts))[:, None]) & eligible
    best = jnp.where(members, scores, -jnp.inf).argmax(axis=1)
    return jnp.where(members.any(axis=1), best, len(scores))


def late_nms(logits: Float[Array, "objects classes"], batch: Batch) -> Int[Array, " objects"]:
    """Labels the most confident box first, and bars boxes that overlap it from taking the same class.

    No box is removed. One that is barred from every class keeps its likeliest.
    """
    objects = batch.objects
    rows = jnp.arange(len(logits))
    probabilities = jax.nn.softmax(logits)

    def boxes_for(indices: Array, classes: Array) -> Float[Array, "objects 4"]:
        return (
            objects.boxes[indices] if objects.class_boxes is None else objects.class_boxes[indices, classes]
        )

    def label_next(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        scores, labels = carry
        favourites = best_class(scores)
        waiting = labels == BACKGROUND
        winner = (
            best_in_each_image(scores[rows, favourites], waiting, batch).at[objects.image].get(mode="clip")
        )
        label = favourites[winner]
        barred = boxes.iou(boxes_for(winner, label), boxes_for(rows, label)) >= LATE_NMS_IOU
        scores = scores.at[rows, label].set(
            jnp.where(barred, probabilities[rows, label] - 2, scores[rows, label])
        )
        return scores, jnp.where(rows == winner, label, labels)

    start = probabilities, jnp.zeros_like(rows)
    return jax.lax.fori_loop(0, batch.images.counts.max(), label_next, start)[1]
