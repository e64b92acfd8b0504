"""What the ONNX file computes, in fixed shapes: the predictor's graph for scoring, from pixels or boxes.

The rows of the results past "objects_count" and "triplets_count" are padding.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from dbiased_jax.batching.packing import Arrays, float_shapes
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FITTED_DETECTOR
from dbiased_jax.detectors.fitted import Fitted
from dbiased_jax.export import image_function
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.predict import naming
from dbiased_jax.predict.graph_selection import SCORABLE
from dbiased_jax.predict.region_finder import RegionFinder
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables
from dbiased_jax.runs.trained_model import TrainedModel

_REMEDY = "Use `--onnx boxes`, for a graph that takes the boxes and their features as inputs."


class FromPixels:
    def __init__(self, workdir: Path, model: TrainedModel) -> None:
        inputs = model.run.inputs
        if not model.run.fitted_detector:
            raise InputError(
                f"the detector {(inputs.origin.detector or {}).get('kind')!r} cannot be exported to ONNX; "
                f"only a fitted one can, which `prepare --photos` makes by default. {_REMEDY}"
            )
        self._run, self._finder = model.run, RegionFinder(model, str(workdir / FITTED_DETECTOR), None)
        if self._finder.needs_given_boxes:
            raise InputError(f"this model was trained on another detector's boxes. {_REMEDY}")
        assert isinstance(self._finder.detector, Fitted)
        self._detector = self._finder.detector
        self.sides = self._detector.sides
        """Of the squares to which the photo must be stretched."""

    def __call__(self, variables: Variables, squares: dict[int, Array], size: Int[Array, "2"]) -> Arrays:
        run = self._run
        found, count = self._detector.padded_regions(squares, (size[0], size[1]))  # type: ignore[arg-type]
        if run.inputs.reads_labels:
            is_real = jnp.arange(len(found.boxes)) < count
            probabilities = self._finder.name_probabilities(found) * is_real[:, None]
            (rows, labels, scores), count = naming.padded_candidates(found.boxes, probabilities, 0)
            found = found.take(rows)._replace(labels=labels)
        else:
            scores = found.best_classes()[1]
        found = run.inputs.visible(found)
        count = jnp.minimum(count, len(found.boxes))
        parts = [*float_shapes(run.inputs, 0, 0, ()), *["labels"] * run.inputs.reads_labels]
        image = {part: getattr(found, part) for part in parts} | {"image_size": size, "count": count}
        scored = image_function.score_valid_image(run, variables, image, Decoding.of(run).for_detections())
        if not run.inputs.reads_detections:
            scored["scores"] *= scores
        return _ranked(scored, count)


def from_boxes(run: Run, variables: Variables, image: Arrays, shapes: Arrays) -> Arrays:
    """`shapes` are those that the image's arrays had before they were padded or cropped."""
    count = shapes["boxes"][0]
    rows = {"pair_features": count * (count - 1)}
    checks = [shapes[name][0] == rows.get(name, count) for name in shapes if name != "feature_map"]
    if "feature_map" in shapes:
        cells = shapes["feature_map"][:2]
        checks.append(((cells >= 1) & (cells <= jnp.array(image["feature_map"].shape[:2]))).all())
        image = image | {"map_size": cells[::-1]}
    image = image | {"count": jnp.where(jnp.stack(checks).all(), count, -1)}
    scored = image_function.score_image(run, variables, image)
    if not run.inputs.reads_detections:
        scored["boxes"] = image["boxes"]
    return _ranked(scored, jnp.where(scored["valid"], count, 0)) | {"valid": scored["valid"]}


def _ranked(scored: Arrays, count: Int[Array, ""]) -> Arrays:
    """Each pair's best predicate, best pair first. Padding scores 0, and loses ties by coming last."""
    foreground, pairs = scored["probabilities"][:, 1:], scored["pairs"]
    products = scored["scores"][pairs].prod(axis=1) * foreground.max(axis=1)
    scores, rows = jax.lax.top_k(products, min(SCORABLE.top_k, len(products)))
    return {
        "boxes": scored["boxes"],
        "labels": scored["labels"],
        "object_scores": scored["scores"],
        "triplets": jnp.column_stack([pairs[rows], foreground[rows].argmax(axis=1) + 1]),
        "predicate_scores": foreground[rows].max(axis=1),
        "scores": scores,
        "objects_count": count,
        "triplets_count": jnp.minimum(count * (count - 1), len(rows)),
    }
