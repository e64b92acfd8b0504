"""Takes a new run's first weights from another run, whose classes, predicates and features may differ."""

import contextlib
import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from dbiased_jax.config.defaults import defaults
from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import names as spelling
from dbiased_jax.runs import stored_weights
from dbiased_jax.runs.run import MANIFEST, Run
from dbiased_jax.runs.trained_model import BUNDLED_MODEL, TrainedModel
from dbiased_jax.training.weight_axes import Axis, Meaning, describe_axes

logger = logging.getLogger(__name__)

# Of the smaller network's weights, apart from those of classes and features.
_LEAST_SHARE = 0.5
_GENTLE = {"optimizer.learning_rate": 0.003, "optimizer.weight_decay": 0.0, "train.least_steps": 200}
"""At the usual rate, a small set would wash out most of what the source knows."""

Rows = Int[np.ndarray, "2 shared"]
"""Positions along an axis in the new run, and the same entries' positions in the source."""


@contextlib.contextmanager
def _naming_the_field() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"config.train.warm_start: {error}") from None


def locate(source: str) -> Path:
    """A folder of that name comes first."""
    return BUNDLED_MODEL if source == "bundled" and not Path(source, MANIFEST).exists() else Path(source)


def inherited_fields(folder: Path, config: ConfigDict, flagged: Collection[str]) -> dict[str, Any]:
    """The source's encoder. One that takes any names also decides other fields that are at their defaults."""
    with _naming_the_field():
        source = Run.open(folder)
    fields, usual = {"model.encoder": config.model.encoder or source.config.model.encoder}, defaults()
    if not (source.lexicon or source.config.model.text_names):
        return fields
    network = {name: value for name, value in source.fields.items() if name.startswith("model.")}
    del network["model.text_names"]
    suggested = (network | _GENTLE).items()
    return fields | {
        name: value for name, value in suggested if config[name] == usual[name] and name not in flagged
    }


class WarmStart:
    """Checks the source at once, so that a refusal comes before any compiling."""

    def __init__(self, folder: Path, run: Run) -> None:
        self._folder, self._run = folder, run
        with _naming_the_field():
            source = TrainedModel.load(folder)
            if source.lexicon:
                source = source.renamed(run.vocabulary, run.statistics.predicate_counts)
        self._source, self._stored = source.run, stored_weights.flatten(source.variables)
        self.lexicon = source.lexicon
        axes, source_axes = describe_axes(run), describe_axes(self._source)
        self._rows = {
            name: list(map(_shared_rows, axes[name], source_axes[name]))
            for name in axes
            if name in source_axes and _fits(axes[name], source_axes[name])
        }
        smaller = min(_plain_size(axes.values()), _plain_size(source_axes.values()))
        self._refuse_if_pointless(_plain_size(axes[name] for name in self._rows) / smaller)

    def __call__(self, fresh: stored_weights.Variables) -> stored_weights.Variables:
        """`fresh`, with whatever the source can replace."""
        arrays = {name: np.array(values) for name, values in stored_weights.flatten(fresh).items()}
        carried = dict.fromkeys(arrays, 0)
        for name, rows in self._rows.items():
            # Averages' step counts start again, so that the averages follow the new data at once.
            if rows or not name.startswith("averages/"):
                here, there = (np.ix_(*(axis[side] for axis in rows)) for side in (0, 1))
                arrays[name][here] = self._stored[name][there]
                carried[name] = math.prod(axis.shape[1] for axis in rows)
        self._log({name: (carried[name], arrays[name].size) for name in arrays if name.startswith("params/")})
        return stored_weights.unflatten(arrays)

    def _refuse_if_pointless(self, share: float) -> None:
        here, there = self._run.fields, self._source.fields
        # Rates and gains shape no weight.
        differing = [
            field
            for field, value in here.items()
            if field.startswith("model.")
            and value != there.get(field, value)
            and field != "model.word_vectors"
            and not isinstance(value, float)
        ]
        if differing and share < _LEAST_SHARE:
            raise InputError(
                f"only {share:.0%} of the network in {self._folder} fits this one, so a warm start is "
                "pointless. Give these fields the values that they have there."
                + "".join(f"\n  {field}: {there[field]!r} there, {here[field]!r} here" for field in differing)
            )

    def _log(self, counts: dict[str, tuple[int, int]]) -> None:
        carried, total = map(sum, zip(*counts.values(), strict=True))
        lines = [f"Warm start from {self._folder}: {carried:,} of {total:,} weights carried over."]
        by_name = {"Classes": "objects", "Predicates": "predicates"}
        if self.lexicon:
            lines.append("All classes and predicates start from their text.")
        for title, field in () if self.lexicon else by_name.items():
            names, known = (getattr(run.vocabulary, field) for run in (self._run, self._source))
            found = _match(*([Meaning(field, (name,)) for name in some] for some in (names, known)))[0]
            new = [names[row] for row in np.setdiff1d(np.arange(len(names)), found)]
            lines.append(f"{title} found by name: {len(found)} of {len(names)}.{_listed(' New', new)}")
        fresh = (name.split("/")[1:-1] for name, (count, _) in counts.items() if not count)
        if layers := list(dict.fromkeys("/".join(parts[:2]) for parts in fresh)):
            lines.append(_listed("Fresh weights in", layers))
        logger.info("\n  ".join(lines))


def _fits(axes: Sequence[Axis], source_axes: Sequence[Axis]) -> bool:
    return [axis.plain for axis in axes] == [axis.plain for axis in source_axes]


def _plain_size(arrays: Iterable[Sequence[Axis]]) -> int:
    return sum(math.prod(axis.plain for axis in axes) for axes in arrays)


def _shared_rows(axis: Axis, source: Axis) -> Rows:
    plain = np.arange(axis.plain) + np.array([[len(axis.meanings)], [len(source.meanings)]])
    return np.hstack([_match(axis.meanings, source.meanings), plain])


def _match(meanings: Sequence[Meaning], known: Sequence[Meaning]) -> Rows:
    """Names match as written, or else in any case. The readers have made spacing and accents alike."""

    def folded(meaning: Meaning) -> Any:
        return meaning.kind, *(name.casefold() if isinstance(name, str) else name for name in meaning.names)

    exact = {meaning: row for row, meaning in enumerate(known)}
    loose = {folded(meaning): row for meaning, row in reversed(exact.items())}
    found = [(row, exact.get(one, loose.get(folded(one)))) for row, one in enumerate(meanings)]
    return np.array([rows for rows in found if rows[1] is not None], int).reshape(-1, 2).T


def _listed(title: str, names: Sequence[str]) -> str:
    return f"{title}: {spelling.listed(names)}." if names else ""
