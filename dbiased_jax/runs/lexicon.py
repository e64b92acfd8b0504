"""All that a model which reads names as text knows of names. From it follow the weights for any others."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from jaxtyping import Float, Int

from dbiased_jax.core.errors import InputError
from dbiased_jax.files import array_files, manifests
from dbiased_jax.formats import names
from dbiased_jax.losses.dual_biased import DualLogits
from dbiased_jax.models.head import TEXT_SHARE
from dbiased_jax.models.text_names import COLLECTION, centred
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import Variables

LEXICON = "lexicon.npz"
ROLES = ("input", "label")
"""A model embeds an object's class twice."""

Vectors = Float[np.ndarray, "_names text_width"]


@dataclasses.dataclass(frozen=True, eq=False)
class Lexicon:
    classes: tuple[str, ...]
    """Those of training, and then any others whose vectors are kept."""
    predicates: tuple[str, ...]
    """One for each column. A dialect's columns start with its background, which has the empty name."""
    class_vectors: Float[np.ndarray, "classes text_width"]
    mentions: Float[np.ndarray, "dialects classes"]
    """1 more than the ends of relations that have each class; 0 where the dialect lacks the class."""
    projections: Float[np.ndarray, "roles text_width width"]
    predicate_vectors: Float[np.ndarray, "columns text_width"]
    counts: Float[np.ndarray, " columns"]
    weights: Float[np.ndarray, "features+1 columns"]
    """They give a dialect's true probabilities. The rows are those of all heads, and then the bias."""

    @classmethod
    def of(cls, run: Run, variables: Variables) -> "Lexicon":
        """Of a run with `model.text_names`."""
        params, dialects = variables["params"], run.by_dialect
        classes, predicates = (
            np.asarray(variables[COLLECTION][name]["vectors"]) for name in ("class_text", "predicate_text")
        )
        mentions = np.zeros((len(dialects), len(classes)), np.float32)
        for row, each in zip(mentions, dialects, strict=True):
            ids = run.ids_of(each.vocabulary)
            row[ids] = 1
            np.add.at(row, ids[each.statistics.triplets[:, :2]], each.statistics.annotated[:, None])
        text, heads = (
            TEXT_SHARE * centred(predicates, predicates).T,
            [params[name] for name in head_names(params)],
        )

        def stacked(classifier: str) -> Any:
            name = classifier if classifier in heads[0] else "reweighted"
            kernels = [head[name]["kernel"] + head[f"{name}_meaning"] @ text for head in heads]
            return np.vstack([*kernels, sum(head[name]["bias"] for head in heads)])

        weights = np.array(run.method.logits(DualLogits(*map(stacked, DualLogits._fields))))
        weights[-1] -= np.log(np.concatenate([each.method.bias for each in dialects]))
        return cls(
            tuple(run.class_ids),
            tuple(name for each in dialects for name in ("", *each.vocabulary.predicates)),
            classes[1:],
            mentions[:, 1:],
            np.stack([params[f"{role}_text"]["text"]["kernel"] for role in ROLES]),
            predicates,
            np.concatenate([each.statistics.predicate_counts for each in dialects]),
            weights,
        )

    @classmethod
    def read(cls, folder: Path, checksum: str) -> "Lexicon":
        path = folder / LEXICON
        if not path.is_file() or manifests.checksum(path) != checksum:
            raise InputError(f"{path} is missing, damaged or another model's. Restore it from a copy.")
        arrays = array_files.load(path)
        listed = msgspec.json.decode(arrays.pop("names").tobytes(), type=list[tuple[str, ...]])
        return cls(*listed, **arrays)  # type: ignore[arg-type]

    def save(self, folder: Path) -> str:
        """Gives the file's checksum."""
        numbers = [field.name for field in dataclasses.fields(self)[2:]]
        listed = np.frombuffer(msgspec.json.encode([self.classes, self.predicates]), np.uint8)
        array_files.save(
            folder / LEXICON, {"names": listed} | {name: getattr(self, name) for name in numbers}
        )
        return manifests.checksum(folder / LEXICON)

    @functools.cached_property
    def dialects(self) -> Int[np.ndarray, " columns"]:
        """That of each column."""
        return np.cumsum([not name for name in self.predicates]) - 1

    @property
    def trained_vectors(self) -> Vectors:
        return self.class_vectors[self.mentions.any(axis=0)]

    def class_rows(self, classes: Sequence[str]) -> Int[np.ndarray, " classes"]:
        """-1 for a name that is not kept."""
        rows = {names.key(name): row for row, name in enumerate(self.classes)}
        exact = {name: row for row, name in enumerate(self.classes)}
        return np.array([exact.get(name, rows.get(names.key(name), -1)) for name in classes], int)

    def keeping(self, classes: Sequence[str], encode: Callable[[list[str]], Vectors]) -> "Lexicon":
        """With the vectors of these names too. Only the new ones are encoded."""
        if not (new := list(itertools.compress(classes, self.class_rows(classes) < 0))):
            return self
        return dataclasses.replace(
            self,
            classes=(*self.classes, *new),
            class_vectors=np.vstack([self.class_vectors, encode(new)]),
            mentions=np.pad(self.mentions, ((0, 0), (0, len(new)))),
        )

    def vectors_of(self, classes: Sequence[str]) -> Vectors:
        """Of names that are kept."""
        return self.class_vectors[self.class_rows(classes)]


def head_names(params: dict[str, Any]) -> list[str]:
    return sorted(name for name in params if name.startswith("head_"))
