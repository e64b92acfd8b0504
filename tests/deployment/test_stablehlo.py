"""The artifact against the predictor, in a process that cannot import this package."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from dbiased_jax import Predictor
from dbiased_jax.core.features import FeatureOrigin
from dbiased_jax.export.image_function import score_image
from dbiased_jax.models.encoders.base import ENCODERS
from dbiased_jax.runs.stored_weights import load_variables
from tests.builders import command
from tests.deployment.made_models import (
    CLASSES,
    DETECTIONS,
    FEATURES,
    SIZE,
    example_of,
    predicted,
    run_of,
    save_model,
)

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/run_stablehlo.py"
ROWS = {"predcls": FEATURES, "sgcls": FEATURES, "sgdet": DETECTIONS}
FOREIGN = {
    "rows": DETECTIONS | {"detection_logits": (4,)},
    "origin": FeatureOrigin(classes={"detection_logits": ("a", "b", "c")}),
}


def standalone(folder, images, tmp_path):
    """For each image, the artifact's outputs or its error."""
    paths = [tmp_path / f"{number}.npz" for number in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        np.savez(path, **image)
    program = [sys.executable, "-I", Path(__file__).with_name("standalone.py"), folder]
    done = subprocess.run(
        program, input="\n".join(map(str, paths)), capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    return [dict(np.load(path)) if line == "ok" else line for path, line in zip(paths, lines, strict=True)]


def image_of(run, example, exact=False):
    sample = run.inputs.view(example)._asdict()
    roles = ["boxes", "features", "logits", "class_boxes", "pair_features", "feature_map"]
    roles += ["labels"] * (run.config.task == "predcls")
    image = {role: sample[role] for role in roles if sample[role] is not None}
    image["image_size"] = np.int32(SIZE)
    return image | ({"count": np.int32(len(image["boxes"]))} if exact else {})


def check_against_the_predictor(run, tmp_path, limit, padded, exact=(), options=()):
    folder, random = tmp_path / "model", np.random.default_rng(0)
    source = save_model(tmp_path / "run", run)
    assert command("export", "--workdir", source, "--out", folder, "--max-boxes", limit, *options) == 0
    examples = [example_of(run, count, random) for count in (*padded, *exact)]
    images = [image_of(run, example, number >= len(padded)) for number, example in enumerate(examples)]
    *results, too_many = standalone(
        folder, [*images, image_of(run, example_of(run, limit + 1, random), exact=True)], tmp_path
    )
    assert f"boxes_plus_one <= {limit + 1}" in too_many
    worst = 0
    for result, expected in zip(results, predicted(folder, examples), strict=True):
        assert isinstance(result, dict), result
        for name in ("boxes", "labels", "pairs"):
            np.testing.assert_array_equal(result[name], getattr(expected, name))
        for found, wanted in [
            (result["scores"], expected.object_scores),
            (result["probabilities"], expected.probabilities),
        ]:
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4)
            worst = max(worst, np.abs(found - wanted).max(initial=0))
    print(f"largest difference: {worst:.1e}")
    # Weights that gave every pair the same scores would hide any mistake.
    assert results[len(padded) - 1]["probabilities"].std(axis=0).max() > 0.002


def test_detections_and_a_feature_map_give_the_predictors_scores(tmp_path):
    check_against_the_predictor(run_of("vctree,sgdet", DETECTIONS), tmp_path, 20, (0, 1, 7, 20))


@pytest.mark.parametrize(("count", "room"), [(1, 1), (5, 8)])
def test_the_function_of_fixed_shapes_gives_the_predictors_scores(tmp_path, count, room):
    run = run_of("mlp")
    folder, example = save_model(tmp_path / "run", run), example_of(run, count, np.random.default_rng(0))
    image = image_of(run, example, exact=True)
    for name in ("boxes", "labels"):
        image[name] = np.resize(image[name], (room, *image[name].shape[1:]))
    result = jax.jit(lambda *arguments: score_image(run, *arguments))(load_variables(folder, run), image)
    [expected], pairs = predicted(folder, [example]), count * (count - 1)
    assert result["valid"] and len(result["pairs"]) == room * (room - 1)
    np.testing.assert_array_equal(result["pairs"][:pairs], expected.pairs)
    np.testing.assert_allclose(result["probabilities"][:pairs], expected.probabilities, atol=1e-5)


def test_padding_does_not_count_as_crowding(tmp_path):
    fields = {"evaluate__balance": 0.5, "evaluate__balance_per_image": True, "evaluate__usual_pairs": 30.0}
    run = run_of("mlp", **fields)
    run.statistics.predicate_counts[0] = 1  # So that random weights still find relations likely.
    check_against_the_predictor(run, tmp_path, 12, (3, 7))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variants", "settings"),
    [
        *((f"{encoder},{task}", {"rows": rows}) for encoder in ENCODERS for task, rows in ROWS.items()),
        ("motifs,tde,sgcls", {"rows": FEATURES, "model__frequency_bias": True}),
        ("vctree,tde", {}),
        ("motifs,tail_r", {"rows": FEATURES | {"pair_features": (5,)}, "evaluate__balance": 0.3}),
        ("transformer,logit_adjustment", {"model__frequency_bias": True}),
        ("vctree,sgdet", FOREIGN),
    ],
)
def test_every_network_gives_the_predictors_scores(tmp_path, variants, settings):
    check_against_the_predictor(run_of(variants, **settings), tmp_path, 64, (0, 1, 2, 7, 32, 64), (0, 9))


@pytest.mark.slow
def test_the_limit_of_an_sgdet_run_is_no_more_than_its_own(tmp_path):
    source = save_model(tmp_path / "run", run_of("transformer,sgdet", DETECTIONS, data__max_detections=9))
    assert command("export", "--workdir", source, "--out", tmp_path / "model") == 0
    assert json.loads((tmp_path / "model/model.json").read_text())["max_boxes"] == 9


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    source = save_model(folder / "run", run_of("motifs"))
    options = "--balance", 0.4, "--max-boxes", 8
    assert command("export", "--workdir", source, "--out", folder / "model", *options) == 0
    return folder / "model"


@pytest.fixture(scope="module")
def model(exported):
    return runpy.run_path(EXAMPLE)["Model"](exported)


GOOD = {"boxes": [[-9, 5, 60, 70], [30, 20, 400, 90], [0, 9, 50, 300]], "labels": [1, 5, CLASSES - 1]}


def test_boxes_are_resized_clipped_ordered_and_ranked_as_the_predictor_does(exported, model):
    predictor, names, random = Predictor(exported), model.manifest["object_names"], np.random.default_rng(0)
    for size in [SIZE, *random.integers(200, 3000, (30, 2)).tolist()]:
        # Motifs orders boxes by their centres. Among these five, only rounding decides.
        boxes = GOOD["boxes"] + [
            [91 - reach, 7, 91 + reach, 80] for reach in random.permutation(90)[:5].tolist()
        ]
        labels = random.integers(1, CLASSES, len(boxes))
        objects = [{"label": names[label], "box": box} for box, label in zip(boxes, labels, strict=True)]
        expected = predictor(objects=objects, size=tuple(size))["relations"]
        found = list(model.relations(model(boxes=boxes, labels=labels, image_size=size)))
        assert [score for score, *_ in found] == pytest.approx([one["score"] for one in expected], abs=1e-4)
        assert {(int(subject[-1]), name, int(object_[-1])) for _, subject, name, object_ in found} == {
            (one["subject"], one["predicate"], one["object"]) for one in expected
        }
    assert (model.manifest["balance"], model.manifest["max_boxes"]) == (0.4, 8)
    assert model.manifest["outputs"]["probabilities"]["shape"] == ["boxes * (boxes - 1)", 13]


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("labels", 0, 0),
        ("labels", 2, CLASSES),
        ("boxes", (1, 0), np.nan),
        ("boxes", (1, 2), np.inf),
        ("boxes", (1, 2), 29),
        ("boxes", slice(3), [0.1, 0.2, 0.5, 0.9]),
        ("boxes", 1, [340, 20, 400, 90]),
        ("image_size", 1, 0),
        ("count", (), 9),
        ("count", (), -1),
    ],
)
def test_a_bad_value_is_flagged_and_gets_no_scores(model, name, index, value):
    image = {
        "boxes": np.float32(GOOD["boxes"] + [[np.nan] * 4] * 5),  # Padding may hold anything.
        "labels": np.int32(GOOD["labels"] + [-7] * 5),
        "image_size": np.int32(SIZE),
        "count": np.array(3, np.int32),
    }
    result = model.call(model.weights, image)
    assert result["valid"] and np.isfinite(result["probabilities"]).all()
    assert not np.asarray(result["probabilities"])[6:].any()
    image[name][index] = value
    result = model.call(model.weights, image)
    assert (
        not result["valid"] and np.isnan(result["probabilities"]).all() and np.isnan(result["scores"]).all()
    )


def test_the_example_names_what_is_wrong(exported, model, tmp_path):
    with pytest.raises(ValueError, match="9 boxes pass this model's limit of 8"):
        model(boxes=[[0, 0, 9, 9]] * 9, labels=[1] * 9, image_size=SIZE)
    with pytest.raises(ValueError, match="labels has 2 rows; 3 boxes need 3"):
        model(**GOOD | {"labels": [1, 2]}, image_size=SIZE)
    assert model(boxes=[], labels=[], image_size=SIZE)["probabilities"].shape == (0, 13)
    for name in ("model.stablehlo", "weights.npz"):
        path = shutil.copytree(exported, tmp_path / name) / name
        path.write_bytes(path.read_bytes()[:-1])
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            type(model)(path.parent)


def test_the_artifact_holds_no_path(exported):
    for path in exported.iterdir():
        for text in (str(ROOT), str(exported.parent), ".py\0", "site-packages"):
            assert text.encode() not in path.read_bytes(), path
