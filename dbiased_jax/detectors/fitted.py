"""The detector that `prepare` fits to a set's own boxes. The package `fit` has its parts."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FITTED_DETECTOR
from dbiased_jax.core.regions import Regions
from dbiased_jax.core.resizing import Size
from dbiased_jax.detectors import box_pooling, owl
from dbiased_jax.detectors.detector import DETECTORS, Boxes, Detector
from dbiased_jax.detectors.fit import choice, views
from dbiased_jax.detectors.fit.proposals import Proposals, in_pixels, propose
from dbiased_jax.detectors.fit.weights import FittedWeights
from dbiased_jax.detectors.labelled_photos import LabelledPhotos
from dbiased_jax.photos import Photo, checked_size

_BOX_CHUNK = 32


@DETECTORS.register("fit")
class Fitted(Detector):
    sure_score, is_calibrated = 0.5, True

    def __init__(self, weights: FittedWeights, viewer: views.Viewer) -> None:
        super().__init__(viewer.frozen.owl, weights.heads, weights.digest(), self.Settings())
        self.classes, self.class_count = weights.classes, len(weights.classes) + 1
        self._weights, self._viewer = weights, viewer

    @classmethod
    def recognises(cls, source: str) -> bool:
        return Path(source).suffix == ".npz" or _file_at(source).is_file()

    @classmethod
    def load(cls, source: str | None, settings: Any) -> Self:
        """`source` is the file, or a set, run or export that holds it."""
        if source is None:
            raise InputError(
                f"a fitted detector needs its {FITTED_DETECTOR}, which `prepare --photos` writes. "
                "Name that file, or a set or run that has it, with --detector."
            )
        weights = FittedWeights.read(_file_at(source))
        frozen = views.Frozen(weights.names)
        if frozen.digest != weights.frozen:
            raise InputError(
                f"{source} was fitted on other weights than those at hand of {views.OWL_SOURCE} and "
                f"{views.RESNET_SOURCE}. Remove them from the Hugging Face cache, to fetch them again."
            )
        return cls(weights, views.Viewer(frozen, weights.projections))

    @classmethod
    def for_set(cls, source: str | None, settings: Any, photos: LabelledPhotos, scratch: Path) -> Self:
        if source:
            return cls.load(source, settings)
        from dbiased_jax.detectors.fit.procedure import fit  # Predicting needs no optimiser.

        return cls(*fit(photos, scratch))

    def own_weights(self) -> dict[str, np.ndarray]:
        return self._weights.arrays()

    def input_sizes(self, size: Size) -> tuple[Size, Size]:
        """The heads work in fractions of the photo, so no box needs to be scaled."""
        return size, size

    def run_network(self, photos: Sequence[Photo]) -> Iterator[tuple[int, Size, Proposals]]:
        for index, photo in enumerate(photos):
            yield index, checked_size(photo), propose(self.params, self._weights.names, self._viewer(photo))

    def feature_map(self, outputs: Proposals, size: Size) -> Float[np.ndarray, "rows columns channels"]:
        return np.asarray(owl.small_map(outputs.view.tokens.astype(jnp.float32)))

    def describe(self, outputs: Proposals, size: Size, boxes: Boxes) -> Regions:
        square = views.MAP_SIDE, views.MAP_SIDE
        own = [in_pixels(np.asarray(found.boxes), square) for found in (outputs.tokens, outputs.cells)]
        read = functools.partial(_read_boxes, outputs, *own)
        features, *scores = box_pooling.in_chunks(
            read, Regions(size, boxes).resized(square).boxes, _BOX_CHUNK
        )
        rules = self._weights.rules
        return Regions(size, boxes, features=features, logits=rules.logits(rules.mixed(*scores)))

    def detect(self, outputs: Proposals, size: Size) -> Regions:
        found = choice.choose(*outputs.shortlists(size), size, self._weights.rules)
        return found._replace(features=self.describe(outputs, size, found.boxes).features)


@jax.jit
def _read_boxes(
    outputs: Proposals,
    token_boxes: Float[Array, "tokens 4"],
    cell_boxes: Float[Array, "cells 4"],
    boxes: Float[Array, "boxes 4"],
) -> tuple[Float[Array, "boxes features"], Float[Array, "boxes classes"], Float[Array, "boxes classes"]]:
    """Features, and each head's scores. The features are the frozen networks', so no photo is favoured."""
    view, size = (
        jax.tree.map(lambda part: part.astype(jnp.float32), outputs.view),
        jnp.full(2, views.MAP_SIDE),
    )
    blend = functools.partial(jnp.matmul, precision="highest")
    by_token = owl.shares_of(outputs.tokens.logits, token_boxes, boxes)
    by_cell = owl.shares_of(outputs.cells.logits, cell_boxes, boxes)
    pooled = [
        box_pooling.box_average(cells, views.MAP_SIDE // len(cells), size, boxes)
        for cells in (view.fine, view.coarse)
    ]
    return (
        jnp.concatenate([blend(by_token, jax.lax.collapse(view.tokens, 0, 2)), *pooled], axis=1),
        jax.nn.sigmoid(blend(by_token, outputs.tokens.logits)),
        jax.nn.sigmoid(blend(by_cell, outputs.cells.logits)),
    )


def _file_at(source: str) -> Path:
    path = Path(source).expanduser()
    return path if path.suffix == ".npz" else path / FITTED_DETECTOR
