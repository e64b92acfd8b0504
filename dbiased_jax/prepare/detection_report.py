"""Says how much of a prepared set its detections find, which limits any SGDet model on it."""

import dataclasses
import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

from dbiased_jax.core.graphs import SceneGraph, Vocabulary
from dbiased_jax.datasets.records import Example
from dbiased_jax.detectors.class_mapping import map_classes
from dbiased_jax.formats.summary import WIDTH
from dbiased_jax.metrics.detection_precision import Quality

FIELDS = ("detection_boxes", "detection_logits")


def describe(examples: Iterable[Example], vocabulary: Vocabulary, names: Sequence[str] | None) -> str | None:
    """For the validation images. `names` are the detector's classes, if it has names for them."""
    truths, detected = [], []
    mapping = None if names is None else map_classes(names, vocabulary)
    for graph, features in examples:
        regions = features.regions(graph, detected=True)
        labels, scores = regions.best_classes()
        if mapping is not None:
            labels = mapping[labels]
        elif regions.logits is None or regions.logits.shape[1] != len(vocabulary.objects) + 1:
            labels = np.zeros_like(labels)
        if len(graph.boxes):
            truths.append(graph)
            detected.append(
                dataclasses.replace(graph, boxes=regions.boxes, labels=labels, object_scores=scores)
            )
    if not truths:
        return None
    named, nameless = Quality.of(truths, detected), Quality.of(_one_class(truths), _one_class(detected))
    text = (
        f"On {len(truths):,} validation images, the detector gives "
        f"{np.mean([len(graph.boxes) for graph in detected]):.1f} boxes an image, and its mAP at IoU 0.5 is "
        f"{named.mean_precision:.1f}."
    )
    if named.both_ends is not None:
        text += (
            f" It finds both ends of {named.both_ends:.1f}% of the relations under the right names, and of "
            f"{nameless.both_ends:.1f}% under any name. SGDet cannot recall the others."
        )
    return textwrap.fill(text, WIDTH)


def _one_class(graphs: Sequence[SceneGraph]) -> list[SceneGraph]:
    return [dataclasses.replace(graph, labels=np.ones_like(graph.labels)) for graph in graphs]
