"""Trains one head on stored views."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from dbiased_jax.core import boxes as box_ops
from dbiased_jax.core.errors import InputError
from dbiased_jax.detectors.fit import views
from dbiased_jax.detectors.fit.heads import POSITIVES, Candidates, Head, area, overlap
from dbiased_jax.pretrained.tensors import Params
from dbiased_jax.runtime.progress import progress_bar

BATCH = 4
STEPS_FOR_ONE_PHOTO = 50
"""The steps grow with the root of the number of photos."""
_LEARNING_RATE = 2.5e-3
_PADDING = -1


class Lesson(NamedTuple):
    view: Path
    boxes: Float[np.ndarray, "annotated 4"]
    """Corners as fractions of the photo."""
    classes: Int[np.ndarray, " annotated"]
    """From 0."""


def summed_loss(
    head: Head, found: Candidates, boxes: Float[Array, "annotated 4"], classes: Int[Array, " annotated"]
) -> tuple[Float[Array, ""], Int[Array, ""]]:
    """For one photo, with its number of positives. A logit learns how well its box is placed."""
    fixed = jax.lax.stop_gradient(found)
    rows, fitness, is_near = head.positives(fixed, boxes, classes)
    is_positive = (is_near | (jnp.arange(POSITIVES) == 0)) & (classes != _PADDING)[:, None]
    # A candidate that suits several boxes learns from the one that it suits best.
    fitness = jnp.where(is_positive, fitness, -jnp.inf)
    is_positive &= fitness >= jnp.full(len(found.logits), -jnp.inf).at[rows].max(fitness)[rows]

    def focal(logits: Array, targets: Any) -> Array:
        return optax.sigmoid_binary_cross_entropy(logits, targets) * (jax.nn.sigmoid(logits) - targets) ** 2

    logits, targets = found.logits[rows, classes[:, None]], 1.25 * overlap(boxes[:, None], fixed.boxes[rows])
    of_positives = focal(logits, targets.clip(0.1, 1)) - focal(logits, 0.0)
    of_positives += 2 * (1 - _generalised_overlap(boxes[:, None], found.boxes[rows]))
    return focal(found.logits, 0.0).sum() + (of_positives * is_positive).sum(), is_positive.sum()


def _generalised_overlap(
    a: Float[Array, "*#batch 4"], b: Float[Array, "*#batch 4"]
) -> Float[Array, "*batch"]:
    """Unlike IoU, it has a gradient for boxes that lie apart (Rezatofighi et al., 2019)."""
    iou = overlap(a, b)
    hull = area(box_ops.union(a, b))
    return iou - 1 + (area(a) + area(b)) / (1 + iou) / hull


def train(head: Head, title: str, lessons: Sequence[Lesson], names: np.ndarray) -> Params:
    steps, random = math.ceil(STEPS_FOR_ONE_PHOTO * len(lessons) ** 0.5), np.random.default_rng(0)
    epochs = [random.permutation(len(lessons)) for _ in range(math.ceil(steps * BATCH / len(lessons)))]
    order = np.concatenate(epochs)[: steps * BATCH].reshape(steps, BATCH)
    room = 1 << max(5, (max(len(lesson.classes) for lesson in lessons) - 1).bit_length())
    schedule = optax.warmup_cosine_decay_schedule(0, _LEARNING_RATE, steps // 15, steps)
    rates = np.asarray(schedule(np.arange(1, steps + 1)))

    params, moments = _start(head, _batch([lessons[0]], room)[0], names)
    for step in progress_bar(title, steps, "step", range(steps), leave=False):
        batch = _batch([lessons[row] for row in order[step]], room)
        params, moments, loss = _step(head, params, moments, batch, names, step, rates[step])
        if not np.isfinite(loss):
            raise InputError("the detector could not be fitted: its loss is not finite. Use --detector owl.")
    return jax.device_get(params)


def _batch(lessons: Sequence[Lesson], room: int) -> tuple[views.View, np.ndarray, np.ndarray]:
    boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (len(lessons), room, 1))
    classes = np.full((len(lessons), room), _PADDING, np.int32)
    for row, lesson in enumerate(lessons):
        boxes[row, : len(lesson.boxes)], classes[row, : len(lesson.boxes)] = lesson.boxes, lesson.classes
    seen = jax.tree.map(lambda *parts: np.stack(parts), *(views.load(lesson.view) for lesson in lessons))
    return seen, boxes, classes


def _optimizer(rate: Any) -> optax.GradientTransformation:
    return optax.chain(optax.clip_by_global_norm(1), optax.adamw(rate, b2=0.99, weight_decay=0.05))


@functools.partial(jax.jit, static_argnums=0)
def _start(head: Head, seen: views.View, names: Array) -> tuple[Params, Any]:
    params = head.init(jax.random.key(0, impl="rbg"), seen, names, False)["params"]
    return params, _optimizer(0.0).init(params)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def _step(
    head: Head, params: Params, moments: Any, batch: Any, names: Array, step: Array, rate: Array
) -> tuple[Params, Any, Float[Array, ""]]:
    seen, boxes, classes = batch

    def mean_loss(params: Params) -> Array:
        found: Any = head.apply({"params": params}, seen, names, True, rngs={"dropout": jax.random.key(step)})
        sums, positives = jax.vmap(functools.partial(summed_loss, head))(found, boxes, classes)
        return sums.sum() / jnp.maximum(positives.sum(), 1)

    loss, gradients = jax.value_and_grad(mean_loss)(params)
    updates, moments = _optimizer(rate).update(gradients, moments, params)
    return optax.apply_updates(params, updates), moments, loss
