"""What a method predicts on the pairs of each true predicate."""

import dataclasses

import numpy as np

from dbiased_jax.reports.groups import Group, Table

_NAMED_PREDICATES = 14
_LISTED_MISTAKES = 15


@dataclasses.dataclass(frozen=True)
class Mistake:
    true: str
    predicted: str
    count: float
    """In the mean over seeds."""
    share: float
    """Of the true predicate's relations, in percent."""


@dataclasses.dataclass(frozen=True)
class Confusions:
    names: list[str]
    """The frequent predicates, which start both rows and columns."""
    pooled_rows: list[str]
    pooled_columns: list[str]
    shares: list[list[float]]
    """In percent of the row."""
    mistakes: list[Mistake]


def confusions_of(table: Table, group: Group) -> Confusions:
    scores = table.first_run.scores
    ids = {name: id_ for id_, name in enumerate(scores.per_predicate, 1)}
    counts = np.mean([run.outcomes.confusions() for run in group.runs], axis=0)
    names = list(table.relation_counts)[:_NAMED_PREDICATES]
    unnamed, tail = set(ids).difference(names), set(scores.tail_predicates)
    pools = {
        "other head": [ids[name] for name in unnamed - tail],
        "other tail": [ids[name] for name in unnamed & tail],
        "no such pair": [0],
    }
    rows = {pool: members for pool, members in pools.items() if counts[members].any()}
    columns = {pool: members for pool, members in pools.items() if pool in rows or counts[:, members].any()}
    named = [[ids[name]] for name in names]
    shares = [
        [
            100 * counts[np.ix_(row, column)].sum() / counts[row].sum()
            for column in [*named, *columns.values()]
        ]
        for row in [*named, *rows.values()]
    ]
    return Confusions(names, list(rows), list(columns), shares, _mistakes(counts, list(ids)))


def _mistakes(counts: np.ndarray, names: list[str]) -> list[Mistake]:
    wrong = counts[1:, 1:] * (1 - np.eye(len(names)))
    rows, columns = wrong.nonzero()
    order = np.argsort(-wrong[rows, columns], kind="stable")[:_LISTED_MISTAKES]
    return [
        Mistake(
            names[row], names[column], wrong[row, column], 100 * wrong[row, column] / counts[row + 1].sum()
        )
        for row, column in zip(rows[order], columns[order], strict=True)
    ]
