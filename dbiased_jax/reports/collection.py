"""Finds runs and sweeps in folders, and arranges them in tables."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats.sweep_layout import LAYOUT_FILE, Layout, TableLayout
from dbiased_jax.metrics.results import MANIFEST, Results
from dbiased_jax.reports import comparability
from dbiased_jax.reports.groups import Group, Table
from dbiased_jax.reports.method_labels import labels_of, settings_of

TASK_NAMES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet"}


@dataclasses.dataclass(frozen=True)
class Collection:
    tables: tuple[Table, ...]
    left_out: tuple[str, ...] = ()
    """A sentence for each run that was found and is in no table."""

    def __getitem__(self, title: str) -> Table:
        return {table.title: table for table in self.tables}[title]


def collect(folders: Sequence[Path | str], baseline: str | None = None) -> Collection:
    """Each folder is a run or a sweep, or holds some at any depth.

    `baseline` is a row's label, or a folder of its runs. In the tables that have that row, all others are
    compared with it.
    """
    sweeps: dict[Path, Path] = {}
    runs: dict[Path, Path] = {}
    for folder in map(Path, folders):
        if not folder.is_dir():
            raise InputError(f"{folder} is no folder. Name a run, or a folder of runs.")
        if not (found := list(_find(folder, set()))):
            raise InputError(
                f"{folder} holds no run. Name a folder that `dbiased train` or `sweep` has written."
            )
        for path in found:
            (runs if (path / MANIFEST).is_file() else sweeps).setdefault(path.resolve(), path)

    reader, tables, left_out = _Reader(), [], []
    for sweep in sweeps.values():
        for layout in Layout.read(sweep).tables:
            title = layout.title if len(sweeps) == 1 else f"{sweep}: {layout.title}"
            tables += _sweep_tables(sweep, dataclasses.replace(layout, title=title), reader)
        unlisted = (run for run in _runs_below(sweep) if run.resolve() not in reader.runs | runs)
        left_out += [f"{run.relative_to(sweep)} is not listed in {LAYOUT_FILE}." for run in unlisted]
    found_runs = {str(path): reader.read(path) for path in runs.values()}
    left_out += [f"{name} is not finished." for name, run in found_runs.items() if not run]
    tables += _tables_by_config({name: run for name, run in found_runs.items() if run})
    if not any(table.finished for table in tables):
        raise InputError(
            f"no run in {', '.join(map(str, folders))} is finished. "
            "Run the same `dbiased train` or `dbiased sweep` command again."
        )
    if baseline is not None:
        tables = _with_baseline(tables, baseline, reader)
    return Collection(tuple(tables), tuple(left_out))


class _Reader:
    """Reads a run once, however many tables have it."""

    def __init__(self) -> None:
        self.runs: dict[Path, Results | None] = {}

    def read(self, folder: Path) -> Results | None:
        """None if it is not finished."""
        if (key := folder.resolve()) not in self.runs:
            self.runs[key] = run = Results.read(folder) if Results.is_finished(folder) else None
            if run and not isinstance(run.config.get("seed"), int):
                raise InputError(f"{folder / MANIFEST} states no seed. Restore it from a copy.")
        return self.runs[key]


def _find(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Runs and sweeps, without looking into either. Links are followed."""
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    if (folder / MANIFEST).is_file() or (folder / LAYOUT_FILE).is_file():
        yield folder
    else:
        for child in _subfolders(folder):
            yield from _find(child, visited)


def _runs_below(sweep: Path) -> list[Path]:
    visited = {sweep.resolve()}
    return [path for child in _subfolders(sweep) for path in _find(child, visited)]


def _subfolders(folder: Path) -> list[Path]:
    def with_numbers(path: Path) -> list[str | int]:
        return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", path.name))]

    visible = (path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
    return sorted(visible, key=with_numbers)


def _sweep_tables(sweep: Path, layout: TableLayout, reader: _Reader) -> list[Table]:
    """One for each task."""
    rows: list[tuple[Group, dict[str, Results]]] = []
    for row in layout.rows:
        found = {seed: reader.read(row.run_folder(sweep, seed)) for seed in row.seeds}
        runs = {str(row.run_folder(sweep, seed)): run for seed, run in found.items() if run}
        missing = tuple(seed for seed, run in found.items() if not run)
        rows.append((_group(row.label, runs, row.baseline, missing), runs))
    tasks = list(dict.fromkeys(group.runs[0].scores.task for group, _ in rows if group.runs)) or [None]
    tables = []
    for task in tasks:
        own = [row for row in rows if (row[0].runs[0].scores.task if row[0].runs else tasks[0]) == task]
        comparability.check_same_test({name: run for _, runs in own for name, run in runs.items()})
        title = layout.title if len(tasks) == 1 else f"{layout.title} ({task_name(task)})"
        tables.append(Table(title, tuple(group for group, _ in own)))
    return tables


def _tables_by_config(runs: dict[str, Results]) -> list[Table]:
    tables = []
    for task in dict.fromkeys(run.scores.task for run in runs.values()):
        own = {name: run for name, run in runs.items() if run.scores.task == task}
        comparability.check_same_test(own)
        methods: dict[frozenset[tuple[str, str]], dict[str, Results]] = {}
        for name, run in own.items():
            methods.setdefault(frozenset(settings_of(run).items()), {})[name] = run
        labels = labels_of([dict(sorted(settings)) for settings in methods])
        groups = [
            _group(label, members, None if label == labels[0] else labels[0])
            for label, members in zip(labels, methods.values(), strict=True)
        ]
        tables.append(Table(task_name(task), tuple(groups)))
    return tables


def _group(
    label: str, runs: dict[str, Results], baseline: str | None, missing: tuple[int, ...] = ()
) -> Group:
    comparability.check_same_test(runs)
    comparability.check_distinct_seeds(runs)
    return Group(label, tuple(sorted(runs.values(), key=comparability.seed_of)), baseline, missing)


def _with_baseline(tables: list[Table], baseline: str, reader: _Reader) -> list[Table]:
    labels = dict.fromkeys(group.label for table in tables for group in table.groups)
    folder = Path(baseline).resolve()
    held = {run for path, run in reader.runs.items() if run and path.is_relative_to(folder)}

    def is_meant(group: Group) -> bool:
        return group.label == baseline if baseline in labels else not held.isdisjoint(group.runs)

    if not any(is_meant(group) for table in tables for group in table.groups):
        raise InputError(
            f"the baseline {baseline!r} is neither a label nor a folder of the runs. "
            f"The labels are {', '.join(map(repr, labels))}."
        )
    changed = []
    for table in tables:
        meant = [group.label for group in table.groups if is_meant(group)]
        if len(meant) > 1:
            raise InputError(f"the baseline {baseline!r} holds both {meant[0]!r} and {meant[1]!r}. Name one.")
        groups = (
            dataclasses.replace(group, baseline=None if is_meant(group) else meant[0]) if meant else group
            for group in table.groups
        )
        changed.append(Table(table.title, tuple(groups)))
    return changed


def task_name(task: str | None) -> str:
    return TASK_NAMES.get(task or "", "Runs")
