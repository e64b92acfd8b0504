"""An image's true graph and several runs' graphs, on one layout, so that the eye finds the differences."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from dbiased_jax.core import boxes
from dbiased_jax.drawing import fonts, picture
from dbiased_jax.drawing.fonts import Rectangle
from dbiased_jax.drawing.graph_layout import Edge, GraphLayout, Link, Size, lay_out
from dbiased_jax.drawing.label_placement import place_tags
from dbiased_jax.metrics.example_images import ExampleImage, NamedBox
from dbiased_jax.metrics.matching import MIN_IOU
from dbiased_jax.reports.comparability import seed_of
from dbiased_jax.reports.escaping import plain
from dbiased_jax.reports.groups import Group

FONT_SIZE = 15
LINE_HEIGHT = 19
UNANNOTATED_SHOWN = 2
MARKS = {"right": "✓ ", "wrong": "✗ ", "unannotated": "? ", "missed": "", "true": ""}
"""In the order in which they decide the look of a pair that has several."""
_TRUE_PAIRS = 12
_SCENE_LIMITS = (420, 320)
_NAME_LENGTH = 28

Statements = dict[Edge, list[tuple[str, str]]]
"""The (verdict, predicate) on each pair of nodes."""


@dataclasses.dataclass(frozen=True)
class Tag:
    rectangle: Rectangle
    lines: list[str]
    kind: str
    """A key of `MARKS`, or "object" for a node."""
    paths: tuple[str, ...] = ()
    """SVG path data of its lines."""
    arrow: str = ""


@dataclasses.dataclass(frozen=True)
class Picture:
    caption: str
    size: Size
    tags: list[Tag]


@dataclasses.dataclass(frozen=True)
class Example:
    id: str
    scene: Picture
    graphs: list[Picture]
    """The truth, then each group's."""


def examples_of(groups: Sequence[Group]) -> list[Example]:
    """By each group's first seed, for the images that all of them have."""
    by_id = [{image.id: image for image in group.runs[0].examples} for group in groups]
    return [
        _example([images[id_] for images in by_id], groups)
        for id_ in by_id[0]
        if all(id_ in images for images in by_id)
    ]


def _example(images: list[ExampleImage], groups: Sequence[Group]) -> Example:
    truth: Statements = {}
    for relation in images[0].true_relations:
        if (pair := (relation.subject, relation.object)) in truth or len(truth) < _TRUE_PAIRS:
            truth.setdefault(pair, []).append(("true", relation.predicate))
    objects = list(images[0].true_objects)
    is_detected = groups[0].runs[0].scores.task == "sgdet"
    guessed = [_guesses(image, truth, objects, is_detected) for image in images]
    graphs = [(truth, {}), *guessed]

    edges = list(dict.fromkeys(pair for statements, _ in graphs for pair in statements))
    nodes = sorted({node for edge in edges for node in edge})
    shown = picture.shortened_names([objects[node].label for node in nodes], _name)
    names = dict(zip(nodes, shown, strict=True))
    contents = [_contents(statements, labels, names, edges) for statements, labels in graphs]
    sizes = [
        _size([content[item][1] for content in contents if item in content])
        for item in range(len(nodes) + len(edges))
    ]
    renumbered = [(nodes.index(subject), nodes.index(object_)) for subject, object_ in edges]
    layout = lay_out(sizes[: len(nodes)], renumbered, sizes[len(nodes) :])
    is_cut = sum(map(len, truth.values())) < len(images[0].true_relations)
    captions = [
        f"Annotated: the first {_TRUE_PAIRS} pairs" if is_cut else "Annotated",
        *(f"{group.label} (seed {seed_of(group.runs[0])})" for group in groups),
    ]
    pictures = [
        _picture(caption, content, layout) for caption, content in zip(captions, contents, strict=True)
    ]
    return Example(images[0].id, _scene([objects[node] for node in nodes], names, images[0].size), pictures)


def _guesses(
    image: ExampleImage, truth: Statements, objects: list[NamedBox], is_detected: bool
) -> tuple[Statements, dict[int, str]]:
    """What a run says of the annotated pairs and of its best others, and the labels that it has wrong."""
    statements: Statements = {}
    others = 0
    for guess in image.triplets:
        if guess.hits:
            hit = image.true_relations[guess.hits[0]]
            pair = hit.subject, hit.object
        elif is_detected:
            pair = _node(image.objects[guess.subject], objects), _node(image.objects[guess.object], objects)
        else:
            pair = guess.subject, guess.object
        others += pair not in truth
        if pair in truth or others <= UNANNOTATED_SHOWN:
            statements.setdefault(pair, []).append((guess.verdict, guess.predicate))
    labels = {} if is_detected else dict(enumerate(box.label for box in image.objects))
    wrong_labels = {node: label for node, label in labels.items() if label != objects[node].label}
    return {pair: [("missed", "missed")] for pair in truth} | statements, wrong_labels


def _node(detected: NamedBox, objects: list[NamedBox]) -> int:
    """The object that a detection stands for. If there is none, it joins `objects`."""
    overlaps = boxes.iou(np.array(detected.box), np.array([known.box for known in objects]))
    overlaps *= [known.label == detected.label for known in objects]
    if overlaps.max() >= MIN_IOU:
        return int(overlaps.argmax())
    objects.append(detected)
    return len(objects) - 1


def _contents(
    statements: Statements, wrong_labels: dict[int, str], names: dict[int, str], edges: list[Edge]
) -> dict[int, tuple[str, list[str]]]:
    """The kind and the lines of each of the layout's items that this graph has."""
    contents = {}
    for item, (node, name) in enumerate(names.items()):
        if any(node in pair for pair in statements):
            lines = (
                [MARKS["wrong"] + _name(wrong_labels[node]), f"({name})"] if node in wrong_labels else [name]
            )
            contents[item] = "object", lines
    for pair, said in statements.items():
        kind = min((verdict for verdict, _ in said), key=list(MARKS).index)
        lines = list(dict.fromkeys(MARKS[verdict] + _name(predicate) for verdict, predicate in said))
        contents[len(names) + edges.index(pair)] = kind, lines
    return contents


def _picture(caption: str, contents: dict[int, tuple[str, list[str]]], layout: GraphLayout) -> Picture:
    tags = []
    for item, (kind, lines) in contents.items():
        links = [link for link in layout.links if link.label == item]
        arrow = "".join(_arrow(link) for link in links if link.is_head)
        tags.append(Tag(layout.rectangles[item], lines, kind, tuple(map(_path, links)), arrow))
    return Picture(caption, layout.size, tags)


def _path(link: Link) -> str:
    """The points between the two straight ends lie on this Bézier curve."""
    (x0, y0), (x1, _), (x2, _), (x3, y3) = link.points[[0, 1, -2, -1]].round().astype(int).tolist()
    return f"M{x0} {y0}H{x1}C{(x1 + x2) // 2} {y0} {(x1 + x2) // 2} {y3} {x2} {y3}H{x3}"


def _arrow(link: Link) -> str:
    (before, _), (x, y), (length, half_width) = *link.points[-2:], picture.ARROW
    return f"M{x:.0f} {y:.0f}l{np.copysign(length, before - x):.0f} {half_width}v{-2 * half_width}z"


def _scene(objects: list[NamedBox], names: dict[int, str], size: tuple[int, int] | None) -> Picture:
    scene_size, frames = picture.fitted(np.array([one.box for one in objects]), size, _SCENE_LIMITS)
    sizes = np.array([_size([[name]]) for name in names.values()])
    rectangles = place_tags(frames, sizes, scene_size)
    tags = []
    for name, frame, rectangle in zip(names.values(), frames, map(tuple, rectangles.tolist()), strict=True):
        left, top, right, bottom = frame
        (x0, y0), (x1, y1) = picture.leader(rectangle, frame).round().astype(int)
        paths = f"M{left} {top}H{right}V{bottom}H{left}z", f"M{x0} {y0}L{x1} {y1}"
        tags.append(Tag(rectangle, [name], "object", paths))
    width, height = np.max([scene_size, *rectangles[:, 2:]], axis=0).tolist()
    return Picture("Boxes", (width, height), tags)


def _name(name: str) -> str:
    return fonts.shorten(plain(name), _NAME_LENGTH)


def _size(texts: list[list[str]]) -> Size:
    """Room for each of the texts."""
    width = max(fonts.text_width(line, FONT_SIZE) for lines in texts for line in lines)
    return width + 16, LINE_HEIGHT * max(map(len, texts)) + 7
