"""Many tools write two fresh boxes for each triplet, and so list one object many times."""

import dataclasses
import logging

import numpy as np
from jaxtyping import Int32, Int64

from dbiased_jax.core.graphs import SceneGraph

logger = logging.getLogger(__name__)

_LEAST_SHARE = 0.1
"""In a published set, a few images have this form by chance. They stay as they are."""


def fresh_ends(predicates: list[int]) -> list[tuple[int, int, int]]:
    """The relations of a format that lists no objects but the subject and object of each relation in turn."""
    return [(2 * row, 2 * row + 1, predicate) for row, predicate in enumerate(predicates)]


def distinct(graph: SceneGraph) -> tuple[Int64[np.ndarray, " distinct"], Int32[np.ndarray, " objects"]]:
    """The first object of each label and box, and every object's position among those.

    Objects whose own fields differ, as two tracks do, are distinct.
    """
    positions: dict[tuple[float | str, ...], int] = {}
    rows = list(map(tuple, np.column_stack([graph.labels, graph.boxes]).tolist()))
    if graph.own:
        rows = [(*row, repr(fields)) for row, fields in zip(rows, graph.own.objects, strict=True)]
    merged = np.array([positions.setdefault(row, len(positions)) for row in rows], np.int32)
    return np.unique(merged, return_index=True)[1], merged


def merge(graph: SceneGraph) -> SceneGraph:
    """Objects of equal label and box become one. Every triplet keeps its product of scores."""
    firsts, merged = distinct(graph)
    if len(firsts) == len(merged):
        return graph
    ends = graph.relations[:, :2]
    best, relation_scores = None, graph.relation_scores
    if (scores := graph.object_scores) is not None:
        best = np.zeros(len(firsts), np.float32)
        np.maximum.at(best, merged, scores)
        if (is_weaker := scores < best[merged]).any():
            shares = np.divide(scores, best[merged], out=np.ones(len(scores)), where=is_weaker, dtype=float)
            own = 1 if relation_scores is None else relation_scores
            relation_scores = (own * shares[ends].prod(axis=1)).astype(np.float32)
    return dataclasses.replace(
        graph,
        boxes=graph.boxes[firsts],
        labels=graph.labels[firsts],
        relations=np.column_stack([merged[ends], graph.relations[:, 2]]),
        object_scores=best,
        relation_scores=relation_scores,
        own=graph.own and graph.own.take(firsts.tolist()),
    )


def merge_fresh_boxes(graphs: list[SceneGraph]) -> list[SceneGraph]:
    """A model would take the copies of two related objects for an unrelated pair, or relate two copies."""
    merged = [merge(graph) if _may_have_fresh_boxes(graph) else graph for graph in graphs]
    changed = sum(new is not old for new, old in zip(merged, graphs, strict=True))
    if changed <= _LEAST_SHARE * sum(len(graph.relations) != 1 and len(graph.boxes) > 2 for graph in graphs):
        return graphs
    logger.info("In %d of the images, objects of equal label and box are taken as one.", changed)
    return merged


def _may_have_fresh_boxes(graph: SceneGraph) -> bool:
    """No two relations share an end. That holds too where only the objects have been read."""
    ends = graph.relations[:, :2].ravel().tolist()
    return len(graph.relations) != 1 and len(set(ends)) == len(ends)
