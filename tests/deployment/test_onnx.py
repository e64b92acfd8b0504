"""The ONNX file against the predictor. Photos go through the example, in a process without JAX."""

import dataclasses
import json
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import ExifTags, Image

from dbiased_jax import Predictor, load_plugin
from dbiased_jax.core.features import FITTED_DETECTOR, FeatureOrigin
from dbiased_jax.datasets.generated import VOCABULARY
from dbiased_jax.detectors.fit import views
from dbiased_jax.detectors.fit.choice import Rules
from dbiased_jax.detectors.fit.heads import ANY_NAMES, HEADS, OWN_CLASSES
from dbiased_jax.detectors.fit.weights import FittedWeights
from dbiased_jax.detectors.fitted import Fitted
from dbiased_jax.files import array_files, manifests
from dbiased_jax.metrics.ranking import top_relations
from dbiased_jax.models.encoders.base import ENCODERS
from tests.builders import command
from tests.conftest import compiling
from tests.deployment.made_models import DETECTIONS, FEATURES, example_of, predicted, run_of, save_model
from tests.deployment.test_stablehlo import FOREIGN, GOOD, ROOT, ROWS, image_of
from tests.detectors.conftest import load_published
from tests.detectors.painted import shrink_networks

pytestmark = pytest.mark.usefixtures("quick_compilation")

EXAMPLE = ROOT / "examples/run_onnx.py"
TOLERANCE = 1e-3


def export(source, out, *options):
    return command("export", "--workdir", source, "--out", out, *options)


def triplets_of(line):
    """In the example's form."""
    for relation in line["relations"]:
        subject, object_ = (line["objects"][relation[end]] for end in ("subject", "object"))
        score = subject["score"] * relation["score"] * object_["score"]
        yield score, subject["label"], relation["predicate"], object_["label"], subject["box"], object_["box"]


def check_photos(path, predictor, photos):
    """Each of the predictor's top 20 is there with its score, and only near ties change places."""
    program = [sys.executable, "-I", Path(__file__).with_name("standalone_onnx.py"), path, *photos]
    done = subprocess.run(program, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 and not done.stderr, done.stderr
    results = json.loads(done.stdout)
    for photo, found in zip(photos, results, strict=True):
        expected = list(triplets_of(predictor(photo, full=True)))
        assert len(found) == len(expected)
        for wanted, in_its_place in zip(expected[:20], found, strict=False):
            [same] = (
                each
                for each in found
                if each[1:4] == list(wanted[1:4]) and np.allclose(each[4:], wanted[4:], atol=0.1)
            )
            for score in (same[0], in_its_place[0]):
                assert abs(score - wanted[0]) < min(TOLERANCE, 0.02 * wanted[0])
    return results


def noise_photos(folder):
    """Of several shapes. One has an EXIF turn, and one is partly transparent."""
    random, turned = np.random.default_rng(0), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for number, (size, channels) in enumerate([((120, 80), 3), ((70, 200), 3), ((30, 33), 4)]):
        photo = Image.fromarray(random.integers(0, 256, (9, 9, channels), np.uint8)).resize(size)
        photo.save(folder / f"{number}.png", exif=turned if number == 0 else None)
    return sorted(folder.glob("*.png"))


def save_fitted_model(folder, photo, variants, kinds, classes=VOCABULARY.objects, rules=None, **fields):
    """A run whose detector has heads with random weights."""
    random, pixels = np.random.default_rng(0), np.asarray(Image.open(photo))
    names = random.normal(size=(len(classes), 8)).astype(np.float32) / 8
    frozen = views.Frozen(names, with_resnet="cells" in kinds)
    viewer = views.Viewer(frozen, frozen.projections([pixels]) if "cells" in kinds else {})
    view = jax.tree.map(lambda part: part[None], viewer(pixels))
    heads = {
        kind: jax.tree.map(
            lambda form: random.normal(0, 0.1, form.shape).astype(np.float32),
            jax.eval_shape(lambda kind=kind: HEADS[kind].init(jax.random.key(0), view, names, False))[
                "params"
            ],
        )
        for kind in kinds
    }
    rules = rules or Rules(slope=1.3, offset=0.5)
    detector = Fitted(FittedWeights(classes, frozen.digest, rules, names, viewer.projections, heads), viewer)
    [features] = detector.extract([pixels], [np.float32([[0, 0, 9, 9]])])
    origin = FeatureOrigin(detector.identity, dict.fromkeys(("box_logits", "detection_logits"), classes))
    run = run_of(variants, features.row_shapes(), origin=origin, **fields)
    array_files.save(save_model(folder, run) / FITTED_DETECTOR, detector.own_weights())
    dataclasses.replace(run, fitted_detector=manifests.checksum(folder / FITTED_DETECTOR)).save(folder)
    return folder


@pytest.fixture
def photos(tmp_path, monkeypatch):
    shrink_networks(monkeypatch)
    return noise_photos(tmp_path)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("variants", "kinds", "settings"),
    [
        ("mlp", ANY_NAMES, {}),
        slow("mlp,sgdet", OWN_CLASSES, {"data__max_detections": 12}),
        slow("transformer", OWN_CLASSES, {"classes": ("moon", *VOCABULARY.objects[:0:-1])}),
        slow("motifs,sgcls", ANY_NAMES, {}),
        slow("vctree,sgdet", OWN_CLASSES, {}),
    ],
)
def test_pixels_give_the_predictors_triplets(tmp_path, photos, variants, kinds, settings):
    source = save_fitted_model(tmp_path / "run", photos[0], variants, kinds, **settings)
    assert export(source, tmp_path / "model", "--onnx", "--no-stablehlo") == 0
    results = check_photos(tmp_path / "model/model.onnx", Predictor(tmp_path / "model"), photos)
    assert min(map(len, results)) >= 20
    onnx.checker.check_model(tmp_path / "model/model.onnx", full_check=True)


def test_a_photo_without_detections_has_no_objects_and_no_triplets(tmp_path, photos):
    source = save_fitted_model(tmp_path / "run", photos[0], "mlp", ANY_NAMES, rules=Rules(min_score=1))
    assert export(source, tmp_path / "model.onnx") == 0
    results = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {"image": np.zeros((1, 1, 3), np.uint8)}
    )
    assert [result.shape for result in results] == [(0, 4), (0,), (0,), (0, 3), (0,), (0,)]


def run_on_boxes(session, image):
    types = {"labels": np.int32, "image_size": np.int32}
    inputs = {
        name if name == "image_size" else f"given_{name}": np.asarray(values, types.get(name, np.float32))
        for name, values in image.items()
    }
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))


def check_boxes(run, tmp_path, counts):
    source, random = save_model(tmp_path / "run", run), np.random.default_rng(0)
    assert export(source, tmp_path / "model.onnx", "--onnx", "boxes", "--max-boxes", max(counts)) == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    examples = [example_of(run, count, random) for count in counts]
    for example, expected in zip(examples, predicted(source, examples), strict=True):
        found = run_on_boxes(session, image_of(run, example))
        assert found["valid"]
        np.testing.assert_array_equal(found["boxes"], expected.boxes)
        np.testing.assert_array_equal(found["labels"], expected.labels)
        np.testing.assert_allclose(found["object_scores"], expected.object_scores, atol=1e-4)
        rows = run.inputs.view(example).pair_rows(found["triplets"][:, :2])
        assert len(set(rows)) == len(rows)
        wanted = expected.probabilities[rows, found["triplets"][:, 2]]
        np.testing.assert_allclose(found["predicate_scores"], wanted, atol=1e-4)
        relations, probabilities = top_relations(expected, 100)
        products = probabilities * expected.object_scores[relations[:, :2]].prod(axis=1)
        np.testing.assert_allclose(found["scores"], products, rtol=2e-3)
    return session


@pytest.mark.parametrize(
    ("variants", "settings"),
    [
        ("vctree,sgdet", {"rows": DETECTIONS}),
        *(slow(f"{encoder},{task}", {"rows": rows}) for encoder in ENCODERS for task, rows in ROWS.items()),
        slow("motifs,tde,sgcls", {"rows": FEATURES, "model__frequency_bias": True}),
        slow("motifs,tail_r", {"rows": FEATURES | {"pair_features": (5,)}, "evaluate__balance": 0.3}),
        slow("transformer,logit_adjustment", {"model__frequency_bias": True}),
        slow("vctree,sgdet", FOREIGN),
    ],
)
def test_boxes_give_the_predictors_triplets(tmp_path, variants, settings):
    check_boxes(run_of(variants, **settings), tmp_path, (0, 1, 2, 7, 30))


def test_a_run_without_a_detector_takes_boxes_and_flags_bad_ones(tmp_path):
    source = save_model(tmp_path / "run", run_of("mlp", {"feature_map": (3,)}))
    assert export(source, tmp_path / "new/model.ONNX", "--max-boxes", 3) == 0
    session = onnxruntime.InferenceSession(tmp_path / "new/model.ONNX")
    good = GOOD | {"image_size": (333, 250), "feature_map": np.ones((64, 2, 3))}
    found = run_on_boxes(session, good)
    assert found["valid"] and len(found["triplets"]) == 6 and found["boxes"].tolist() == GOOD["boxes"]
    for fault in [
        {"labels": [1, 2]},
        {"labels": [1, 2, 3, 4]},
        {"labels": [1, 2, 999]},
        {"boxes": [[0, 0, 9, 9]] * 4, "labels": [1] * 4},
        {"boxes": [[0, 0, np.nan, 9]] * 3},
        {"boxes": [[0.1, 0.1, 0.5, 0.9]] * 3},
        {"feature_map": np.ones((65, 2, 3))},
        {"feature_map": np.full((2, 2, 3), 1e6)},
    ]:
        found = run_on_boxes(session, good | fault)
        assert not found.pop("valid") and not any(map(len, found.values())), fault
    content = (tmp_path / "new/model.ONNX").read_bytes()
    assert not any(str(path).encode() in content for path in (ROOT, tmp_path))


def refusal(capsys, source, out, *options):
    assert export(source, out, *options) == 1 and not out.parent.exists()
    return capsys.readouterr().err


def test_a_plug_ins_encoder_is_exported_or_else_refused_by_name(tmp_path, capsys, own_registries):
    load_plugin(ROOT / "examples/plugin.py")

    @ENCODERS.register("spectral")
    class Spectral(ENCODERS["pooled"]):
        def relate(self, appearance, context, train):
            return jnp.abs(jnp.fft.fft(context.states))

    check_boxes(run_of(model__encoder="pooled"), tmp_path, [4])
    source = save_model(tmp_path / "spectral", run_of(model__encoder="spectral"))
    assert "the encoder 'spectral' cannot" in refusal(capsys, source, tmp_path / "new/model", "--onnx")


def test_a_published_detector_is_refused_by_name(tmp_path, capsys):
    source = save_model(tmp_path / "run", run_of("mlp", FEATURES, origin=FeatureOrigin({"kind": "detr"})))
    message = refusal(capsys, source, tmp_path / "new/model", "--onnx")
    assert "the detector 'detr' cannot" in message and "--onnx boxes" in message


def test_the_extra_is_named_and_no_file_is_replaced(tmp_path, capsys, monkeypatch):
    source, taken = save_model(tmp_path / "run", run_of("mlp")), tmp_path / "taken.onnx"
    taken.write_text("mine")
    assert export(source, taken) == 1 and "exists" in capsys.readouterr().err and taken.read_text() == "mine"
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "the extra `onnx`" in refusal(capsys, source, tmp_path / "new/model.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("names", [{}, {"classes": "person,dog,kite,street", "predicates": "on,chase,hold"}])
def test_the_bundled_model_gives_the_predictors_triplets(tmp_path, shared, capsys, names):
    load_published("owl", classes=["cup"])
    path, flags = tmp_path / "model.onnx", [f"--{flag}={value}" for flag, value in names.items()]
    assert command("export", "--out", path, *flags) == 0
    photos = [
        *sorted((shared / "data/photos").glob("*.jpg"))[:5],
        *sorted((shared / "data/everyday/vrd-tune").glob("*.jpg"))[:15],
    ][:: 7 if names else 1]
    with compiling(quickly=False):
        [(score, *triplet), *_], *_ = check_photos(path, Predictor(**names), photos)
    runpy.run_path(EXAMPLE)["main"](path, photos[0], "1")
    path.unlink()  # pytest would keep its 360 MB.
    assert capsys.readouterr().out.split("\t")[:4] == [f"{score:.4f}", *triplet[:3]]
    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) < 50


def test_the_example_reads_sixteen_bit_grey(tmp_path):
    grey = np.arange(256).reshape(16, 16, 1)
    Image.fromarray(np.uint16(257 * grey[..., 0])).save(tmp_path / "deep.png")
    pixels = runpy.run_path(str(EXAMPLE))["read_photo"](tmp_path / "deep.png")
    np.testing.assert_array_equal(pixels, grey.repeat(3, axis=2))
