"""Scores the validation split while a run trains."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.datasets.detection_matching import MATCH_IOU
from dbiased_jax.datasets.records import Example
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.inference.engine import Engine
from dbiased_jax.inference.evaluation import Evaluation
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables
from dbiased_jax.runtime import hosts

LOG_LIKELIHOOD = "log_likelihood"
"""The figure that breaks ties. Recalls reach 100 early on small images, and this one keeps rising."""

_LEAST_SHARE = 1e-9


class Validation:
    def __init__(self, run: Run, prepared: PreparedSet, engine: Engine) -> None:
        self._evaluation, self._decoding = Evaluation(run, prepared, "val"), Decoding.of(run)
        self._engine = engine

    def __call__(self, variables: Variables) -> dict[str, float]:
        shares = [np.zeros(0)]

        def watched() -> Iterator[tuple[Example, PairScores]]:
            for example, scores in self._engine.score_pairs(variables, self._evaluation.examples()):
                shares.append(true_shares(example.graph, self._decoding(scores)))
                yield example, scores

        metrics = self._evaluation.score(watched(), self._decoding).metrics
        of_hosts = hosts.gather_arrays({"shares": np.concatenate(shares)})
        logs = np.log(np.concatenate([host["shares"] for host in of_hosts]) + _LEAST_SHARE)
        return metrics | {LOG_LIKELIHOOD: float(logs.mean())}


def true_shares(truth: SceneGraph, scores: PairScores) -> Float[np.ndarray, " relations"]:
    """For each annotated relation, its best match's share of the scores of all the image's triplets."""
    matches = boxes.iou(truth.boxes[:, None], scores.boxes[None]) >= MATCH_IOU
    matches &= truth.labels[:, None] == scores.labels
    subjects, objects = scores.pairs.T
    weights = scores.object_scores[subjects] * scores.object_scores[objects]
    best = [
        (weights * scores.probabilities[:, predicate]).max(
            where=matches[subject, subjects] & matches[object_, objects], initial=0
        )
        for subject, object_, predicate in truth.relations
    ]
    return np.array(best) / (weights @ scores.probabilities[:, 1:].sum(axis=1) or 1)
