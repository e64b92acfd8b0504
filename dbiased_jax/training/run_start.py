"""How a job starts: as a new run with its first weights, or from the run that its folder holds."""

import copy
import dataclasses
import functools
import logging
from collections.abc import Sequence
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
from dbiased_jax.training import other_sets, warm_start
from dbiased_jax.training.embeddings import read_class_vectors, read_text_variables
from dbiased_jax.training.loop import TrainState
from dbiased_jax.training.optimizer import make_optimizer
from dbiased_jax.training.planning import plan_run
from dbiased_jax.training.stages import TrainingStage
from dbiased_jax.training.step import make_initializer
from dbiased_jax.training.text_warm_start import TextWarmStart

logger = logging.getLogger(__name__)


def begin(
    request: Request, prepared: PreparedSet, others: Sequence[PreparedSet], workdir: Path
) -> tuple[Run, TrainState]:
    config = request.config
    source, vectors, planned = config.train.warm_start, None, copy.deepcopy(config)
    inherited = (
        warm_start.inherited_fields(warm_start.locate(source), config, request.flagged) if source else {}
    )
    run = _with_zero_shot(plan_run(change(planned, inherited), prepared, others), config)
    run = dataclasses.replace(
        run, found=tuple(name for name in inherited if config[name] not in (None, planned[name]))
    )
    checks.refuse_idle_flags(run.config, request.flagged)
    if config.model.word_vectors:
        vectors = read_class_vectors(Path(config.model.word_vectors), run)
        run = run.having_found({"model.embedding_width": vectors.classes.shape[1]})
    kind = TextWarmStart if run.config.model.text_names else warm_start.WarmStart
    warmed = kind(warm_start.locate(source), run) if source else None
    run = TrainingStage(run, prepared).passed(run.method.before_training)
    state = make_initializer(run, vectors)(config.seed)
    if run.config.model.text_names:
        state = state._replace(variables=state.variables | jax.device_put(read_text_variables(run)))
    if warmed:
        variables = jax.device_put(warmed(state.variables))
        state = TrainState(variables, jax.jit(make_optimizer(run.config.optimizer).init)(variables["params"]))
    return _placed(run, config, prepared, workdir), state


def resume(
    run: Run, request: Request, prepared: PreparedSet, others: Sequence[PreparedSet], workdir: Path
) -> Run:
    """The stored run, with its stored config. The user may give another length, but no other difference."""
    if run.data_fingerprint != prepared.description.fingerprint:
        raise InputError(
            f"{workdir} was trained on another data set (fingerprint {run.data_fingerprint[:12]}) than "
            f"{prepared.folder} ({prepared.description.fingerprint[:12]}). Choose another --workdir."
        )
    if run.other_fingerprints != other_sets.fingerprints(others):
        raise InputError(
            f"{workdir} was trained with {len(run.other_fingerprints)} more sets beside the first, and not "
            "with those given now, in this order. Choose another --workdir."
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
        changes["train.steps"] = plan_run(lengthened, prepared, others).config.train.steps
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
    place = functools.partial(paths.relative, workdir=workdir)
    change(run.config, {"data.path": place(prepared.folder), **paths.sources(asked, place)})
    return run
