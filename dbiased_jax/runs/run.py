"""What a run is, apart from its weights: config, vocabulary, statistics and the inputs that it reads."""

import copy
import dataclasses
import functools
import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from ml_collections import ConfigDict

from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.config import checks, parts
from dbiased_jax.config.values import change, paper_config
from dbiased_jax.core import plugins
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND, Vocabulary
from dbiased_jax.core.long_tail import tail_mask
from dbiased_jax.datasets.statistics import Statistics, first_misfit
from dbiased_jax.files import array_files, manifests
from dbiased_jax.files.output import open_output
from dbiased_jax.formats import names, run_manifest, triplet_file, vocabulary_file
from dbiased_jax.formats.run_manifest import MANIFEST
from dbiased_jax.losses.weighting import class_weights
from dbiased_jax.methods.base import Method
from dbiased_jax.models.blueprint import WordVectors
from dbiased_jax.models.head import FrequencyTable
from dbiased_jax.models.scene_graph_model import SceneGraphModel

_VOCABULARY = "vocabulary.json"
_STATISTICS = "statistics.npz"
_ZERO_SHOT = "zero-shot.json"
FILES = MANIFEST, _VOCABULARY, _STATISTICS, _ZERO_SHOT


@dataclasses.dataclass(frozen=True)
class _PlugIn:
    kind: str
    name: str
    file: str
    """Only for the message that asks for it. It is never opened."""


@dataclasses.dataclass(frozen=True)
class _Manifest:
    config: dict[str, Any]
    inputs: Inputs
    data_fingerprint: str
    best_balance: float | None = None
    found: tuple[str, ...] = ()
    reading_balance: float | None = None
    plugins: tuple[_PlugIn, ...] = ()
    fitted_detector: str | None = None
    other_fingerprints: tuple[str, ...] = ()
    other_dialects: int = 0
    lexicon: str | None = None
    rivals: int = 0


class Dialect(NamedTuple):
    """The names that some of a run's sets use, and how often. Each dialect has its own output layer."""

    vocabulary: Vocabulary
    statistics: Statistics

    @classmethod
    def read(cls, folder: Path, number: int) -> "Dialect":
        of_names, of_counts = _dialect_files(folder, number)
        vocabulary, arrays = vocabulary_file.read(of_names), array_files.load(of_counts)
        if name := first_misfit(arrays, vocabulary):
            raise InputError(
                f"{of_counts}: {name} is missing, damaged, or does not fit {of_names.name}. "
                "Restore it from a copy."
            )
        return cls(vocabulary, Statistics(**arrays))

    def save(self, folder: Path, number: int) -> None:
        of_names, of_counts = _dialect_files(folder, number)
        with open_output(of_names, overwrite=True) as file:
            vocabulary_file.write(self.vocabulary, file)
        array_files.save(of_counts, vars(self.statistics))


def _dialect_files(folder: Path, number: int) -> list[Path]:
    """The run's own dialect is number 1."""
    paths = [folder / _VOCABULARY, folder / _STATISTICS]
    return paths if number == 1 else [path.with_stem(f"{path.stem}-{number}") for path in paths]


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    config: ConfigDict
    """With every derived value filled in, and with paths relative to the run folder."""
    vocabulary: Vocabulary
    statistics: Statistics
    inputs: Inputs
    data_fingerprint: str
    best_balance: float | None = None
    """The balance that was best on held-out validation images, with the weights that were tested last."""
    zero_shot: Int[np.ndarray, "triplets 3"] | None = None
    """The list that `evaluate.zero_shot` named."""
    found: tuple[str, ...] = ()
    """The config fields that the run has filled in from its sources or stages, whatever it was given."""
    reading_balance: float | None = None
    """The one that the user gave to `export`. A balance in the config alone was tuned for a metric."""
    fitted_detector: str | None = None
    """The checksum of the detector that travels with the run."""
    other_fingerprints: tuple[str, ...] = ()
    other_dialects: tuple[Dialect, ...] = ()
    """Of the sets in `data.other_paths`. Those with the same vocabulary count as one, also with the first."""
    lexicon: str | None = None
    """The checksum of the file by which an export takes other names."""
    rivals: int = 0
    """See `Blueprint`."""

    @classmethod
    def open(cls, folder: Path) -> "Run":
        manifest, (vocabulary, statistics) = run_manifest.read(folder, _Manifest), Dialect.read(folder, 1)
        known = {(registry.kind, name) for registry in parts.REGISTRIES for name in registry}
        for plugin in manifest.plugins:
            if (plugin.kind, plugin.name) not in known:
                raise InputError(
                    f"{folder} needs the {plugin.kind} {plugin.name!r}, from the plug-in {plugin.file!r}. "
                    "If you trust that file, name it with --plugin, or give it to dbiased_jax.load_plugin."
                )
        try:
            config = change(paper_config(), manifest.config)
            checks.check(config)
        except InputError as error:
            raise InputError(f"{folder / MANIFEST}: {error}") from None
        return cls(
            config,
            vocabulary,
            statistics,
            manifest.inputs,
            manifest.data_fingerprint,
            manifest.best_balance,
            triplet_file.read(folder / _ZERO_SHOT, vocabulary) if config.evaluate.zero_shot else None,
            manifest.found,
            manifest.reading_balance,
            manifest.fitted_detector,
            manifest.other_fingerprints,
            tuple(Dialect.read(folder, 2 + position) for position in range(manifest.other_dialects)),
            manifest.lexicon,
            manifest.rivals,
        )

    def save(self, folder: Path) -> None:
        for number, dialect in enumerate(
            [Dialect(self.vocabulary, self.statistics), *self.other_dialects], 1
        ):
            dialect.save(folder, number)
        if self.zero_shot is not None:
            with open_output(folder / _ZERO_SHOT, overwrite=True) as file:
                json.dump(self.zero_shot.tolist(), file)
        needed = tuple(
            _PlugIn(registry.kind, name, plugins.file_of(registry[name]))
            for registry, name in parts.chosen(self.config)
            if not registry.is_built_in(name)
        )
        manifest = _Manifest(
            self.fields,
            self.inputs,
            self.data_fingerprint,
            self.best_balance,
            self.found,
            self.reading_balance,
            needed,
            self.fitted_detector,
            self.other_fingerprints,
            len(self.other_dialects),
            self.lexicon,
            self.rivals,
        )
        manifests.write(folder / MANIFEST, manifest, run_manifest.VERSION)

    @property
    def fields(self) -> dict[str, Any]:
        """The config by dotted name, without the settings of other parts than its own."""
        return {name: self.config[name] for name in sorted(parts.used_fields(self.config))}

    def having_found(self, values: Mapping[str, Any]) -> "Run":
        changed = [name for name, value in values.items() if value != self.config[name]]
        found = tuple(dict.fromkeys([*self.found, *changed]))
        return dataclasses.replace(self, config=change(copy.deepcopy(self.config), values), found=found)

    @functools.cached_property
    def by_dialect(self) -> tuple["Run", ...]:
        """This run, and for each other dialect the run that knows only that one."""
        return self, *map(self.speaking, self.other_dialects)

    def speaking(self, dialect: Dialect) -> "Run":
        """With other names. The settings that name predicates, or follow from their counts, start afresh."""
        fresh = {"loss.counts": (), "loss.tail": (), "loss.beta": None, "loss.tail_threshold": None}
        config = change(copy.deepcopy(self.config), fresh | {"evaluate.zero_shot": ""})
        return dataclasses.replace(
            self, config=config, **dialect._asdict(), zero_shot=None, other_dialects=()
        )

    @functools.cached_property
    def class_ids(self) -> dict[str, int]:
        """Of all dialects. The run's own classes keep their ids."""
        classes = dict.fromkeys(name for each in self.by_dialect for name in each.vocabulary.objects)
        return {name: id_ for id_, name in enumerate(classes, start=1)}

    def ids_of(self, vocabulary: Vocabulary) -> Int[np.ndarray, " classes+1"]:
        """The model's id for each class id of a dialect."""
        return np.array([BACKGROUND, *(self.class_ids[name] for name in vocabulary.objects)])

    @functools.cached_property
    def columns(self) -> list[slice]:
        """Where each dialect's background and predicates lie among the logits of training."""
        ends = np.cumsum([0, *(len(each.vocabulary.predicates) + 1 for each in self.by_dialect)])
        return list(itertools.starmap(slice, itertools.pairwise(ends.tolist())))

    def predicate_id(self, name: str, field: str) -> int:
        ids = self.vocabulary.predicate_ids
        if name not in ids:
            raise InputError(
                f"config.{field} names the predicate {name!r}, which the data set lacks."
                f"{names.suggestion(str(name), ids)}"
            )
        return ids[name]

    @functools.cached_property
    def class_weights(self) -> Float[np.ndarray, " predicates+1"]:
        loss, counts = self.config.loss, self.statistics.predicate_counts.copy()
        for name, count in loss.counts:
            counts[self.predicate_id(name, "loss.counts")] = count
        return class_weights(counts, loss.weighting, loss.beta)

    @functools.cached_property
    def is_tail(self) -> Bool[np.ndarray, " predicates+1"]:
        loss, counts = self.config.loss, self.statistics.predicate_counts
        if not loss.tail:
            return tail_mask(counts, loss.tail_threshold)
        return np.isin(np.arange(len(counts)), [self.predicate_id(name, "loss.tail") for name in loss.tail])

    @functools.cached_property
    def method(self) -> Method:
        facts = {"class_weights": self.class_weights, "is_tail": self.is_tail}
        return parts.build_method(self.config, predicates=self.vocabulary.predicates, **facts)

    def model(self, vectors: WordVectors | None = None) -> SceneGraphModel:
        """`vectors` matter only for initialising it."""
        other_classes = len(self.class_ids.keys() - self.vocabulary.object_ids)
        object_classes = len(self.vocabulary.objects) + other_classes + 1
        return parts.build_model(
            self.config,
            parts.build_method(self.config),
            object_classes=object_classes,
            predicate_classes=len(self.vocabulary.predicates) + 1,
            foreign_classes=self.inputs.foreign_classes,
            frequencies=FrequencyTable(object_classes, *self.statistics.log_frequencies(object_classes)),
            vectors=vectors,
            other_outputs=self.columns[-1].stop - self.columns[0].stop,
            rivals=self.rivals,
        )
