"""The files that `report` writes, read back by parsers of their formats."""

import csv
import dataclasses
import html.parser
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from dbiased_jax.cli.main import main
from dbiased_jax.formats.sweep_layout import Layout, RowLayout, TableLayout
from dbiased_jax.metrics.example_images import Guess, NamedBox, Relation
from dbiased_jax.metrics.frontier import Frontier, Point
from dbiased_jax.reports import escaping
from dbiased_jax.reports.groups import Group, Table
from dbiased_jax.reports.page import charts
from dbiased_jax.reports.page.confusions import confusions_of
from dbiased_jax.reports.page.example_graphs import examples_of
from dbiased_jax.reports.page.panels import STYLES, panels_of
from dbiased_jax.reports.page.rendering import kl_lines_of
from tests.reports.made_runs import FRONTIER, run_of, save, unpadded

LATEX = {
    "<b>": r"\textless{}b\textgreater{}",
    "=1+1": "=1+1",
    "a_b%": r"a\_b\%",
    "$x$": r"\$x\$",
    "a|b": r"a\textbar{}b",
    '"猫"': r"\texttt{\char34}猫\texttt{\char34}",
    "_low": r"\_low",
    r"[*]\q{--&": r"{[}{*}{]}\textbackslash{}q\{-{}-\&",
}
NAMES = tuple(LATEX)
CLASSES = ("<b>", "=1+1 a_b%", '$x$ a|b "猫"')
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self._texts, self._open = set(), [], [], []
        self.feed(text)
        assert not self._open

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag != "meta":
            self._open.append({tag, *(dict(attributes).get("class") or "").split()})

    def handle_endtag(self, tag):
        assert tag in self._open.pop()

    def handle_data(self, data):
        self._texts.append((set().union(*self._open), data.strip()))

    def texts(self, *within):
        """Those inside elements with these tags or classes."""
        return [text for around, text in self._texts if text and around.issuperset(within)]


def report(*arguments):
    return main(["report", *map(str, arguments)])


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """The report of a sweep whose title, rows, caveats, classes and predicates have odd names."""
    sweep = tmp_path_factory.mktemp("odd")
    for number, name in enumerate(NAMES):
        fields = {"loss__kl_weight": number % 2, "model__encoder": NAMES[number // 2]}
        run = run_of(0, number, names=NAMES, objects=CLASSES, scores={"caveats": (name,)}, **fields)
        save(run, sweep / f"{number}/seed-0")
    rows = tuple(RowLayout(name, str(n), (0,), NAMES[0] if n else None) for n, name in enumerate(NAMES))
    Layout((TableLayout("../<b> $x$", rows),)).write(sweep)
    assert report(sweep, "--out", sweep / "out") == 0
    return lambda name: (sweep / "out" / name).read_text(encoding="utf-8")


def test_names_stay_text_in_the_page_its_charts_and_its_drawings(odd):
    page = Page(odd("index.html"))
    assert "b" not in page.tags
    assert page.texts("h2") == ["../<b> $x$"]
    for name in NAMES:
        for place in ("sheet", "legend", "heat", "graph"):
            assert name in page.texts(place), place
        assert f"{name} (10)" in page.texts("chart")
        assert f"{name}: {name}" in page.texts("notes")
    assert set(page.texts("graph", "object")) == set(CLASSES)
    assert "encoder=$x$" in page.texts("legend")
    marked = [set(page.texts("graph", verdict)) for verdict in ("right", "wrong", "unannotated")]
    assert marked == [{"✓ <b>"}, {"✗ a_b%"}, {"? $x$"}]


def test_the_page_stands_alone(odd):
    page = Page(odd("index.html"))
    assert not page.tags & {"script", "link", "img", "image", "iframe"}
    assert not re.search(r"https?:|@import|url\((?!#)", odd("index.html"))
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(ids) == len(set(ids))
    for link in {value for name, value in page.attributes if name.endswith("href")}:
        assert link[1:] in ids if link.startswith("#") else odd(link)


def test_names_stay_text_in_markdown(odd):
    page = Page(MARKDOWN.render(odd("1-b-x.md")))
    assert page.texts("h2") == ["../<b> $x$"]
    assert page.texts("td")[: 8 * len(NAMES) : 8] == list(NAMES)
    assert page.texts("li") == [f"Note: {name}: {name}" for name in NAMES]
    assert r"\$x\$" in odd("1-b-x.md")


def test_names_stay_text_in_csv(odd):
    expected = ["'=1+1" if name == "=1+1" else name for name in NAMES]
    assert [row["method"] for row in csv.DictReader(odd("1-b-x.csv").splitlines())] == expected
    header, *rows = csv.reader(odd("1-b-x.predicates.csv").splitlines())
    assert header[2:] == [row[0] for row in rows] == expected
    assert [escaping.csv_field(name) for name in ("\t+1", " -1", "@a", "a-1")] == ["'+1", "'-1", "'@a", "a-1"]


def test_names_stay_text_in_latex(odd):
    text = odd("1-b-x.tex")
    for escaped in LATEX.values():
        assert f"\n{escaped} & 1 & " in unpadded(text).replace("\n ", "\n")
    assert r"\caption{../\textless{}b\textgreater{} \$x\$." in text
    assert not re.search(r"(?<!\\)[%_]", text.partition("\n")[2])


@given(st.text(st.sampled_from("\\`*_[]()<>|$&~#!;:/ a\n\0\u202e猫"), min_size=1))
def test_any_name_comes_back_from_a_markdown_cell(name):
    page = Page(MARKDOWN.render(f"| a | b |\n|---|---|\n| x{escaping.markdown(name)}x | end |"))
    assert page.texts("td") == [f"x{escaping.plain(name)}x", "end"]
    assert escaping.plain(name).isprintable()


def test_one_run_is_reported_without_jax_or_tensorflow(tmp_path):
    program = (
        "import sys; sys.modules.update(jax=None, tensorflow=None)\n"
        "from dbiased_jax.cli.main import main; sys.exit(main())"
    )
    run = dataclasses.replace(run_of(names=NAMES, loss__method="tde"), history={}, examples=())
    command = [
        sys.executable,
        "-c",
        program,
        "report",
        save(run, tmp_path / "run"),
        "--out",
        tmp_path / "out",
    ]
    finished = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    assert finished.stderr == f"The report is {tmp_path / 'out/index.html'}.\n"
    assert "| motifs, tde, isf | 1 | 60.0 | 60.0 | 60.0 | 60.0 | 60.0 |\n" in unpadded(finished.stdout)


def test_nothing_is_overwritten_unasked(tmp_path, capsys):
    run, out = save(run_of(), tmp_path / "run"), tmp_path / "out"
    Layout((TableLayout("Absent", (RowLayout("A", "a", (0,)),)),)).write(tmp_path / "sweep")
    out.mkdir()
    mine = [out / "2-predcls.tex", out / "notes.txt"]
    for path in mine:
        path.write_text("mine")
    assert report(run, tmp_path / "sweep", "--out", out) == report(run, "--out", mine[1]) == 1
    assert "2-predcls.tex exists" in capsys.readouterr().err
    assert sorted(out.iterdir()) == mine and mine[0].read_text() == "mine"

    pages = []
    for _ in range(2):
        assert report(run, tmp_path / "sweep", "--out", out, "--overwrite") == 0
        pages.append((out / "index.html").read_bytes())
    assert [path.read_text() == "mine" for path in mine] == [False, True]
    assert pages[0] == pages[1]


@given(st.lists(st.none() | st.integers(0, 29), min_size=1, max_size=30))
def test_every_group_is_in_a_chart_that_has_a_style_for_it(baselines):
    run = run_of()
    groups = tuple(Group(str(n), (run,), None if to is None else str(to)) for n, to in enumerate(baselines))
    panels = panels_of(Table("", groups))
    assert {group for panel in panels for group in panel} == set(groups)
    assert all(len(set(panel)) == len(panel) <= len(STYLES) for panel in panels)


def test_a_large_table_is_charted_by_baseline():
    groups = [Group(f"{n}", (run_of(),), f"{n - n % 6}" if n % 6 else None) for n in range(18)]
    assert panels_of(Table("", tuple(groups))) == [groups[:6], groups[6:12], groups[12:]]


def test_kl_curves_join_the_groups_that_differ_in_nothing_else():
    rows = [("if", 10), ("isf", 0.5), ("if", 2), ("ief", 1), ("isf", 0.0)]
    groups = [Group(str(row), (run_of(loss__weighting=row[0], loss__kl_weight=row[1]),)) for row in rows]
    (found,) = kl_lines_of(Table("", tuple(groups)))
    assert list(found) == ["weighting=if", "weighting=isf"]
    assert list(found.values()) == [[groups[2], groups[0]], [groups[4], groups[1]]]


def test_curves_and_frontiers_are_means_over_seeds():
    higher = Frontier(
        tuple(Point(p.balance, {k: v + 4 for k, v in p.metrics.items()}) for p in FRONTIER.points)
    )
    resumed = {"loss/total": [(50, 3.0), (70, 9.0), (100, 1.5)]}
    group = Group(
        "", (run_of(), dataclasses.replace(run_of(1, scores={"frontier": higher}), history=resumed))
    )
    assert group.mean_frontier.curve == [(32, 52), (52, 42), (62, 22)]
    steps, values = charts.curves(group, "loss/total")
    assert (steps.tolist(), values.tolist()) == ([50, 100], [[1, 0.5], [3, 1.5]])


def test_confusions_pool_the_rare_predicates():
    names = tuple("abcdefghijklmnop")
    group = Group("", (run_of(0, 6, names=names), run_of(1, 8, names=names)))
    found = confusions_of(Table("", (group,)), group)
    assert found.pooled_rows == found.pooled_columns == ["other head", "other tail"]
    expected = 70 * np.eye(16)
    expected[0, 1] = expected[1:, 0] = 30
    np.testing.assert_allclose(found.shares, expected)
    assert dataclasses.astuple(found.mistakes[0]) == ("a", "b", 3, 30)


def graph_with(task, objects, triplets):
    run = run_of(task=task)
    image = dataclasses.replace(run.examples[0], objects=objects, triplets=triplets)
    (example,) = examples_of([Group("", (dataclasses.replace(run, examples=(image,)),))])
    return [line for tag in example.graphs[1].tags for line in tag.lines]


def test_an_image_with_many_relations_and_loops_shows_the_first():
    run = run_of()
    objects = run.examples[0].objects * 2
    truth = tuple(Relation(subject, object_, "on") for subject in range(6) for object_ in range(6))
    image = dataclasses.replace(run.examples[0], true_objects=objects, true_relations=truth, size=None)
    (example,) = examples_of([Group("", (dataclasses.replace(run, examples=(image,)),))])
    assert example.graphs[0].caption == "Annotated: the first 12 pairs"
    assert sum(bool(tag.arrow) for tag in example.graphs[0].tags) == 12


def test_a_wrong_class_is_shown_with_the_true_one():
    man, horse, hat = run_of().examples[0].objects
    lines = graph_with("sgcls", (man, NamedBox("dog", horse.box), hat), (Guess(0, 1, "on", 1, (), "wrong"),))
    assert lines == ["man", "✗ dog", "(horse)", "hat", "✗ on", "missed"]


def test_detections_take_the_place_of_the_objects_that_they_find():
    man, _, hat = run_of().examples[0].objects
    detected = NamedBox("hat", (21, 11, 50, 50)), NamedBox("man", (70, 70, 90, 90)), man
    guesses = Guess(2, 0, "on", 1, (), "wrong"), Guess(1, 0, "has", 1, (), "unannotated")
    assert graph_with("sgdet", detected, guesses) == [
        "man 1",
        "horse",
        hat.label,
        "man 2",
        "missed",
        "✗ on",
        "? has",
    ]
