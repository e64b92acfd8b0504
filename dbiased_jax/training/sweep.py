"""Trains the runs of a sweep one after another. Finished ones are skipped, and a failure stops no other."""

import dataclasses
import gc
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from dbiased_jax import hosts
from dbiased_jax.config import comparison, loading
from dbiased_jax.config.sweeps import Recipe, Sweep
from dbiased_jax.datasets import store
from dbiased_jax.errors import InputError
from dbiased_jax.metrics.results import Results
from dbiased_jax.metrics.scores import Scores
from dbiased_jax.reports.layout import seed_folder
from dbiased_jax.runs import checkpoints, paths
from dbiased_jax.shards import Shard
from dbiased_jax.training.train import train

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    folder: Path
    scores: Scores | None = None
    failure: str | None = None


@dataclasses.dataclass(frozen=True)
class _Job:
    recipe: Recipe
    seed: int

    @property
    def biased(self) -> "_Job | None":
        return _Job(self.recipe.biased, self.seed) if self.recipe.biased else None

    def folder(self, workdir: Path) -> Path:
        return seed_folder(workdir / self.recipe.folder, self.seed)

    def config(self, workdir: Path, overrides: Sequence[str]) -> ConfigDict:
        source = [f"--config.loss.cogtree_run={self.biased.folder(workdir)}"] if self.biased else []
        return self.recipe.config([*overrides, *source, f"--config.seed={self.seed}"])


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
    configs = {job: job.config(workdir, overrides) for job in _jobs(sweep, shard)}
    workdir.mkdir(parents=True, exist_ok=True)
    sweep.layout.write(workdir)
    for number, (job, config) in enumerate(configs.items(), start=1):
        folder = job.folder(workdir)
        try:
            scores = _finished_scores(folder, config, data)
            logger.info("Run %d of %d: %s%s", number, len(configs), folder, " is finished." * bool(scores))
            if scores is None:
                if job.biased:
                    config.loss.cogtree_run = str(_biased_weights(job, workdir, data, overrides))
                scores = _train(config, folder, data)
        except Exception as error:
            is_expected = isinstance(error, InputError | OSError)
            logger.error("%s failed: %s", folder, error, exc_info=not is_expected)
            yield Outcome(folder, failure=str(error) or repr(error))
        else:
            yield Outcome(folder, scores)


def _jobs(sweep: Sweep, shard: Shard | None) -> list[_Job]:
    """A CogTree run follows the run that it needs, in the same shard."""
    chains: dict[_Job, dict[_Job, None]] = {}
    for table in sweep.layout.tables:
        for row in table.rows:
            for job in (_Job(sweep.recipes[row.folder], seed) for seed in row.seeds):
                first = job.biased or job
                chains.setdefault(first, {first: None})[job] = None
    own = (chain for place, chain in enumerate(chains.values()) if shard is None or shard.owns(place))
    return [job for chain in own for job in chain]


def _finished_scores(folder: Path, config: ConfigDict, data: Path | None) -> Scores | None:
    """Needs only the run's results. The data set is compared too where it is at hand."""
    if not Results.is_finished(folder):
        return None
    results = Results.read(folder)
    stored = paths.comparable_fields(loading.from_stored(results.config, str(folder)), folder)
    asked = paths.comparable_fields(config)
    if differences := comparison.differences(stored, asked):
        raise InputError(f"it was finished with another config. Choose another --workdir.{differences}")
    source = data or Path(config.data.path)
    is_at_hand = data is not None or (source / store.MANIFEST).is_file()
    if is_at_hand and store.PreparedSet(source).description.fingerprint != results.data_fingerprint:
        raise InputError(f"it was trained on another data set than {source}. Choose another --workdir.")
    is_as_long = all(asked[field] in (None, stored[field]) for field in comparison.LENGTH)
    has_same_list = asked["evaluate.zero_shot"] == stored["evaluate.zero_shot"]
    return results.scores if is_as_long and has_same_list else None


def _biased_weights(job: _Job, workdir: Path, data: Path | None, overrides: Sequence[str]) -> Path:
    """Where only its results were copied, the unweighted run is trained again, out of their way."""
    assert job.biased is not None
    folder = job.biased.folder(workdir)
    if not Results.is_finished(folder):
        raise InputError(f"it needs {folder}, which has not finished.")
    if checkpoints.Checkpoints(folder, "latest").step is None:
        folder = job.biased.folder(job.folder(workdir) / ".biased")
        _train(job.biased.config(workdir, overrides), folder, data)
    return folder


def _train(config: ConfigDict, folder: Path, data: Path | None) -> Scores:
    try:
        scores = train(config, folder, data)
    finally:
        # Later runs find the compiled programs on disk. In memory they would only pile up.
        jax.clear_caches()
        gc.collect()
    if scores is None:
        raise InputError("the data set has no test relations, so there is nothing to compare.")
    return scores
