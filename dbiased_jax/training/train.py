"""One training job from start to end: set up or resume, train with validation, then test."""

import contextlib
import errno
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from dbiased_jax.config import paths
from dbiased_jax.config.loading import Request
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FITTED_DETECTOR
from dbiased_jax.datasets import generated, store
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.files.locks import LOCK, sole_writer
from dbiased_jax.inference.engine import Engine
from dbiased_jax.metrics.results import METRICS, OUTCOMES
from dbiased_jax.metrics.scores import Scores
from dbiased_jax.prepare import writer
from dbiased_jax.runs import checkpoints, fitted_detector
from dbiased_jax.runs.run import FILES, MANIFEST, Run
from dbiased_jax.runs.stored_weights import WEIGHTS
from dbiased_jax.runtime import hosts
from dbiased_jax.training import host_checks, planning
from dbiased_jax.training.final_test import conclude
from dbiased_jax.training.loop import Loop, Schedule
from dbiased_jax.training.run_start import begin, resume
from dbiased_jax.training.step import make_initializer, make_train_step
from dbiased_jax.training.training_batches import Feed
from dbiased_jax.training.validation import LOG_LIKELIHOOD, Validation

logger = logging.getLogger(__name__)


@hosts.together()
def train(
    request: Request, workdir: Path, data: Path | None = None, devices: list[Any] | None = None
) -> Scores | None:
    """Gives the test scores, or None for a set without test relations.

    In a job of several hosts, each calls it with the same arguments, and `devices` are those of all hosts.
    """
    devices = sorted(devices or jax.devices(), key=lambda device: device.process_index)
    config, own = request.config, host_checks.own_share(devices)
    prepared = _named_data(config, data, workdir)
    others = _other_sets(config, workdir)
    with _claimed(workdir) if hosts.is_writer() else contextlib.nullcontext():
        host_checks.check_folder_is_shared(workdir, LOCK)
        prepared = prepared or _generated_data(config.data.generated_images, workdir / "data")
        # A run that never saved has nothing to protect.
        if _can_resume(workdir):
            run, state = resume(Run.open(workdir), request, prepared, others, workdir), None
        else:
            checkpoints.Checkpoints(workdir, "best").clear()
            run, state = begin(request, prepared, others, workdir)
        logger.info(planning.describe(run, devices))
        engine = Engine(run, devices[own])
        validates = prepared.has_relations("val") and not run.config.data.train_on_validation
        loop = Loop(_schedule(run.config), workdir, Validation(run, prepared, engine) if validates else None)
        start, steps = loop.progress.step, run.config.train.steps
        if start > steps:
            raise InputError(
                f"{workdir} has already done {start:,} steps, more than the {steps:,} asked for."
            )
        host_checks.check_same_run(run, start)
        if state is None and not loop.stop_reason:
            logger.info("Resuming after step %s.", f"{start:,}")
            state = loop.restore(jax.eval_shape(make_initializer(run), 0))
        # Only now is it sure that the run can go on. A refusal has changed nothing.
        if hosts.is_writer():
            fitted_detector.carry(prepared.folder, workdir, run.fitted_detector)
            run.save(workdir)
        loop.drop_unsaved_best()
        if state is not None:
            batches = Feed(run, prepared, *others).batches(range(start, steps), len(devices), own)
            with contextlib.closing(batches):
                loop.run(make_train_step(run, devices), state, batches, devices)
        progress = loop.progress
        logger.info("Stopped at step %s: %s.", f"{progress.step:,}", loop.stop_reason)

        return conclude(run, prepared, workdir, engine, progress)


def _schedule(config: ConfigDict) -> Schedule:
    train, on_plateau = config.train, config.optimizer.schedule == "plateau"
    intervals = train.steps, train.validate_every, train.checkpoint_every
    return Schedule(config.seed, *intervals, train.monitor, LOG_LIKELIHOOD, ("R@50", "mR@50"), on_plateau)


def _can_resume(workdir: Path) -> bool:
    return checkpoints.Checkpoints(workdir, "latest").step is not None


@contextlib.contextmanager
def _claimed(workdir: Path) -> Iterator[None]:
    _check_workdir(workdir)
    try:
        workdir.mkdir(parents=True, exist_ok=True)
        with sole_writer(workdir):
            yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
            raise
        raise InputError(
            f"cannot write in {workdir}: {error.strerror}. Once it can be written, the same command resumes."
        ) from None


def _check_workdir(workdir: Path) -> None:
    """A folder is resumed, or holds nothing that a new run would replace."""
    if (workdir / MANIFEST).exists() and _can_resume(workdir):
        return
    # A run that was stopped before its first save leaves these, and starts again.
    is_ours = (workdir / MANIFEST).exists() or (workdir / LOCK).exists()
    for name in (
        METRICS,
        WEIGHTS,
        *(() if is_ours else (*FILES, FITTED_DETECTOR, OUTCOMES, checkpoints.FOLDER)),
    ):
        if (workdir / name).exists():
            raise InputError(f"{workdir} holds {name}, but no run to resume. Choose another --workdir.")


def _named_data(config: ConfigDict, data: Path | None, workdir: Path) -> PreparedSet | None:
    """None stands for generated scenes."""
    if data or config.data.path:
        return PreparedSet(data or Path(config.data.path))
    if config.data.generated_images:
        return None
    if _can_resume(workdir):
        return PreparedSet(paths.from_run(Run.open(workdir).config.data.path, workdir))
    raise InputError("this config names no data. Give a prepared set with --data.")


def _other_sets(config: ConfigDict, workdir: Path) -> list[PreparedSet]:
    if not config.data.other_paths and _can_resume(workdir):
        stored = Run.open(workdir).config.data.other_paths
        return [PreparedSet(paths.from_run(path, workdir)) for path in stored]
    return [PreparedSet(Path(path)) for path in config.data.other_paths]


def _generated_data(images: int, folder: Path) -> PreparedSet:
    logger.info(generated.CAVEAT)
    if hosts.is_writer() and not (folder / store.MANIFEST).exists():
        scenes = generated.GeneratedScenes(images)
        writer.write(scenes.graph_set, folder, scenes)
    hosts.barrier()
    return PreparedSet(folder)
