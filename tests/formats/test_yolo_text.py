"""The forms of YOLO text, read for a set as `prepare --detections` does."""

import pytest
from PIL import Image

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.formats import class_names, detections, yolo_columns, yolo_text
from tests.builders import graph_of

BOX = "0 0.5 0.5 0.25 0.5"
CORNERS = [240, 120, 400, 360]
TRIANGLE = "0 0.375 0.25 0.625 0.25 0.5 0.75"
ORIENTED = "0 0.5 0.25 0.625 0.5 0.5 0.75 0.375 0.5"
PENTAGON = f"{ORIENTED} 0.4 0.3"
POSE = f"{BOX} 0.5 0.3 0.9 0.45 0.6 0.8 0.55 0.6 0.7"
VOCABULARY = Vocabulary(("cup",), ())


def read(folder, text, columns=None):
    (folder / "a.txt").write_bytes(text.encode())
    columns = columns and yolo_columns.parse(columns)
    return yolo_text.read(folder, lambda *_: ("a", (640, 480)), class_names.of(["cup"]), columns, VOCABULARY)


@pytest.mark.parametrize(
    ("rows", "columns", "scores", "tracks"),
    [
        ([BOX], None, None, [None]),
        (["\ufeff0.0\t5e-1  .5 0.25 0.5 \r\n\r"], None, None, [None]),
        ([f"{BOX} 1", f"{BOX} 0.5"], None, [1, 0.5], [None, None]),
        ([f"{BOX} 1", f"{BOX} 2", BOX], None, None, [1, 2, None]),
        ([f"{BOX} 0.5 1", f"{BOX} 0.25"], None, [0.5, 0.25], [1, None]),
        ([f"{BOX} 1"], "box,track", None, [1]),
        ([f"{BOX} 1"], "box, score", [1], [None]),
        (["0 0.75 0.5 0.5 0.25 0.5"], "score,box", [0.75], [None]),
        ([TRIANGLE, PENTAGON, BOX], None, None, [None] * 3),
        ([f"{TRIANGLE} 0.5", f"{PENTAGON} 0.25"], None, [0.5, 0.25], [None, None]),
        ([f"{TRIANGLE} 0.5 1", f"{PENTAGON} 0.25 7"], None, [0.5, 0.25], [1, 7]),
        ([f"{ORIENTED} 0.5"], None, [0.5], [None]),
        ([f"{POSE} 0.5 3"], "pose,score,track", [0.5], [3]),
    ],
)
def test_every_form_gives_the_worked_box(tmp_path, rows, columns, scores, tracks):
    [graph] = read(tmp_path, "\n".join(rows), columns).graphs
    assert graph.boxes.tolist() == [CORNERS] * len(rows)
    assert (None if graph.object_scores is None else graph.object_scores.tolist()) == scores
    assert [fields.get("track") for fields in graph.own.objects] == tracks


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{BOX} 1", "line 1: ambiguous: its last column, 1, could be a confidence or a track id"),
        ("0 0.91 0.5 0.5 0.25 0.5", "ambiguous.*box,score or --yolo-columns score,box"),
        (POSE, "ambiguous.*polygon,score or --yolo-columns pose"),
        (f"{BOX} 0.5\n{BOX} 4", "line 2.*4 is no score"),
        (f"{BOX}\n{BOX} 0.5", "line 2.*6 columns"),
        (f"{BOX} 4 0.5", "line 1: does not fit"),
        ("0 320 240 160 240", "not fractions"),
        ("0 0.5 0.5 -0.25 0.5", "inverted"),
        ("0 0,5 0,5 0,25 0,5", "decimal points"),
        ("0 nan 0.5 0.25 0.5", "no row of YOLO text"),
        ("1 0.5 0.5 0.25 0.5", "class 1 has no name"),
        pytest.param(f"{BOX}\n" * 1001, "1,001 boxes", id="many"),
        pytest.param(" " * (class_names.MAX_BYTES + 1), "larger than the limit", id="large"),
    ],
)
def test_a_doubtful_row_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "nc: 2\nnames: [no, 007]"),
        ("data.YML", "names:\n  1: '007'\n  0: no"),
        ("classes.txt", "\ufeffno \r\n007\r\n\r\n"),
        ("config.json", '{"id2label": {"0": "no", "1": "007"}}'),
    ],
)
def test_names_stay_text(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert class_names.of(tmp_path / name).by_number == {0: "no", 1: "007"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("classes.txt", "a\n\nb", "class 1 has no name"),
        ("data.yaml", "nc: 2", "has no `names`"),
        ("data.yaml", "names: [a", "not valid YAML"),
        ("data.yaml", "names: {cup: 0}", "no class number"),
    ],
)
def test_a_bad_file_of_names_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        class_names.of(tmp_path / name)


def test_boxes_for_a_set_are_in_its_pixels_and_not_in_those_of_a_smaller_photo(tmp_path, caplog):
    for name in ("a.1", "b"):
        Image.new("RGB", (64, 48)).save(tmp_path / f"{name}.png")
    for name, text in {"a.1": f"{BOX} 0.5", "other": f"{BOX} 0.5", "classes": "Cup"}.items():
        (tmp_path / f"{name}.txt").write_text(text)
    graphs = [graph_of([CORNERS], [1], name=name, size=(640, 480)) for name in ("a.1.png", "b.png")]
    classes, by_id = detections.read(tmp_path, GraphSet(VOCABULARY, graphs), tmp_path)
    assert classes == ("cup",)
    assert {name: graph.boxes.tolist() for name, graph in by_id.items()} == {"a.1.png": [CORNERS]}
    assert "ignoring 1 images" in caplog.text and "no detections for 1" in caplog.text


@pytest.mark.parametrize(("text", "expected"), [("-1 .5 .5 .4 .8", True), ("", True), ("- A note", False)])
def test_a_file_whose_first_row_is_faulty_is_not_taken_for_a_note(tmp_path, text, expected):
    (tmp_path / "a.txt").write_text(text)
    assert yolo_text.holds_rows(tmp_path / "a.txt") == expected
