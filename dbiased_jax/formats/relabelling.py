"""Moves a set to another vocabulary, by name."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int32, Int64

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import BACKGROUND, GraphSet, SceneGraph, Vocabulary
from dbiased_jax.files.faults import Faults
from dbiased_jax.formats import names
from dbiased_jax.formats.options import ReadOptions


class OpenVocabulary:
    """Hands out ids to names as they come, for formats that have no list of names.

    All spellings of a name share an id, unless `known` tells them apart.
    """

    def __init__(self, known: Vocabulary | None = None) -> None:
        known = known or Vocabulary((), ())
        self._kinds = {"object": _OpenNames(known.objects), "predicate": _OpenNames(known.predicates)}

    def id_of(self, kind: str, name: str) -> int:
        return self._kinds[kind].id_of(name)

    def sorted_set(self, graphs: list[SceneGraph]) -> GraphSet:
        """Alphabetical ids, which depend neither on the order of the records nor on the spelling."""
        found = [kind.in_id_order() for kind in self._kinds.values()]
        ordered = (tuple(sorted(listed, key=lambda name: (names.key(name), name))) for listed in found)
        return relabel(GraphSet(Vocabulary(*found), graphs), Vocabulary(*ordered))


class _OpenNames:
    def __init__(self, known: Sequence[str]) -> None:
        self._find = names.finder(known)
        self._ids: dict[str, int] = {}
        self._groups: dict[tuple[str, str | None], tuple[int, list[str]]] = {}

    def id_of(self, name: str) -> int:
        if name not in self._ids:
            entry = self._find(name)
            group = self._groups.setdefault((names.key(name), entry), (len(self._groups) + 1, []))
            self._ids[name], spellings = group
            spellings.append(entry or name)
        return self._ids[name]

    def in_id_order(self) -> tuple[str, ...]:
        return tuple(names.plainest(spellings) for _, spellings in self._groups.values())


def relabel(graph_set: GraphSet, vocabulary: Vocabulary) -> GraphSet:
    """Drops the boxes and relations whose names `vocabulary` lacks, and the relations of dropped boxes."""
    if vocabulary == graph_set.vocabulary:
        return graph_set
    new_labels = _new_ids(graph_set.vocabulary.objects, vocabulary.object_ids)
    new_predicates = _new_ids(graph_set.vocabulary.predicates, vocabulary.predicate_ids)

    def relabelled(graph: SceneGraph) -> SceneGraph:
        labels, predicates = new_labels[graph.labels], new_predicates[graph.relations[:, 2]]
        ends = graph.relations[:, :2]
        keep_box = labels != BACKGROUND
        keep_relation = keep_box[ends].all(axis=1) & (predicates != BACKGROUND)
        positions = np.cumsum(keep_box, dtype=np.int32) - 1
        return dataclasses.replace(
            graph,
            boxes=graph.boxes[keep_box],
            labels=labels[keep_box],
            relations=np.column_stack([positions[ends], predicates])[keep_relation],
            object_scores=None if graph.object_scores is None else graph.object_scores[keep_box],
            relation_scores=None if graph.relation_scores is None else graph.relation_scores[keep_relation],
        )

    return dataclasses.replace(
        graph_set, vocabulary=vocabulary, graphs=list(map(relabelled, graph_set.graphs))
    )


def adopt(graph_set: GraphSet, vocabulary: Vocabulary, where: str) -> GraphSet:
    """Like `relabel`, but finds names in any spelling, and refuses to lose an annotation."""
    old = Vocabulary(
        _respelt(graph_set.vocabulary.objects, vocabulary.objects),
        _respelt(graph_set.vocabulary.predicates, vocabulary.predicates),
    )
    with Faults() as faults:
        for field, old_names, counts, known in (
            ("objects", old.objects, _label_counts(graph_set.graphs, old), vocabulary.object_ids),
            (
                "predicates",
                old.predicates,
                _predicate_counts(graph_set.graphs, old),
                vocabulary.predicate_ids,
            ),
        ):
            for name, count in zip(old_names, counts, strict=True):
                if count and name not in known:
                    hint = names.suggestion(name, known)
                    faults.add(f"{where}, {field}", f"lacks {name!r}, which the source uses. Add it.{hint}")
    return relabel(dataclasses.replace(graph_set, vocabulary=old), vocabulary)


def _respelt(listed: Sequence[str], known: Iterable[str]) -> tuple[str, ...]:
    """`listed` as `known` spells it. Names that the list itself tells apart stay apart."""
    find, uses = names.finder(known), collections.Counter(map(names.key, listed))
    return tuple((find(name) or name) if uses[names.key(name)] == 1 else name for name in listed)


def narrow(graph_set: GraphSet, options: ReadOptions) -> GraphSet:
    """Applies the options that drop classes and predicates. The rest keep their order."""
    whole = graph_set.vocabulary
    dropped = list(map(names.finder(whole.predicates), options.drop_predicates))
    for name, entry in zip(options.drop_predicates, dropped, strict=True):
        if entry is None:
            hint = names.suggestion(name, whole.predicates)
            raise InputError(f"--drop-predicate: the source has no predicate {name!r}.{hint}")
    objects = whole.objects
    if options.keep_classes is not None:
        objects = _commonest(objects, _label_counts(_training(graph_set), whole), options.keep_classes)
    predicates = tuple(name for name in whole.predicates if name not in dropped)
    graph_set = relabel(graph_set, Vocabulary(objects, predicates))
    if options.keep_predicates is not None:
        counts = _predicate_counts(_training(graph_set), graph_set.vocabulary)
        graph_set = relabel(
            graph_set, Vocabulary(objects, _commonest(predicates, counts, options.keep_predicates))
        )

    kept = graph_set.vocabulary
    if kept == whole:
        return graph_set
    caveat = (
        f"Only {len(kept.objects):,} of {len(whole.objects):,} classes "
        f"and {len(kept.predicates):,} of {len(whole.predicates):,} predicates are kept."
    )
    return dataclasses.replace(graph_set, caveats=(*graph_set.caveats, caveat))


def _training(graph_set: GraphSet) -> list[SceneGraph]:
    """The test images should have no say in the choice of classes."""
    return [graph for graph in graph_set.graphs if graph.split in ("train", None)] or graph_set.graphs


def _new_ids(old_names: Sequence[str], ids: dict[str, int]) -> Int32[np.ndarray, " names+1"]:
    return np.array([BACKGROUND, *(ids.get(name, BACKGROUND) for name in old_names)], np.int32)


def _label_counts(graphs: list[SceneGraph], vocabulary: Vocabulary) -> Int64[np.ndarray, " classes"]:
    labels = np.concatenate([graph.labels for graph in graphs])
    return np.bincount(labels - 1, minlength=len(vocabulary.objects))


def _predicate_counts(graphs: list[SceneGraph], vocabulary: Vocabulary) -> Int64[np.ndarray, " predicates"]:
    predicates = np.concatenate([graph.relations[:, 2] for graph in graphs])
    return np.bincount(predicates - 1, minlength=len(vocabulary.predicates))


def _commonest(
    candidates: tuple[str, ...], counts: Int64[np.ndarray, " names"], keep: int
) -> tuple[str, ...]:
    if keep < 1:
        raise InputError(f"--keep-classes and --keep-predicates take a count of at least 1, not {keep}.")
    return tuple(candidates[index] for index in np.sort(np.argsort(-counts, kind="stable")[:keep]))
