"""Lets a model that was trained on annotated boxes relate a prepared set's detections."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import DETECTED_NAMES, GIVEN_NAMES
from dbiased_jax.core.regions import Regions
from dbiased_jax.datasets.records import Example, RowShapes
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.inference.engine import Engine
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables


def fields_to_read(run: Run, prepared: PreparedSet) -> RowShapes:
    """Refuses detections that cannot stand in for the boxes that the run has seen."""
    stored, classes = prepared.description.row_shapes, run.vocabulary.objects
    if not run.inputs.reads_labels:
        raise InputError("only a PredCls run can be scored on detections. Leave out --on-detections.")
    if "detection_boxes" not in stored:
        raise InputError(f"{prepared.folder} has no detections. Prepare it with --photos or --features.")
    names = prepared.description.origin.classes.get("detection_logits", classes)
    if names != classes or stored["detection_logits"] != (len(classes) + 1,):
        raise InputError(
            f"the detections in {prepared.folder} have other classes than the run, or another order. "
            "Prepare the set with a detector of these classes, or train with --config.task=sgdet."
        )
    needed = {DETECTED_NAMES[part]: shape for part in GIVEN_NAMES if (shape := run.inputs.row_shape(part))}
    if lacking := [field for field, shape in needed.items() if stored.get(field) != shape]:
        raise InputError(
            f"{prepared.folder} lacks {lacking[0]} of the width that the run reads. "
            "Add them, or train with --config.data.boxes_only=true."
        )
    return needed | {field: stored[field] for field in ("detection_boxes", "detection_logits")}


def score_pairs(
    run: Run, variables: Variables, examples: Iterable[Example]
) -> Iterator[tuple[Example, PairScores]]:
    """Each detection has its likeliest class, and its probability weighs its relations."""

    def labelled(example: Example) -> tuple[tuple[Example, np.ndarray], Regions]:
        detected = example.features.regions(example.graph, detected=True).best(run.inputs.max_detections)
        labels, confidence = detected.best_classes()
        return (example, confidence), run.inputs.visible(detected._replace(labels=labels))

    for (example, confidence), scores in Engine(run).score(variables, map(labelled, examples)):
        yield example, dataclasses.replace(scores, object_scores=confidence)
