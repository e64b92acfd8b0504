"""What follows the last step: the method's last stage, the test, and the files that report it."""

import logging
from pathlib import Path

from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.inference.engine import Engine
from dbiased_jax.inference.evaluation import Evaluation
from dbiased_jax.metrics.results import METRICS, Results
from dbiased_jax.metrics.scores import Scores
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import load_variables
from dbiased_jax.runtime import hosts
from dbiased_jax.training.loop import Progress
from dbiased_jax.training.stages import TrainingStage

logger = logging.getLogger(__name__)


def conclude(
    run: Run, prepared: PreparedSet, workdir: Path, engine: Engine, progress: Progress
) -> Scores | None:
    """Gives the test scores, or None for a set without test relations. Every host must call it."""
    hosts.barrier()  # The writer may still be saving the weights.
    variables = engine.place(load_variables(workdir, run))
    trained, run = run, TrainingStage(run, prepared, (engine, variables)).passed(run.method.after_training)
    if run.fields != trained.fields:
        engine = Engine(run, engine.devices)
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
        Results(run.fields, run.data_fingerprint, scores, step, progress.history, outcomes, examples).write(
            workdir
        )
    return scores
