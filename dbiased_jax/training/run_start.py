"""How a job starts: as a new run with its first weights, or from the run that its folder holds."""

import copy
import dataclasses
import logging
from pathlib import Path

import jax
from ml_collections import ConfigDict

from dbiased_jax.config import checks, comparison, paths, variants
from dbiased_jax.config.fields import LENGTH
from dbiased_jax.config.loading import Request
from dbiased_jax.config.values import change
from dbiased_jax.core.errors import InputError
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.formats import triplet_file
from dbiased_jax.runs.run import Run
from dbiased_jax.training.embeddings import read_class_vectors
from dbiased_jax.training.loop import TrainState
from dbiased_jax.training.optimizer import make_optimizer
from dbiased_jax.training.planning import plan_run
from dbiased_jax.training.stages import TrainingStage
from dbiased_jax.training.step import make_initializer
from dbiased_jax.training.warm_start import WarmStart, source_encoder

logger = logging.getLogger(__name__)


def begin(request: Request, prepared: PreparedSet, workdir: Path) -> tuple[Run, TrainState]:
    config = request.config
    source, vectors = config.train.warm_start, None
    run = _with_zero_shot(
        plan_run(config, prepared, source_encoder(Path(source)) if source else None), config
    )
    checks.refuse_idle_flags(run.config, request.flagged)
    if config.model.word_vectors:
        vectors = read_class_vectors(Path(config.model.word_vectors), run)
        run = run.having_found({"model.embedding_width": vectors.classes.shape[1]})
    warm_start = WarmStart(Path(source), run) if source else None
    run = TrainingStage(run, prepared).passed(run.method.before_training)
    state = make_initializer(run, vectors)(config.seed)
    if warm_start:
        variables = jax.device_put(warm_start(state.variables))
        state = TrainState(variables, jax.jit(make_optimizer(run.config.optimizer).init)(variables["params"]))
    return _placed(run, config, prepared, workdir), state


def resume(run: Run, request: Request, prepared: PreparedSet, workdir: Path) -> Run:
    """The stored run, with its stored config. The user may give another length, but no other difference."""
    if run.data_fingerprint != prepared.description.fingerprint:
        raise InputError(
            f"{workdir} was trained on another data set (fingerprint {run.data_fingerprint[:12]}) than "
            f"{prepared.folder} ({prepared.description.fingerprint[:12]}). Choose another --workdir."
        )
    stored, (asked, given, names_config, _) = run.config, request
    differences = comparison.differences(stored, workdir, asked, run.found)
    compared = {*given, *(variants.fields_in_effect(stored) if names_config else ())}
    if refused := "".join(f"\n  {line}" for name, line in differences.items() if name in compared):
        raise InputError(
            f"{workdir} holds a run with another config. Choose another --workdir, or to resume that run, "
            f"give --workdir alone, with any --plugin.{refused}"
        )
    if differences:
        logger.info("The stored config applies, with its own %s.", ", ".join(differences))

    changeable = (*LENGTH, "train.checkpoint_every", "evaluate.batch_size", "evaluate.zero_shot")
    changes = {
        name: asked[name] for name in changeable if name in given and asked[name] not in (None, stored[name])
    }
    if changes.keys() & set(LENGTH):
        lengthened = change(copy.deepcopy(stored), changes | {"train.steps": asked.train.steps})
        changes["train.steps"] = plan_run(lengthened, prepared).config.train.steps
    if changes.get("train.steps", stored.train.steps) != stored.train.steps:
        run = dataclasses.replace(run, best_balance=None)  # It was for the weights so far.
    change(stored, changes)
    return _placed(
        _with_zero_shot(run, asked) if "evaluate.zero_shot" in given else run, asked, prepared, workdir
    )


def _with_zero_shot(run: Run, config: ConfigDict) -> Run:
    path = config.evaluate.zero_shot
    return dataclasses.replace(run, zero_shot=triplet_file.read(Path(path), run.vocabulary) if path else None)


def _placed(run: Run, asked: ConfigDict, prepared: PreparedSet, workdir: Path) -> Run:
    named = {"data.path": str(prepared.folder), **paths.sources(asked)}
    change(run.config, {name: paths.relative(path, workdir) for name, path in named.items()})
    return run
