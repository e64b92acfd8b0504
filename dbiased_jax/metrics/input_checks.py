"""Refuses arrays that would give a wrong score without any error.

The readers' `Validator` decides which values a graph may hold. As it would slow scoring down, it only sees
the images in which some lowest or highest value looks wrong.
"""

import dataclasses

import numpy as np
from jaxtyping import Int

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import MAX_BOXES, MAX_SIDE, SceneGraph, Vocabulary
from dbiased_jax.files.faults import Faults
from dbiased_jax.formats.validation import Layout, Validator
from dbiased_jax.metrics.ranking import PairScores, are_scores, is_within

UNKNOWN = -1
"""In a predicted graph, a label or predicate outside the vocabulary. It ranks and never matches."""

_FIELDS = Layout("boxes[{}]", "labels[{}]", "pair {}", "predicate of pair {}", may_repeat_boxes=True)


def check_graph(side: str, graph: SceneGraph, vocabulary: Vocabulary, may_be_unknown: bool = False) -> None:
    _check_array(f"{side} labels", graph.labels, (len(graph.labels),), integers=True)
    _check_array(f"{side} relations", graph.relations, (len(graph.relations), 3), integers=True)
    _check_array(f"{side} boxes", graph.boxes, (len(graph.labels), 4))
    is_right = True
    for scores, owners in ((graph.object_scores, graph.labels), (graph.relation_scores, graph.relations)):
        if scores is not None:
            _check_array(f"{side} scores", scores, (len(owners),))
            is_right &= are_scores(scores)
    if may_be_unknown:
        labels, relations = graph.labels.copy(), graph.relations.copy()
        labels[labels == UNKNOWN] = relations[relations[:, 2] == UNKNOWN, 2] = 1
        graph = dataclasses.replace(graph, labels=labels, relations=relations)
    if not (
        is_right
        and _objects_look_right(graph, vocabulary)
        and is_within(graph.relations[:, :2], 0, len(graph.labels) - 1)
        and is_within(graph.relations[:, 2], 1, len(vocabulary.predicates))
    ):
        _validate(side, graph, vocabulary, graph.relations, graph.relation_scores)


def check_prediction(prediction: PairScores | SceneGraph, truth: SceneGraph, vocabulary: Vocabulary) -> None:
    if isinstance(prediction, SceneGraph):
        if prediction.cut:
            raise InputError(
                'the prediction was cut for reading ("cut": true), so its recall would be far too low. '
                "Predict again with `dbiased predict --full`, or with `full=True` in Python"
            )
        check_graph("predicted", prediction, vocabulary, may_be_unknown=True)
    elif isinstance(prediction, PairScores):
        columns, predicates = prediction.probabilities.shape[1], len(vocabulary.predicates)
        if columns != predicates + 1:
            raise InputError(
                f"probabilities have {columns} columns; expected {predicates + 1}: "
                f"the background, then the {predicates} predicates"
            )
        _check_array("predicted labels", prediction.labels, prediction.labels.shape, integers=True)
        _check_array("pairs", prediction.pairs, prediction.pairs.shape, integers=True)
        # Where they were given to the model, these are often the very arrays that were checked as the truth.
        is_given = prediction.boxes is truth.boxes and prediction.labels is truth.labels
        if not (
            (is_given or _objects_look_right(prediction, vocabulary))
            and is_within(prediction.pairs, 0, len(prediction.labels) - 1)
            and are_scores(prediction.object_scores)
        ):
            relations = np.insert(prediction.pairs, 2, 1, axis=1)
            _validate("predicted", prediction, vocabulary, relations)
    else:
        raise InputError(f"a prediction is PairScores, a SceneGraph or None, not {type(prediction).__name__}")


def check_box_counts(truth: SceneGraph, prediction: PairScores | SceneGraph) -> None:
    for side, boxes in (("annotated", truth.boxes), ("predicted", prediction.boxes)):
        if len(boxes) > MAX_BOXES:
            raise InputError(f"{len(boxes):,} {side} boxes; the limit is {MAX_BOXES:,}. Keep the best ones")


def check_class_triplets(name: str, triplets: np.ndarray, vocabulary: Vocabulary) -> None:
    _check_array(f"{name} triplets", triplets, (*triplets.shape[:1], 3), integers=True)
    for kind, ids, names in (
        ("classes (columns 0 and 1)", triplets[:, :2], vocabulary.objects),
        ("predicates (column 2)", triplets[:, 2], vocabulary.predicates),
    ):
        if not is_within(ids, 1, len(names)):
            raise InputError(f"{name} {kind} must have ids from 1 to {len(names)}, as 0 is the background")


def _check_array(name: str, array: object, shape: tuple[int, ...], integers: bool = False) -> None:
    if not isinstance(array, np.ndarray):
        raise InputError(f"{name} must be a NumPy array of shape {shape}, not {type(array).__name__}")
    if array.shape != shape:
        raise InputError(f"{name} have shape {array.shape}; expected {shape}")
    if integers and array.size and array.dtype.kind not in "iu":
        raise InputError(f"{name} must be integers, not {array.dtype}")


def _objects_look_right(graph: SceneGraph | PairScores, vocabulary: Vocabulary) -> bool:
    return (
        is_within(graph.labels, 1, len(vocabulary.objects))
        and is_within(graph.boxes, -MAX_SIDE, MAX_SIDE)
        # Both ends are included, so a detector's box may end up to a pixel before its start.
        and is_within(np.subtract(graph.boxes[:, 2:], graph.boxes[:, :2], dtype=np.float32), -1, np.inf)
    )


def _validate(
    side: str,
    objects: SceneGraph | PairScores,
    vocabulary: Vocabulary,
    relations: Int[np.ndarray, "relations 3"],
    relation_scores: np.ndarray | None = None,
) -> None:
    arrays = {name: getattr(objects, name) for name in ("boxes", "labels", "object_scores")}
    with Faults() as faults:
        validator = Validator(faults, _FIELDS, vocabulary)
        validator.graph(f"{side} graph", side, relations=relations, relation_scores=relation_scores, **arrays)
