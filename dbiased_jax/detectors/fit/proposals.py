"""Runs a detector's heads on one photo's view."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from dbiased_jax.core import boxes as box_ops
from dbiased_jax.core.resizing import Size
from dbiased_jax.detectors import traceable
from dbiased_jax.detectors.fit.choice import SHORTLIST, Shortlist
from dbiased_jax.detectors.fit.heads import HEADS, Candidates
from dbiased_jax.detectors.fit.views import View
from dbiased_jax.pretrained.tensors import Params


class Proposals(NamedTuple):
    view: View
    of_heads: tuple[Candidates, ...]
    """The token head's, and then any cell head's."""

    def shortlists(self, size: Size) -> list[Shortlist]:
        best = traceable.on_host(list(map(_best, self.of_heads)))
        return [Shortlist(scores, in_pixels(boxes, size)) for scores, boxes in best]


@jax.jit
def propose(heads: Params, names: Float[Array, "classes text_width"], view: View) -> Proposals:
    batch = jax.tree.map(lambda part: part[None], view)
    with jax.default_matmul_precision("highest"):
        found = tuple(
            head.apply({"params": heads[name]}, batch, names, False)
            for name, head in HEADS.items()
            if name in heads
        )
    return Proposals(view, jax.tree.map(lambda part: part[0], found))


def in_pixels(corners: Float[np.ndarray, "boxes 4"], size: Size) -> Float[np.ndarray, "boxes 4"]:
    """Inside the image, and at least a pixel wide."""
    xp, pixels = corners.__array_namespace__(), box_ops.scale(corners.clip(0, 1), *size)
    return xp.hstack([pixels[:, :2], xp.maximum(pixels[:, :2], pixels[:, 2:] - 1)])


@jax.jit
def _best(found: Candidates) -> tuple[Float[Array, "best classes"], Float[Array, "best 4"]]:
    _, rows = jax.lax.top_k(found.logits.max(axis=1), min(SHORTLIST, len(found.logits)))
    return jax.nn.sigmoid(found.logits[rows]), found.boxes[rows]
