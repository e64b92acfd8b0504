"""The rows of a report, each a method's runs over seeds, and the tables that they form."""

import dataclasses
import functools
import statistics
from collections.abc import Sequence

from dbiased_jax.metrics.frontier import Frontier, Point, position
from dbiased_jax.metrics.results import Results
from dbiased_jax.reports.bootstrap import Difference, compare
from dbiased_jax.reports.method_labels import Settings, differing_fields, settings_of

AREA = "Area"


@dataclasses.dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None
    """The sample standard deviation. One run has none."""

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.deviation is None else f" ± {self.deviation:.1f}")


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    label: str
    runs: tuple[Results, ...]
    baseline: str | None = None
    """The label of the group in the same table from which differences are taken."""
    missing_seeds: tuple[int, ...] = ()

    @property
    def settings(self) -> Settings:
        return settings_of(self.runs[0])

    @property
    def inputs(self) -> str:
        """What its models saw; empty if no run states it."""
        return " or ".join(dict.fromkeys(filter(None, (run.scores.inputs for run in self.runs))))

    @functools.cached_property
    def spreads(self) -> dict[str, Spread]:
        """Of the figures that every run has, with the frontier's area as `Area`."""
        return _spreads(
            [run.scores.metrics | ({AREA: run.frontier.area} if run.frontier else {}) for run in self.runs]
        )

    @property
    def position(self) -> list[Spread]:
        """Its R and its mR in a chart of frontiers."""
        return list(map(Spread.of, zip(*(position(run.scores.metrics) for run in self.runs), strict=True)))

    @property
    def mean_frontier(self) -> Frontier:
        """At each balance, the mean of the seeds."""
        points = []
        for seeds in zip(*(run.frontier.points for run in self.runs if run.frontier), strict=False):
            spreads = _spreads([point.metrics for point in seeds])
            points.append(Point(seeds[0].balance, {name: one.mean for name, one in spreads.items()}))
        return Frontier(tuple(points))

    def recall_of(self, predicate: str) -> Spread:
        return Spread.of([run.scores.per_predicate[predicate]["R@100"] for run in self.runs])


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Groups that were tested alike."""

    title: str
    groups: tuple[Group, ...]

    def __getitem__(self, label: str) -> Group:
        return {group.label: group for group in self.groups}[label]

    @property
    def finished(self) -> list[Group]:
        return [group for group in self.groups if group.runs]

    @property
    def first_run(self) -> Results:
        return self.finished[0].runs[0]

    @functools.cached_property
    def differences(self) -> dict[str, dict[str, Difference]]:
        """By label and figure, for the groups that have runs and a baseline with runs."""
        runs = {group.label: group.runs for group in self.finished}
        return {
            group.label: compare(group.runs, runs[group.baseline])
            for group in self.finished
            if group.baseline in runs
        }

    @functools.cached_property
    def relation_counts(self) -> dict[str, int]:
        """Of the predicates that the test has, most frequent first."""
        counts = {name: int(own["gt_count"]) for name, own in self.first_run.scores.per_predicate.items()}
        return {name: counts[name] for name in sorted(counts, key=lambda name: -counts[name]) if counts[name]}

    @property
    def notes(self) -> list[str]:
        """The runs' caveats, and whatever else limits the comparison."""
        holders: dict[str, list[str]] = {}
        for group in self.finished:
            for caveat in dict.fromkeys(caveat for run in group.runs for caveat in run.scores.caveats):
                holders.setdefault(caveat, []).append(group.label)
        notes = [
            caveat if len(labels) == len(self.finished) else f"{'; '.join(labels)}: {caveat}"
            for caveat, labels in holders.items()
        ]
        for group in self.groups:
            if seeds := group.missing_seeds:
                notes.append(
                    f"{group.label}: missing seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}."
                )
            if fields := differing_fields([settings_of(run) for run in group.runs]):
                notes.append(f"{group.label}: its runs differ in {', '.join(fields)}, and not only in seed.")
            if group.runs and group.baseline is not None and group.label not in self.differences:
                notes.append(f"{group.label}: its baseline, {group.baseline}, has no run in this table.")
        return notes


def _spreads(by_run: Sequence[dict[str, float]]) -> dict[str, Spread]:
    shared = [name for first in by_run[:1] for name in first if all(name in other for other in by_run)]
    return {name: Spread.of([figures[name] for figures in by_run]) for name in shared}
