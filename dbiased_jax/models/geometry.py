"""Numbers that describe where boxes lie, alone and in pairs."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dbiased_jax.core import boxes
from dbiased_jax.core.batch import Batch, PackedObjects, Pairs


def image_sizes(batch: Batch) -> Float[Array, "objects 2"]:
    return batch.images.sizes.at[batch.objects.image].get(mode="clip")


def same_image(objects: PackedObjects) -> Bool[Array, "objects objects"]:
    """Padding rows share an image with each other, so no row is empty."""
    return objects.image[:, None] == objects.image[None, :]


def box_geometry(batch: Batch) -> Float[Array, "objects 9"]:
    """Size, centre, corners and area, as shares of the image."""
    corners, image = batch.objects.boxes, image_sizes(batch)
    size = boxes.sizes(corners) / image
    area = size.prod(axis=1, keepdims=True)
    return jnp.concat([size, boxes.centres(corners) / image, corners / jnp.tile(image, 2), area], axis=1)


def pair_geometry(batch: Batch, pairs: Pairs) -> Float[Array, "pairs 24"]:
    """The layout of a pair. Every value is of order 1, so none needs normalising. The last counts boxes."""
    subjects, objects = batch.objects.boxes[pairs.subjects], batch.objects.boxes[pairs.objects]
    image = image_sizes(batch)[pairs.subjects]
    subject_size, object_size = boxes.sizes(subjects), boxes.sizes(objects)
    offset = boxes.centres(subjects) - boxes.centres(objects)
    shared = boxes.area(boxes.intersection(subjects, objects))
    overlaps = [boxes.iou(subjects, objects), shared / boxes.area(subjects), shared / boxes.area(objects)]
    crowd = batch.images.counts.at[batch.objects.image[pairs.subjects]].get(mode="clip")
    return jnp.concat(
        [
            4 * subjects / jnp.tile(image, 2) - 2,
            4 * objects / jnp.tile(image, 2) - 2,
            jnp.log(subject_size / image) + 1.5,
            jnp.log(object_size / image) + 1.5,
            jnp.log(subject_size / object_size),
            4 * offset / image,
            jnp.arcsinh(2 * offset / subject_size),
            jnp.arcsinh(2 * offset / object_size),
            3 * jnp.stack(overlaps, axis=1) - 1,
            2 * jnp.log1p(crowd)[:, None] - 4,
        ],
        axis=1,
    )
