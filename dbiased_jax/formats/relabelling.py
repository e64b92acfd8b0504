"""Moves a set to another vocabulary, by name."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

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
        self._finders = {"object": names.finder(known.objects), "predicate": names.finder(known.predicates)}
        self._groups: dict[str, dict[Any, tuple[int, list[str]]]] = {"object": {}, "predicate": {}}
        self.id_of = functools.cache(self._new_id)

    def _new_id(self, kind: str, name: str) -> int:
        groups, entry = self._groups[kind], self._finders[kind](name)
        id_, spellings = groups.setdefault((names.key(name), entry), (len(groups) + 1, []))
        spellings.append(entry or name)
        return id_

    def sorted_set(self, graphs: list[SceneGraph]) -> GraphSet:
        """Alphabetical ids, which depend neither on the order of the records nor on the spelling."""
        found = [tuple(names.plainest(spelt) for _, spelt in kind.values()) for kind in self._groups.values()]
        ordered = (tuple(sorted(listed, key=lambda name: (names.key(name), name))) for listed in found)
        return relabel(GraphSet(Vocabulary(*found), graphs), Vocabulary(*ordered))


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


def adopt(graph_set: GraphSet, vocabulary: Vocabulary, where: str, drop_unknown: bool = False) -> GraphSet:
    """Like `relabel`, but finds names in any spelling, and loses an annotation only if told to."""
    respelt, lost = {}, collections.Counter[str]()
    with Faults() as faults:
        for field, counts in _counts(graph_set.graphs, graph_set.vocabulary).items():
            listed, known = getattr(graph_set.vocabulary, field), getattr(vocabulary, field)
            respelt[field] = _respelt(listed, known)
            lacking = set(respelt[field]) - set(known)
            for name, count in zip(respelt[field], counts, strict=True):
                if count and name in lacking and drop_unknown:
                    lost[field] += 1
                elif count and name in lacking:
                    remedy = f"Add it, or pass --drop-unknown.{names.suggestion(name, known)}"
                    faults.add(f"{where}, {field}", f"lacks {name!r}, which the source uses. {remedy}")
    caveats = graph_set.caveats
    if lost:
        caveats += (
            f"{lost['objects']:,} classes and {lost['predicates']:,} predicates that the vocabulary lacks "
            "are left out.",
        )
    respelt_set = dataclasses.replace(graph_set, vocabulary=Vocabulary(**respelt), caveats=caveats)
    return relabel(respelt_set, vocabulary)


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
        objects = _commonest(objects, _counts(_training(graph_set), whole)["objects"], options.keep_classes)
    predicates = tuple(name for name in whole.predicates if name not in dropped)
    graph_set = relabel(graph_set, Vocabulary(objects, predicates))
    if options.keep_predicates is not None:
        counts = _counts(_training(graph_set), graph_set.vocabulary)["predicates"]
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


def _counts(graphs: list[SceneGraph], vocabulary: Vocabulary) -> dict[str, Int64[np.ndarray, " _"]]:
    """The uses of each name, by the vocabulary's field."""
    labels = np.concatenate([graph.labels for graph in graphs])
    predicates = np.concatenate([graph.relations[:, 2] for graph in graphs])
    return {
        "objects": np.bincount(labels - 1, minlength=len(vocabulary.objects)),
        "predicates": np.bincount(predicates - 1, minlength=len(vocabulary.predicates)),
    }


def _commonest(
    candidates: tuple[str, ...], counts: Int64[np.ndarray, " names"], keep: int
) -> tuple[str, ...]:
    if keep < 1:
        raise InputError(f"--keep-classes and --keep-predicates take a count of at least 1, not {keep}.")
    return tuple(candidates[index] for index in np.sort(np.argsort(-counts, kind="stable")[:keep]))
