"""Changes to a trained model's predicate probabilities before they are ranked."""

import dataclasses

import numpy as np
from jaxtyping import Float

from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.runs.run import Run


@dataclasses.dataclass(frozen=True, eq=False)
class Decoding:
    factors: Float[np.ndarray, " predicates+1"] | None = None
    """Probabilities are multiplied by these, and then normalised again."""

    @classmethod
    def of(cls, run: Run) -> "Decoding":
        if not (power := run.config.evaluate.logit_adjustment):
            return cls()
        return cls((np.maximum(run.statistics.predicate_counts, 1) ** -power).astype(np.float32))

    def __call__(self, scores: PairScores) -> PairScores:
        if self.factors is None:
            return scores
        probabilities = scores.probabilities * self.factors
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return dataclasses.replace(scores, probabilities=probabilities)
