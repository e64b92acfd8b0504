"""Runs a method's stages before and after training, and serves them with predictions."""

import dataclasses
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from dbiased_jax.config.parts import settings_of
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.inference.engine import Engine
from dbiased_jax.inference.evaluation import Evaluation
from dbiased_jax.methods.base import Method, Stage
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables, load_variables
from dbiased_jax.runtime import hosts

logger = logging.getLogger(__name__)


class TrainingStage:
    """A `Stage`. After training, `trained` holds the run's engine and the weights to test."""

    def __init__(
        self, run: Run, prepared: PreparedSet, trained: tuple[Engine, Variables] | None = None
    ) -> None:
        self._run, self._prepared, self._trained = run, prepared, trained

    def passed(self, stage: Callable[[Stage], Method]) -> Run:
        """The run, with what the stage has found."""
        method = stage(self)
        return self._run.having_found(
            {name: getattr(method, name.partition(".")[2]) for name in settings_of(type(method))}
        )

    def predictions(self, split: str, folder: str = "") -> Iterator[tuple[SceneGraph, PairScores]]:
        if folder:
            run = Run.open(Path(folder))
            engine, variables = Engine(run), load_variables(Path(folder), run)
        elif self._trained:
            run, (engine, variables) = self._run, self._trained
        else:
            raise InputError("before training, a method can only ask for the predictions of another run.")
        for example, scores in engine.score_pairs(
            variables, Evaluation(run, self._prepared, split).examples()
        ):
            yield example.graph, scores

    def total(self, counts: np.ndarray) -> np.ndarray:
        return np.sum([share["counts"] for share in hosts.gather_arrays({"counts": counts})], axis=0)

    def choose_balance(self) -> None:
        run, monitor = self._run, self._run.config.train.monitor
        if self._trained and self._prepared.has_relations("val") and not run.config.data.train_on_validation:
            (engine, variables), evaluation = self._trained, Evaluation(run, self._prepared, "val")
            balance, value = evaluation.best_balance(
                engine.score_pairs(variables, evaluation.examples()), monitor
            )
            logger.info("--balance auto is %g, where validation %s is %.2f.", balance, monitor, value)
            self._run = dataclasses.replace(run, best_balance=balance)
