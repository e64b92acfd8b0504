"""A warm start for a run that reads names as text. Each dialect starts as an ordinary run of it would."""

from pathlib import Path

import numpy as np

from dbiased_jax.models.text_names import COLLECTION, centred
from dbiased_jax.runs.lexicon import ROLES
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables, flatten, unflatten
from dbiased_jax.runs.trained_model import TrainedModel, without_text
from dbiased_jax.training.warm_start import WarmStart

_RIDGE = 0.01


class TextWarmStart:
    def __init__(self, folder: Path, run: Run) -> None:
        self._run, self._starts = run, [WarmStart(folder, without_text(each)) for each in run.by_dialect]

    def __call__(self, fresh: Variables) -> Variables:
        run, arrays = self._run, {name: np.array(values) for name, values in flatten(fresh).items()}
        vectors = np.asarray(fresh[COLLECTION]["class_text"]["vectors"])
        tables = np.zeros((len(ROLES), len(vectors), run.config.model.embedding_width), np.float32)
        # The first dialect comes last, so that it decides on the classes that several have.
        for number, start in reversed(list(enumerate(self._starts))):
            plain = TrainedModel.of(run, fresh, number)
            warmed, ids = (
                flatten(start(plain.variables)),
                run.ids_of(plain.run.vocabulary),
            )
            tables[:, ids] = [warmed.pop(f"params/{role}_embedding/table") for role in ROLES]
            for name, values in warmed.items():
                arrays[name][(..., run.columns[number]) if name.startswith("params/head_") else ...] = values
        text, lexicon = centred(vectors, vectors), self._starts[0].lexicon
        for position, role in enumerate(ROLES):
            # The least change that gives these tables keeps what the source knows of all other names.
            kernel = arrays[name := f"params/{role}_text/text/kernel"]
            if lexicon and lexicon.projections[position].shape == kernel.shape:
                kernel = lexicon.projections[position]
            misses = text.T @ (tables[position] - text @ kernel)
            change = np.linalg.solve(text.T @ text + _RIDGE * np.eye(len(kernel)), misses)
            arrays[name] = (kernel + change).astype(np.float32)
        return unflatten(arrays)
