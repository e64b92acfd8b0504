"""Scores a file of predicted graph lines against one of annotations."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dbiased_jax import long_tail
from dbiased_jax.errors import InputError
from dbiased_jax.formats import graph_lines, readers, triplet_file
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.graphs import Protocol, SceneGraph, Vocabulary
from dbiased_jax.metrics.checks import UNKNOWN
from dbiased_jax.metrics.scorer import Scorer
from dbiased_jax.metrics.scores import Scores

ALL_SPLITS = "all"
EXAMPLES = 5


def score_files(
    truth: Path,
    predictions: Path,
    *,
    protocol: Protocol = "vg",
    task: str | None = None,
    split: str | None = None,
    vocabulary: Path | None = None,
    seen: Path | None = None,
    zero_shot: Path | None = None,
) -> Scores:
    """The truth is held in memory; the predictions are streamed, and may come in any order."""
    annotations = readers.read(truth, options=ReadOptions(vocabulary=vocabulary))
    names = annotations.vocabulary
    split, graphs = _choose_split(truth, annotations.graphs, split)
    if not any(len(graph.relations) for graph in graphs):
        raise InputError(f"{truth}: no image to score has a relation. The annotations come first.")
    seen_triplets, tail = _training_facts(seen, names) if seen else (None, None)
    listed = _listed_triplets(zero_shot, names, is_declared=bool(vocabulary)) if zero_shot else None
    scorer = Scorer(
        names,
        protocol=protocol,
        task=task,
        split=split,
        seen=None if zero_shot else seen_triplets,
        zero_shot=listed,
        tail=tail,
    )

    unknown_names = _UnknownNames(predictions, names)
    waiting = {graph.id: graph for graph in graphs}
    other_ids = []
    predicted = graph_lines.stream(predictions, names, unknown_names.id_of)
    for prediction in tqdm(predicted, "score", len(graphs), leave=False, unit="image", delay=2, disable=None):
        unknown_names.count_known(prediction)
        if prediction.id in waiting:
            _refuse_other_size(predictions, prediction, waiting[prediction.id])
            scorer.add(waiting.pop(prediction.id), prediction)
        else:
            other_ids.append(prediction.id)
    splits = {graph.id: graph.split for graph in annotations.graphs}
    if len(waiting) == len(graphs):
        raise InputError(f"{predictions}: {_why_no_image_matches(other_ids, splits, split)}")
    for graph in waiting.values():
        scorer.add(graph, None)

    try:
        scores = scorer.result()
    except InputError as error:
        raise InputError(f"{predictions}: {error}") from None
    caveats = [*annotations.caveats, *_id_caveats(other_ids, waiting, splits), *unknown_names.caveats()]
    if not vocabulary:
        caveats.append(
            f"mR averages over the {len(names.predicates):,} predicates that {truth.name} uses. "
            "To compare with published figures, pass the data set's whole list as --vocabulary."
        )
    if (seen or zero_shot) and "zR@100" not in scores.metrics:
        caveats.append("No annotated relation is zero-shot, so there is no zR.")
    return dataclasses.replace(scores, caveats=tuple(caveats))


def _choose_split(
    path: Path, graphs: list[SceneGraph], split: str | None
) -> tuple[str | None, list[SceneGraph]]:
    present = {graph.split for graph in graphs}
    if split == ALL_SPLITS or present == {None}:
        return split, graphs
    if split is None:
        # Training images in the average would raise every figure.
        split = next(iter(present)) if len(present) == 1 else "test"
    if split not in present:
        listed = ", ".join(sorted(name or "none" for name in present))
        raise InputError(
            f"{path}: has no {split} images. Its splits: {listed}. Pass --split, or --split all."
        )
    return split, [graph for graph in graphs if graph.split == split]


def _refuse_other_size(path: Path, prediction: SceneGraph, truth: SceneGraph) -> None:
    """Boxes on a resized photo would miss nearly everything, and look like a weak model's."""
    if prediction.size and truth.size and prediction.size != truth.size:
        raise InputError(
            f"{path}, image {prediction.id!r}: its size is {prediction.size}, but {truth.size} in the truth. "
            "Scale the boxes to the truth's size, or leave out width and height if they already fit it."
        )


def _listed_triplets(path: Path, vocabulary: Vocabulary, is_declared: bool) -> np.ndarray:
    if is_declared:
        return triplet_file.read(path, vocabulary)
    unknown_names = _UnknownNames(path, vocabulary)
    triplets = triplet_file.read(path, vocabulary, unknown_names.id_of)
    unknown_names.refuse_other_spellings()
    return triplets


def _training_facts(path: Path, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """The class triplets that training saw, and the tail mask."""
    unknown_names = _UnknownNames(path, vocabulary)
    ids = {"object": dict(vocabulary.object_ids), "predicate": dict(vocabulary.predicate_ids)}

    def further_id(kind: str, name: str) -> int:
        unknown_names.id_of(kind, name)
        return ids[kind].setdefault(name, len(ids[kind]) + 1)

    graphs = list(graph_lines.stream(path, vocabulary, further_id))
    unknown_names.refuse_other_spellings()
    if len({graph.split for graph in graphs}) > 1:
        graphs = [graph for graph in graphs if graph.split in ("train", None)]
    rows = [
        np.column_stack([graph.labels[graph.relations[:, :2]], graph.relations[:, 2]]) for graph in graphs
    ]
    triplets = np.concatenate([np.zeros((0, 3), np.int32), *rows])
    objects, predicates = len(vocabulary.objects), len(vocabulary.predicates)
    triplets = triplets[(triplets <= (objects, objects, predicates)).all(axis=1)]
    if not len(triplets):
        raise InputError(
            f"{path}: has no training relation with the truth's names. --seen takes training graphs."
        )
    tail = long_tail.tail_mask(long_tail.count_predicates(graphs, len(ids["predicate"])))
    return triplets, tail[: predicates + 1]


class _UnknownNames:
    """Tells a wrong guess, which is scored and reported, from a clash of spellings, which is refused."""

    def __init__(self, path: Path, vocabulary: Vocabulary) -> None:
        self._path = path
        self._known = {"object": vocabulary.objects, "predicate": vocabulary.predicates}
        self._uses: dict[str, collections.Counter[str]] = {
            kind: collections.Counter() for kind in self._known
        }
        self._known_uses = dict.fromkeys(self._known, 0)

    def id_of(self, kind: str, name: str) -> int:
        self._uses[kind][name] += 1
        return UNKNOWN

    def count_known(self, prediction: SceneGraph) -> None:
        self._known_uses["object"] += int((prediction.labels != UNKNOWN).sum())
        self._known_uses["predicate"] += int((prediction.relations[:, 2] != UNKNOWN).sum())

    def refuse_other_spellings(self) -> None:
        for kind, uses in self._uses.items():
            known_by_letters = {_letters(name): name for name in self._known[kind]}
            if clashes := [name for name in uses if _letters(name) in known_by_letters]:
                raise InputError(
                    f"{self._path}: the truth spells the {kind} names {_examples(clashes)} as "
                    f"{_examples([known_by_letters[_letters(name)] for name in clashes])}. "
                    "Use one spelling, or list both in --vocabulary if they are different classes."
                )

    def caveats(self) -> Iterable[str]:
        self.refuse_other_spellings()
        for kind, uses in self._uses.items():
            commonest = _examples([name for name, _ in uses.most_common()])
            if uses and not self._known_uses[kind]:
                raise InputError(
                    f"{self._path}: no {kind} name is among the truth's. It has {commonest}; the truth has "
                    f"{_examples(self._known[kind])}. Use the same names, or list both in --vocabulary."
                )
            if uses:
                yield (
                    f"Predicted {kind} names that the truth does not know count as wrong: "
                    f"{commonest}. Uses: {uses.total():,}."
                )


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _examples(items: Collection[str]) -> str:
    shown = ", ".join(map(repr, itertools.islice(items, EXAMPLES)))
    return f"{shown} and {len(items) - EXAMPLES:,} more" if len(items) > EXAMPLES else shown


def _why_no_image_matches(predicted: list[str], splits: dict[str, str | None], split: str | None) -> str:
    if not predicted:
        return "holds no images."
    elsewhere = sorted({splits[image_id] or ALL_SPLITS for image_id in predicted if image_id in splits})
    if elsewhere:
        return f"has no image of the {split} split. Pass --split {' or '.join(elsewhere)}."
    return (
        f"no image id is among the truth's. It has {_examples(predicted)}; "
        f"the truth has {_examples(splits)}. Use the same ids in both."
    )


def _id_caveats(ignored: list[str], missing: Collection[str], splits: dict[str, str | None]) -> Iterable[str]:
    unknown = [image_id for image_id in ignored if image_id not in splits]
    if unknown:
        yield f"Predictions for images that the truth does not know are ignored: {_examples(unknown)}."
    if len(ignored) > len(unknown):
        yield f"Predictions for images of other splits are ignored: {len(ignored) - len(unknown):,} in all."
    if missing:
        yield f"Images that the predictions lack count as misses: {_examples(missing)}."
