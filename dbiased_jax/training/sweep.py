"""Trains the runs of a sweep one after another. Finished ones are skipped, and a failure stops no other."""

import dataclasses
import functools
import gc
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from dbiased_jax.config import comparison
from dbiased_jax.config.fields import LENGTH
from dbiased_jax.config.loading import Request
from dbiased_jax.config.sweeps import RowConfig, Sweep
from dbiased_jax.config.values import change, paper_config
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.shards import Shard
from dbiased_jax.datasets import store
from dbiased_jax.formats.sweep_layout import seed_folder
from dbiased_jax.metrics.results import Results
from dbiased_jax.metrics.scores import Scores
from dbiased_jax.runs import checkpoints
from dbiased_jax.runtime import hosts
from dbiased_jax.training.train import train

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    folder: Path
    scores: Scores | None = None
    failure: str | None = None


@dataclasses.dataclass(frozen=True)
class _Job:
    row: RowConfig
    seed: int
    workdir: Path
    overrides: tuple[str, ...]

    @functools.cached_property
    def earlier(self) -> "tuple[str, _Job] | None":
        """The field that names the run on which this one builds, and that run."""
        needed = self.row.earlier(self.overrides)
        return needed and (needed[0], dataclasses.replace(self, row=needed[1]))

    @property
    def folder(self) -> Path:
        return seed_folder(self.workdir / self.row.folder, self.seed)

    @functools.cached_property
    def config(self) -> ConfigDict:
        source = [f"--config.{self.earlier[0]}={self.earlier[1].folder}"] if self.earlier else []
        return self.row.config([*self.overrides, *source, f"--config.seed={self.seed}"])


def run_sweep(
    sweep: Sweep,
    workdir: Path,
    data: Path | None = None,
    overrides: Sequence[str] = (),
    shard: Shard | None = None,
) -> Iterator[Outcome]:
    """`overrides` apply to every run. A row's own settings win over them."""
    hosts.initialize()
    if hosts.count() > 1:
        raise InputError("a sweep trains each run on one machine. Split it among machines with --shard.")
    if any(flag.partition("=")[0] == "--config.seed" for flag in overrides):
        raise InputError("a sweep sets the seed of each run. List the seeds in its config.")
    # A mistake in the last row should show now, and not in some hours.
    configs = {job: job.config for job in _jobs(sweep, workdir, tuple(overrides), shard)}
    workdir.mkdir(parents=True, exist_ok=True)
    sweep.layout.write(workdir)
    for number, (job, config) in enumerate(configs.items(), start=1):
        folder = job.folder
        try:
            scores = _finished_scores(folder, config, data)
            logger.info("Run %d of %d: %s%s", number, len(configs), folder, " is finished." * bool(scores))
            if scores is None:
                if job.earlier:
                    change(config, {job.earlier[0]: str(_earlier_weights(job.earlier[1], folder, data))})
                scores = _train(config, folder, data)
        except Exception as error:
            is_expected = isinstance(error, InputError | OSError)
            logger.error("%s failed: %s", folder, error, exc_info=not is_expected)
            yield Outcome(folder, failure=str(error) or repr(error))
        else:
            yield Outcome(folder, scores)


def _jobs(sweep: Sweep, workdir: Path, overrides: tuple[str, ...], shard: Shard | None) -> list[_Job]:
    """A run follows the one that it builds on, in the same shard."""
    chains: dict[_Job, dict[_Job, None]] = {}
    for row in (row for table in sweep.layout.tables for row in table.rows):
        for job in (_Job(sweep.rows_by_folder[row.folder], seed, workdir, overrides) for seed in row.seeds):
            first = job.earlier[1] if job.earlier else job
            chains.setdefault(first, {first: None})[job] = None
    own = (chain for place, chain in enumerate(chains.values()) if shard is None or shard.owns(place))
    return [job for chain in own for job in chain]


def _finished_scores(folder: Path, config: ConfigDict, data: Path | None) -> Scores | None:
    """Needs only the run's results. The data set is compared too where it is at hand."""
    if not Results.is_finished(folder):
        return None
    results = Results.read(folder)
    stored = change(paper_config(), results.config, str(folder))
    if differences := comparison.differences(stored, folder, config, results.found):
        lines = "".join(f"\n  {line}" for line in differences.values())
        raise InputError(f"it was finished with another config. Choose another --workdir.{lines}")
    source = data or Path(config.data.path)
    is_at_hand = data is not None or (source / store.MANIFEST).is_file()
    if is_at_hand and store.PreparedSet(source).description.fingerprint != results.data_fingerprint:
        raise InputError(f"it was trained on another data set than {source}. Choose another --workdir.")
    is_as_long = all(config[field] in (None, stored[field]) for field in LENGTH)
    has_same_list = Path(config.evaluate.zero_shot).name == Path(stored.evaluate.zero_shot).name
    return results.scores if is_as_long and has_same_list else None


def _earlier_weights(earlier: _Job, later_folder: Path, data: Path | None) -> Path:
    """Where only its results were copied, the earlier run is trained again, out of their way."""
    if not Results.is_finished(earlier.folder):
        raise InputError(f"it needs {earlier.folder}, which has not finished.")
    if checkpoints.Checkpoints(earlier.folder, "latest").step is None:
        earlier = dataclasses.replace(earlier, workdir=later_folder / ".biased")
        _train(earlier.config, earlier.folder, data)
    return earlier.folder


def _train(config: ConfigDict, folder: Path, data: Path | None) -> Scores:
    try:
        scores = train(Request.whole(config), folder, data)
    finally:
        # Later runs find the compiled programs on disk. In memory they would only pile up.
        jax.clear_caches()
        gc.collect()
    if scores is None:
        raise InputError("the data set has no test relations, so there is nothing to compare.")
    return scores
