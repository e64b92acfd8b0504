"""Average precision, which needs every candidate's score and outcome until the end."""

import collections
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float32, Float64, Int

Hits = Bool[np.ndarray, " candidates"]
"""Whether each candidate is a true positive."""


def _envelope(is_hit: Hits) -> Float64[np.ndarray, " hits"]:
    """At each true positive of a ranking, the best precision at that recall or a higher one."""
    ranks = is_hit.nonzero()[0] + 1
    precision = np.arange(1, len(ranks) + 1) / ranks
    return np.maximum.accumulate(precision[::-1])[::-1]


def all_point_ap(is_hit: Hits, annotated: int) -> float:
    """The exact area under the precision envelope, as in PASCAL VOC and Open Images."""
    return float(_envelope(is_hit).sum() / annotated)


def coco_ap(is_hit: Hits, annotated: int) -> float:
    """The mean of the precision envelope at 101 recalls."""
    envelope = _envelope(is_hit)
    recalls = np.arange(1, len(envelope) + 1) / annotated
    return float(np.append(envelope, 0)[recalls.searchsorted(np.linspace(0, 1, 101))].mean())


class CandidateLog:
    """Five bytes for each candidate, filed by class so that no step sorts them all."""

    def __init__(self) -> None:
        self._scores: dict[int, bytearray] = collections.defaultdict(bytearray)
        self._outcomes: dict[int, bytearray] = collections.defaultdict(bytearray)

    def add(
        self,
        classes: Int[np.ndarray, " candidates"],
        scores: Float32[np.ndarray, " candidates"],
        is_hit: Hits,
    ) -> None:
        order = classes.argsort(kind="stable")
        scores, is_hit = scores[order], is_hit[order]
        present, firsts, counts = np.unique(classes[order], return_index=True, return_counts=True)
        for class_id, start, end in np.stack([present, firsts, firsts + counts], axis=1).tolist():
            self._scores[class_id] += scores[start:end].tobytes()
            self._outcomes[class_id] += is_hit[start:end].tobytes()

    def columns(self) -> dict[str, np.ndarray]:
        """Everything so far, as arguments for `add`."""
        counts = [len(self._outcomes[class_id]) for class_id in self._scores]
        return {
            "classes": np.array(list(self._scores), np.int32).repeat(counts),
            "scores": np.frombuffer(b"".join(self._scores.values()), np.float32),
            "is_hit": np.frombuffer(b"".join(self._outcomes[class_id] for class_id in self._scores), bool),
        }

    def average_precisions(
        self, annotated: Int[np.ndarray, " classes"], rule: Callable[[Hits, int], float]
    ) -> Float64[np.ndarray, " classes"]:
        """Entry i, like that of `annotated`, is for class i + 1. A class without annotations has 0."""
        precisions = np.zeros(len(annotated))
        for index in annotated.nonzero()[0].tolist():
            order = (-np.frombuffer(self._scores[index + 1], np.float32)).argsort(kind="stable")
            precisions[index] = rule(np.frombuffer(self._outcomes[index + 1], bool)[order], annotated[index])
        return precisions
