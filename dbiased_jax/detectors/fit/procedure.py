"""Fits a detector from start to end. Each stage leaves its result in a folder, for the next try."""

import hashlib
import logging
import reprlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
import msgspec
import numpy as np
from flax import traverse_util

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.detectors.fit import choice, head_training, views
from dbiased_jax.detectors.fit.head_training import Lesson
from dbiased_jax.detectors.fit.heads import HEADS, OWN_CLASSES
from dbiased_jax.detectors.fit.proposals import propose
from dbiased_jax.detectors.fit.weights import FittedWeights
from dbiased_jax.detectors.labelled_photos import LabelledPhotos
from dbiased_jax.detectors.owl_text import name_vectors
from dbiased_jax.files import array_files
from dbiased_jax.pretrained.tensors import Params
from dbiased_jax.runtime.progress import progress_bar

logger = logging.getLogger(__name__)

MOST_PHOTOS = {"train": 1200, "val": 200}
"""These bound the time and the disk that fitting takes."""
MAX_CLASSES = 2000
_SAMPLE_PHOTOS = 12


def fit(
    photos: LabelledPhotos, scratch: Path, kinds: Sequence[str] = OWN_CLASSES
) -> tuple[FittedWeights, views.Viewer]:
    """`kinds` names the heads. The viewer knows the photos seen here, for as long as `scratch` stays."""
    training, validation = (select(photos.graphs, split) for split in MOST_PHOTOS)
    if not training:
        raise InputError("no training photo has a box to fit a detector to. Add some, or use --detector owl.")
    if len(photos.classes) > MAX_CLASSES:
        raise InputError(
            f"a detector can be fitted to {MAX_CLASSES:,} classes, and the set has {len(photos.classes):,}. "
            "Keep fewer with --vocabulary and --drop-unknown, or use --detector owl."
        )
    shown = {label for graph in training for label in graph.labels.tolist()}
    unseen = [name for label, name in enumerate(photos.classes, start=1) if label not in shown]
    if unseen and kinds == OWN_CLASSES:
        logger.warning(
            "The detector has no training box of %s, and will hardly find those.", reprlib.repr(unseen)
        )
    scratch.mkdir(parents=True, exist_ok=True)
    # Of several shards, the first fits. The others wait, and then find all that it has stored.
    with filelock.FileLock(scratch / ".lock"):
        viewer, folder = _viewer(photos, training, scratch, "cells" in kinds)
        names, graphs = viewer.frozen.names, [*training, *validation]
        logger.info(
            "Fitting a detector to %d training photos, with %d to validate.", len(training), len(validation)
        )
        bar = progress_bar("Looking at photos", len(graphs), "photo", graphs)
        paths = [viewer.keep(photos.load(graph)) for graph in bar]
        lessons = [
            Lesson(path, _fractions(graph), graph.labels - 1)
            for path, graph in zip(paths, training, strict=False)
        ]
        key = _key([(one.view.name, one.boxes.tobytes(), one.classes.tobytes()) for one in lessons])
        heads = {
            name: _kept(
                folder / f"{name}-{key}.npz",
                head_training.train,
                HEADS[name],
                f"Fitting the {name} head",
                lessons,
                names,
            )
            for name in kinds
        }
        seen = paths[len(training) :]
        labels = [(graph.size, graph.boxes.tobytes(), graph.labels.tobytes()) for graph in validation]
        key = _key([key, [path.name for path in seen], labels])
        rules = _kept(folder / f"rules-{key}.npz", _tuned, heads, names, validation, seen)
    tuned = choice.Rules(**{name: float(value) for name, value in rules.items()})
    return FittedWeights(
        photos.classes, viewer.frozen.digest, tuned, names, viewer.projections, heads
    ), viewer


def select(graphs: Sequence[SceneGraph], split: str) -> list[SceneGraph]:
    """A photo without boxes was most likely never annotated. Of too many, rare classes go first."""
    usable = [graph for graph in graphs if graph.split == split and len(graph.labels)]
    if len(usable) <= MOST_PHOTOS[split]:
        return usable
    counts = np.bincount(np.concatenate([np.unique(graph.labels) for graph in usable]))
    rarest = np.array([counts[graph.labels].min() for graph in usable])
    arrivals = np.random.default_rng(0).exponential(rarest if split == "train" else np.ones(len(usable)))
    return [usable[row] for row in np.sort(arrivals.argsort()[: MOST_PHOTOS[split]])]


def _viewer(
    photos: LabelledPhotos, training: Sequence[SceneGraph], scratch: Path, with_resnet: bool
) -> tuple[views.Viewer, Path]:
    """Views depend on the class names and on a sample of the photos, which few changes will touch."""
    sample = sorted(training, key=lambda graph: _key(graph.id))[:_SAMPLE_PHOTOS]
    folder = scratch / _key(
        [photos.classes, with_resnet, [views.digest(photos.load(graph)) for graph in sample]]
    )
    (folder / "views").mkdir(parents=True, exist_ok=True)
    text = _kept(
        folder / "names.npz", lambda: {"names": name_vectors(photos.classes, views.OWL_SOURCE).vectors}
    )
    frozen = views.Frozen(text["names"], with_resnet)
    projections = {}
    if with_resnet:
        projections = _kept(folder / "projections.npz", frozen.projections, map(photos.load, sample))
    return views.Viewer(frozen, projections, folder / "views"), folder


def _tuned(
    heads: Params, names: np.ndarray, validation: Sequence[SceneGraph], seen: Sequence[Path]
) -> Params:
    if not validation:
        return choice.Rules()._asdict()
    shortlists = [
        propose(heads, names, views.load(path)).shortlists(graph.size)
        for graph, path in zip(validation, seen, strict=True)
    ]
    return choice.tune(validation, shortlists)._asdict()


def _fractions(graph: SceneGraph) -> np.ndarray:
    assert graph.size is not None
    return ((graph.boxes + np.array([0, 0, 1, 1])) / np.tile(graph.size, 2)).astype(np.float32)


def _kept(path: Path, make: Callable[..., Params], *arguments: Any) -> Params:
    if not path.exists():
        array_files.save(path, traverse_util.flatten_dict(make(*arguments), sep="/"), compress=False)
    try:
        return traverse_util.unflatten_dict(array_files.load(path), sep="/")
    except InputError:
        raise InputError(f"{path} is damaged. Delete its folder, and run the command again.") from None


def _key(content: Any) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(content, enc_hook=int)).hexdigest()[:16]
