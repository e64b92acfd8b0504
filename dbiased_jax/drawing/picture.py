"""A photo with its labelled boxes, beside its graph."""

import collections
import dataclasses
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from PIL import Image, ImageColor, ImageDraw, PngImagePlugin

from dbiased_jax.core import boxes
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import OwnFields, SceneGraph, Vocabulary
from dbiased_jax.core.object_names import object_names
from dbiased_jax.drawing import fonts
from dbiased_jax.drawing.fonts import Label, Rectangle
from dbiased_jax.drawing.graph_layout import lay_out
from dbiased_jax.drawing.label_placement import place_tags
from dbiased_jax.metrics.ranking import ListRanker, best_first, scores_or_ones
from dbiased_jax.photos import Photo, checked_size

MARK = "dbiased-jax"
MAX_OBJECTS = 60
MAX_RELATIONS = 60
"""Nobody can read more. A larger graph shows its best, and says so."""

PHOTO_LIMITS = (800, 680)
MARGIN = 24
OVERSAMPLING = 2
"""Pillow does not smooth lines, so shapes are drawn larger and then reduced."""
ARROW = (9, 4)
INK, PAPER, BLANK, PREDICATE_FILL = "#1c2430", "#ffffff", "#f1f3f6", "#eceff3"
COLOURS = (
    *("#e6343f", "#1f78e0", "#1fa64a", "#f58a07", "#9747d6", "#0fb0b8", "#e83fa8"),
    *("#c9ad00", "#9c5a2c", "#4a4fc4", "#7fb81b", "#a31d55", "#0b7566", "#66788f"),
)


@dataclasses.dataclass(frozen=True)
class PlacedLabel:
    label: Label
    rectangle: Rectangle
    colour: str | None = None
    """That of the object which it names."""


@dataclasses.dataclass(frozen=True)
class Line:
    points: Float[np.ndarray, "points 2"]
    colour: str
    has_arrow: bool = False


@dataclasses.dataclass(frozen=True)
class Composition:
    """Where everything goes, in pixels of the finished picture. The photo lies at (MARGIN, MARGIN)."""

    size: tuple[int, int]
    photo_size: tuple[int, int]
    frames: Int[np.ndarray, "objects 4"]
    tags: list[PlacedLabel]
    nodes: list[PlacedLabel]
    """In the order of `frames` and `tags`, followed by the predicates and any note."""
    leaders: list[Line]
    links: list[Line]


def draw(graph: SceneGraph, vocabulary: Vocabulary, photo: Photo | None, path: Path) -> None:
    """Writes a PNG. Boxes refer to `graph.size`, or without one to the photo's own size."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if MARK.encode() not in file.read(256):
                raise InputError(
                    f"{path} is no drawing of ours, and would be lost. Move it, or choose another name."
                )
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", MARK)
    if photo is not None:
        size = checked_size(photo)
        graph = dataclasses.replace(graph, size=graph.size or size)
    # The lowest compression is several times as quick as the default, and photos gain little from more.
    paint(compose(graph, vocabulary), photo).save(path, "PNG", compress_level=1, pnginfo=mark)


def compose(graph: SceneGraph, vocabulary: Vocabulary, colour_numbers: Sequence[int] = ()) -> Composition:
    """A video gives each object's colour, which otherwise follows from its position."""
    objects, predicates, note = _contents(graph)
    # Objects that are left out count too, so that the numbers are those of the graph line.
    names = shortened_names([vocabulary.objects[label - 1] for label in graph.labels], own=graph.own)
    labels = [fonts.label([names[index]]) for index in objects]
    sizes = [label.size for label in labels]
    numbers = [colour_numbers[index] for index in objects] if colour_numbers else range(len(objects))
    colours = [COLOURS[number % len(COLOURS)] for number in numbers]

    photo_size, frames = fitted(graph.boxes, graph.size, PHOTO_LIMITS)
    frames = frames[objects]
    rectangles = place_tags(frames, np.array(sizes, int).reshape(-1, 2), photo_size) + MARGIN
    frames += MARGIN
    tags = list(map(PlacedLabel, labels, map(tuple, rectangles.tolist()), colours))
    right, bottom = _far_corner(tags, (MARGIN + photo_size[0], MARGIN + photo_size[1]))

    for ids in predicates.values():
        labels.append(fonts.label([fonts.shorten(vocabulary.predicates[id_ - 1]) for id_ in ids]))
    layout = lay_out(sizes, list(predicates), [label.size for label in labels[len(objects) :]])
    left, top = right + 2 * MARGIN, max(MARGIN, (MARGIN + bottom - layout.size[1]) // 2)
    layout = layout.moved(left, top)
    nodes = [
        PlacedLabel(label, layout.rectangles[item], colours[item] if item < len(objects) else None)
        for item, label in enumerate(labels)
    ]
    if note:
        label, top = fonts.label([note], len(note)), top + layout.size[1] + MARGIN
        nodes.append(PlacedLabel(label, (left, top, left + label.size[0], top + label.size[1])))
    right, bottom = _far_corner(nodes, (right, bottom))
    leaders = [
        Line(leader(tag.rectangle, frame), colour)
        for tag, frame, colour in zip(tags, frames, colours, strict=True)
    ]
    links = [Line(link.points, colours[link.node], link.is_head) for link in layout.links]
    return Composition((right + MARGIN, bottom + MARGIN), photo_size, frames, tags, nodes, leaders, links)


def fitted(
    corners: Float[np.ndarray, "objects 4"], size: tuple[int, int] | None, limits: tuple[int, int]
) -> tuple[tuple[int, int], Int[np.ndarray, "objects 4"]]:
    """The photo's size in the picture, and the boxes on it."""
    extent = np.array(size or corners[:, 2:].max(axis=0, initial=1) + 1)
    zoom = min(limits / extent)
    width, height = np.maximum(extent * zoom, 1).round().astype(int).tolist()
    # Enlarged, a box's last pixel reaches to just before the next one.
    last_pixel = np.array([0, 0, 1, 1])
    frames = boxes.clip(((corners + last_pixel) * zoom - last_pixel).round().astype(int), width, height)
    frames[:, 2:] = np.maximum(frames[:, 2:], frames[:, :2])
    return (width, height), frames


def _contents(graph: SceneGraph) -> tuple[list[int], dict[tuple[int, int], list[int]], str]:
    """The objects to draw, the predicates on each pair of positions in that list, and any note."""
    ranked = dict.fromkeys(map(tuple, ListRanker(graph, None).rank(per_pair=None).relations.tolist()))
    relations: list[tuple[int, ...]] = []
    chosen: set[int] = set()
    for relation in ranked:
        if len(relations) < MAX_RELATIONS and len(chosen.union(relation[:2])) <= MAX_OBJECTS:
            relations.append(relation)
            chosen.update(relation[:2])
    for index in best_first(scores_or_ones(graph.object_scores, len(graph.labels)), None).tolist():
        if len(chosen) < MAX_OBJECTS:
            chosen.add(index)
    objects = sorted(chosen)
    predicates = collections.defaultdict(list)
    for subject, object_, predicate in relations:
        predicates[objects.index(subject), objects.index(object_)].append(predicate)

    note = "" if relations else "No relations" if objects else "No objects"
    if len(relations) < len(ranked) or len(objects) < len(graph.labels):
        note = (
            f"Showing {len(objects)} of {len(graph.labels):,} objects "
            f"and {len(relations)} of {len(ranked):,} relations"
        )
    return objects, predicates, note


def shortened_names(
    labels: list[str], shorten: Callable[[str], str] = fonts.shorten, own: OwnFields | None = None
) -> list[str]:
    """The names of a graph's objects. A long one loses the end of its label, and keeps its number."""
    names = object_names(labels, own.objects if own else ())
    return [
        shorten(label) + name.removeprefix(label)
        if name.rstrip(string.digits) == f"{label} "
        else shorten(name)
        for label, name in zip(labels, names, strict=True)
    ]


def _far_corner(labels: list[PlacedLabel], at_least: tuple[int, int]) -> tuple[int, int]:
    right, bottom = np.max([at_least, *(label.rectangle[2:] for label in labels)], axis=0).tolist()
    return right, bottom


def leader(tag: Rectangle, frame: Int[np.ndarray, " 4"]) -> Float[np.ndarray, "2 2"]:
    """The shortest line from a tag to its frame. The tag hides it where the two touch."""
    low, high = np.reshape(tag, (2, 2))
    x, y = np.clip((low + high) / 2, frame[:2], frame[2:])
    on_sides = np.array([(frame[0], y), (frame[2], y), (x, frame[1]), (x, frame[3])])
    on_tag = on_sides.clip(low, high)
    nearest = np.hypot(*(on_sides - on_tag).T).argmin()
    return np.array([on_tag[nearest], on_sides[nearest]])


def paint(composition: Composition, photo: Photo | None) -> Image.Image:
    width, height = composition.size
    large = Image.new("RGB", (width * OVERSAMPLING, height * OVERSAMPLING), PAPER)
    backdrop = _backdrop(photo, composition.photo_size)
    enlarged = backdrop.resize(_enlarged(backdrop.size), Image.Resampling.NEAREST)
    large.paste(enlarged, _enlarged((MARGIN, MARGIN)))
    canvas = ImageDraw.Draw(large)
    for frame, tag in zip(composition.frames, composition.tags, strict=True):
        canvas.rectangle(
            _enlarged(np.add(frame, (0, 0, 0.5, 0.5))), outline=tag.colour, width=3 * OVERSAMPLING
        )
    for line in composition.leaders + composition.links:
        _paint_line(canvas, line)
    labels = composition.tags + composition.nodes
    for placed in labels:
        fill = _tint(placed.colour) if placed.colour else PREDICATE_FILL
        radius = (4 if placed.colour else 10) * OVERSAMPLING
        canvas.rounded_rectangle(_enlarged(placed.rectangle), radius, fill, placed.colour, 2 * OVERSAMPLING)

    picture = large.reduce(OVERSAMPLING)
    canvas = ImageDraw.Draw(picture)
    for placed in labels:
        placed.label.write(canvas, placed.rectangle, INK)
    return picture


def _enlarged(coordinates: ArrayLike) -> Any:
    return tuple(np.multiply(coordinates, OVERSAMPLING).round().astype(int).ravel().tolist())


def _backdrop(photo: Photo | None, size: tuple[int, int]) -> Image.Image:
    if photo is None:
        return Image.new("RGB", size, BLANK)
    # Skipping rows and columns spares a copy of a huge photo, and leaves enough for a smooth reduction.
    step = max(photo.shape[1] // (2 * size[0]), 1)
    return Image.fromarray(photo[::step, ::step]).resize(size, Image.Resampling.BILINEAR)


def _paint_line(canvas: ImageDraw.ImageDraw, line: Line) -> None:
    points = line.points.copy()
    if line.has_arrow:
        (x, y), (length, half_width) = points[-1], ARROW
        base = x - np.copysign(length, x - points[-2, 0])
        canvas.polygon(_enlarged([x, y, base, y - half_width, base, y + half_width]), line.colour)
        points[-1, 0] = base
    canvas.line(_enlarged(points), line.colour, 2 * OVERSAMPLING)


def _tint(colour: str) -> tuple[int, ...]:
    return tuple(round(255 - 0.22 * (255 - channel)) for channel in ImageColor.getrgb(colour))
