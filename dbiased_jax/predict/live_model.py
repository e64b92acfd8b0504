"""A predictor's model on its device. One that reads names as text learns each new label as it comes."""

import dataclasses

import jax
import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.formats import names
from dbiased_jax.inference.engine import Engine
from dbiased_jax.runs.lexicon import ROLES
from dbiased_jax.runs.stored_weights import Variables
from dbiased_jax.runs.trained_model import MAX_CLASSES, TrainedModel

_ROWS_PER_BLOCK = 512
"""The class tables grow by this many rows at a time, as each size is compiled."""


@dataclasses.dataclass(frozen=True, eq=False)
class Placed:
    engine: Engine
    variables: Variables


class LiveModel:
    def __init__(self, model: TrainedModel) -> None:
        self._model, self._placed = model, _place(model, None)
        self.vocabulary = model.run.vocabulary
        self._new_ids: dict[str, int] = {}

    def label_id(self, kind: str, name: str) -> int:
        """For a label outside the vocabulary, which then joins it."""
        if (key := names.key(name)) not in self._new_ids:
            if len(self.vocabulary.objects) >= MAX_CLASSES:
                raise InputError(f"{name!r} is one label more than the {MAX_CLASSES:,} that a model takes.")
            self.vocabulary = Vocabulary((*self.vocabulary.objects, name), self.vocabulary.predicates)
            self._new_ids[key] = len(self.vocabulary.objects)
        return self._new_ids[key]

    def placed(self) -> Placed:
        """It knows all labels so far. Where their text cannot be read, the new ones are forgotten."""
        try:
            if self._new_ids:
                self._model = self._model.with_classes(self.vocabulary.objects)
                self._placed = _place(self._model, self._placed.engine)
        finally:
            self.vocabulary, self._new_ids = self._model.run.vocabulary, {}
        return self._placed


def _place(model: TrainedModel, engine: Engine | None) -> Placed:
    run, variables, lexicon = model
    if lexicon:
        objects, params = run.vocabulary.objects, dict(variables["params"])
        spare = -len(objects) % _ROWS_PER_BLOCK
        for name in (f"{role}_embedding" for role in ROLES):
            params[name] = {"table": np.pad(params[name]["table"], ((0, spare), (0, 0)))}
        run = dataclasses.replace(
            run, vocabulary=Vocabulary(objects + ("",) * spare, run.vocabulary.predicates)
        )
        variables = variables | {"params": params}
    if engine is None or len(engine.run.vocabulary.objects) != len(run.vocabulary.objects):
        engine = Engine(run, jax.local_devices()[:1])
    return Placed(engine, engine.place(variables))
