import itertools

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image, ImageColor, ImageDraw

from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.drawing import fonts, picture
from tests.metrics.golden import graph

NAMES = (
    "cat",
    "person",
    "$x$",
    "<b>",
    "猫",
    "W" * 300,
    "a long name " * 4,
    "two\nlines\0",
    "Ångström ǰ שלום",
)
VOCABULARY = Vocabulary(
    NAMES, ("on", "near", "=1+1", "is standing right in front of", "の上", "j" + "\u0301" * 30)
)
SIZES = [(640, 480), (1, 1), (3, 2000), (4000, 5), (8660, 5773), None]


def random_graph(seed, objects, relations, size):
    random = np.random.default_rng(seed)
    # Boxes are spread out or heaped on one spot, and some lie past the border.
    spread = random.choice([0.01, 0.3, 1.2]) * np.array(size or (500, 500))
    corners = np.sort(random.random((objects, 2, 2)), axis=1) * spread
    rows = random.integers(0, (max(objects, 1), max(objects, 1), 6), (relations if objects else 0, 3))
    labels = random.integers(1, len(NAMES) + 1, objects)
    return graph(corners, labels, np.add(rows, (0, 0, 1)), size=size)


def assert_legible(composition):
    rectangles = [placed.rectangle for placed in composition.tags + composition.nodes]
    for left, top, right, bottom in rectangles:
        assert 0 <= left < right <= composition.size[0] and 0 <= top < bottom <= composition.size[1]
    for a, b in itertools.combinations(rectangles, 2):
        assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]
    for placed in composition.tags + composition.nodes:
        left, top, right, bottom = placed.rectangle
        page = Image.new("L", (right - left + 40, bottom - top + 40))
        placed.label.write(ImageDraw.Draw(page), (20, 20, page.width - 20, page.height - 20), "white")
        ink = page.getbbox()
        assert min(ink[:2]) >= 22 and ink[2] <= page.width - 22 and ink[3] <= page.height - 22
    low, high = np.reshape(rectangles, (-1, 2, 2)).transpose(1, 0, 2)
    for link in composition.links:
        points = np.linspace(link.points[:-1], link.points[1:], 5).reshape(-1, 1, 2)
        assert not ((points > low + 0.01) & (points < high - 0.01)).all(axis=2).any()


def read_off(composition):
    """The triplets that a reader finds by following the lines."""

    def text_at(point):
        (text,) = (
            node.label.text
            for node in composition.nodes
            if np.allclose(point.clip(node.rectangle[:2], node.rectangle[2:]), point)
        )
        return text

    triplets = set()
    for tail, head in zip(composition.links[::2], composition.links[1::2], strict=True):
        assert head.has_arrow and not tail.has_arrow
        assert text_at(tail.points[0]) == text_at(head.points[0])
        triplets.add((text_at(tail.points[-1]), text_at(tail.points[0]), text_at(head.points[-1])))
    return triplets


@given(st.integers(0, 10**6), st.integers(0, 30), st.integers(0, 30), st.sampled_from(SIZES))
@example(0, 0, 0, None)
@example(1, 30, 30, (4000, 5))
@example(2, 30, 30, (1, 1))
@example(3, 2, 30, (640, 480))
def test_no_text_is_clipped_or_meets_other_text_or_an_edge(seed, objects, relations, size):
    composition = picture.compose(random_graph(seed, objects, relations, size), VOCABULARY)
    assert len(composition.tags) == objects
    assert_legible(composition)


def test_lines_spell_out_the_relations_and_colours_match():
    relations = [[0, 1, 1], [0, 1, 2], [0, 1, 1], [1, 0, 2], [2, 2, 3], [1, 2, 1]]
    composition = picture.compose(graph([[0, 0, 50, 50]] * 4, [1, 2, 1, 4], relations), VOCABULARY)
    assert read_off(composition) == {
        ("cat 1", "on,\nnear", "person"),
        ("person", "near", "cat 1"),
        ("cat 2", "=1+1", "cat 2"),
        ("person", "on", "cat 2"),
    }
    tags = {tag.label.text: tag.colour for tag in composition.tags}
    assert tags == {node.label.text: node.colour for node in composition.nodes if node.colour}
    assert list(tags) == ["cat 1", "person", "cat 2", "<b>"]
    assert len(set(tags.values())) == 4


def test_a_long_chain_folds_and_keeps_its_directions():
    chain = graph([[0, 0, 9, 9]] * 30, [1] * 30, [[index, index + 1, 1] for index in range(29)])
    composition = picture.compose(chain, VOCABULARY)
    assert read_off(composition) == {(f"cat {number}", "on", f"cat {number + 1}") for number in range(1, 30)}
    assert composition.size[0] < 2200


def test_tags_leave_a_cluster_of_small_objects_visible():
    cluster = [[300 + 22 * x, 300 + 22 * y, 320 + 22 * x, 320 + 22 * y] for x in range(3) for y in range(3)]
    composition = picture.compose(graph(cluster, [1] * 9, size=(800, 600)), VOCABULARY)
    centres = composition.frames.reshape(-1, 2, 2).mean(axis=1)
    for tag in composition.tags:
        assert not ((centres > tag.rectangle[:2]) & (centres < tag.rectangle[2:])).all(axis=1).any()


def test_a_huge_graph_shows_its_best_relations_and_says_so():
    relations = [[0, index, 1] for index in range(1, 1000)]
    star = graph([[0, 0, 9, 9]] * 1000, [1] * 999 + [2], relations, relation_scores=np.arange(999) / 999)
    composition = picture.compose(star, VOCABULARY)
    assert composition.nodes[-1].label.text == "Showing 60 of 1,000 objects and 59 of 999 relations"
    assert ("cat 1", "on", "person") in read_off(composition)
    assert_legible(composition)


def test_names_stay_distinct_without_a_font_for_them(monkeypatch):
    monkeypatch.setattr(fonts, "FAMILIES", ("DejaVu Sans", "No Such Font"))
    assert fonts.label(["猫 $x$ Жук"]).text == "[U+732B] $x$ Жук"


def test_a_later_font_sets_what_the_first_lacks(monkeypatch):
    monkeypatch.setattr(fonts, "FAMILIES", ("DejaVu Sans", "STIXGeneral"))  # Matplotlib brings both.
    plain, script = fonts.label(["cat"]), fonts.label(["𝒜"])
    assert (plain.font.getname()[0], script.font.getname()[0]) == fonts.FAMILIES
    assert script.text == "𝒜"


@pytest.mark.parametrize("shape", [(4, 8), (300, 600), (5000, 10_000), None])
def test_picture_shows_the_photo_with_each_box_in_its_place(tmp_path, shape):
    height, width = shape or (300, 600)
    photo = np.broadcast_to(np.uint8([10, 200, 30]), (*shape, 3)) if shape else None
    box = [width / 4, height / 2, width / 2 - 1, height - 1]
    scene = graph([box], [5], [[0, 0, 5]], size=None if shape else (width, height))
    picture.draw(scene, VOCABULARY, photo, tmp_path / "猫.png")
    with Image.open(tmp_path / "猫.png") as drawn:
        assert drawn.format == "PNG"
        on_photo = np.asarray(drawn)[picture.MARGIN :, picture.MARGIN :]
    background = (10, 200, 30) if shape else ImageColor.getrgb(picture.BLANK)
    for x, colour in ((198, background), (201, None), (205, background), (398, None), (401, background)):
        assert tuple(on_photo[300, x]) == (colour or ImageColor.getrgb(picture.COLOURS[0]))


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1)])
def test_an_empty_graph_on_a_degenerate_photo(tmp_path, shape):
    picture.draw(graph([], []), VOCABULARY, np.zeros((*shape, 3), np.uint8), tmp_path / "empty.png")
    with Image.open(tmp_path / "empty.png") as drawn:
        assert drawn.getpixel((picture.MARGIN, picture.MARGIN)) == (0, 0, 0)
    assert picture.compose(graph([], []), VOCABULARY).nodes[0].label.text == "No objects"
