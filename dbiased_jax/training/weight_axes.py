"""Finds what the rows and columns of a model's weights stand for: classes, predicates or features.

The model is traced again with each of these grown by a different prime. An axis then tells by its growth what
it follows, so no layer needs to be listed here.
"""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import expected_arrays

_OBJECTS, _PREDICATES, _DETECTOR_CLASSES, _CLASS_PAIRS = 101, 103, 107, 97
_FEATURES = {"features": 109, "pair_features": 113, "feature_map": 127}


class Meaning(NamedTuple):
    kind: str
    names: tuple[Hashable, ...] = ()
    """A class's or a predicate's name; two for a class pair; a detector and a column for a feature."""


BACKGROUND = Meaning("background")


class Axis(NamedTuple):
    meanings: Sequence[Meaning]
    """Of its leading entries."""
    plain: int
    """How many entries follow whose number depends only on the network's sizes."""


def describe_axes(run: Run) -> dict[str, tuple[Axis, ...]]:
    """For each of the run's variables."""
    grown, labels, features = expected_arrays(_grown(run)), _labels(run), _features(run)

    def describe(length: int, growth: int) -> Axis:
        if growth in features:
            # Stored features are the first columns of any layer's input.
            return Axis(features[growth], length - len(features[growth]))
        if growth in labels:
            # Any other row, such as the decoder's start, comes before the classes.
            others = [Meaning("other", (row,)) for row in range(length - len(labels[growth]))]
            return Axis([*others, *labels[growth]][-length:], 0)
        # An axis that mixes several of these matches no other.
        return Axis([Meaning("mixed", (object(),))] * length, 0) if growth else Axis((), length)

    return {
        name: tuple(
            describe(length, larger - length)
            for length, larger in zip(array.shape, grown.get(name, array).shape, strict=True)
        )
        for name, array in expected_arrays(run).items()
    }


def _labels(run: Run) -> dict[int, list[Meaning]]:
    def named(kind: str, names: Sequence[str]) -> list[Meaning]:
        return [BACKGROUND, *(Meaning(kind, (name,)) for name in names)]

    inputs, objects = run.inputs, ("", *run.vocabulary.objects)
    keys, _ = run.statistics.log_frequencies(len(objects))
    pairs = (divmod(key, len(objects)) for key in keys.tolist())
    return {
        _OBJECTS: named("object", run.vocabulary.objects),
        _PREDICATES: named("predicate", run.vocabulary.predicates),
        _DETECTOR_CLASSES: named("object", inputs.logit_names)
        if inputs.logit_names
        else _columns(run, "logits", inputs.foreign_classes or 0),
        _CLASS_PAIRS: [*(Meaning("pair", (objects[a], objects[b])) for a, b in pairs), BACKGROUND],
    }


def _features(run: Run) -> dict[int, list[Meaning]]:
    return {growth: _columns(run, role, _width(run, role)) for role, growth in _FEATURES.items()}


def _columns(run: Run, role: str, width: int) -> list[Meaning]:
    """Columns mean the same if the same detector made them. Imported ones are known only by their width."""
    detector = (run.inputs.origin.detector or {}).get("weights")
    return [Meaning(role, (detector, width, column)) for column in range(width)]


def _width(run: Run, role: str) -> int:
    return (run.inputs.row_shape(role) or (0,))[0]


def _grown(run: Run) -> Run:
    """Good only for shapes."""
    vocabulary, statistics, inputs = run.vocabulary, run.statistics, run.inputs
    vocabulary = Vocabulary(
        vocabulary.objects + ("",) * _OBJECTS, vocabulary.predicates + ("",) * _PREDICATES
    )
    new_classes, ones = len(run.vocabulary.objects) + 1 + np.arange(_CLASS_PAIRS), np.ones(_CLASS_PAIRS, int)
    statistics = dataclasses.replace(
        statistics,
        predicate_counts=np.append(statistics.predicate_counts, np.ones(_PREDICATES)),
        triplets=np.concatenate([statistics.triplets, np.column_stack([new_classes, new_classes, ones])]),
        annotated=np.append(statistics.annotated, ones),
        overlapping=np.append(statistics.overlapping, ones),
    )

    foreign_classes = inputs.foreign_classes and inputs.foreign_classes + _DETECTOR_CLASSES
    widths = {role: _width(run, role) + growth for role, growth in _FEATURES.items()}
    logits = foreign_classes or len(vocabulary.objects) + 1
    # A run without box features grows some, which shows where they would enter.
    row_shapes: dict[str, Any] = {
        **dict.fromkeys(("box_features", "detection_features"), (widths["features"],)),
        **dict.fromkeys(("box_logits", "detection_logits"), (logits,)),
    }
    if inputs.row_shape("pair_features"):
        row_shapes |= dict.fromkeys(("pair_features", "detection_pair_features"), (widths["pair_features"],))
    if inputs.row_shape("feature_map"):
        row_shapes["feature_map"] = (widths["feature_map"],)
    inputs = dataclasses.replace(inputs, row_shapes=row_shapes, foreign_classes=foreign_classes)
    return dataclasses.replace(run, vocabulary=vocabulary, statistics=statistics, inputs=inputs)
