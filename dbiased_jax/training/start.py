"""How a job starts: as a new run with its first weights, or from the run that its folder holds."""

import dataclasses
import logging
from pathlib import Path

import jax
from ml_collections import ConfigDict

from dbiased_jax.config import loading
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.formats import triplet_file
from dbiased_jax.runs import checkpoints, paths
from dbiased_jax.runs.run import Run
from dbiased_jax.training import hierarchy, settings
from dbiased_jax.training.embeddings import read_class_vectors
from dbiased_jax.training.optimizer import make_optimizer
from dbiased_jax.training.step import TrainState, make_initializer
from dbiased_jax.training.warm_start import WarmStart, source_encoder

logger = logging.getLogger(__name__)


def set_up(config: ConfigDict, prepared: PreparedSet, workdir: Path) -> tuple[Run, TrainState | None]:
    """The run, and its first state unless it resumes. A run that never saved has nothing to protect."""
    if checkpoints.Checkpoints(workdir, "latest").step is not None:
        run, state = settings.resume_run(Run.open(workdir), config, prepared, workdir), None
        if not config.evaluate.zero_shot:
            run = dataclasses.replace(run, zero_shot=None)
        asked = loading.fields(config)
        run.config.update_from_flattened_dict({field: asked[field] for field in paths.SOURCES})
    else:
        checkpoints.Checkpoints(workdir, "best").clear()
        source = config.train.warm_start
        encoder = source_encoder(Path(source)) if source else None
        run, vectors = settings.plan_run(config, prepared, encoder), None
        model, loss = run.config.model, run.config.loss
        if model.word_vectors:
            vectors = read_class_vectors(Path(model.word_vectors), run)
            model.embedding_width = vectors.classes.shape[1]
        warm_start = WarmStart(Path(source), run) if source else None
        if loss.method == "cogtree":
            if loss.cogtree_run:
                loss.cogtree = hierarchy.build_hierarchy(Path(loss.cogtree_run), prepared)
            hierarchy.check_hierarchy(run)
        state = make_initializer(run, vectors)(config.seed)
        if warm_start:
            variables = jax.device_put(warm_start(state.variables))
            optimizer = jax.jit(make_optimizer(run.config.optimizer).init)(variables["params"])
            state = state._replace(variables=variables, optimizer=optimizer)
    if config.evaluate.zero_shot:
        triplets = triplet_file.read(Path(config.evaluate.zero_shot), run.vocabulary)
        run = dataclasses.replace(run, zero_shot=triplets)
    run.config.data.path = str(prepared.folder)
    paths.make_relative(run.config, workdir)
    return run, state
