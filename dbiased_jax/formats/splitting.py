"""Cuts images into splits, so that near-duplicates stay together."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csgraph, csr_array

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SPLITS, SceneGraph
from dbiased_jax.formats import near_duplicates

TRAIN, VAL, TEST = range(len(SPLITS))
LARGE_GROUP = 0.01
"""A group with this share of the images may leave the split that it drew, to even out the shares."""
MOST_MOVED_GROUPS = 10
"""Every way to place them is tried."""
SHARE_TOLERANCE = 0.25
"""Shares need no evening out while each is this close to its aim, as a fraction of the aim."""
LEAST_SHARE = 0.25
"""A split that whole groups leave with less than this fraction of its aim is too small."""
MOST_VALIDATION_BESIDE_TRAINING = 0.5

Splits = Int[np.ndarray, " images"]
Shares = Float[np.ndarray, " splits"]
Mask = Bool[np.ndarray, " images"]


@dataclasses.dataclass(frozen=True)
class Cut:
    splits: list[str]
    grouped: int
    """How many images have a near-duplicate."""
    caveats: tuple[str, ...]


def cut(graphs: Sequence[SceneGraph], classes: Sequence[str], shares: Sequence[float]) -> Cut:
    """`shares` are the aims for training, validation and, if there is a third, test.

    A group is a set of images joined by near-duplicates. Its first id draws its split, so images keep
    theirs as a set grows, unless groups merge or large ones must be evened out.
    """
    order = sorted(range(len(graphs)), key=lambda index: (len(graphs[index].id), graphs[index].id))
    graphs, aims = [graphs[index] for index in order], np.array(shares)
    relations = np.array([len(graph.relations) for graph in graphs])
    usable = relations > 0
    links = _links(graphs, classes)
    _, groups = csgraph.connected_components(links, directed=False)
    _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
    weights = np.bincount(groups, usable)

    draws = np.array([near_duplicates.stable_hash(graphs[first].id) / 2**48 for first in firsts])
    by_group = np.searchsorted(aims.cumsum()[:-1], draws, side="right")
    # By images alone, a split could fill up with the nearly empty frames of a video.
    portions = np.stack([weights / usable.sum(), np.bincount(groups, relations) / relations.sum()])
    largest = np.argsort(-weights, kind="stable")[:MOST_MOVED_GROUPS]
    _even_out(by_group, portions, largest[weights[largest] > max(1, LARGE_GROUP * usable.sum())], aims)
    _fill_empty_splits(by_group, weights, draws, len(aims))
    splits = by_group[groups]
    caveats: tuple[str, ...] = ()

    counts = np.bincount(splits, usable, len(aims))
    if (counts < LEAST_SHARE * aims * counts.sum()).any() and weights.max() > max(1, counts.sum() / 4):
        chain = groups == weights.argmax()
        stretches = _in_stretches(splits, chain, links, usable, aims)
        if _holds_out(stretches, chain, links, usable, aims):
            splits = stretches
            caveats = (
                f"One chain of {chain.sum():,} near-duplicates, such as a video, was too long for one split "
                f"and is cut into stretches. Where they meet, {_beside_training(splits, links).sum():,} "
                "validation images resemble training ones.",
            )
        elif not counts.all():
            first, second = (graphs[index].id for index in np.flatnonzero(chain)[:2])
            raise InputError(
                f"cannot hold images out: {chain.sum():,} of {len(graphs):,}, such as {first!r} and "
                f"{second!r}, have nearly the same boxes, so a score would measure memory. Add images of "
                'other scenes, or choose the splits yourself: in graph lines, give each image a "split" of '
                '"train", "val" or "test", and use all three.'
            )
    return Cut([SPLITS[split] for split in splits[np.argsort(order)]], int(sizes[sizes > 1].sum()), caveats)


def _links(graphs: list[SceneGraph], classes: Sequence[str]) -> csr_array:
    """The symmetric distances between near-duplicates, in whole numbers so that sums are exact."""
    pairs, differences = near_duplicates.find(graphs, classes)
    links = csr_array((1 + np.round(100 * differences), pairs.T), shape=(len(graphs),) * 2)
    return links + links.T


def _even_out(
    by_group: Int[np.ndarray, " groups"],
    portions: Float[np.ndarray, "2 groups"],
    movable: Int[np.ndarray, " movable"],
    aims: Shares,
) -> None:
    """Moves as few images as bring the shares of images and of relations near the aims, or else nearest."""
    unit = np.eye(len(aims))
    choices = np.array(list(itertools.product(range(len(aims)), repeat=len(movable))), int)
    shares = portions @ unit[by_group] + portions[:, movable] @ (unit[choices] - unit[by_group[movable]])
    near = (np.abs(shares / aims - 1).round(9) <= SHARE_TOLERANCE).all(axis=(1, 2))
    errors = np.where(near, 0, ((shares - aims) ** 2 / aims).sum(axis=(1, 2)))
    moved = (choices != by_group[movable]) @ portions[0, movable]
    by_group[movable] = choices[np.lexsort((moved.round(9), errors.round(9)))[0]]


def _fill_empty_splits(
    by_group: Int[np.ndarray, " groups"],
    weights: Float[np.ndarray, " groups"],
    draws: Float[np.ndarray, " groups"],
    count: int,
) -> None:
    """Chance can leave a split of a tiny set without relations. It then takes a small group from the split
    that has the most, in the order of need: training takes even the only one.
    """
    for needy in (split for split in (TRAIN, TEST, VAL) if split < count):
        counts = np.bincount(by_group[weights > 0], minlength=count)
        if counts[needy] == 0 and (counts.max() > 1 or needy == TRAIN):
            donors = np.flatnonzero((weights > 0) & (by_group == counts.argmax()))
            by_group[donors[np.lexsort((-draws[donors], weights[donors]))[0]]] = needy


def _in_stretches(splits: Splits, chain: Mask, links: csr_array, usable: Mask, aims: Shares) -> Splits:
    """Walks the chain from one end, and gives test, validation and training in turn what they lack."""
    members = np.flatnonzero(chain)
    end = members[csgraph.dijkstra(links, indices=members[0])[members].argmax()]
    members = members[csgraph.dijkstra(links, indices=end)[members].argsort(kind="stable")]
    lacking = (aims * usable.sum() - np.bincount(splits[~chain], usable[~chain], len(aims))).clip(0)
    # Validation keeps its share of the chain even if it lacks nothing, for it parts test from training.
    lacking[VAL] = max(lacking[VAL], aims[VAL] * usable[members].sum())
    ends = np.ceil(lacking[:0:-1].cumsum().round(6))
    stretches = splits.copy()
    stretches[members] = len(aims) - 1 - np.searchsorted(ends, usable[members].cumsum())
    return stretches


def _holds_out(splits: Splits, chain: Mask, links: csr_array, usable: Mask, aims: Shares) -> bool:
    beside = _beside_training(splits, links)
    return bool(
        np.bincount(splits, usable, len(aims)).all()
        and not beside[splits == TEST].any()
        and beside.sum() <= MOST_VALIDATION_BESIDE_TRAINING * (chain & (splits == VAL)).sum()
    )


def _beside_training(splits: Splits, links: csr_array) -> Mask:
    """The held-out images that have a near-duplicate in training."""
    return (links @ (splits == TRAIN) > 0) & (splits != TRAIN)
