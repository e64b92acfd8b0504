"""Refuses arrays that would give a wrong score without any error."""

import numpy as np
from jaxtyping import Int

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import MAX_BOXES, MAX_SIDE, SceneGraph, Vocabulary
from dbiased_jax.metrics.ranking import PairScores, are_scores, extremes

UNKNOWN = -1
"""In a predicted graph, a label or predicate outside the vocabulary. It ranks and never matches."""

ID_RULE = "ids start at 1, as 0 is the background"


def check_truth(graph: SceneGraph, vocabulary: Vocabulary) -> None:
    _check_graph(graph, vocabulary, "annotated", may_be_unknown=False)


def check_prediction(prediction: PairScores | SceneGraph, truth: SceneGraph, vocabulary: Vocabulary) -> None:
    if isinstance(prediction, SceneGraph):
        if prediction.cut:
            raise InputError(
                'the prediction was cut for reading ("cut": true), so its recall would be far too low. '
                "Predict again with `dbiased predict --full`, or with `full=True` in Python"
            )
        _check_graph(prediction, vocabulary, "predicted", may_be_unknown=True)
        _check_scores("relation scores", prediction.relation_scores, len(prediction.relations))
    elif isinstance(prediction, PairScores):
        columns, predicates = prediction.probabilities.shape[1], len(vocabulary.predicates)
        if columns != predicates + 1:
            raise InputError(
                f"probabilities have {columns} columns; expected {predicates + 1}: "
                f"the background, then the {predicates} predicates"
            )
        # Where they were given to the model, these are often the very arrays that `check_truth` has seen.
        if prediction.labels is not truth.labels:
            _check_ids("predicted labels", prediction.labels, len(vocabulary.objects))
        if prediction.boxes is not truth.boxes:
            _check_boxes("predicted", prediction.boxes, len(prediction.labels))
        _check_indices("pairs", prediction.pairs, len(prediction.labels))
    else:
        raise InputError(f"a prediction is PairScores, a SceneGraph or None, not {type(prediction).__name__}")
    _check_scores("object scores", prediction.object_scores, len(prediction.labels))


def check_box_counts(truth: SceneGraph, prediction: PairScores | SceneGraph) -> None:
    for side, boxes in (("annotated", truth.boxes), ("predicted", prediction.boxes)):
        if len(boxes) > MAX_BOXES:
            raise InputError(f"{len(boxes):,} {side} boxes; the limit is {MAX_BOXES:,}. Keep the best ones")


def check_class_triplets(name: str, triplets: Int[np.ndarray, "triplets 3"], vocabulary: Vocabulary) -> None:
    _check_shape(f"{name} triplets", triplets, (*triplets.shape[:1], 3))
    _check_ids(f"{name} classes (columns 0 and 1)", triplets[:, :2], len(vocabulary.objects))
    _check_ids(f"{name} predicates (column 2)", triplets[:, 2], len(vocabulary.predicates))


def _check_graph(graph: SceneGraph, vocabulary: Vocabulary, side: str, may_be_unknown: bool) -> None:
    _check_shape(f"{side} labels", graph.labels, (len(graph.labels),))
    _check_shape(f"{side} relations", graph.relations, (len(graph.relations), 3))
    _check_boxes(side, graph.boxes, len(graph.labels))
    _check_indices(f"{side} relations", graph.relations[:, :2], len(graph.labels))
    labels, predicates = graph.labels, graph.relations[:, 2]
    if may_be_unknown:
        labels, predicates = labels[labels != UNKNOWN], predicates[predicates != UNKNOWN]
    _check_ids(f"{side} labels", labels, len(vocabulary.objects))
    _check_ids(f"{side} predicates", predicates, len(vocabulary.predicates))


def _check_shape(name: str, array: np.ndarray, shape: tuple[int, ...]) -> None:
    if not isinstance(array, np.ndarray):
        raise InputError(f"{name} must be a NumPy array of shape {shape}, not {type(array).__name__}")
    if array.shape != shape:
        raise InputError(f"{name} have shape {array.shape}; expected {shape}")


def _check_integers(name: str, values: np.ndarray, lowest: int, highest: int, rule: str) -> None:
    if not values.size:
        return
    if values.dtype.kind not in "iu":
        raise InputError(f"{name} must be integers, not {values.dtype}")
    low, high = extremes(values)
    if low < lowest or high > highest:
        raise InputError(f"{name} hold {low if low < lowest else high}, outside {lowest}..{highest}; {rule}")


def _check_ids(name: str, ids: np.ndarray, count: int) -> None:
    _check_integers(name, ids, 1, count, ID_RULE)


def _check_indices(name: str, indices: np.ndarray, objects: int) -> None:
    _check_integers(name, indices, 0, objects - 1, "subject and object are positions in the list of boxes")


def _check_boxes(side: str, boxes: np.ndarray, objects: int) -> None:
    _check_shape(f"{side} boxes", boxes, (objects, 4))
    if not objects:
        return
    low, high = extremes(boxes)
    if not -MAX_SIDE <= low <= high <= MAX_SIDE:
        raise InputError(f"{side} boxes must be finite pixel coordinates of at most {MAX_SIDE:,}")
    extents = np.subtract(boxes[:, 2:], boxes[:, :2], dtype=np.float32)
    # Both ends are included, so a detector's box may end up to a pixel before its start.
    if extents.item(extents.argmin()) < -1:
        raise InputError(f"{side} boxes must be finite x1, y1, x2, y2 in pixels, with x1 ≤ x2 and y1 ≤ y2")


def _check_scores(name: str, scores: np.ndarray | None, count: int) -> None:
    if scores is None:
        return
    _check_shape(name, scores, (count,))
    if not are_scores(scores):
        raise InputError(f"{name} must be finite and not negative, as they are multiplied; are they logits?")
