"""What follows the last step: the test, and the files that report it."""

import json
import logging
from pathlib import Path

from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.formats.output import open_output
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.inference.engine import Engine
from dbiased_jax.inference.evaluation import Evaluation
from dbiased_jax.metrics.scores import Scores
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.weights import load_variables
from dbiased_jax.training.loop import Progress

logger = logging.getLogger(__name__)

METRICS = "metrics.json"


def conclude(
    run: Run, prepared: PreparedSet, workdir: Path, engine: Engine, progress: Progress
) -> Scores | None:
    """Gives the test scores, or None for a set without test relations."""
    if not prepared.has_relations("test"):
        logger.warning("%s has no test image with a relation, so there is no test.", prepared.folder)
        return None
    tested_step = (run.config.train.keep == "best" and progress.best_step) or progress.step
    logger.info("Testing the weights of step %s.", f"{tested_step:,}")
    evaluation = Evaluation(run, prepared, "test")
    predictions = engine.score_pairs(load_variables(workdir, run), evaluation.examples())
    scores = evaluation.score(predictions, Decoding.of(run))
    with open_output(workdir / METRICS, overwrite=True) as file:
        record = scores.to_json() | {"step": tested_step, "history": progress.history}
        file.write(json.dumps(record, ensure_ascii=False) + "\n")
    return scores
