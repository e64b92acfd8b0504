"""Which runs may be averaged or compared."""

import itertools
from collections.abc import Mapping

import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.metrics.results import Results

NamedRuns = Mapping[str, Results]
"""By the name that a message gives the run, such as its folder."""


def check_same_test(runs: NamedRuns) -> None:
    for (first_name, first), (name, run) in itertools.pairwise(runs.items()):
        expected = _conditions(first)
        for condition, value in _conditions(run).items():
            if value != expected[condition]:
                raise InputError(
                    f"{first_name} and {name} differ in {condition} ({expected[condition]} and {value}), "
                    "so their figures do not compare. Report them separately."
                )
        if not (
            list(run.scores.per_predicate) == list(first.scores.per_predicate)
            and np.array_equal(run.outcomes.relation_counts, first.outcomes.relation_counts)
            and np.array_equal(run.outcomes.predicates, first.outcomes.predicates)
        ):
            raise InputError(
                f"{first_name} and {name} were tested on different relations. Report them separately."
            )


def check_distinct_seeds(runs: NamedRuns) -> None:
    names: dict[int, str] = {}
    for name, run in runs.items():
        if (other := names.setdefault(seed_of(run), name)) != name:
            raise InputError(
                f"{other} and {name} are both seed {seed_of(run)} of one method, "
                "which would understate the spread. Leave one out."
            )


def seed_of(run: Results) -> int:
    return run.config["seed"]


def _conditions(run: Results) -> dict[str, str | None]:
    scores = run.scores
    data = run.data_fingerprint[:12]
    return {"data": data, "split": scores.split, "protocol": scores.protocol, "task": scores.task}
