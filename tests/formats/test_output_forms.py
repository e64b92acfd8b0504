import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import networkx
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dbiased_jax import InputError, Vocabulary, to_networkx
from dbiased_jax.core.object_names import object_names
from dbiased_jax.drawing import picture
from dbiased_jax.formats import graph_lines
from dbiased_jax.formats.writers.base import WRITERS
from tests.builders import command, graph_of, read_lines, write_lines
from tests.conftest import skip_or_fail
from tests.test_project import ROOT, python

BOX = [0, 0, 50, 50]
AS_THEY_ARE = [
    *("<b>", "<b>x</b>", 'a"b', "=1+1", "猫", "a\\b", "end\\", '\\"', "\\N", "\\G\\l\\n", "a:b:s", "node"),
    *("&amp;", "&#65;", "]]>", "{a|b}", '"]; x -> y [label="', "007", "// c"),
]
SPELLED = {
    "\x1b[2J\x9b": "[U+001B][2J[U+009B]",
    "a\0\x08": "a[U+0000][U+0008]",
    "a\r\nImage b": "a[U+000D][U+000A]Image b",
    "\u2028\u202e\uffff\ud800": "[U+2028][U+202E][U+FFFF][U+D800]",
}
ODD, SHOWN = [*AS_THEY_ARE, *SPELLED], [*AS_THEY_ARE, *SPELLED.values()]


def line_of(labels, relations=(), id="a", **fields):
    return {
        "id": id,
        "objects": [{"label": label, "box": BOX} for label in labels],
        "relations": [dict(zip(("subject", "predicate", "object"), row, strict=True)) for row in relations],
        **fields,
    }


ODD_LINES = [line_of([name], [(0, name, 0)], name) for name in ODD]
PARK = line_of(["person", "horse", "person", "hat"], [(0, "ride", 1), (2, "next to", 1), (0, "on", 1)])


def frame():
    line = line_of(["cat", "mat"], [(0, "on", 1)], "clip", frame=12, time=0.48, width=64)
    line["objects"][0] |= {"score": 0.5, "track": np.int64(7), "seen": True, "embedding": np.ones(3)}
    line["objects"][1] |= {"score": 0.8, "image": "mat.png", "shape": "flat", "x1": "mine", "note": None}
    line["relations"][0] |= {"score": 0.9, "embedding": np.ones(3), "key": "k"}
    return line


def written(form, lines, file=None):
    file = file or io.StringIO()
    WRITERS[form](Vocabulary((), ()), {}).write(iter(lines), file)
    return file.getvalue()


def graphml(lines):
    return networkx.read_graphml(io.BytesIO(written("graphml", lines).encode()), force_multigraph=True)


def laid_out(lines):
    """The clusters, nodes and edges, as Graphviz has read and drawn them."""
    if not shutil.which("dot"):
        skip_or_fail("Graphviz's dot is not installed")
    done = subprocess.run(["dot", "-Tjson"], input=written("dot", lines).encode(), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    graph = json.loads(done.stdout)
    parts, clusters = graph.get("objects", []), graph["_subgraph_cnt"]
    return parts[:clusters], parts[clusters:], graph.get("edges", [])


def drawn(parts):
    return ["".join(step["text"] for step in part["_ldraw_"] if step["op"] == "T") for part in parts]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    apart = [entry | {"box": [9 * index, 0, 50, 50]} for index, entry in enumerate(PARK["objects"])]
    return write_lines(Path("lines"), [PARK | {"objects": apart, "width": 99, "height": 99}])


def test_a_number_that_spells_another_label_is_passed_over():
    assert object_names(["person", "person 2", "hat", "person"]) == [
        "person 1",
        "person 2",
        "hat",
        "person 3",
    ]


@given(st.lists(st.sampled_from(["a", "a 1", "a 2", "a 1 1", "a 1 2", "b"]), max_size=12))
def test_names_are_distinct_and_start_with_their_labels(labels):
    names = object_names(labels)
    assert len(set(names)) == len(labels)
    for label, name in zip(labels, names, strict=True):
        assert name == label if labels.count(label) == 1 else name.removeprefix(f"{label} ").isdigit()


def test_a_drawing_that_leaves_objects_out_has_the_names_of_the_line():
    vocabulary = Vocabulary(("cat", "dog"), ("on",))
    graph = graph_of([BOX] * 100, [1] * 98 + [2, 2], [[97, 99, 1]])
    names = [entry["name"] for entry in graph_lines.to_record(graph, vocabulary, named=True)["objects"]]
    tags = [tag.label.text for tag in picture.compose(graph, vocabulary).tags]
    assert tags == [*names[:58], names[97], names[99]] and tags[-2:] == ["cat 98", "dog 2"]


def test_a_shortened_name_keeps_its_number():
    assert picture.shortened_names(["w" * 99] * 2) == ["w" * 59 + "… 1", "w" * 59 + "… 2"]


@pytest.mark.parametrize("other_fields", [{}, {"frame": 1, "time": 0.5}])
@pytest.mark.parametrize("name", ["horse 2", 7])
def test_a_name_is_read_neither_as_a_label_nor_as_a_fault(source, capsys, name, other_fields):
    assert command("convert", source) == 0
    without = capsys.readouterr()
    [line] = read_lines(source)
    write_lines(
        source, [line | other_fields | {"objects": [one | {"name": name} for one in line["objects"]]}]
    )
    assert command("convert", source) == 0 and capsys.readouterr() == without
    write_lines(source, [line | {"objects": [{"name": name, "box": BOX}], "relations": []}])
    assert command("convert", source) == 1 and "objects[0].label: missing" in capsys.readouterr().err


def test_text_has_a_block_for_each_image():
    unrelated = frame() | {"relations": [], "time": 0}
    assert written("text", [PARK, line_of([], id="b"), frame(), unrelated]).splitlines() == [
        "Image a",
        "  person 1 -> ride -> horse",
        "  person 2 -> next to -> horse",
        "  person 1 -> on -> horse",
        "  Without a relation: hat",
        "",
        "Image b",
        "  No objects.",
        "",
        "Image clip, frame 12, at 0.480 s",
        "  cat -> on -> mat (0.36)",
        "",
        "Image clip, frame 12, at 0.000 s",
        "  Without a relation: cat (0.50), mat (0.80)",
    ]


def test_text_shows_odd_names_and_quotes_those_that_look_like_its_own_punctuation():
    for line, name in zip(ODD_LINES, SHOWN, strict=True):
        name = json.dumps(name) if "->" in name else name
        assert written("text", [line]) == f"Image {name}\n  {name} -> {name} -> {name}\n"
    assert written("text", [line_of(["a, b", "c (0.99)"])]).endswith(': "a, b", "c (0.99)"\n')


@given(st.text(min_size=1))
@example("\x0b\x0c\x1c\x85\u2029\x1b]0;title\x07")
def test_no_name_adds_a_line_or_a_control_to_text_or_spoils_graphml(name):
    line = line_of([name], [(0, name, 0)], name, time=name, frame=name)
    text = written("text", [line])
    assert len(text.splitlines()) == 2
    assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in text.replace("\n", ""))
    assert graphml([line]).number_of_edges() == 1


def test_the_summary_beside_the_text_has_no_escape_either(source, capsys):
    write_lines(source, [line_of(["\x1b[2Ja", "b"], [(0, "\x1b[2Jon", 1)])])
    assert command("convert", source, "--to", "text") == 0
    for printed in capsys.readouterr():
        assert "\x1b" not in printed and "[U+001B][2Jon" in printed


def test_graphviz_draws_odd_names_as_they_are():
    for parts in laid_out(ODD_LINES):
        assert drawn(parts) == SHOWN


def test_graphviz_reads_all_images_and_obeys_no_field():
    clusters, nodes, edges = laid_out([PARK, line_of([], id="b"), frame()])
    assert drawn(clusters) == ["a", "b", "clip, frame 12, at 0.480 s"]
    assert [len(cluster["nodes"]) for cluster in clusters] == [4, 1, 2]
    names = dict(zip((node["_gvid"] for node in nodes), drawn(nodes), strict=True))
    assert sorted((names[edge["tail"]], edge["label"], names[edge["head"]]) for edge in edges) == [
        ("cat", "on", "mat"),
        ("person 1", "on", "horse"),
        ("person 1", "ride", "horse"),
        ("person 2", "next to", "horse"),
    ]
    cat, mat = nodes[-2:]
    assert (cat["data_track"], cat["data_x2"], clusters[2]["data_time"]) == ("7", "50.0", "0.48")
    assert (mat["shape"], mat["data_shape"]) == ("box", "flat") and "data_embedding" not in cat


def test_graphviz_reads_very_long_names_odd_keys_and_no_images():
    line = line_of(["😀" * 20_000, "&" * 20_000], [(0, "\\" * 20_000, 1)])
    line["objects"][0] |= dict.fromkeys(ODD, "x")
    assert drawn(laid_out([line])[2]) == ["\\" * 1999 + "…"]
    assert laid_out([]) == ([], [], [])


def test_networkx_reads_odd_names_back():
    graph = graphml(ODD_LINES)
    for field in ("name", "label", "image"):
        assert [value for _, value in graph.nodes(data=field)] == SHOWN
    assert [predicate for *_, predicate in graph.edges(data="predicate")] == SHOWN


def test_networkx_reads_all_images_with_typed_fields():
    graph = graphml([PARK, line_of([], id="b"), frame(), frame() | {"frame": 13}])
    assert (len(graph), len({key for *_, key in graph.edges})) == (8, 5)
    assert [image["id"] for image in json.loads(graph.graph["images"])] == ["a", "b", "clip", "clip"]
    origin = {"image": "clip", "frame": 12, "time": 0.48}
    corners = {"x1": 0, "y1": 0, "x2": 50, "y2": 50}
    cat = {"name": "cat", "label": "cat", "score": 0.5, "track": 7, "seen": True}
    assert graph.nodes["n2_0"] == cat | corners | origin
    assert {"own_image": "mat.png", "own_x1": "mine"}.items() < graph.nodes["n2_1"].items()
    assert [*graph["n2_0"]["n2_1"].values()] == [
        {"predicate": "on", "label": "on", "score": 0.9, "key": "k"} | origin
    ]
    assert len(graphml([])) == 0


@pytest.mark.parametrize("form", ["text", "dot"])
def test_an_image_is_written_before_the_next_is_asked_for(form):
    file = io.StringIO()

    def lines():
        yield PARK
        assert "next to" in file.getvalue()
        yield frame()

    assert "clip" in written(form, lines(), file)


def test_a_line_becomes_a_networkx_graph():
    graph = to_networkx(PARK)
    assert isinstance(graph, networkx.MultiDiGraph) and graph.graph == {"id": "a"}
    assert list(graph) == ["person 1", "horse", "person 2", "hat"]
    assert dict(graph["person 1"]["horse"]) == {0: {"predicate": "ride"}, 2: {"predicate": "on"}}
    assert graph.nodes["hat"] == {"label": "hat", "name": "hat", "box": BOX}
    assert to_networkx(frame()).nodes["cat"]["embedding"].shape == (3,)


@pytest.mark.parametrize(("given", "used"), [("xy", ["x", "y"]), ("xx", ["cat 1", "cat 2"])])
def test_a_lines_own_names_are_used_if_they_are_distinct(given, used):
    assert list(to_networkx({"objects": [{"label": "cat", "name": name} for name in given]})) == used


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ([PARK], "one graph line"),
        ({"objects": [{"name": "cat"}]}, r"objects\[0\]"),
        (PARK | {"relations": None}, "give a list"),
        *((line_of(["cat"], [(0, "on", end)]), r"relations\[0\]") for end in (1, -1, "cat")),
    ],
)
def test_to_networkx_names_a_fault(line, fault):
    with pytest.raises(InputError, match=fault):
        to_networkx(line)


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ("--out a.TXT", "Image a"),
        ("--out a.dot", "digraph"),
        ("--out a.gv", "digraph"),
        ("--out a.graphml", "<?xml"),
        ("--to graphml --out a.xml", "<?xml"),
        ("--to dot --out a.out", "digraph"),
        *((f"--out {name}", '{"id"') for name in ("a.jsonl", "a.json", "a.v2", "a")),
        ("--to graphs --out a.txt", '{"id"'),
    ],
)
def test_the_ending_implies_the_form(source, options, start):
    assert command("convert", source, *options.split()) == 0
    assert Path(options.split()[-1]).read_text(encoding="utf-8").startswith(start)


@pytest.mark.parametrize("verb", ["convert", "predict"])
@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--to dot --out a.graphml", "End the name in .dot, or pass --to graphml."),
        ("--to text --out a.json", "--to graphs or --to label-studio"),
        ("--to label-studio --out a.jsonl", "End the name in .json,"),
        ("--out a.xml", "--to graphml"),
        ("--out a.PNG", "predict --draw"),
        *((f"--out a.{ending}", "End the name in .jsonl") for ending in ("csv", "xlsx", "jsonl.gz")),
    ],
)
def test_an_ending_that_promises_another_form_is_refused(source, capsys, verb, options, remedy):
    assert command(verb, source, *options.split()) == 1
    assert remedy in capsys.readouterr().err and list(Path().iterdir()) == [source]


@pytest.mark.parametrize(
    ("words", "is_terminal", "expected"),
    [
        ("predict", True, "  person 2 -> "),
        ("predict", False, '"name":"person 2"'),
        ("predict --to graphs", True, '"name":"person 2"'),
        ("convert", True, '{"id"'),
    ],
)
def test_only_predict_gives_a_terminal_text(source, capsys, monkeypatch, words, is_terminal, expected):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    assert command(*words.split(), source) == 0
    assert expected in capsys.readouterr().out


def test_the_graph_libraries_are_imported_only_when_used(source):
    program = "import sys; sys.modules.update(networkx=None, graphviz=None); import launch; launch.main()"
    assert "horse" in python("-c", program, "convert", source.resolve(), "--to", "text", cwd=ROOT)
