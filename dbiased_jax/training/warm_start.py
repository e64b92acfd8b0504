"""Takes a new run's first weights from another run, whose classes, predicates and features may differ."""

import contextlib
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from dbiased_jax.core.errors import InputError
from dbiased_jax.runs import stored_weights
from dbiased_jax.runs.run import Run
from dbiased_jax.training.weight_axes import Axis, Meaning, describe_axes

logger = logging.getLogger(__name__)

# Of the smaller network's weights, apart from those of classes and features.
_LEAST_SHARE = 0.5
_MOST_LISTED = 10

Rows = Int[np.ndarray, "2 shared"]
"""Positions along an axis in the new run, and the same entries' positions in the source."""


@contextlib.contextmanager
def _naming_the_field() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"config.train.warm_start: {error}") from None


def source_encoder(folder: Path) -> str:
    with _naming_the_field():
        return str(Run.open(folder).config.model.encoder)


class WarmStart:
    """Checks the source at once, so that a refusal comes before any compiling."""

    def __init__(self, folder: Path, run: Run) -> None:
        self._folder, self._run = folder, run
        with _naming_the_field():
            self._source = Run.open(folder)
            self._stored = stored_weights.flatten(stored_weights.load_variables(folder, self._source))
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
        for title, field in (("Classes", "objects"), ("Predicates", "predicates")):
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
    more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return f"{title}: {', '.join(names[:_MOST_LISTED])}{more}." if names else ""
