"""Scores a file of predicted graph lines against one of annotations."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dbiased_jax.core import long_tail
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import Protocol, SceneGraph, Vocabulary
from dbiased_jax.formats import graph_lines, readers, triplet_file
from dbiased_jax.formats.names import key
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.formats.validation import lies_mostly_outside
from dbiased_jax.metrics.image_ids import OTHER_FOLDER, PhotoIndex
from dbiased_jax.metrics.input_checks import UNKNOWN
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
    annotations = readers.read(truth, options=ReadOptions(vocabulary=vocabulary, merge_fresh_boxes=True))
    names = annotations.vocabulary
    split, graphs = _choose_split(truth, annotations.graphs, split)
    if not any(len(graph.relations) for graph in graphs):
        raise InputError(f"{truth}: no image to score has a relation. The annotations come first.")
    if cut := next((graph.id for graph in graphs if graph.cut), None):
        raise InputError(
            f'{truth}, image {cut!r}: a prediction that was cut for reading ("cut": true). The annotations '
            "come first. If this line has been corrected by hand, remove the field."
        )
    seen_triplets, tail = _training_facts(seen, names, graphs) if seen else (None, None)
    listed = _listed_triplets(zero_shot, names, is_declared=bool(vocabulary)) if zero_shot else None
    scorer = Scorer(
        names,
        protocol=protocol,
        task=task,
        split=split,
        data=truth.name,
        seen=None if zero_shot else seen_triplets,
        zero_shot=listed,
        tail=tail,
    )

    unknown_names = _UnknownNames(predictions, names)
    waiting = {graph.id: graph for graph in graphs}
    other_ids = []
    predicted = graph_lines.stream(predictions, names, unknown_names.id_of)
    shown = tqdm(predicted, "score", len(graphs), leave=False, unit="image", delay=2, disable=None)
    for prediction in _with_truth_ids(predictions, shown, annotations.graphs):
        unknown_names.count_known(prediction)
        if prediction.id in waiting:
            _refuse_other_size(predictions, prediction, waiting[prediction.id])
            with _located(predictions):
                scorer.add(waiting.pop(prediction.id), prediction)
        else:
            other_ids.append(prediction.id)
    splits = {graph.id: graph.split for graph in annotations.graphs}
    if len(waiting) == len(graphs):
        raise InputError(f"{predictions}: {_why_no_image_matches(other_ids, splits, split)}")
    with _located(predictions):
        for graph in waiting.values():
            scorer.add(graph, None)
        scores = scorer.result()
    caveats = [*annotations.caveats, *_id_caveats(other_ids, waiting, splits), *unknown_names.caveats()]
    if not vocabulary:
        caveats.append(
            f"mR averages over the {len(names.predicates):,} predicates that {truth.name} uses. "
            "To compare with published figures, pass the data set's whole list as --vocabulary."
        )
    if (seen or zero_shot) and "zR@100" not in scores.metrics:
        caveats.append("No annotated relation is zero-shot, so there is no zR.")
    return dataclasses.replace(scores, caveats=tuple(caveats))


@contextlib.contextmanager
def _located(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {str(error).removesuffix('.')}.") from None


def _with_truth_ids(
    path: Path, predictions: Iterable[SceneGraph], truth: list[SceneGraph]
) -> Iterator[SceneGraph]:
    """Those whose id the truth lacks wait until the end, when it is known which images are still free."""
    free = {graph.id for graph in truth}
    index, held = None, []
    for prediction in predictions:
        if prediction.id in free:
            free.remove(prediction.id)
        elif match := (index := index or PhotoIndex(truth)).find(prediction):
            held.append((match, prediction))
            continue
        yield prediction
    # Where the paths of some images agree, another folder means another photo.
    minds_folders = len(free) < len(truth) or any(match.closeness[0] < OTHER_FOLDER for match, _ in held)
    claims: dict[str, tuple[tuple[int, int], str]] = {}
    for (closeness, ids), prediction in sorted(held, key=lambda entry: entry[0].closeness):
        if free.isdisjoint(ids) or (minds_folders and closeness[0] >= OTHER_FOLDER):
            yield prediction
            continue
        if len(ids) > 1:
            raise InputError(
                f"{path}, image {prediction.id!r}: its photo's name fits several images of the truth: "
                f"{_examples(ids)}. Give it the truth's id, or predict on a folder that holds all the photos."
            )
        best, owner = claims.setdefault(ids[0], (closeness, prediction.id))
        if owner != prediction.id and best == closeness:
            raise InputError(
                f"{path}: both {owner!r} and {prediction.id!r} fit the truth's image {ids[0]!r}. "
                "Give the right one that id, or remove the other."
            )
        yield dataclasses.replace(prediction, id=ids[0]) if owner == prediction.id else prediction


def _choose_split(
    path: Path, graphs: list[SceneGraph], split: str | None
) -> tuple[str | None, list[SceneGraph]]:
    present = {graph.split for graph in graphs}
    if split == ALL_SPLITS or (present == {None} and split is None):
        return split, graphs
    if present == {None}:
        raise InputError(
            f"{path}: states no splits. For the images that `prepare` puts in {split}, score against the "
            f"output of `dbiased convert --split {split}`. If the whole file is that split, omit --split."
        )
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
    size = prediction.size or truth.size
    if size and lies_mostly_outside(prediction, size) and not lies_mostly_outside(truth, size):
        raise InputError(
            f"{path}, image {prediction.id!r}: most of its boxes lie wholly outside the image's "
            f"{size[0]} × {size[1]} pixels. Scale them to that size."
        )


def _listed_triplets(path: Path, vocabulary: Vocabulary, is_declared: bool) -> np.ndarray:
    return triplet_file.read(path, vocabulary, None if is_declared else _UnknownNames(path, vocabulary).id_of)


def _training_facts(
    path: Path, vocabulary: Vocabulary, scored: list[SceneGraph]
) -> tuple[np.ndarray, np.ndarray]:
    """The class triplets that training saw, and the tail mask."""
    unknown_names = _UnknownNames(path, vocabulary)
    sizes = {"object": len(vocabulary.objects), "predicate": len(vocabulary.predicates)}
    further: dict[str, dict[str, int]] = {kind: {} for kind in sizes}

    def further_id(kind: str, name: str) -> int:
        if (known := unknown_names.id_of(kind, name)) != UNKNOWN:
            return known
        return further[kind].setdefault(key(name), sizes[kind] + len(further[kind]) + 1)

    graphs = list(graph_lines.stream(path, vocabulary, further_id))
    if len({graph.split for graph in graphs}) > 1:
        graphs = [graph for graph in graphs if graph.split in ("train", None)]
    held_out = {(graph.id, graph.boxes[:1].tobytes()) for graph in scored if graph.split in ("val", "test")}
    if both := next((each.id for each in graphs if (each.id, each.boxes[:1].tobytes()) in held_out), None):
        raise InputError(
            f"{path}: holds images that are being scored, such as {both!r}. "
            "Give --seen only the training images, as `dbiased convert --split train` writes them."
        )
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
    tail = long_tail.tail_mask(long_tail.count_predicates(graphs, predicates + len(further["predicate"])))
    return triplets, tail[: predicates + 1]


class _UnknownNames:
    """Tells another spelling of a known name from a wrong guess, which is scored and reported."""

    def __init__(self, path: Path, vocabulary: Vocabulary) -> None:
        self._path = path
        self._known = {"object": vocabulary.objects, "predicate": vocabulary.predicates}
        self._uses: dict[str, collections.Counter[str]] = {
            kind: collections.Counter() for kind in self._known
        }
        self._known_uses = dict.fromkeys(self._known, 0)
        self._ids: dict[tuple[str, str], list[int]] = collections.defaultdict(list)
        for kind, known in self._known.items():
            for known_id, name in enumerate(known, start=1):
                self._ids[kind, _letters(name)].append(known_id)

    def id_of(self, kind: str, name: str) -> int:
        ids = self._ids.get((kind, _letters(name)), [])
        if len(ids) > 1:
            fitting = _examples([self._known[kind][known_id - 1] for known_id in ids])
            raise InputError(
                f"{self._path}: the {kind} name {name!r} fits {fitting}, which the truth's vocabulary "
                "tells apart. Spell it as one of them."
            )
        if not ids:
            self._uses[kind][name] += 1
        return ids[0] if ids else UNKNOWN

    def count_known(self, prediction: SceneGraph) -> None:
        self._known_uses["object"] += int((prediction.labels != UNKNOWN).sum())
        self._known_uses["predicate"] += int((prediction.relations[:, 2] != UNKNOWN).sum())

    def caveats(self) -> Iterable[str]:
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
    return key(name).replace(" ", "")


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
        f"no image is among the truth's, by id or by its photo's name. It has {_examples(predicted)}; "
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
