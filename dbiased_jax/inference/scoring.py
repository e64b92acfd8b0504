"""The one fixed-shape function that scores images, for evaluation, the predictor and the exports."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dbiased_jax.batching.packing import Arrays, to_batch
from dbiased_jax.methods.base import Method
from dbiased_jax.models.scene_graph_model import SceneGraphModel
from dbiased_jax.runs.stored_weights import Variables

PAIRS_PER_CHUNK = 640
"""What suits a CPU's cache."""


class Outputs(NamedTuple):
    boxes: Float[Array, "objects 4"]
    """In the photo's pixels."""
    labels: Int[Array, " objects"]
    scores: Float[Array, " objects"]
    probabilities: Float[Array, "pairs predicates+1"]


def score_images(
    model: SceneGraphModel, method: Method, variables: Variables, arrays: Arrays, chunk: int = PAIRS_PER_CHUNK
) -> Outputs:
    """Pairs go through in chunks: memory stays small however many there are, and padding costs nothing."""
    batch = to_batch(arrays)
    scene: Any = model.apply(variables, batch, method="encode")
    room = len(batch.pairs.mask)
    chunk = room if model.pair_network.sees_all_pairs else math.gcd(room, chunk)

    def classify_chunk(number: Array, logits: Array) -> Array:
        pairs = jax.tree.map(
            lambda rows: jax.lax.dynamic_slice_in_dim(rows, number * chunk, chunk), batch.pairs
        )
        relations: Any = model.apply(variables, scene, batch, pairs, method="classify")
        found = method.logits(relations.logits)
        return jax.lax.dynamic_update_slice_in_dim(logits, found, number * chunk, axis=0)

    chunks = -(-batch.pairs.mask.sum() // chunk)
    logits = jax.lax.fori_loop(
        0, chunks, classify_chunk, jnp.zeros((room, model.blueprint.predicate_classes))
    )
    boxes = arrays["boxes"]
    if "class_boxes" in arrays:
        boxes = arrays["class_boxes"][jnp.arange(len(boxes)), scene.labels]
    # Inside the loop, XLA would fuse the softmax into the last product and slow that by half.
    return Outputs(boxes, scene.labels, scene.scores, jax.nn.softmax(logits))


def embed(
    model: SceneGraphModel, variables: Variables, arrays: Arrays
) -> tuple[Float[Array, "objects hidden"], Float[Array, "pairs embedding"]]:
    """The states that the predicate classifier works from, for the objects and the pairs."""
    scene, relations = model.apply(variables, to_batch(arrays))
    return scene.states, relations.embeddings  # type: ignore[union-attr]
