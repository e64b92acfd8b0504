"""The predictions that Scene-Graph-Benchmark.pytorch writes for a folder of custom images."""

import dataclasses
import logging
import os
from pathlib import PurePosixPath

import msgspec
import numpy as np
from jaxtyping import Float32

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import GraphSet, SceneGraph
from dbiased_jax.core.resizing import SHORT_SIDE, reference_size
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Index
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.formats.readers.base import FORMATS, Format, Source
from dbiased_jax.formats.validation import Layout, Validator
from dbiased_jax.formats.vocabulary_file import NameLists
from dbiased_jax.photos import is_photo, upright_size

logger = logging.getLogger(__name__)

UNCONSTRAINED_TRIPLETS = 100
"""Recall without the graph constraint looks no further, and all of them would make lines 50 times as long."""

_LAYOUT = Layout(box="bbox[{}]", label="bbox_labels[{}]", ends="rel_pairs[{}]", predicate="rel_labels[{}]")


class _Info(NameLists):
    idx_to_files: list[str]


class _Prediction(msgspec.Struct):
    bbox: list[Box]
    bbox_labels: list[Index]
    bbox_scores: list[float]
    rel_pairs: list[tuple[Index, Index]]
    rel_labels: list[Index]
    rel_scores: list[float]
    rel_all_scores: list[list[float]] = []


@FORMATS.register("custom-prediction")
class CustomPrediction(Format):
    files = ("custom_prediction.json", "custom_data_info.json")

    def read(self, source: Source) -> GraphSet:
        (path,) = text_files.require(source.path, "custom_prediction.json")
        info_file = path.with_name("custom_data_info.json")
        info = typed_json.load(info_file, _Info)
        vocabulary = info.vocabulary(info_file)
        photo_paths = {str(position): name for position, name in enumerate(info.idx_to_files)}
        graphs = []
        with Faults() as faults:
            validator = Validator(faults, _LAYOUT, vocabulary)
            for key, entry in typed_json.load_by_image(path, dict[str, _Prediction]).items():
                where = f"{path}, image {key!r}"
                if key not in photo_paths:
                    faults.add(where, f"not in idx_to_files of {info_file.name}. Use one run's files.")
                elif problem := _length_problem(entry, len(vocabulary.predicates)):
                    faults.add(where, problem)
                else:
                    graph = validator.graph(
                        where,
                        # That program reads one flat folder, so the file name identifies a photo.
                        PurePosixPath(photo_paths[key].replace("\\", "/")).name,
                        boxes=entry.bbox,
                        labels=entry.bbox_labels,
                        relations=[
                            (*pair, label)
                            for pair, label in zip(entry.rel_pairs, entry.rel_labels, strict=True)
                        ],
                        object_scores=entry.bbox_scores,
                        relation_scores=entry.rel_scores,
                        ignore_exif=True,
                    )
                    if not faults:
                        graph = _with_runners_up(graph, np.array(entry.rel_all_scores, np.float32))
                        graphs.append(_in_original_pixels(graph, photo_paths[key], source.photos))

        unplaced = [graph.id for graph in graphs if graph.size is None]
        if not unplaced:
            return GraphSet(vocabulary, graphs)
        caveat = (
            f"For {len(unplaced):,} of the images, such as {unplaced[0]}, the photo is not found, so the "
            f"boxes stay in pixels of the resized image (short side up to {SHORT_SIDE}) and fit neither the "
            "photo nor its annotations. Pass --photos."
        )
        logger.warning(caveat)
        return GraphSet(vocabulary, graphs, caveats=(caveat,))


def _length_problem(entry: _Prediction, predicates: int) -> str | None:
    pairs = len(entry.rel_pairs)
    if len(entry.rel_labels) != pairs or len(entry.rel_all_scores) not in (0, pairs):
        return f"rel_labels and rel_all_scores must have one entry for each of the {pairs} rel_pairs."
    for position, row in enumerate(entry.rel_all_scores):
        if len(row) != predicates + 1 or not all(0 <= score <= 1 for score in row):
            return f"rel_all_scores[{position}] must hold {predicates + 1} probabilities, background first."
    return None


def _with_runners_up(graph: SceneGraph, all_scores: Float32[np.ndarray, "pairs predicates+1"]) -> SceneGraph:
    """Adds those of the image's best triplets that are not their pair's first choice."""
    if not len(all_scores) or graph.object_scores is None or graph.relation_scores is None:
        return graph
    ends = graph.relations[:, :2]
    ranking = graph.object_scores[ends].prod(axis=1, keepdims=True, dtype=np.float64) * all_scores[:, 1:]
    best = np.argsort(-ranking, axis=None, kind="stable")[:UNCONSTRAINED_TRIPLETS]
    pairs, columns = np.unravel_index(best, ranking.shape)
    is_new = columns + 1 != graph.relations[pairs, 2]
    pairs, predicates = pairs[is_new], columns[is_new] + 1
    return dataclasses.replace(
        graph,
        relations=np.vstack([graph.relations, np.column_stack([ends[pairs], predicates])], dtype=np.int32),
        relation_scores=np.concatenate([graph.relation_scores, all_scores[pairs, predicates]]),
    )


def _in_original_pixels(graph: SceneGraph, stated_path: str, photos: PhotoFolder | None) -> SceneGraph:
    size = None
    if photos:
        size = photos.size(graph.id, ignore_exif=True)
    elif is_photo(stated_path) and os.path.isfile(stated_path):  # noqa: PTH113
        size = upright_size(stated_path, ignore_exif=True)
    if size is None:
        return graph
    factors = (side / resized for side, resized in zip(size, reference_size(size), strict=True))
    return dataclasses.replace(graph, boxes=boxes.scale(graph.boxes, *factors), size=size)
