"""Input at each limit is read, and input past it is refused, on every way in."""

import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from dbiased_jax import photos
from dbiased_jax.cli.main import main
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FeatureOrigin, ImageFeatures
from dbiased_jax.core.graphs import MAX_BOXES, MAX_LISTED_BOXES, MAX_SIDE, Vocabulary
from dbiased_jax.datasets import records
from dbiased_jax.datasets.feature_checks import check_features
from dbiased_jax.detectors.fit import procedure
from dbiased_jax.drawing import picture
from dbiased_jax.files import array_files, manifests, text_files, typed_json
from dbiased_jax.formats import (
    class_names,
    completion,
    detections,
    graph_lines,
    readers,
    validation,
    word_vectors,
)
from dbiased_jax.formats.readers import vg150
from dbiased_jax.predict.predictor import MAX_SCORES, Predictor
from dbiased_jax.runs import trained_model
from dbiased_jax.video import clips
from tests.formats import samples
from tests.formats.mutations import get
from tests.formats.samples import FORMAT_OF, line, write_json, write_lines

VOCABULARY = Vocabulary(("person",), ())
PERSON = ("person", [0, 0, 9, 9])
TOO_MANY = "1,001 (boxes|detections)"
TOO_DEEP = "nested deeper than Python can follow"
SAFE_DEPTH = 500
DEEP = "[" * 20_000 + "]" * 20_000


def people(count):
    return [("person", [0, 0, 9, 9 + index]) for index in range(count)]


def nested(depth, value=0):
    for level in range(depth):
        value = [value] if level % 2 else {"a": value}
    return value


def test_the_docs_state_the_limits():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    stated = [
        int(value.replace(",", "")) for value in re.findall(r"^\|[^|]+\| ([\d,]+) ", page, re.MULTILINE)
    ]
    assert stated == [
        MAX_BOXES,
        MAX_LISTED_BOXES,
        photos.MAX_PIXELS,
        clips.MAX_PIXELS,
        MAX_SIDE,
        text_files.MAX_LINE_LENGTH,
        records.MAX_FEATURE_BYTES,
        array_files.MAX_BYTES,
        SAFE_DEPTH,
        vg150.MAX_IMAGES,
        vg150.MAX_ROWS,
        completion.MAX_CLASSES,
        procedure.MAX_CLASSES,
        completion.MAX_PREDICATES,
        trained_model.MAX_CLASSES,
        trained_model.MAX_PREDICATES,
        MAX_SCORES,
        class_names.MAX_BYTES,
    ]


@pytest.mark.parametrize("odd", [float("nan"), float("inf"), -float("inf"), "a, NaN", None])
def test_too_many_boxes_are_refused_before_the_slow_search_for_faults(tmp_path, monkeypatch, odd):
    monkeypatch.setattr(validation, "MAX_LISTED_BOXES", MAX_BOXES)

    def read(count):
        objects = [PERSON] * (count - 1) + [("person", [0, 0, 9, odd])]
        readers.read(write_lines(tmp_path / "g", [line("a", (objects, []))]))

    with pytest.raises(InputError, match=r"objects\[999\]\.box"):
        read(MAX_BOXES)
    monkeypatch.delattr(typed_json, "convert")
    with pytest.raises(InputError, match=f"line 1: {TOO_MANY}"):
        read(MAX_BOXES + 1)


def test_nesting_is_read_or_refused_at_any_depth(tmp_path):
    """Near Python's limit, the parser may pass what the search for faults cannot."""
    refused = []
    for depth in [SAFE_DEPTH - 1, *range(850, 1010), 20_000]:
        deep = "[" * depth + "NaN" + "]" * depth
        (tmp_path / "g").write_text(f'{{"id": 1, "objects": [], "extra": {deep}, "w": {deep}}}')
        try:
            readers.read(tmp_path / "g")
        except InputError as error:
            assert f"line 1: JSON {TOO_DEEP}" in str(error)
            refused.append(depth)
        (tmp_path / "g").write_text(f'{{"id": {deep}, "objects": []}}')
        with pytest.raises(InputError, match=f"Expected|{TOO_DEEP}"):
            readers.read(tmp_path / "g")
    assert SAFE_DEPTH <= refused[0] <= 20_000


@pytest.mark.parametrize("sample", [sample for sample in FORMAT_OF if sample is not samples.open_images_csv])
def test_every_json_file_of_a_source_is_bounded(tmp_path, sample):
    source = sample(tmp_path)
    for path in tmp_path.rglob("*.json*"):
        clean = path.read_bytes()
        path.write_text('{"a":' * 100_000)
        with pytest.raises(InputError, match=f"{path.name}.*{TOO_DEEP}"):
            readers.read(source, FORMAT_OF[sample])
        path.write_bytes(clean)


def test_manifests_are_bounded(tmp_path):
    (tmp_path / "run.json").write_text(f'{{"format_version": 1, "a": {DEEP}}}')
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        manifests.read(tmp_path / "run.json", dict)


@pytest.mark.parametrize(
    ("sample", "name", "lists"),
    [
        (samples.open_images_json, "annotations/vrd-test-anno.json", [(0, "bbox"), (0, "det_labels")]),
        (samples.coco_rel_json, "test.json", [("annotations",)]),
        (samples.psg, "psg.json", [("data", 1, "annotations")]),
        (samples.gqa200, "GQA_200_Test.json", [("gt_boxes_all", 0), ("gt_classes_all", 0)]),
        (
            samples.custom_prediction,
            "custom_prediction.json",
            [("0", "bbox"), ("0", "bbox_labels"), ("0", "bbox_scores")],
        ),
    ],
)
def test_boxes_in_other_formats(tmp_path, sample, name, lists):
    def grow(count):
        def change(value):
            for entries in (get(value, place) for place in lists):
                entries += entries[:1] * (count - len(entries))

        samples.edit_json(tmp_path / name, change)
        return readers.read(tmp_path, FORMAT_OF[sample])

    sample(tmp_path)
    assert max(len(graph.boxes) for graph in grow(MAX_BOXES).graphs) == MAX_BOXES
    with pytest.raises(InputError, match=TOO_MANY):
        grow(MAX_BOXES + 1)


@pytest.mark.parametrize(
    "verb", ["convert BAD", "prepare BAD", "score BAD GOOD", "score GOOD BAD", "predict BAD"]
)
def test_every_verb_refuses_lines_past_a_limit(tmp_path, monkeypatch, capsys, verb):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text_files, "MAX_LINE_LENGTH", 100_000)
    write_lines(tmp_path / "GOOD", [line("a", ([PERSON] * 2, [(0, "on", 1)]))])
    for record, message in [
        (line("a", (people(MAX_BOXES + 1), [])), TOO_MANY),
        (line("a", ([PERSON], []), width=MAX_SIDE + 1, height=9), "1 to 1,000,000 pixels"),
        (line("a", ([PERSON], []), extra="DEEP"), TOO_DEEP),
        (line("a" * 100_000, ([PERSON], [])), "longer than the limit"),
    ]:
        (tmp_path / "BAD").write_text(json.dumps(record).replace('"DEEP"', DEEP))
        assert main(verb.split()) == 1
        assert re.search(f"BAD, line 1.*{message}", capsys.readouterr().err)


def test_lines_of_every_kind_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_LENGTH", 50)
    path = tmp_path / "vectors"
    path.write_text(f"{'a' * 48} 1\n")
    assert word_vectors.read(path, []) == ({}, 1)
    path.write_text(f"{'a' * 49} 1\n")
    for read in (
        lambda: word_vectors.read(path, []),
        lambda: readers.read(samples.open_images_csv(tmp_path), "open-images"),
    ):
        with pytest.raises(InputError, match="line 1: longer than the limit of 50"):
            read()


@pytest.mark.parametrize(
    ("entry", "count", "message"),
    [
        ({}, MAX_BOXES + 1, TOO_MANY),
        ({"extra": nested(100_000)}, 1, TOO_DEEP),
        ({"score": np.float32("nan")}, 1, "score of object 0: nan"),
        ({"box": object()}, 1, "cannot read a value of type object"),
    ],
)
def test_objects_given_from_python(entry, count, message):
    objects = [{"label": label, "box": np.array(box), **entry} for label, box in people(count)]
    with pytest.raises(InputError, match=message):
        graph_lines.from_record({"id": "a", "objects": objects}, VOCABULARY)


def test_detections(tmp_path):
    graph_set = readers.read(samples.graphs(tmp_path))
    result = {"image_id": "a", "category_name": "cup", "bbox": [1, 2, 3, 4], "score": 0.5}
    _, by_id = detections.read(write_json(tmp_path / "found", [result] * MAX_BOXES), graph_set)
    assert len(by_id["a"].boxes) == MAX_BOXES
    with pytest.raises(InputError, match=TOO_MANY):
        detections.read(write_json(tmp_path / "found", [result] * (MAX_BOXES + 1)), graph_set)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"detection_boxes": np.full((1001, 4), 9), "detection_logits": np.ones((1001, 2))}, TOO_MANY),
        ({"detection_boxes": np.full((1, 4), 2e6), "detection_logits": np.ones((1, 2))}, "beyond ±1000000"),
        # A file of bytes doubles when it is stored.
        ({"box_features": np.broadcast_to(np.uint8(1), (3, 334_000_000))}, "2,004,000,000 bytes; the limit"),
    ],
)
def test_imported_features(tmp_path, arrays, message):
    graph = readers.read(samples.graphs(tmp_path)).graphs[0]
    with pytest.raises(InputError, match=message):
        check_features(records.Example(graph, ImageFeatures(**arrays)), FeatureOrigin(), None, "a.npz")


def test_a_thin_photo_may_not_pass_the_side_limit(tmp_path):
    Image.new("1", (MAX_SIDE, 1)).save(tmp_path / "a.png")
    assert photos.load(tmp_path / "a.png").shape == (1, MAX_SIDE, 3)
    Image.new("1", (MAX_SIDE + 1, 1)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"a\.png has a side of more than 1,000,000"):
        photos.upright_size(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("shape", "message"), [((12_500, 12_500, 3), "150 megapixels"), ((1, MAX_SIDE + 1, 3), "a side of more")]
)
def test_pixels_that_no_detector_sees(tmp_path, shape, message):
    pixels, graph_set = np.broadcast_to(np.uint8(0), shape), readers.read(samples.graphs(tmp_path))
    with pytest.raises(InputError, match=message):
        picture.draw(graph_set.graphs[0], graph_set.vocabulary, pixels, tmp_path / "a.png")
    with pytest.raises(InputError, match=message):
        Predictor()(pixels, [{"label": "person", "box": [0, 0, 9, 9]}])


@pytest.mark.parametrize(("key", "limit"), [("split", vg150.MAX_IMAGES), ("labels", vg150.MAX_ROWS)])
def test_hdf5_arrays_are_refused_by_their_declared_length(tmp_path, key, limit):
    with h5py.File(samples.vg150(tmp_path, **{key: None}) / "VG-SGG.h5", "a") as file:
        file.create_dataset(key, (limit + 1,), "i4")
    with pytest.raises(InputError, match=f"{key}: {limit + 1:,} rows; the limit"):
        readers.read(tmp_path, "vg150")


def test_hdf5_ranges_cannot_multiply_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(vg150, "MAX_ROWS", 5)
    assert readers.read(samples.vg150(tmp_path), "vg150")
    with pytest.raises(InputError, match="ranges overlap"):
        readers.read(samples.vg150(tmp_path, img_to_first_box=[0, 0, -1]), "vg150")
