"""Changes to a trained model's predicate probabilities before they are ranked."""

import dataclasses
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from dbiased_jax.config.checks import no_balance_reason
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND
from dbiased_jax.metrics.frontier import AUTO, BALANCES, Balance
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.runs.run import Run

PerClass = Float[np.ndarray, " predicates+1"]
Probabilities = TypeVar("Probabilities", bound=Any)
"""A NumPy or JAX array, with a row for each pair of one image."""

# Far from the training images, as on a detector's boxes, the expected number of relations means little.
_MOST_CROWDING = 4


def resolve_balance(run: Run, balance: Balance) -> float:
    """The number that `balance` stands for. Refuses one that the run cannot take."""
    if not run.method.has_posterior:
        raise InputError(f"{no_balance_reason(run.config)}.")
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
class Gains:
    """What a hit on each predicate adds to (1 - balance) R + balance mR."""

    in_recall: PerClass
    in_mean_recall: PerClass
    commonest: int
    usual_pairs: float | None
    """How many related pairs a training image has. None takes every image for a usual one."""

    @classmethod
    def of(cls, run: Run, balance: float) -> "Gains":
        counts, settings = run.statistics.predicate_counts[1:], run.config.evaluate
        worth = (1 - balance) / counts.sum(), balance / (len(counts) * np.maximum(counts, 1))
        in_recall, in_mean_recall = (np.append(0, (counts > 0) * part).astype(np.float32) for part in worth)
        # Most pairs of detections were never annotated, so their probabilities do not count relations.
        follows_image = settings.balance_per_image and not run.inputs.reads_detections
        usual_pairs = settings.usual_pairs if follows_image else None
        return cls(in_recall, in_mean_recall, 1 + int(counts.argmax()), usual_pairs)

    def __call__(self, posterior: Probabilities) -> Probabilities:
        """In hits on the commonest predicate. R is a mean over images, so a crowded one's hits add less."""
        crowding: Any = 1
        if self.usual_pairs is not None:
            expected_pairs = 1 + (1 - posterior[:, BACKGROUND]).sum()  # The hit itself, and the others.
            crowding = (expected_pairs / self.usual_pairs).clip(1 / _MOST_CROWDING, _MOST_CROWDING)
        gains = self.in_recall / crowding + self.in_mean_recall
        return posterior * (gains / gains[self.commonest])


@dataclasses.dataclass(frozen=True, eq=False)
class Decoding:
    factors: PerClass | None = None
    """Probabilities are multiplied by these, and then normalised again."""
    gains: Gains | None = None
    balance: float | None = None
    """The one that `gains` are for."""

    @classmethod
    def of(cls, run: Run, balance: Balance | None = None) -> "Decoding":
        """`balance` overrides the run's own setting."""
        settings, counts = run.config.evaluate, run.statistics.predicate_counts
        if balance is None:
            balance = {"balance": settings.balance, "best_balance": run.best_balance}.get(settings.decoding)
        if balance is not None:
            # Undoes the class weights, and ranks by the expected gain in (1 - balance) R + balance mR.
            balance = resolve_balance(run, balance)
            return cls(1 / run.method.bias, Gains.of(run, balance), balance)
        if settings.decoding == "logit_adjustment":
            return cls((np.maximum(counts, 1) ** -settings.logit_adjustment).astype(np.float32))
        return cls(run.method.plain_factors)

    @classmethod
    def for_reading(cls, run: Run, balance: Balance | None = None) -> "Decoding":
        """The likeliest predicates, unless the user gives a `balance`. Use it through `shares`."""
        return cls.of(run, 0 if balance is None and run.method.has_posterior else balance)

    def for_detections(self) -> "Decoding":
        """Most pairs of detections were never annotated, so they do not tell how crowded an image is."""
        return dataclasses.replace(
            self, gains=self.gains and dataclasses.replace(self.gains, usual_pairs=None)
        )

    def __call__(self, scores: PairScores) -> PairScores:
        return dataclasses.replace(scores, probabilities=self.weigh(self.normalise(scores.probabilities)))

    def shares(self, scores: PairScores) -> PairScores:
        """Chooses the same predicates as a call, but each pair's scores and its background sum to 1."""
        posterior = self.normalise(scores.probabilities)
        weighed = np.column_stack([posterior[:, BACKGROUND], self.weigh(posterior)[:, 1:]])
        return dataclasses.replace(scores, probabilities=weighed / weighed.sum(axis=1, keepdims=True))

    def normalise(self, probabilities: Probabilities) -> Probabilities:
        if self.factors is None:
            return probabilities
        scaled = probabilities * self.factors
        return scaled / scaled.sum(axis=1, keepdims=True)

    def weigh(self, probabilities: Probabilities) -> Probabilities:
        return probabilities if self.gains is None else self.gains(probabilities)


class Dial:
    """Decodes at each of `BALANCES`. They share the posterior, so it is found once."""

    def __init__(self, run: Run) -> None:
        self._decodings = [Decoding.of(run, balance) for balance in BALANCES]

    def __call__(self, scores: PairScores) -> Iterator[PairScores]:
        posterior = self._decodings[0].normalise(scores.probabilities)
        return (dataclasses.replace(scores, probabilities=each.weigh(posterior)) for each in self._decodings)
