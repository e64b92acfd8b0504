"""Changes to a trained model's predicate probabilities before they are ranked."""

import dataclasses
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from dbiased_jax.errors import InputError
from dbiased_jax.metrics.frontier import AUTO, BALANCES, Balance
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.runs.run import Run

PerClass = Float[np.ndarray, " predicates+1"]
Probabilities = TypeVar("Probabilities", bound=Any)
"""A NumPy or JAX array, with a row for each pair."""


def resolve_balance(run: Run, balance: Balance) -> float:
    """The number that `balance` stands for. Refuses one that the run cannot take."""
    if not run.has_posterior:
        raise InputError(
            "TDE, CogTree and resampling leave no probabilities to recover, "
            "so they take no balance and have no frontier."
        )
    if balance == AUTO:
        if run.best_balance is None:
            raise InputError(
                "the balance cannot be auto, as none was chosen on held-out validation images. "
                "Give a number from 0 to 1, or "
                + (
                    "train a new run with --config.data.train_on_validation=False."
                    if run.config.data.train_on_validation
                    else "run the same `dbiased train` command again: it chooses one at its end, "
                    "if the data has a val split."
                )
            )
        balance = run.best_balance
    if isinstance(balance, str) or not 0 <= balance <= 1:
        raise InputError(f"the balance is {balance!r}; it must be from 0 to 1, or {AUTO}.")
    return float(balance)


@dataclasses.dataclass(frozen=True, eq=False)
class Decoding:
    factors: PerClass | None = None
    """Probabilities are multiplied by these, and then normalised again."""
    gains: PerClass | None = None
    """What a hit on each predicate is worth, in hits on the commonest one."""
    balance: float | None = None
    """The one that `gains` are for."""

    @classmethod
    def of(cls, run: Run, balance: Balance | None = None) -> "Decoding":
        """`balance` overrides the run's own setting."""
        settings, counts = run.config.evaluate, run.statistics.predicate_counts
        balance = settings.balance if balance is None else balance
        if balance is not None:
            return cls._balanced(run, resolve_balance(run, balance))
        if settings.logit_adjustment:
            return cls((np.maximum(counts, 1) ** -settings.logit_adjustment).astype(np.float32))
        if settings.auto_balance and run.best_balance is not None:
            return cls._balanced(run, run.best_balance)
        if run.classifier == "joined":
            # The weights that joining halved are restored, so that it aims where the paper's classifier does.
            return cls(np.sqrt(run.class_weights))
        return cls()

    @classmethod
    def _balanced(cls, run: Run, balance: float) -> "Decoding":
        """Undoes the class weights, and ranks by the expected gain in (1 - balance) R + balance mR."""
        weights = run.class_weights ** {"reweighted": 1, "joined": 0.5, "unweighted": 0}[run.classifier]
        counts = run.statistics.predicate_counts[1:]
        gains = (counts > 0) * (
            (1 - balance) / counts.sum() + balance / (len(counts) * np.maximum(counts, 1))
        )
        return cls(1 / weights, np.append(0, gains / gains[counts.argmax()]).astype(np.float32), balance)

    def __call__(self, scores: PairScores) -> PairScores:
        return dataclasses.replace(scores, probabilities=self.weigh(self.normalise(scores.probabilities)))

    def normalise(self, probabilities: Probabilities) -> Probabilities:
        if self.factors is None:
            return probabilities
        scaled = probabilities * self.factors
        return scaled / scaled.sum(axis=1, keepdims=True)

    def weigh(self, probabilities: Probabilities) -> Probabilities:
        return probabilities if self.gains is None else probabilities * self.gains


class Dial:
    """Decodes at each of `BALANCES`. They share the posterior, so it is found once."""

    def __init__(self, run: Run) -> None:
        self._decodings = [Decoding.of(run, balance) for balance in BALANCES]

    def __call__(self, scores: PairScores) -> Iterator[PairScores]:
        posterior = self._decodings[0].normalise(scores.probabilities)
        return (dataclasses.replace(scores, probabilities=each.weigh(posterior)) for each in self._decodings)
