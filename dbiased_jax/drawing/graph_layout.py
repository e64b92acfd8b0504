"""Lays out a graph whose nodes and edges all carry labels.

Columns of nodes alternate with columns of edge labels. Joined nodes lie in the same or in neighbouring node
columns, so each half of an edge only crosses the empty gutter between two columns. With the labels of a
column stacked apart, no label can meet another label or a line, whatever the heuristics below choose.
"""

import dataclasses
import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.optimize import isotonic_regression

from dbiased_jax.drawing.fonts import Rectangle

Edge = tuple[int, int]
Size = tuple[int, int]

MAX_NODE_COLUMNS = 4
GUTTER = 44
ROW_GAP = 16
LINE_GAP = 10
"""Between the lines that meet one side of a node, so that each arrow can be told from the next."""
PART_GAP = 30
SWEEPS = 4
TRIALS = 12
# Relative to one crossing of two lines.
BACKWARD_COST = 0.6
SAME_COLUMN_COST = 1.6
BEND_COST = 0.004
"""For each pixel that a line climbs."""


@dataclasses.dataclass(frozen=True)
class Link:
    """Half an edge: from a node to the edge's label, or from that label on to a node."""

    label: int
    """The edge's item."""
    node: int
    points: Float[np.ndarray, "points 2"]
    """From the edge's label to the node, which they meet horizontally."""
    is_head: bool


@dataclasses.dataclass(frozen=True)
class GraphLayout:
    rectangles: dict[int, Rectangle]
    """The room for each label. Node i is item i, and edge j is item `len(node_sizes) + j`."""
    links: list[Link]
    size: Size

    def moved(self, x: int, y: int) -> "GraphLayout":
        return GraphLayout(
            {item: (a + x, b + y, c + x, d + y) for item, (a, b, c, d) in self.rectangles.items()},
            [dataclasses.replace(link, points=np.add(link.points, (x, y))) for link in self.links],
            self.size,
        )


def lay_out(node_sizes: Sequence[Size], edges: Sequence[Edge], edge_sizes: Sequence[Size]) -> GraphLayout:
    sizes = [*node_sizes, *edge_sizes]
    neighbours: dict[int, list[int]] = {node: [] for node in range(len(node_sizes))}
    for source, target in edges:
        neighbours[source].append(target)
        neighbours[target].append(source)
    parts = []
    for nodes in sorted({tuple(sorted(_distances(node, neighbours))) for node in neighbours}):
        own_edges = {item: edge for item, edge in enumerate(edges, len(node_sizes)) if edge[0] in nodes}
        parts.append(_lay_out_connected({node: neighbours[node] for node in nodes}, own_edges, sizes))
    return _packed(sorted(parts, key=lambda part: -len(part.rectangles)))


def _distances(root: int, neighbours: dict[int, list[int]]) -> dict[int, int]:
    distances, queue = {root: 0}, [root]
    for node in queue:
        for other in neighbours[node]:
            if other not in distances:
                distances[other] = distances[node] + 1
                queue.append(other)
    return distances


def _lay_out_connected(
    neighbours: dict[int, list[int]], edges: dict[int, Edge], sizes: Sequence[Size]
) -> GraphLayout:
    """The tidiest of several arrangements. A fixed seed makes the same graph always look the same."""
    shuffler = random.Random(0)
    options = _level_options(neighbours, list(edges.values()))
    trials = itertools.islice(itertools.cycle(options[: TRIALS // 2]), min(TRIALS, len(edges) + 1))
    return min(
        (_Arrangement(levels, edges, sizes, shuffler) for levels in trials), key=_Arrangement.cost
    ).layout()


def _direction_cost(levels: dict[int, int], edges: Sequence[Edge]) -> float:
    """Edges read best from left to right, and must not skip a column."""
    costs = {1: 0, 0: SAME_COLUMN_COST, -1: BACKWARD_COST}
    return sum(costs.get(levels[target] - levels[source], math.inf) for source, target in edges)


def _level_options(neighbours: dict[int, list[int]], edges: Sequence[Edge]) -> list[dict[int, int]]:
    """Ways to give each node a column, best first: by distance from a root, then improved node by node."""
    touching = {node: [edge for edge in edges if node in edge] for node in neighbours}
    last = MAX_NODE_COLUMNS - 1
    roots = sorted(neighbours, key=lambda node: -len(neighbours[node]))[:TRIALS]
    options = {}
    for root, (start, step) in itertools.product(roots, [(0, 1), (1, 1), (last, -1), (last - 1, -1)]):
        # A long path folds back at the outer columns.
        levels = {
            node: last - abs((start + step * distance) % (2 * last) - last)
            for node, distance in _distances(root, neighbours).items()
        }
        for node in reversed(levels):
            costs = {}
            for level in (levels[node], *range(MAX_NODE_COLUMNS)):
                levels[node] = level
                costs[level] = _direction_cost(levels, touching[node])
            levels[node] = min(costs, key=costs.__getitem__)
        first = min(levels.values())
        options[tuple(levels[node] - first for node in neighbours)] = _direction_cost(levels, edges)
    return [dict(zip(neighbours, key, strict=True)) for key in sorted(options, key=options.__getitem__)]


class _Arrangement:
    """One arrangement of a connected graph: every item's column, and the height of its centre."""

    def __init__(
        self, levels: dict[int, int], edges: dict[int, Edge], sizes: Sequence[Size], shuffler: random.Random
    ) -> None:
        self._levels, self._edges = levels, edges
        self._column = {node: 2 * level for node, level in levels.items()}
        self._joined: dict[int, list[int]] = defaultdict(list)
        for item, (source, target) in edges.items():
            # The label of an edge within a column goes beside it, on the side that has fewer lines.
            outward = -1 if 2 * levels[source] < max(levels.values()) else 1
            self._column[item] = (
                levels[source] + levels[target] + outward * (levels[source] == levels[target])
            )
            for node in (source, target):
                self._joined[item].append(node)
                self._joined[node].append(item)
        self._sizes = {}
        for item in self._column:
            sides = Counter(self._column[other] for other in self._joined[item])
            self._sizes[item] = (
                sizes[item][0],
                max(sizes[item][1], LINE_GAP * max(sides.values(), default=0)),
            )
        self._members: dict[int, list[int]] = defaultdict(list)
        for item in sorted(self._column, key=self._column.__getitem__):
            self._members[self._column[item]].append(item)
        self._y = {item: shuffler.random() for item in self._column}
        for sweep in range(SWEEPS):
            self._sweep(step=-1 if sweep % 2 else 1, looks_ahead=False)
        for sweep in range(SWEEPS):
            self._sweep(step=-1 if sweep % 2 else 1, looks_ahead=True)

    def _sweep(self, step: int, looks_ahead: bool) -> None:
        """Moves each item toward its neighbours. Heeding only those already passed untangles the lines."""
        for column in list(self._members)[::step]:
            wishes = {}
            for item in self._members[column]:
                guides = [
                    self._y[other]
                    for other in self._joined[item]
                    if looks_ahead or self._column[other] == column - step
                ]
                wishes[item] = sum(guides) / len(guides) if guides else self._y[item]
            items = sorted(wishes, key=lambda item: (wishes[item], self._y[item]))
            centres = _stacked([wishes[item] for item in items], [self._sizes[item][1] for item in items])
            self._y.update(zip(items, centres, strict=True))

    def cost(self) -> float:
        gutters = defaultdict(list)
        for item, ends in self._edges.items():
            for node in ends:
                gutters[self._column[item], self._column[node]].append((self._y[item], self._y[node]))
        lines = [line for gutter in gutters.values() for line in gutter]
        crossings = sum(
            (a[0] - b[0]) * (a[1] - b[1]) < 0
            for gutter in gutters.values()
            for a, b in itertools.combinations(gutter, 2)
        )
        bends = BEND_COST * sum(abs(start - end) for start, end in lines)
        return crossings + bends + _direction_cost(self._levels, list(self._edges.values()))

    def layout(self) -> GraphLayout:
        top = min(self._y[item] - self._sizes[item][1] / 2 for item in self._y)
        rectangles, borders, x = {}, {}, 0
        for column, items in self._members.items():
            column_width = max(self._sizes[item][0] for item in items)
            borders[column] = (x, x + column_width)
            for item in items:
                width, height = self._sizes[item]
                left, upper = x + (column_width - width) // 2, round(self._y[item] - height / 2 - top)
                rectangles[item] = (left, upper, left + width, upper + height)
            x += column_width + self._gutter(column)
        _, _, right, bottom = np.max(list(rectangles.values()), axis=0).tolist()
        return GraphLayout(rectangles, self._links(rectangles, borders), (right, bottom))

    def _links(self, rectangles: dict[int, Rectangle], borders: dict[int, tuple[int, int]]) -> list[Link]:
        ports = self._ports()
        links = []
        for item, ends in self._edges.items():
            for end, node in enumerate(ends):
                stubs = []
                for owner, other in ((item, node), (node, item)):
                    left, top, right, bottom = rectangles[owner]
                    side = int(self._column[other] > self._column[owner])
                    y = top + (bottom - top) * ports[owner, item, end]
                    stubs.append([((left, right)[side], y), (borders[self._column[owner]][side], y)])
                links.append(Link(item, node, _curve(*stubs[0], *reversed(stubs[1])), is_head=end == 1))
        return links

    def _gutter(self, column: int) -> int:
        """Steep lines need more room to stay apart."""
        climbs = [
            abs(self._y[item] - self._y[other])
            for item in self._members[column]
            for other in self._joined[item]
            if self._column[other] > column
        ]
        return GUTTER + round(max(climbs, default=0) / 6)

    def _ports(self) -> dict[tuple[int, int, int], float]:
        """Where each line meets a label, as a share of its height, by (label, edge, end of the edge)."""
        sides = defaultdict(list)
        for item, ends in self._edges.items():
            for end, node in enumerate(ends):
                for owner, other in ((item, node), (node, item)):
                    sides[owner, self._column[other]].append((self._y[other], item, end))
        return {
            (owner, item, end): (place + 0.5) / len(lines)
            for (owner, _), lines in sides.items()
            for place, (_, item, end) in enumerate(sorted(lines))
        }


def _stacked(wishes: list[float], heights: list[int]) -> list[float]:
    """The centres nearest to `wishes` that keep their order and ROW_GAP."""
    offsets = np.cumsum(np.add(heights, ROW_GAP)) - np.divide(heights, 2)
    return (isotonic_regression(wishes - offsets).x + offsets).tolist()


def _curve(*waypoints: tuple[float, float]) -> Float[np.ndarray, "points 2"]:
    """Straight to the column's border, an S across the gutter, and straight again with room for an arrow."""
    first, (x1, y1), (x2, y2), last = waypoints
    x2 -= math.copysign(GUTTER / 4, x2 - x1)
    t = np.linspace(0, 1, 24)
    across, climbed = t * (1.5 - 1.5 * t + t**2), t**2 * (3 - 2 * t)
    return np.vstack([first, np.column_stack([x1 + (x2 - x1) * across, y1 + (y2 - y1) * climbed]), last])


def _packed(parts: list[GraphLayout]) -> GraphLayout:
    """Unconnected parts, in rows like words on a page. Lone nodes start a row of their own."""
    area = sum((part.size[0] + PART_GAP) * (part.size[1] + PART_GAP) for part in parts)
    limit = max([math.sqrt(area) * 1.2, *(part.size[0] for part in parts)])
    rectangles: dict[int, Rectangle] = {}
    links = []
    x = y = width = height = 0
    for index, part in enumerate(parts):
        is_first_lone_node = not part.links and parts[index - 1].links
        if x and (x + part.size[0] > limit or is_first_lone_node):
            x, y = 0, height + (PART_GAP if parts[index - 1].links else ROW_GAP)
        moved = part.moved(x, y)
        rectangles |= moved.rectangles
        links += moved.links
        width, height = max(width, x + part.size[0]), max(height, y + part.size[1])
        x += part.size[0] + (PART_GAP if part.links else ROW_GAP)
    return GraphLayout(rectangles, links, (width, height))
