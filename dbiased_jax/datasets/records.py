"""One image as a stored record: a `tf.train.Example` whose arrays are raw bytes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dbiased_jax.core.features import ImageFeatures
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.runtime.tensorflow_import import tensorflow, tensorflow_datasets

RowShapes = Mapping[str, tuple[int, ...]]
"""For each stored field of `ImageFeatures`, the shape of one row; for the feature map, of one cell."""

MAX_FEATURE_BYTES = 2_000_000_000
"""Of one image, as stored. With its graph, that stays below the 2 GiB that a protocol buffer can hold."""

_GRAPH_ROWS = {"size": (), "map_size": (), "boxes": (4,), "labels": (), "relations": (3,)}
GRAPH_FIELDS = ("id", *_GRAPH_ROWS)


class Example(NamedTuple):
    graph: SceneGraph
    features: ImageFeatures = ImageFeatures()


def stored_type(field: str) -> type[np.generic]:
    if field.endswith("boxes"):
        return np.float32
    return np.int32 if field in _GRAPH_ROWS else np.float16


def map_size(features: ImageFeatures) -> tuple[int, int]:
    """Rows and columns."""
    return (0, 0) if features.feature_map is None else features.feature_map.shape[:2]


def tfds_features(row_shapes: RowShapes) -> Any:
    features = tensorflow_datasets().features
    tensors = {
        field: features.Tensor(shape=(None, *row), dtype=stored_type(field), encoding="bytes")
        for field, row in {**_GRAPH_ROWS, **row_shapes}.items()
    }
    return features.FeaturesDict({"id": features.Text(), **tensors})


def encode(example: Example) -> bytes:
    graph, features = example
    arrays = {field: getattr(graph, field) for field in _GRAPH_ROWS if field != "map_size"}
    record = tensorflow().train.Example()
    record.features.feature["id"].bytes_list.value.append(graph.id.encode())
    for field, values in {**arrays, "map_size": map_size(features), **features.arrays()}.items():
        record.features.feature[field].bytes_list.value.append(
            np.asarray(values, stored_type(field)).tobytes()
        )
    return record.SerializeToString(deterministic=True)


def decode(record: Mapping[str, bytes], row_shapes: RowShapes) -> Example:
    def array(field: str, row: tuple[int, ...]) -> np.ndarray:
        return np.frombuffer(record[field], stored_type(field)).reshape(-1, *row)

    parts = {field: array(field, row) for field, row in _GRAPH_ROWS.items()}
    features = {field: array(field, row) for field, row in row_shapes.items()}
    if "feature_map" in features:
        features["feature_map"] = features["feature_map"].reshape(*parts["map_size"], -1)
    width, height = parts["size"].tolist()
    graph = SceneGraph(
        record["id"].decode(), parts["boxes"], parts["labels"], parts["relations"], (width, height)
    )
    return Example(graph, ImageFeatures(**features))
