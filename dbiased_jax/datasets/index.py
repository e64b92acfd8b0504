"""Where each record of a split lies and how large it is, so that batches can be planned without reading."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from dbiased_jax.datasets.detection_matching import match_detections
from dbiased_jax.datasets.records import Example, map_size

PerImage = Int[np.ndarray, " images"]


@dataclasses.dataclass(frozen=True, eq=False)
class Index:
    shards: PerImage
    """Positions in the prepared set's list of record files."""
    offsets: PerImage
    objects: PerImage
    relations: PerImage
    annotated_pairs: PerImage
    """Distinct ordered pairs of different boxes that have a relation."""
    detections: PerImage
    matched_detections: PerImage
    map_sizes: Int[np.ndarray, "images 2"]
    predicates: Int[np.ndarray, " relations"]
    """Of all images' relations, one image after another."""

    @classmethod
    def of_record(cls, example: Example, shard: int, offset: int) -> "Index":
        graph, features = example
        pairs = {(subject, object_) for subject, object_, _ in graph.relations.tolist() if subject != object_}
        detections = features.detection_boxes
        labels = np.zeros(0) if detections is None else match_detections(detections, graph)[0]
        sizes = len(graph.boxes), len(graph.relations), len(pairs), len(labels), np.count_nonzero(labels)
        per_image = np.array([shard, offset, *sizes], np.int64)[:, None]
        return cls(*per_image, np.array([map_size(features)]), graph.relations[:, 2])  # type: ignore[call-arg]

    @classmethod
    def join(cls, parts: Sequence["Index"]) -> "Index":
        fields = (field.name for field in dataclasses.fields(cls))
        return cls(*(np.concatenate([getattr(part, field) for part in parts]) for field in fields))
