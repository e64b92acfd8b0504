"""Bad input gets a message with file, record and field, and never a traceback."""

import copy
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbiased_jax.errors import InputError
from dbiased_jax.formats import completion, graph_lines, readers
from dbiased_jax.formats.faults import MAX_FAULTS
from dbiased_jax.formats.summary import summarise
from dbiased_jax.graphs import MAX_BOXES
from tests.formats import samples
from tests.formats.samples import FORMAT_OF

NAN = float("nan")
COCO = "train/_annotations.coco.json"
PYSGG = "annotations/vrd-test-anno.json"


def put(value, place, new):
    for key in place[:-1]:
        value = value[key]
    value[place[-1]] = new


def refusal(source, format="graphs"):
    with pytest.raises(InputError) as caught:
        readers.read(source, format)
    return str(caught.value)


@pytest.mark.parametrize(
    ("sample", "name", "place", "new", "expected"),
    [
        (
            samples.vrd,
            "annotations_train.json",
            ("a.jpg", 1, "predicate"),
            3,
            "'a.jpg', predicate of relation 1: 3 is out of range: the 3 names have ids 0 to 2",
        ),
        (
            samples.vrd,
            "annotations_test.json",
            ("b.jpg", 0, "object", "bbox"),
            [1, 2, 3],
            "['b.jpg'][0].object.bbox: Expected `array` of length 4",
        ),
        (samples.vrd, "annotations_test.json", ("a.jpg",), [], "'a.jpg' is already used"),
        (
            samples.open_images_json,
            PYSGG,
            (0, "det_labels", 1),
            -1,
            "record 0 (image 'b'), det_labels[1]: -1 is out",
        ),
        (samples.open_images_json, PYSGG, (0, "det_labels"), [1], "1 labels for 2 boxes"),
        (
            samples.open_images_json,
            PYSGG,
            (0, "bbox", 1, 2),
            NAN,
            "bbox[1]: (x1, y1, x2, y2) = (32, 64, nan, 192)",
        ),
        (samples.open_images_json, PYSGG, (1, "img_size"), [0, 5], "img_size: (0, 5) is no image size"),
        (
            samples.coco_rel_annotations,
            COCO,
            ("rel_annotations", 1, "object_id"),
            2,
            "rel_annotations[1].object_id: 2 is not an id in the annotations of image 1",
        ),
        (
            samples.coco_rel_annotations,
            COCO,
            ("rel_annotations", 0, "predicate_id"),
            1,
            "rel_annotations[0].predicate_id: 1",
        ),
        (
            samples.coco_rel_annotations,
            COCO,
            ("annotations", 2, "category_id"),
            1,
            "annotations[2].category_id: 1",
        ),
        (samples.coco_rel_annotations, COCO, ("annotations", 2, "id"), 10, "two annotations have the id 10"),
        (samples.coco_rel_annotations, COCO, ("annotations", 0, "bbox", 2), -5, "annotation 0: inverted"),
        (samples.coco_rel_json, "test.json", ("images", 1, "width"), None, "only one is given"),
        (samples.coco_rel_json, "test.json", ("images", 1, "id"), "2", "'2' is already used"),
        (samples.coco_rel_json, "rel.json", ("test", "2", 0, 2), 0, "test['2'][0][2]: 0 is not an id"),
        (
            samples.coco_rel_json,
            "rel.json",
            ("test", "2", 0, 1),
            2,
            "joins objects 0 and 2, but the image has 2",
        ),
        (samples.coco_rel_json, "rel.json", ("test", "8"), [], "8 is not an id in the images of test.json"),
        (
            samples.psg,
            "psg.json",
            ("data", 0, "relations", 2, 0),
            -1,
            "data[0] (image 1), relations[2]: joins objects -1",
        ),
        (
            samples.gqa,
            "train_sceneGraphs.json",
            ("1", "objects", "4", "relations", 0, "object"),
            "8",
            "objects['4'].relations: the image has no object '8'",
        ),
        (
            samples.gqa200,
            "GQA_200_Test.json",
            ("gt_classes_all", 0, 0),
            0,
            "gt_classes_all[0]: 0 is out of range",
        ),
        (samples.gqa200, "GQA_200_Test.json", ("gt_classes_all",), [], "must be equally long"),
        (
            samples.custom_prediction,
            "custom_prediction.json",
            ("0", "bbox_scores", 1),
            -2,
            "score of object 1: -2",
        ),
    ],
)
def test_message_names_file_record_and_field(tmp_path, sample, name, place, new, expected):
    samples.edit_json(sample(tmp_path) / name, lambda value: put(value, place, new))
    message = refusal(tmp_path, FORMAT_OF[sample])
    assert expected in message
    assert name in message


def test_a_repeated_key_is_a_repeated_image(tmp_path):
    (samples.vrd(tmp_path) / "annotations_test.json").write_text('{"b.jpg": [], "b.jpg": []}')
    assert "image 'b.jpg': listed 2 times" in refusal(tmp_path, "vrd")


def test_several_faults_come_at_once(tmp_path):
    records = [samples.line(name) for name in "abcdaf"]
    records[0]["objects"][1]["box"][0] = NAN
    records[1]["objects"][0]["box"] = "wide"
    del records[1]["relations"][0]["predicate"]
    records[2]["relations"][0]["object"] = 2
    records[3].update(split="holdout", width=5)
    path = samples.write_lines(tmp_path / "g", records)
    path.write_text(path.read_text(encoding="utf-8")[:-20], encoding="utf-8")

    heading, *faults = refusal(path).split("\n  ")

    assert heading == "the first 8 faults:"
    assert [fault.removeprefix(f"{path}, ").split(":")[0] for fault in faults] == [
        "line 1, objects[1].box",
        "line 2, objects[0].box",
        "line 2, relations[0]",
        "line 3, relations[0]",
        "line 4, split",
        "line 4, width and height",
        "line 5, id",
        "line 6",
    ]


def test_faults_are_capped(tmp_path):
    path = samples.write_lines(tmp_path / "g", [samples.line("same")] * 100)
    assert refusal(path).count("already used") == MAX_FAULTS


def test_limits(tmp_path, monkeypatch):
    path = tmp_path / "g"
    box = ("cup", [0, 0, 9, 9])
    assert readers.read(samples.write_lines(path, [samples.line("a", ([box] * MAX_BOXES, []))]))
    assert "1,001 boxes" in refusal(
        samples.write_lines(path, [samples.line("a", ([box] * (MAX_BOXES + 1), []))])
    )
    path.write_text('{"id": "a", "objects": [], "extra": ' + "[" * 100_000 + "]" * 100_000 + "}")
    assert "nested" in refusal(path)
    monkeypatch.setattr(graph_lines, "MAX_LINE_LENGTH", 1000)
    assert "line 1: longer than the limit" in refusal(path)


def test_nesting_near_the_parsers_limits(tmp_path):
    for depth in range(800, 1000, 3):
        nested = "[" * depth + "]" * depth
        for objects in ("[]", nested):
            (tmp_path / "g").write_text(f'{{"id": "a", "objects": {objects}, "extra": {nested}}}')
            loads_or_is_refused(tmp_path / "g", "graphs")
        (tmp_path / "g").write_text(f'{{"a": {{"width": 9, "height": 9, "objects": {{}}, "x": {nested}}}}}')
        loads_or_is_refused(tmp_path / "g", "gqa")


def test_fractions_are_not_taken_for_pixels(tmp_path):
    path = samples.write_lines(tmp_path / "g", [samples.line("a", ([("cup", [0.1, 0.2, 0.5, 1.0])], []))])
    assert "fractions" in refusal(path)


def loads_or_is_refused(source, format):
    try:
        graph_set = readers.read(source, format)
        for graph in graph_set.graphs:
            json.dumps(graph_lines.to_record(graph, graph_set.vocabulary), allow_nan=False)
        summarise(graph_set)
        completed = completion.complete(graph_set)
    except InputError:
        return
    for graph in completed.graphs:
        assert ((graph.boxes >= 0) & (graph.boxes < graph.size * 2)).all()
        assert ((graph.labels >= 1) & (graph.labels <= len(completed.vocabulary.objects))).all()
        assert ((graph.relations >= (0, 0, 1)) & (graph.relations[:, :2] < len(graph.boxes)).all()).all()


def places(value, above=()):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield (*above, key)
        yield from places(value[key], (*above, key))


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    7,
    2**31,
    10**400,
    0.5,
    1e300,
    NAN,
    "",
    " ",
    "x",
    "1",
    "\0",
    "\ud800",
    [],
    [[]],
    {},
]
MUTATED_JSON = [sample for sample in FORMAT_OF if sample is not samples.open_images_csv]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", MUTATED_JSON)
@given(random=st.randoms(use_true_random=True))
def test_mutated_values(sample, random):
    with tempfile.TemporaryDirectory() as folder:
        source = sample(Path(folder))
        path = random.choice(sorted(Path(folder).rglob("*.json*")))
        clean = path.read_text(encoding="utf-8")
        records = list(map(json.loads, clean.splitlines()))
        for _ in range(3):
            mutated = copy.deepcopy(records)
            put(mutated, random.choice(list(places(mutated))), random.choice(ODD_VALUES))
            path.write_text("\n".join(map(json.dumps, mutated)))
            loads_or_is_refused(source, FORMAT_OF[sample])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample", FORMAT_OF)
@given(
    random=st.randoms(use_true_random=True),
    patch=st.binary(max_size=3) | st.sampled_from([b",", b'"', b"\n", b"-"]),
)
def test_mutated_bytes(sample, random, patch):
    with tempfile.TemporaryDirectory() as folder:
        source = sample(Path(folder))
        path = random.choice(sorted(Path(folder).rglob("*.*")))
        clean = path.read_bytes()
        start = random.randrange(len(clean))
        path.write_bytes(
            clean[:start] + patch + clean[start + random.choice([0, len(patch), 9, len(clean)]) :]
        )
        loads_or_is_refused(source, FORMAT_OF[sample])


@pytest.mark.filterwarnings("error")
@given(random=st.randoms(use_true_random=True), new=st.integers(-2, 6) | st.integers(-(2**63), 2**63 - 1))
def test_mutated_hdf5_values(random, new):
    arrays = copy.deepcopy(samples.VG_ARRAYS)
    key = random.choice(sorted(arrays))
    deepest = max(map(len, places(arrays[key])))
    put(arrays[key], random.choice([place for place in places(arrays[key]) if len(place) == deepest]), new)
    with tempfile.TemporaryDirectory() as folder:
        loads_or_is_refused(samples.vg150(Path(folder), **arrays), "vg150")
