"""A few images' true and predicted graphs, by name, to show side by side."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np
from jaxtyping import Int, UInt8

from dbiased_jax.core.graphs import SceneGraph, Vocabulary
from dbiased_jax.metrics.matching import JoinedBoxes, Triplets, annotated_pairs, recalled, starts
from dbiased_jax.metrics.ranking import DenseRanker, PairScores

IMAGES = 6
TRIPLETS = 20
READABLE_RELATIONS = (3, 8)

Verdict = Literal["right", "wrong", "unannotated"]


@dataclasses.dataclass(frozen=True)
class NamedBox:
    label: str
    box: tuple[float, float, float, float]


@dataclasses.dataclass(frozen=True)
class Relation:
    subject: int
    """A position in the list of boxes, like `object`."""
    object: int
    predicate: str


@dataclasses.dataclass(frozen=True)
class Guess(Relation):
    score: float
    hits: tuple[int, ...]
    """The positions of the true relations that it recalls."""
    verdict: Verdict
    """Without a hit, it is "wrong" on a pair that has a true relation, and "unannotated" elsewhere."""


@dataclasses.dataclass(frozen=True)
class ExampleImage:
    id: str
    size: tuple[int, int] | None
    true_objects: tuple[NamedBox, ...]
    true_relations: tuple[Relation, ...]
    objects: tuple[NamedBox, ...]
    """The model's boxes. In PredCls and SGCls they are in the order of the true ones."""
    triplets: tuple[Guess, ...]
    """On `objects`, best first, with one predicate a pair."""


def choose(
    relation_counts: Int[np.ndarray, " images"], predicates: Int[np.ndarray, " relations"]
) -> list[int]:
    """Positions of images of a readable size, each adding the most predicates that the earlier ones lack.

    Only the truth decides, so all runs on a data set show the same images.
    """
    fewest, most = READABLE_RELATIONS
    excess = np.abs(relation_counts - relation_counts.clip(fewest, most)).tolist()
    unshown = {
        image: set(predicates[start : start + count].tolist())
        for image, (start, count) in enumerate(zip(starts(relation_counts), relation_counts, strict=True))
        if count
    }
    chosen: list[int] = []
    shown: set[int] = set()
    while unshown and len(chosen) < IMAGES:
        # Among equals, the image with the fewest relations reads best.
        chosen.append(min(unshown, key=lambda i: (excess[i], -len(unshown[i] - shown), relation_counts[i])))
        shown |= unshown.pop(chosen[-1])
    return sorted(chosen)


def describe(truth: SceneGraph, prediction: PairScores, vocabulary: Vocabulary) -> ExampleImage:
    ranking = DenseRanker(prediction, TRIPLETS).rank(per_pair=1)
    true_rows = recalled(
        Triplets.join(JoinedBoxes.of([prediction]), [ranking.relations], vocabulary),
        Triplets.join(JoinedBoxes.of([truth]), [truth.relations], vocabulary),
    )
    is_annotated = annotated_pairs(truth, prediction)
    guesses = []
    for row, (subject, object_, predicate) in enumerate(ranking.relations.tolist()):
        hits = tuple(true_rows[row])
        verdict: Verdict = "right" if hits else "wrong" if is_annotated[subject, object_] else "unannotated"
        score = float(f"{ranking.scores[row]:.4g}")
        guesses.append(Guess(subject, object_, vocabulary.predicates[predicate - 1], score, hits, verdict))
    return ExampleImage(
        truth.id,
        truth.size,
        _named_boxes(truth, vocabulary),
        tuple(
            Relation(subject, object_, vocabulary.predicates[predicate - 1])
            for subject, object_, predicate in truth.relations.tolist()
        ),
        _named_boxes(prediction, vocabulary),
        tuple(guesses),
    )


def to_array(images: Sequence[ExampleImage]) -> UInt8[np.ndarray, " bytes"]:
    """Their JSON, to be stored or sent with other arrays."""
    return np.frombuffer(msgspec.json.encode(images), np.uint8)


def from_array(array: UInt8[np.ndarray, " bytes"]) -> tuple[ExampleImage, ...]:
    return msgspec.json.decode(array.tobytes(), type=tuple[ExampleImage, ...])


def _named_boxes(graph: SceneGraph | PairScores, vocabulary: Vocabulary) -> tuple[NamedBox, ...]:
    boxes = graph.boxes.astype(np.float64).round(1).tolist()
    return tuple(
        NamedBox(vocabulary.objects[label - 1], tuple(box))
        for label, box in zip(graph.labels.tolist(), boxes, strict=True)
    )
