"""The heads. Each proposes many boxes, with a logit for each class that is read by a sigmoid."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dbiased_jax.core import boxes as box_ops
from dbiased_jax.detectors.fit.views import View

POSITIVES = 4
"""The most candidates that learn from one annotated box."""
_DROPOUT = 0.1
_TRUST_UP, _TRUST_DOWN = 0.75, 0.25
"""Going only part of the way from OWL-ViT's own logits is better, above all on names that fitting lacked.

A lowered logit is trusted least, as it often means only that annotators pass over such things.
"""
_zeros = nn.initializers.zeros

Corners = Float[Array, "annotated 4"]


class Candidates(NamedTuple):
    logits: Float[Array, "*batch candidates classes"]
    boxes: Float[Array, "*batch candidates 4"]
    """Corners as fractions of the photo."""


class Positives(NamedTuple):
    """The candidates that may stand for each annotated box, best first."""

    rows: Int[Array, "annotated positives"]
    fitness: Float[Array, "annotated positives"]
    is_near: Bool[Array, "annotated positives"]


def overlap(a: Float[Array, "*#batch 4"], b: Float[Array, "*#batch 4"]) -> Float[Array, "*batch"]:
    """IoU of corners that lie between pixels, unlike those of `core.boxes`."""
    shared = area(box_ops.intersection(a, b))
    return shared / (area(a) + area(b) - shared + 1e-9)


def area(corners: Float[Array, "*batch 4"]) -> Float[Array, "*batch"]:
    return jnp.maximum(corners[..., 2:] - corners[..., :2], 0).prod(axis=-1)


def _corners(centres: Float[Array, "*batch 2"], sizes: Float[Array, "*batch 2"]) -> Float[Array, "*batch 4"]:
    return jnp.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def _growth(exponents: Array) -> Array:
    return jnp.exp(jnp.minimum(exponents, 5))


def _input(cells: Array, train: bool) -> Array:
    """Training drops whole channels, as neighbouring cells would make up for single values."""
    return nn.Dropout(_DROPOUT, broadcast_dims=(1, 2), deterministic=not train)(cells.astype(jnp.float32))


class TokenHead(nn.Module):
    """Corrects OWL-ViT's own boxes and logits. It starts from them, so it needs few examples of a class."""

    width: int = 128
    any_names: bool = False
    """Whether it has no weights for single classes, and so can look for others than it was fitted to."""

    @nn.compact
    def __call__(self, view: View, names: Float[Array, "classes text_width"], train: bool) -> Candidates:
        hidden = nn.gelu(nn.Dense(self.width)(jax.lax.collapse(_input(view.tokens, train), 1, 3)))
        hidden += nn.gelu(nn.Dense(self.width)(hidden))

        def correction(name: str, outputs: int) -> Array:
            return nn.Dense(outputs, kernel_init=_zeros, name=name)(hidden)

        own = view.logits.astype(jnp.float32)
        # These terms carry what is learnt from one class over to all classes, and to like ones.
        change = correction("any_class", 1) + 0.3 * correction("meaning", names.shape[1]) @ names.T
        change += own * self.param("gains", _zeros, (1 if self.any_names else len(names),))
        if not self.any_names:
            change += correction("classes", len(names))
        elif not train:
            change *= jnp.where(change > 0, _TRUST_UP, _TRUST_DOWN)
        logits = own + change
        moves, centres, sizes = 0.3 * correction("boxes", 4), view.boxes[..., :2], view.boxes[..., 2:]
        return Candidates(logits, _corners(centres + moves[..., :2] * sizes, sizes * _growth(moves[..., 2:])))

    @nn.nowrap
    def positives(self, found: Candidates, boxes: Corners, classes: Int[Array, " annotated"]) -> Positives:
        """The tokens that already find each box best."""
        overlaps = overlap(boxes[:, None], found.boxes[None])
        fitness, rows = jax.lax.top_k(overlaps**4 * nn.sigmoid(found.logits[:, classes].T) ** 0.5, POSITIVES)
        return Positives(rows, fitness, jnp.take_along_axis(overlaps, rows, axis=1) > 0.4)


class CellHead(nn.Module):
    """Proposes a box around each cell of the fine map, which finds objects far smaller than a token."""

    width: int = 64

    @nn.compact
    def __call__(self, view: View, names: Float[Array, "classes text_width"], train: bool) -> Candidates:
        def refined(cells: Array) -> Array:
            return cells + nn.Conv(self.width, (3, 3))(nn.relu(nn.LayerNorm()(cells)))

        assert view.coarse is not None and view.fine is not None
        tokens, coarse, fine = (
            nn.Dense(self.width)(_input(cells, train)) for cells in (view.tokens, view.coarse, view.fine)
        )
        context = refined(refined(coarse + jax.image.resize(tokens, coarse.shape, "linear")))
        hidden = refined(fine + context.repeat(2, axis=1).repeat(2, axis=2))
        hidden = jax.lax.collapse(nn.relu(nn.Dense(self.width)(nn.LayerNorm()(hidden))), 1, 3)
        # Nearly all cells are background, and objects start at a twentieth of the photo's side.
        logits = nn.Dense(len(names), kernel_init=_zeros, name="classes")(hidden) - 6
        moves = nn.Dense(4, kernel_init=_zeros, name="boxes")(hidden)
        sizes, side = 0.05 * _growth(moves[..., 2:]), fine.shape[1]
        centres = (jnp.indices((side, side), jnp.float32)[::-1].reshape(2, -1).T + 0.5) / side
        return Candidates(logits, _corners(centres + 0.3 * moves[..., :2] * sizes, sizes))

    @nn.nowrap
    def positives(self, found: Candidates, boxes: Corners, classes: Int[Array, " annotated"]) -> Positives:
        """The cells nearest to each box's centre."""
        side = round(len(found.boxes) ** 0.5)
        centres, sizes = (
            (boxes[:, None, :2] + boxes[:, None, 2:]) / 2,
            boxes[:, None, 2:] - boxes[:, None, :2],
        )
        cells = (centres * side).astype(int) + np.indices((5, 5)).reshape(2, -1).T - 2
        distances = ((((cells + 0.5) / side - centres) / jnp.maximum(sizes, 3 / side)) ** 2).sum(axis=-1)
        is_inside = ((cells >= 0) & (cells < side)).all(axis=-1)
        fitness, nearest = jax.lax.top_k(jnp.where(is_inside, -distances, -jnp.inf), POSITIVES)
        rows = jnp.take_along_axis(cells[..., 1] * side + cells[..., 0], nearest, axis=1)
        return Positives(rows, fitness, fitness > -0.12)


Head = TokenHead | CellHead
HEADS: dict[str, Head] = {"tokens": TokenHead(), "cells": CellHead(), "open": TokenHead(any_names=True)}
OWN_CLASSES, ANY_NAMES = ("tokens", "cells"), ("open",)
"""The heads of the two kinds of fitted detector."""
