"""Changes to a trained model's predicate probabilities before they are ranked."""

import dataclasses

import numpy as np
from jaxtyping import Float

from dbiased_jax.errors import InputError
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.runs.run import Run

PerClass = Float[np.ndarray, " predicates+1"]


@dataclasses.dataclass(frozen=True, eq=False)
class Decoding:
    factors: PerClass | None = None
    """Probabilities are multiplied by these, and then normalised again."""
    gains: PerClass | None = None
    """What a hit on each predicate is worth, in hits on the commonest one."""

    @classmethod
    def of(cls, run: Run, balance: float | None = None) -> "Decoding":
        """`balance` overrides the run's own setting."""
        settings, counts = run.config.evaluate, run.statistics.predicate_counts
        balance = settings.balance if balance is None else balance
        if balance is not None:
            return cls._balanced(run, balance)
        if settings.logit_adjustment:
            return cls((np.maximum(counts, 1) ** -settings.logit_adjustment).astype(np.float32))
        return cls()

    @classmethod
    def _balanced(cls, run: Run, balance: float) -> "Decoding":
        """Undoes the class weights, and ranks by the expected gain in (1 - balance) R + balance mR."""
        loss = run.config.loss
        if not 0 <= balance <= 1:
            raise InputError(f"the balance is {balance}; it must be from 0 to 1.")
        if loss.method in ("tde", "cogtree") or run.config.data.resample:
            raise InputError(
                "TDE, CogTree and resampling leave no probabilities to recover, so they take no balance."
            )
        weights = run.class_weights if run.classifier == "reweighted" else np.ones_like(run.class_weights)
        counts = run.statistics.predicate_counts[1:]
        gains = (counts > 0) * (
            (1 - balance) / counts.sum() + balance / (len(counts) * np.maximum(counts, 1))
        )
        return cls(1 / weights, np.append(0, gains / gains[counts.argmax()]).astype(np.float32))

    def __call__(self, scores: PairScores) -> PairScores:
        if self.factors is None:
            return scores
        probabilities = scores.probabilities * self.factors
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        if self.gains is not None:
            probabilities *= self.gains
        return dataclasses.replace(scores, probabilities=probabilities)
