"""Models with random weights, and images for them. Nothing is trained or compiled."""

import dataclasses
import functools
from unittest import mock

import numpy as np

from dbiased_jax import Predictor
from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.core.features import FeatureOrigin, ImageFeatures
from dbiased_jax.datasets import generated
from dbiased_jax.datasets.records import Example
from dbiased_jax.datasets.statistics import Statistics
from dbiased_jax.files import array_files
from dbiased_jax.predict.graph_selection import Selection
from dbiased_jax.runs import stored_weights
from dbiased_jax.runs.run import Run
from tests.builders import config_of, graph_of

CLASSES = len(generated.VOCABULARY.objects) + 1
SIZE = (333, 250)
FEATURES = {"box_features": (6,), "box_logits": (CLASSES,), "feature_map": (3,)}
DETECTIONS = {
    "detection_boxes": (4,),
    "detection_features": (6,),
    "detection_logits": (CLASSES,),
    "detection_class_boxes": (CLASSES, 4),
    "feature_map": (3,),
}


@functools.cache
def _graphs():
    return generated.GeneratedScenes(30).graph_set.graphs


def renumbered(graph, vocabulary):
    """A graph of the generated vocabulary, with the ids of one that holds the same names in any case."""

    def ids(field):
        names = [name.lower() for name in getattr(vocabulary, field)]
        return np.array(
            [0, *(names.index(name) + 1 for name in getattr(generated.VOCABULARY, field))], np.int32
        )

    relations = np.column_stack([graph.relations[:, :2], ids("predicates")[graph.relations[:, 2]]])
    return dataclasses.replace(graph, labels=ids("objects")[graph.labels], relations=relations)


def run_of(variants="", rows=None, vocabulary=generated.VOCABULARY, origin=None, **fields):
    config = config_of(f"quickstart:{variants}", **fields)
    statistics = Statistics.count([renumbered(graph, vocabulary) for graph in _graphs()], vocabulary)
    statistics.predicate_counts[0] = 2000
    inputs = Inputs.choose(
        config.task, rows or {}, origin or FeatureOrigin(), vocabulary, False, config.data.max_detections
    )
    return Run(config, vocabulary, statistics, inputs, "made")


def random_arrays(run, seed=0):
    random, arrays = np.random.default_rng(seed), {}
    for name, array in stored_weights.expected_arrays(run).items():
        values = random.normal(size=array.shape)
        if name.endswith(("variance/mean", "scale", "updates")):
            values = 1 + 0.2 * np.abs(values)
        elif "kernel" in name:
            values /= array.shape[-min(array.ndim, 2)] ** 0.5
        arrays[name] = np.asarray(values / (3 if name.endswith("bias") else 1), np.float32)
    return arrays


def save_model(folder, run, arrays=None):
    folder.mkdir()
    run.save(folder)
    array_files.save(folder / stored_weights.WEIGHTS, arrays or random_arrays(run))
    return folder


def example_of(run, count, random):
    """Boxes lie on a coarse grid of whole pixels, so that many share a centre, as annotated ones do."""
    corners = 10 * random.integers(0, 15, (count, 2))
    boxes = np.hstack([corners, corners + 20 * random.integers(1, 5, (count, 2))]).astype(np.float32)
    leading = {"feature_map": (5, 7), "pair_features": (count * (count - 1),)}
    parts = {
        field: (2 * random.normal(size=(*leading.get(field, (count,)), *shape))).astype(np.float32)
        for field, shape in run.inputs.row_shapes.items()
    }
    if "detection_boxes" in parts:
        parts["detection_boxes"] = boxes
    if "detection_class_boxes" in parts:
        parts["detection_class_boxes"] = boxes[:, None] + parts["detection_class_boxes"]
    return Example(graph_of(boxes, random.integers(1, CLASSES, count), size=SIZE), ImageFeatures(**parts))


def predicted(folder, examples):
    """The scores of all pairs, from which the predictor selects its graphs."""
    predictor = Predictor(folder)
    requests = [
        predictor.request(each.graph, True, None, False, predictor.run.inputs.view(each)) for each in examples
    ]
    with mock.patch.object(Selection, "graph", autospec=True, side_effect=Selection.graph) as select:
        list(predictor.stream(requests))
    return [call.args[2] for call in select.call_args_list]
