"""The `jax.export` artifact, which runs without this package, and the JSON file that describes it.

The weights are its first argument. As constants they would be stored twice, and copied into each compilation.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dbiased_jax.batching.packing import Arrays, float_shapes
from dbiased_jax.export.image_function import (
    BACKGROUND_NAME,
    box_limit,
    names_with_background,
    pair_rows,
    score_image_of_any_length,
)
from dbiased_jax.files import manifests
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.runs import stored_weights
from dbiased_jax.runs.run import Run

PROGRAM = "model.stablehlo"
MANIFEST = "model.json"
PLATFORMS = ("cpu", "cuda", "tpu")

_INPUTS = {
    "count": "How many boxes there are. Later rows are padding, as are pair rows after count * (count - 1).",
    "image_size": "The photo's width and height.",
    "boxes": "x1, y1, x2, y2 in the photo's pixels, both ends included.",
    "labels": "Each box's position in object_names, from 1.",
    "features": "The detector's features of each box.",
    "logits": "The detector's logits of each box: background, then its classes.",
    "class_boxes": "Each box as the detector refined it for each class.",
    "pair_features": "The features of each pair, in the order of the output pairs.",
    "feature_map": "The detector's map, of equal cells that together cover exactly the photo.",
}
_OUTPUTS = {
    "valid": "False if an input value is out of range. Scores and probabilities are then NaN.",
    "boxes": "The final boxes, in the photo's pixels.",
    "labels": "Each box's position in object_names.",
    "scores": "The probability of each label.",
    "pairs": "Subject and object index of every ordered pair: (0, 1), (0, 2), ..., (1, 0), (1, 2), ...",
    "probabilities": "Each pair's score for each of predicate_names, decoded as the run does.",
}


def write(folder: Path, run: Run, max_boxes: int) -> None:
    """Adds the artifact to a folder that holds the run's weights."""
    max_boxes = box_limit(run, max_boxes)
    # A symbolic length is at least 1, and an image may have no box.
    rows, *cells = jax.export.symbolic_shape(
        "boxes_plus_one - 1, rows, columns", constraints=[f"boxes_plus_one <= {max_boxes + 1}"]
    )
    axis_names = {str(rows): "boxes", str(pair_rows(rows)): "boxes * (boxes - 1)"}
    axis_names |= {str(axis): str(axis) for axis in cells}

    def score(arrays: Arrays, image: Arrays) -> Arrays:
        return score_image_of_any_length(run, max_boxes, stored_weights.unflatten(arrays), image)

    def described(arrays: Arrays, meanings: dict[str, str]) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "dtype": str(arrays[name].dtype),
                "shape": [axis_names.get(str(axis), axis) for axis in arrays[name].shape],
                "meaning": meaning,
            }
            for name, meaning in meanings.items()
            if name in arrays
        }

    integers = {"count": (), "image_size": (2,)} | ({"labels": (rows,)} if run.inputs.reads_labels else {})
    inputs = {
        name: jax.ShapeDtypeStruct(shape, np.int32 if name in integers else np.float32)
        for name, shape in (integers | float_shapes(run.inputs, rows, pair_rows(rows), cells)).items()
    }
    with _without_source_paths():
        exported = jax.export.export(jax.jit(score), platforms=PLATFORMS)(
            stored_weights.expected_arrays(run), inputs
        )
    (folder / PROGRAM).write_bytes(exported.serialize())
    manifest = {
        "jax_version": jax.__version__,
        "platforms": PLATFORMS,
        "sha256": {name: manifests.checksum(folder / name) for name in (PROGRAM, stored_weights.WEIGHTS)},
        "task": run.config.task,
        "max_boxes": max_boxes,
        "balance": Decoding.of(run).balance,
        "inputs": described(inputs, _INPUTS),
        "outputs": described(jax.tree.unflatten(exported.out_tree, exported.out_avals), _OUTPUTS),
        **names_with_background(run),
        "detector": run.inputs.origin.detector,
        "logit_names": run.inputs.logit_names and (BACKGROUND_NAME, *run.inputs.logit_names),
    }
    manifests.write(folder / MANIFEST, manifest)


@contextlib.contextmanager
def _without_source_paths() -> Iterator[None]:
    """JAX would note the files and lines behind each operation."""
    option = "jax_traceback_in_locations_limit"
    before = jax.config.values[option]
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, before)
