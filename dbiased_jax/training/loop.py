"""The training loop. It takes any step function and any batches, and seldom waits for the devices."""

import dataclasses
import logging
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jax
import msgspec
import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.runs.checkpoints import Checkpoints, check_shapes
from dbiased_jax.runtime import hosts
from dbiased_jax.runtime.progress import progress_bar
from dbiased_jax.runtime.replication import replicate
from dbiased_jax.training.optimizer import Plateau
from dbiased_jax.training.stopping import StopRequest
from dbiased_jax.training.tensorboard_log import Board

logger = logging.getLogger(__name__)

LOG_EVERY = 50
ASK_HOSTS_EVERY = 10
"""Steps after which several hosts ask each other whether one has had a signal."""


class TrainState(NamedTuple):
    variables: Any
    optimizer: Any


class Clock(NamedTuple):
    """Arguments rather than constants, so that runs of any seed and length share one compiled step."""

    seed: int
    step: int
    """From 0."""
    steps: int
    rate_factor: float = 1.0


Scalars = dict[str, Any]
"""Values to log. "loss/total" is one of them."""
TrainStep = Callable[[TrainState, Any, Clock], tuple[TrainState, Scalars]]


class Schedule(NamedTuple):
    seed: int
    steps: int
    validate_every: int
    checkpoint_every: int
    monitor: str
    """The validation figure whose highest value chooses the best weights."""
    tie_break: str
    also_shown: tuple[str, ...] = ()
    decays_on_plateau: bool = False


@dataclasses.dataclass
class Progress:
    step: int = 0
    """How many steps are done."""
    plateau: Plateau = dataclasses.field(default_factory=Plateau)
    best_step: int | None = None
    best_figure: float | None = None
    history: dict[str, list[tuple[int, float]]] = dataclasses.field(default_factory=dict)
    """(step, value) for the loss, the speed, and each validation's main figures."""


class Loop:
    def __init__(
        self, schedule: Schedule, workdir: Path, validate: Callable[[Any], dict[str, float]] | None = None
    ) -> None:
        self._schedule, self._workdir, self._validate = schedule, workdir, validate
        self._latest, self._best = Checkpoints(workdir, "latest"), Checkpoints(workdir, "best")
        self._unread: list[Scalars] = []
        self.progress = Progress()
        if self._latest.step is not None:
            self.progress = msgspec.convert(self._latest.restore("progress"), Progress)
        self._saved_step, self._saved_best_step = self.progress.step, self.progress.best_step

    @property
    def stop_reason(self) -> str | None:
        if self.progress.plateau.exhausted:
            return f"validation {self._schedule.monitor} stalled for the third time"
        return "all steps are done" if self.progress.step >= self._schedule.steps else None

    def drop_unsaved_best(self) -> None:
        """An attempt may have ended after it saved its best weights, but before the progress that names them.

        All hosts must call it.
        """
        progress = self.progress
        kept = [step for step in self._best.steps if step <= (progress.best_step or 0)]
        if progress.best_step and progress.best_step not in kept:
            logger.warning("The best weights, of step %s, have been removed.", f"{progress.best_step:,}")
            figures = dict(progress.history[f"val/{self._schedule.monitor}"])
            progress.best_step = self._saved_best_step = max(kept, default=None)
            progress.best_figure = figures[max(kept)] if kept else None
        self._best.keep(kept)
        hosts.barrier()

    def restore(self, template: TrainState) -> TrainState:
        variables, moments = self._latest.restore("variables"), self._latest.restore("optimizer")
        check_shapes(
            (variables, moments),
            (template.variables, jax.tree.leaves(template.optimizer)),
            str(self._workdir),
        )
        return TrainState(variables, jax.tree.unflatten(jax.tree.structure(template.optimizer), moments))

    def run(
        self, train_step: TrainStep, state: TrainState, batches: Iterator[Any], devices: list[Any]
    ) -> TrainState:
        schedule, progress, state = self._schedule, self.progress, replicate(state, devices)
        hosts.connect(devices)
        self._board = Board(self._workdir / "tensorboard", progress.step + 1)
        with (
            progress_bar("Training", schedule.steps, "step", initial=progress.step) as self._bar,
            StopRequest() as self._stop,
        ):
            while not self.stop_reason:
                clock = Clock(schedule.seed, progress.step, schedule.steps, progress.plateau.factor)
                if not self._unread:
                    self._unread_since = time.perf_counter()
                state, scalars = train_step(state, next(batches), clock)
                self._unread.append(scalars)
                progress.step += 1
                self._after_step(state)
        return state

    def _after_step(self, state: TrainState) -> None:
        schedule, step = self._schedule, self.progress.step
        validates = self._validate is not None and (
            step % schedule.validate_every == 0 or step == schedule.steps
        )
        saves = validates or step % schedule.checkpoint_every == 0 or step == schedule.steps
        asks = hosts.count() == 1 or step % ASK_HOSTS_EVERY == 0
        stops = asks and self._stop.is_made()
        if saves or stops or step % LOG_EVERY == 0:
            self._read_scalars()
        if saves or stops:
            self._save(state, validates)
            # Asking also holds the other hosts back until the checkpoint is whole.
            if self._stop.is_made():
                logger.info("Stopped by a signal at step %d, which is saved. The same command resumes.", step)
                raise KeyboardInterrupt

    def _save(self, state: TrainState, validates: bool) -> None:
        progress = self.progress
        # A step's loss is taken before its update, so it does not show that the update overflowed.
        if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(state)):
            self._refuse_update(f"the weights or their moments are not finite after step {progress.step:,}")
        if validates:
            self._validation(state.variables)
        moments, record = jax.tree.leaves(state.optimizer), msgspec.to_builtins(progress)
        self._latest.save(progress.step, variables=state.variables, optimizer=moments, progress=record)
        # The checkpoint before stays too, with its best weights, in case this one is damaged later.
        self._latest.keep([self._saved_step, progress.step])
        self._best.keep([self._saved_best_step, progress.best_step])
        self._saved_step, self._saved_best_step = progress.step, progress.best_step

    def _refuse_update(self, reason: str) -> NoReturn:
        kept = self._saved_step
        raise InputError(
            f"stopped: {reason}. "
            + (f"The weights of step {kept:,} are kept. " if kept else "No weights were saved before it. ")
            + "Try a lower config.optimizer.learning_rate in a new --workdir."
        )

    def _read_scalars(self) -> None:
        unread, self._unread = jax.device_get(self._unread), []
        step, seconds = self.progress.step, time.perf_counter() - self._unread_since
        for number, scalars in enumerate(unread, start=step - len(unread) + 1):
            if not all(map(math.isfinite, scalars.values())):
                self._refuse_update(f"the loss or its gradient is not finite at step {number:,}")
        means = {name: float(np.mean([scalars[name] for scalars in unread])) for name in unread[0]}
        self._record(means | {"steps_per_second": len(unread) / seconds}, ("loss/total", "steps_per_second"))
        self._bar.set_postfix(loss=f"{means['loss/total']:.3f}", refresh=False)
        self._bar.update(len(unread))

    def _validation(self, variables: Any) -> None:
        assert self._validate is not None
        schedule, progress = self._schedule, self.progress
        metrics, monitor = self._validate(variables), schedule.monitor
        if monitor not in metrics:
            raise InputError(f"config.train.monitor is {monitor!r}. Choose from {', '.join(metrics)}.")
        shown = list(dict.fromkeys([*schedule.also_shown, monitor, schedule.tie_break]))
        self._record(
            {f"val/{name}": value for name, value in metrics.items()}, tuple(f"val/{name}" for name in shown)
        )
        line = f"Step {progress.step:,}, validation: " + ", ".join(
            f"{name} {metrics[name]:.2f}" for name in shown
        )
        tie_breaks = dict(progress.history[f"val/{schedule.tie_break}"])
        best = progress.best_figure, tie_breaks.get(progress.best_step or 0, -math.inf)
        if best[0] is None or (metrics[monitor], tie_breaks[progress.step]) >= best:
            progress.best_step, progress.best_figure = progress.step, metrics[monitor]
            self._best.save(progress.step, variables=variables)
            line += " (best)"
        if schedule.decays_on_plateau:
            progress.plateau.observe(metrics[monitor])
            line += f"; rate × {progress.plateau.factor:g}"
        logger.info(line)

    def _record(self, values: dict[str, float], remembered: tuple[str, ...]) -> None:
        self._board.add(values, self.progress.step)
        for name in remembered:
            self.progress.history.setdefault(name, []).append((self.progress.step, round(values[name], 4)))
