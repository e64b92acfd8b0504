"""The detector that `prepare` fits to a set's own boxes. The package `fit` has its parts."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FITTED_DETECTOR
from dbiased_jax.core.regions import Regions
from dbiased_jax.core.resizing import Size
from dbiased_jax.detectors import box_pooling, owl, traceable
from dbiased_jax.detectors.detector import DETECTORS, Boxes, Detector, onto_photo
from dbiased_jax.detectors.fit import choice, views
from dbiased_jax.detectors.fit.heads import ANY_NAMES, OWN_CLASSES
from dbiased_jax.detectors.fit.proposals import Proposals, in_pixels, propose
from dbiased_jax.detectors.fit.weights import FittedWeights
from dbiased_jax.detectors.labelled_photos import LabelledPhotos
from dbiased_jax.detectors.owl_text import name_vectors
from dbiased_jax.photos import Photo, checked_size

_BOX_CHUNK = 32


@DETECTORS.register("fit")
class Fitted(Detector):
    sure_score, is_calibrated = 0.5, True
    heads: ClassVar[Sequence[str]] = OWN_CLASSES

    def __init__(self, weights: FittedWeights, viewer: views.Viewer) -> None:
        super().__init__(viewer.frozen.owl, weights.heads, weights.digest(), self.Settings())
        self.classes, self.class_count = weights.classes, len(weights.classes) + 1
        self._weights, self._viewer = weights, viewer
        self.takes_any_names = tuple(weights.heads) == ANY_NAMES

    @classmethod
    def recognises(cls, source: str) -> bool:
        return Path(source).suffix == ".npz" or _file_at(source).is_file()

    @classmethod
    def load(cls, source: str | None, settings: Any) -> "Fitted":
        """`source` is the file, or a set, run or export that holds it."""
        if source is None:
            raise InputError(
                f"a fitted detector needs its {FITTED_DETECTOR}, which `prepare --photos` writes. "
                "Name that file, or a set or run that has it, with --detector."
            )
        weights = FittedWeights.read(_file_at(source))
        frozen = views.Frozen(weights.names, with_resnet=bool(weights.projections))
        if frozen.digest != weights.frozen:
            raise InputError(
                f"{source} was fitted on other weights than those at hand of {views.OWL_SOURCE} and "
                f"{views.RESNET_SOURCE}. Remove them from the Hugging Face cache, to fetch them again."
            )
        return Fitted(weights, views.Viewer(frozen, weights.projections))

    @classmethod
    def for_set(cls, source: str | None, settings: Any, photos: LabelledPhotos, scratch: Path) -> "Fitted":
        if source:
            return cls.load(source, settings).looking_for(photos.classes)
        from dbiased_jax.detectors.fit.procedure import fit  # Predicting needs no optimiser.

        return Fitted(*fit(photos, scratch, cls.heads))

    def looking_for(self, classes: Sequence[str], vectors: np.ndarray | None = None) -> "Fitted":
        if not self.takes_any_names or tuple(classes) == self.classes:
            return self
        owl.check_names(classes)
        vectors = name_vectors(classes, views.OWL_SOURCE).vectors if vectors is None else vectors
        other = Fitted(self._weights, views.Viewer(self._viewer.frozen.looking_for(vectors), {}))
        other.classes, other.class_count = tuple(classes), len(classes) + 1
        return other

    def own_weights(self) -> dict[str, np.ndarray]:
        return self._weights.arrays()

    def input_sizes(self, size: Size) -> tuple[Size, Size]:
        """The heads work in fractions of the photo, so no box needs to be scaled."""
        return size, size

    def run_network(self, photos: Sequence[Photo]) -> Iterator[tuple[int, Size, Proposals]]:
        names = self._viewer.frozen.names
        for index, photo in enumerate(photos):
            yield index, checked_size(photo), propose(self.params, names, self._viewer(photo))

    def feature_map(self, outputs: Proposals, size: Size) -> Float[np.ndarray, "rows columns channels"]:
        return traceable.on_host(owl.small_map(outputs.view.tokens.astype(jnp.float32)))

    def describe(self, outputs: Proposals, size: Size, boxes: Boxes) -> Regions:
        square = views.MAP_SIDE, views.MAP_SIDE
        own = [in_pixels(traceable.on_host(found.boxes), square) for found in outputs.of_heads]
        read = functools.partial(_read_boxes, outputs, own)
        features, *scores = box_pooling.in_chunks(
            read, Regions(size, boxes).resized(square).boxes, _BOX_CHUNK
        )
        rules = self._weights.rules
        return Regions(size, boxes, features=features, logits=rules.logits(rules.mixed(*scores)))

    def detect(self, outputs: Proposals, size: Size) -> Regions:
        return self._with_features(
            outputs, choice.choose(outputs.shortlists(size), size, self._weights.rules)
        )

    @property
    def sides(self) -> set[int]:
        return self._viewer.frozen.sides(self._viewer.projections)

    def padded_regions(self, squares: views.Squares, size: Size) -> tuple[Regions, Any]:
        """The detections of `regions` and their count, in fixed shapes, so that an export can trace it."""
        frozen = self._viewer.frozen
        outputs = propose(self.params, frozen.names, frozen.view_of(squares, self._viewer.projections))
        found, count = choice.padded_choice(outputs.shortlists(size), size, self._weights.rules)
        found = onto_photo(self._with_features(outputs, found), size)
        return found._replace(feature_map=self.feature_map(outputs, size)), count

    def _with_features(self, outputs: Proposals, found: Regions) -> Regions:
        return found._replace(features=self.describe(outputs, found.size, found.boxes).features)


@DETECTORS.register("fit-owl")
class FittedToAnyNames(Fitted):
    """Another way of fitting. Its result is a `Fitted` that needs only OWL-ViT, and takes other names."""

    heads = ANY_NAMES

    @classmethod
    def recognises(cls, source: str) -> bool:
        return False


@jax.jit
def _read_boxes(
    outputs: Proposals, own_boxes: list[Float[Array, "_candidates 4"]], boxes: Float[Array, "boxes 4"]
) -> tuple[Float[Array, "boxes _width"], ...]:
    """Features, and each head's scores. The features are the frozen networks', so no photo is favoured."""
    view, size = (
        jax.tree.map(lambda part: part.astype(jnp.float32), outputs.view),
        jnp.full(2, views.MAP_SIDE),
    )
    blend, logits = (
        functools.partial(jnp.matmul, precision="highest"),
        [each.logits for each in outputs.of_heads],
    )
    shares = [owl.shares_of(*own, boxes) for own in zip(logits, own_boxes, strict=True)]
    pooled = [
        box_pooling.box_average(cells, views.MAP_SIDE // len(cells), size, boxes)
        for cells in (view.fine, view.coarse)
        if cells is not None
    ]
    features = jnp.concatenate([blend(shares[0], jax.lax.collapse(view.tokens, 0, 2)), *pooled], axis=1)
    return features, *map(jax.nn.sigmoid, map(blend, shares, logits))


def _file_at(source: str) -> Path:
    path = Path(source).expanduser()
    return path if path.suffix == ".npz" else path / FITTED_DETECTOR
