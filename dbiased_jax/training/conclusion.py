"""What follows the last step: the choice of a balance, the test, and the files that report it."""

import dataclasses
import logging
from pathlib import Path

from dbiased_jax import hosts
from dbiased_jax.config import loading
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.inference.engine import Engine
from dbiased_jax.inference.evaluation import Evaluation
from dbiased_jax.metrics.results import METRICS, Results
from dbiased_jax.metrics.scores import Scores
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.weights import Variables, load_variables
from dbiased_jax.training.loop import Progress

logger = logging.getLogger(__name__)


def conclude(
    run: Run, prepared: PreparedSet, workdir: Path, engine: Engine, progress: Progress
) -> Scores | None:
    """Gives the test scores, or None for a set without test relations. Every host must call it."""
    hosts.barrier()  # The writer may still be saving the weights.
    variables = engine.place(load_variables(workdir, run))
    if run.has_posterior and prepared.has_relations("val") and not run.config.data.train_on_validation:
        run = _with_best_balance(run, prepared, engine, variables)
        if hosts.is_writer():
            run.save(workdir)
    if not prepared.has_relations("test"):
        logger.warning("%s has no test image with a relation, so there is no test.", prepared.folder)
        return None
    step = (run.config.train.keep == "best" and progress.best_step) or progress.step
    logger.info("Testing the weights of step %s, for %s.", f"{step:,}", workdir / METRICS)
    evaluation = Evaluation(run, prepared, "test")
    predictions = engine.score_pairs(variables, evaluation.examples())
    scores, outcomes, examples = evaluation.examine(predictions, Decoding.of(run))
    if hosts.is_writer():
        config = loading.fields(run.config)
        Results(config, run.data_fingerprint, scores, step, progress.history, outcomes, examples).write(
            workdir
        )
    return scores


def _with_best_balance(run: Run, prepared: PreparedSet, engine: Engine, variables: Variables) -> Run:
    evaluation, monitor = Evaluation(run, prepared, "val"), run.config.train.monitor
    balance, value = evaluation.best_balance(engine.score_pairs(variables, evaluation.examples()), monitor)
    logger.info("--balance auto is %g, where validation %s is %.2f.", balance, monitor, value)
    return dataclasses.replace(run, best_balance=balance)
