"""Gives every image the size and split that training needs."""

import dataclasses

import numpy as np

from dbiased_jax.core import boxes
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, SceneGraph

THREE_WAY_SHARES = (0.7, 0.1, 0.2)
VALIDATION_SHARES = (0.9, 0.1)
MAX_CLASSES, MAX_PREDICATES = 20_000, 5_000
"""Statistics and weights grow with their product. Only free text has more names."""


def complete(graph_set: GraphSet) -> GraphSet:
    """Every graph of the result has a size, a split, and boxes inside the image."""
    if not any(len(graph.relations) for graph in graph_set.graphs):
        raise InputError("no image has a relation, so there is nothing to learn from. Check the annotations.")
    classes, predicates = len(graph_set.vocabulary.objects), len(graph_set.vocabulary.predicates)
    if classes > MAX_CLASSES or predicates > MAX_PREDICATES:
        raise InputError(
            f"the source has {classes:,} classes and {predicates:,} predicates; a set to train on may have "
            f"{MAX_CLASSES:,} and {MAX_PREDICATES:,}. Keep the commonest, as with --keep-classes 150 "
            "--keep-predicates 50, or your own with --vocabulary FILE --drop-unknown."
        )
    return clip_boxes(_with_sizes(_with_splits(graph_set)))


def clip_boxes(graph_set: GraphSet) -> GraphSet:
    """Clips to [0, width - 1] × [0, height - 1]. A box wholly outside becomes a strip along the border."""
    graphs = [
        dataclasses.replace(graph, boxes=boxes.clip(graph.boxes, *graph.size)) if graph.size else graph
        for graph in graph_set.graphs
    ]
    clipped = graph_set.clipped_boxes + sum(map(count_past_border, graph_set.graphs))
    return dataclasses.replace(graph_set, graphs=graphs, clipped_boxes=clipped)


def count_past_border(graph: SceneGraph) -> int:
    """A box that ends at x = width only touches the border: many tools count edges rather than pixels."""
    if graph.size is None:
        return 0
    return int(((graph.boxes[:, :2] < 0) | (graph.boxes[:, 2:] > graph.size)).any(axis=1).sum())


def first_as_validation(graphs: list[SceneGraph], count: int) -> list[SceneGraph]:
    """The benchmarks' own rule: the first `count` training images with relations are for validation.

    A piece of a benchmark that is too small for it is left for `complete` to cut.
    """
    usable = [index for index, graph in enumerate(graphs) if graph.split == "train" and len(graph.relations)]
    if len(usable) < 2 * count or any(graph.split == "val" for graph in graphs):
        return graphs
    chosen = set(usable[:count])
    return [
        dataclasses.replace(graph, split="val") if i in chosen else graph for i, graph in enumerate(graphs)
    ]


def _with_sizes(graph_set: GraphSet) -> GraphSet:
    graphs = [
        graph if graph.size else dataclasses.replace(graph, size=box_extent(graph))
        for graph in graph_set.graphs
    ]
    caveats = graph_set.caveats
    if guessed := sum(graph.size is None and len(graph.boxes) > 0 for graph in graph_set.graphs):
        caveats += (
            f"With no stated size and no photo, {guessed:,} of the images take the extent of their boxes.",
        )
    return dataclasses.replace(graph_set, graphs=graphs, caveats=caveats)


def box_extent(graph: SceneGraph) -> tuple[int, int]:
    width, height = np.ceil(graph.boxes[:, 2:].max(axis=0, initial=0)) + 1
    return int(width), int(height)


def _with_splits(graph_set: GraphSet) -> GraphSet:
    graphs, caveats, classes = graph_set.graphs, graph_set.caveats, graph_set.vocabulary.objects
    from dbiased_jax.formats import splitting  # SciPy would double the time of a small `convert` or `score`.

    splits = [graph.split or "train" for graph in graphs]
    usable = {split for split, graph in zip(splits, graphs, strict=True) if len(graph.relations)}
    if "train" not in usable or len(usable) == 1:
        cut = splitting.cut(graphs, classes, THREE_WAY_SHARES)
        splits = cut.splits
        caveats += (
            "The source lacks a training or a held-out split; all images are cut about 70/10/20. "
            f"Near-duplicates, which {cut.grouped:,} images have by their boxes, stay together.",
            *cut.caveats,
        )
    elif len(usable) == 2:
        if "test" not in usable:
            splits = ["test" if split == "val" else split for split in splits]
            caveats += ("The source has no test split; its validation split serves as one.",)
        training = [index for index, split in enumerate(splits) if split == "train"]
        cut = splitting.cut([graphs[index] for index in training], classes, VALIDATION_SHARES)
        for index, split in zip(training, cut.splits, strict=True):
            splits[index] = split
        caveats += cut.caveats
    graphs = [
        graph if graph.split == split else dataclasses.replace(graph, split=split)
        for graph, split in zip(graphs, splits, strict=True)
    ]
    return dataclasses.replace(graph_set, graphs=graphs, caveats=caveats)
