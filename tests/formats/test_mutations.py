"""A damaged file gives a sound result or an InputError. Any other exception or warning fails the test.

For a deeper search, set DBIASED_MUTATIONS to the number of examples for each test.
"""

import contextlib
import copy
import io
import json
import os
import random
import shutil

import numpy as np
import pytest
from PIL import Image

from dbiased_jax import photos
from dbiased_jax.batching.model_inputs import Inputs
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.datasets.feature_checks import check_features
from dbiased_jax.datasets.feature_files import FeatureFiles
from dbiased_jax.datasets.index import Index
from dbiased_jax.datasets.records import Example, stored_type
from dbiased_jax.datasets.statistics import Statistics
from dbiased_jax.formats import (
    completion,
    detections,
    graph_lines,
    readers,
    triplet_file,
    word_vectors,
)
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.formats.summary import summarise
from dbiased_jax.metrics.file_scoring import score_files
from tests.formats import mutations, samples
from tests.formats.mutations import change_bytes, change_text
from tests.formats.samples import FORMAT_OF, write_json

EXAMPLES = int(os.environ.get("DBIASED_MUTATIONS", "50"))
VOCABULARY = Vocabulary(tuple(samples.CLASSES), tuple(samples.PREDICATES))

pytestmark = pytest.mark.filterwarnings("error")
both_kinds = pytest.mark.parametrize("change", [change_text, change_bytes])


def survives(use, change, paths):
    use()  # A refusal of the undamaged files would make the rest prove nothing.
    for seed in range(EXAMPLES):
        draws = random.Random(seed)
        path = draws.choice(sorted(paths))
        clean = path.read_bytes()
        change(path, draws)
        try:
            use()
        except InputError as error:
            assert 10 < len(str(error).encode()) < 20_000, f"seed {seed}"
        except Exception as error:
            error.add_note(f"seed {seed}; the damaged file is {path}")
            raise
        path.write_bytes(clean)


def read_soundly(source, format, options=ReadOptions()):  # noqa: B008
    graph_set = readers.read(source, format, options)
    for graph in graph_set.graphs:
        json.dumps(graph_lines.to_record(graph, graph_set.vocabulary), allow_nan=False)
    graph_lines.write(graph_set.graphs, graph_set.vocabulary, io.StringIO())
    completed = completion.complete(graph_set)
    summarise(completed).encode()
    Statistics.count(completed.graphs, completed.vocabulary)
    for graph in completed.graphs:
        assert ((graph.boxes >= 0) & (graph.boxes < graph.size * 2)).all()
        assert ((graph.labels >= 1) & (graph.labels <= len(completed.vocabulary.objects))).all()
        assert ((graph.relations >= (0, 0, 1)) & (graph.relations[:, :2] < len(graph.boxes)).all()).all()
    return completed


@both_kinds
@pytest.mark.parametrize("sample", FORMAT_OF)
def test_annotations(tmp_path, sample, change):
    source = sample(tmp_path)
    paths = [path for path in tmp_path.rglob("*.*") if change is change_bytes or path.suffix != ".h5"]
    survives(lambda: read_soundly(source, FORMAT_OF[sample]), change, paths)


@pytest.mark.parametrize("sample", FORMAT_OF)
def test_annotations_with_photos_and_options(tmp_path, sample):
    source = sample(tmp_path)
    paths = [path for path in tmp_path.rglob("*.*") if path.suffix != ".h5"]
    for name in ("a", "b", "1", "2", "1591"):
        samples.write_photo(tmp_path / f"photos/{name}.jpg")
    options = ReadOptions(photos=tmp_path / "photos", keep_classes=3, keep_predicates=2)
    survives(lambda: read_soundly(source, FORMAT_OF[sample], options), change_text, paths)


def changed_array(values, draws):
    values = np.array(values)
    match draws.choice(["value", "value", "fill", "type", "shape"]):
        case "value" | "fill" as kind:
            odd = [-2, -1, 0, 1, 3, 6, 70_000, 2**31, 2**32 + 1, 2**63 - 1, -(2**63)]
            odd += [np.nan, np.inf, -np.inf, 65_504, 3e38, 1e300, 1e-320] * (values.dtype.kind == "f")
            values.flat[draws.randrange(values.size) if kind == "value" else slice(None)] = draws.choice(odd)
            return values
        case "type":
            return values.astype(
                draws.choice(["?", "i1", "u1", "u8", ">i4", ">f8", "f2", "g", "c8", "S3", "V8"])
            )
    shapes = values[:0], values[1:], values[..., :0], values[..., :1], values.T, values.ravel(), values[None]
    return draws.choice([*shapes, values.flat[0], np.concatenate([values, values]), None])


def test_hdf5_arrays(tmp_path):
    def change(path, draws):
        keys = draws.sample(sorted(samples.VG_ARRAYS), draws.choice([1, 1, 2]))
        samples.vg150(tmp_path, **{key: changed_array(samples.VG_ARRAYS[key], draws) for key in keys})

    samples.vg150(tmp_path)
    survives(lambda: read_soundly(tmp_path, "vg150"), change, [tmp_path / "VG-SGG.h5"])


@both_kinds
def test_files_to_score(tmp_path, change):
    truth = samples.graphs(tmp_path)
    scored = samples.line("b", width=512, height=256)
    scored["objects"][0]["score"] = scored["relations"][0]["score"] = 0.5
    files = {
        "predictions": samples.write_lines(tmp_path / "predictions.jsonl", [scored, samples.line("c")]),
        "seen": shutil.copy(truth, tmp_path / "seen.jsonl"),
        "vocabulary": write_json(
            tmp_path / "names.json", vars(Vocabulary(samples.CLASSES, samples.PREDICATES))
        ),
    }

    def use():
        for protocol in ("vg", "open-images"):
            json.dumps(score_files(truth, protocol=protocol, **files).metrics, allow_nan=False)

    survives(use, change, [truth, *files.values()])


@both_kinds
def test_vocabulary_files(tmp_path, change):
    source = samples.graphs(tmp_path)
    path = write_json(tmp_path / "names.json", {"objects": samples.CLASSES, "predicates": samples.PREDICATES})
    survives(lambda: read_soundly(source, "graphs", ReadOptions(vocabulary=path)), change, [path])


@both_kinds
def test_detections(tmp_path, change):
    graph_set = read_soundly(samples.coco_rel_annotations(tmp_path), "coco")
    result = {"image_id": 2, "category_id": 9, "bbox": [10, 20, 30, 40], "score": 0.5}
    paths = [
        write_json(tmp_path / "results.json", [result, result | {"image_id": 1, "category_name": "cup"}]),
        samples.write_lines(tmp_path / "found.jsonl", [samples.line("b.jpg", width=512, height=256)]),
    ]

    def use():
        for path in paths:
            classes, by_id = detections.read(path, graph_set)
            for graph in by_id.values():
                assert np.isfinite(graph.boxes).all()
                assert ((graph.labels >= 1) & (graph.labels <= len(classes))).all()

    survives(use, change, paths)


@both_kinds
def test_triplet_files(tmp_path, change):
    table = {"columns": ["subject", "predicate", "object"], "triplets": [["person", "ride", "2"], [1, 2, 3]]}
    paths = [
        write_json(tmp_path / "table.json", table),
        write_json(tmp_path / "list.json", [["person", "horse", "ride"], [4, 1, 1]]),
    ]

    def use():
        for path in paths:
            ids = triplet_file.read(path, VOCABULARY)
            assert ((ids >= 1) & (ids <= (4, 4, 3))).all()

    survives(use, change, paths)


@both_kinds
def test_word_vectors(tmp_path, change):
    path = tmp_path / "glove.txt"
    path.write_text("4 3\nthe 1 2 3\nhorse 0.5 -1e-3 2\nat home 1 1 1\ntable 4 5 6\n")

    def use():
        vectors, width = word_vectors.read(path, samples.CLASSES)
        assert all(vector.shape == (width,) and np.isfinite(vector).all() for vector in vectors.values())

    survives(use, change, [path])


FEATURES = {
    "feature_map": np.ones((2, 3, 4)),
    "box_features": np.ones((3, 5)),
    "box_logits": np.ones((3, 5)),
    "pair_features": np.ones((6, 2)),
    "detection_boxes": np.array([[40.0, 12, 220, 200], [10, 150, 500, 250]]),
    "detection_features": np.ones((2, 5)),
    "detection_logits": np.ones((2, 5)),
    "detection_class_boxes": np.ones((2, 5, 4)),
    "detection_pair_features": np.ones((2, 2)),
}


def change_features(path, draws):
    if path.suffix == ".json":
        return change_text(path, draws)
    keys = draws.sample(sorted(FEATURES), draws.choice([1, 1, 2]))
    arrays = FEATURES | {key: changed_array(FEATURES[key], draws) for key in keys}
    np.savez(path, **{key: values for key, values in arrays.items() if values is not None})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("change", [change_features, change_bytes])
def test_feature_files(tmp_path, change, save):
    graph = read_soundly(samples.graphs(tmp_path), "graphs").graphs[0]
    save(tmp_path / "a.npz", **FEATURES)
    paths = [tmp_path / "a.npz"]
    if save is np.savez:
        paths.append(write_json(tmp_path / "classes.json", samples.CLASSES))

    def use():
        files = FeatureFiles(tmp_path, [graph])
        example = Example(graph, next(files.features([graph])))
        check_features(example, files.origin, None, files.where(graph))
        for field, values in example.features.arrays().items():
            assert np.isfinite(values.astype(stored_type(field))).all()
        Index.of_record(example, 0, 0)
        inputs = Inputs.choose(
            "sgdet", example.features.row_shapes(), files.origin, VOCABULARY, max_detections=1
        )
        inputs.view(example)

    survives(use, change, paths)


PHOTO_KINDS = [
    ("JPEG", "RGB", {}),
    ("JPEG", "CMYK", {"progressive": True}),
    ("PNG", "RGBA", {}),
    ("PNG", "P", {"transparency": 3}),
    ("TIFF", "RGB", {}),
    ("TIFF", "F", {"compression": "tiff_lzw"}),
    ("WEBP", "RGBA", {}),
    ("GIF", "P", {"transparency": 3}),
    ("BMP", "P", {}),
    ("PPM", "I", {}),
]


def change_header_field(path, draws):
    """Sizes, counts, types and offsets are small integers near the start, or in TIFF near the end."""
    content = bytearray(path.read_bytes())
    width = draws.choice([1, 2, 4])
    start = draws.choice([draws.randrange(160), len(content) - width - draws.randrange(160)])
    value = draws.choice([0, 1, 2, 3, 5, 8, 11, 16, 32, 255, 256**width // 2, 256**width - 1])
    content[start : start + width] = value.to_bytes(width, draws.choice(["big", "little"]))
    path.write_bytes(content)


@pytest.mark.parametrize("change", [change_header_field, change_bytes])
@pytest.mark.parametrize(("image_format", "mode", "options"), PHOTO_KINDS)
def test_photos(tmp_path, monkeypatch, image_format, mode, options, change):
    monkeypatch.setattr(photos, "MAX_PIXELS", 100_000)  # A changed size may be valid, and slow to fill.
    path, exif = tmp_path / "photo", Image.Exif()
    exif[0x0112] = 6
    pixels = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
    Image.fromarray(pixels).convert(mode).save(path, image_format, exif=exif, **options)

    def use():
        width, height = photos.upright_size(path)
        loaded = photos.load(path)
        assert (loaded.shape, loaded.dtype) == ((height, width, 3), np.uint8)

    survives(use, change, [path])


def test_objects_given_from_python():
    clean = samples.line("a", samples.RIDER, width=512, height=256)
    for seed in range(EXAMPLES):
        record = copy.deepcopy(clean)
        mutations.change_structure(record, random.Random(seed))
        with contextlib.suppress(InputError):
            assert np.isfinite(graph_lines.from_record(record, VOCABULARY).boxes).all()
