"""`prepare --photos` fits a detector. These photos are painted, so they show that it learns, and no more."""

import contextlib
import io
import json
import re
import shutil
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import expit

from dbiased_jax import InputError, Predictor, Vocabulary, photos
from dbiased_jax.core import boxes as box_ops
from dbiased_jax.core.graphs import GraphSet
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.detectors.fit import choice, head_training, procedure, views
from dbiased_jax.detectors.fit.choice import Rules, Shortlist
from dbiased_jax.detectors.fit.heads import HEADS, Candidates
from dbiased_jax.detectors.labelled_photos import LabelledPhotos
from dbiased_jax.detectors.loading import load_detector
from dbiased_jax.files import array_files
from tests.builders import command, flags_of, graph_of, random_boxes, read_examples, write_lines
from tests.detectors import painted


@pytest.fixture(scope="module", autouse=True)
def tiny_networks():
    with pytest.MonkeyPatch.context() as monkeypatch:
        painted.shrink_networks(monkeypatch)
        yield


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(head_training, "STEPS_FOR_ONE_PHOTO", 2)


def prepare(folder, *more, out="set"):
    return command(
        "prepare", folder / "labels.jsonl", "--photos", folder / "photos", "--out", folder / out, *more
    )


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, tiny_networks):
    """The folder, with `set` in it, and what `prepare` printed."""
    folder = tmp_path_factory.mktemp("fitted")
    painted.paint(folder)
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output:
        assert prepare(folder) == 0
    output.seek(0)
    return folder, " ".join(output.read().split())


def train(folder, workdir, variants, *more, steps=4):
    flags = flags_of(train__steps=steps, train__validate_every=steps, train__batch_size=4)
    return command(
        "train", "--config", f"base:{variants}", "--data", folder / "set", "--workdir", workdir, *flags, *more
    )


def test_it_finds_the_objects_of_held_out_photos_and_says_so(fitted):
    folder, printed = fitted
    for graph, features in read_examples(PreparedSet(folder / "set"), "test"):
        found = features.regions(graph, detected=True)
        overlaps = box_ops.iou(graph.boxes[:, None], found.boxes[None])
        assert ((overlaps > 0.5) & (graph.labels[:, None] == found.best_classes()[0])).any(axis=1).all()
        assert len(found.boxes) < 15
        assert features.regions(graph, detected=False).best_classes()[0].tolist() == graph.labels.tolist()
    assert float(re.search(r"mAP at IoU 0.5 is ([\d.]+)\. ", printed)[1]) > 80
    assert "both ends of 100.0% of the relations" in printed
    assert not (folder / "set.dbiased-partial").exists()


def test_a_fit_for_any_names_needs_no_resnet_and_treats_a_name_alike_in_any_list(tmp_path, monkeypatch):
    monkeypatch.setattr(views, "RESNET_SOURCE", str(tmp_path / "absent"))
    monkeypatch.setattr(head_training, "STEPS_FOR_ONE_PHOTO", 10)
    [line, *_] = painted.paint(tmp_path)
    assert prepare(tmp_path, "--detector", "fit-owl") == 0
    own, other = (load_detector(str(tmp_path / "set"), wanted=names) for names in (None, ["green", "red"]))
    assert (own.classes, other.classes, other.identity) == (("blue", "red"), ("green", "red"), own.identity)
    photo = photos.load(tmp_path / "photos" / line["id"])
    [(*_, first)], [(*_, second)] = (each.run_network([photo]) for each in (own, other))
    np.testing.assert_allclose(second.of_heads[0].logits[:, 1], first.of_heads[0].logits[:, 1], atol=0.02)
    assert np.abs(first.of_heads[0].logits - first.view.logits).max() > 0.1
    assert other.extract([photo], [None])[0].detection_logits.shape[1] == 3


def test_the_weights_travel_to_a_run_and_an_export_that_predict_from_photos_alone(fitted, tmp_path):
    folder = shutil.copytree(fitted[0], tmp_path / "copy")
    assert train(folder, tmp_path / "run", "sgdet", steps=40) == 0
    [(graph, features)] = read_examples(PreparedSet(folder / "set"), "test", 1)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["metrics"]["both_ends"] == 100
    assert (
        command("export", "--workdir", tmp_path / "run", "--out", tmp_path / "model", "--no-stablehlo") == 0
    )
    shutil.rmtree(folder / "set")
    shutil.rmtree(tmp_path / "run")

    line = Predictor(tmp_path / "model", min_score=0)(folder / "photos" / graph.id)
    np.testing.assert_allclose([one["box"] for one in line["objects"]], features.detection_boxes, atol=0.02)
    assert all(
        one["score"] <= best + 0.01
        for one, best in zip(line["objects"], features.regions(graph, True).best_classes()[1], strict=True)
    )
    ends = [line["objects"][line["relations"][0][end]]["box"] for end in ("subject", "object")]
    assert (box_ops.iou(np.array(ends), graph.boxes) > 0.5).all()

    path, arrays = tmp_path / "model/detector.npz", array_files.load(tmp_path / "model/detector.npz")
    damages = {
        "has changed": lambda: array_files.save(path, arrays | {"names": -arrays["names"]}),
        "is damaged": lambda: path.write_bytes(path.read_bytes()[:999]),
        "is missing": path.unlink,
    }
    for message, damage in damages.items():
        damage()
        with pytest.raises(InputError, match=message):
            Predictor(tmp_path / "model")(folder / "photos" / graph.id)
        assert (
            command("export", "--workdir", tmp_path / "model", "--out", tmp_path / "b", "--no-stablehlo") == 1
        )


def test_a_run_without_features_needs_its_detector_too_and_none_starts_without_it(fitted, tmp_path, capsys):
    folder = shutil.copytree(fitted[0], tmp_path / "copy")
    assert train(folder, tmp_path / "run", "mlp", "--config.data.boxes_only=true") == 0
    line = Predictor(tmp_path / "run", min_score=0.3)(folder / "photos/21.png")
    assert {one["label"] for one in line["objects"]} == {"blue", "red"}
    assert (
        command("evaluate", "--workdir", tmp_path / "run", "--on-detections", "--json", tmp_path / "a.json")
        == 0
    )
    assert json.loads((tmp_path / "a.json").read_text())["metrics"]["both_ends"] == 100
    for place in (tmp_path / "run", folder / "set"):
        (place / "detector.npz").unlink()
    with pytest.raises(InputError, match="is missing"):
        Predictor(tmp_path / "run")(folder / "photos/21.png")
    assert (
        train(folder, tmp_path / "other", "mlp") == 1 and "detector.npz is missing" in capsys.readouterr().err
    )


@pytest.mark.slow
def test_a_run_on_given_detections_does_not_detect_by_itself(fitted, tmp_path):
    painted.paint(tmp_path)
    assert prepare(tmp_path, "--detector", fitted[0] / "set", "--detections", tmp_path / "labels.jsonl") == 0
    assert train(tmp_path, tmp_path / "run", "sgdet") == 0
    with pytest.raises(InputError, match="another detector's boxes"):
        Predictor(tmp_path / "run")(tmp_path / "photos/0.png")


@pytest.mark.slow
def test_a_run_on_annotated_boxes_is_scored_on_detections_and_predicts_with_them(fitted, tmp_path):
    assert train(fitted[0], tmp_path / "run", "mlp") == 0
    assert (
        command("evaluate", "--workdir", tmp_path / "run", "--on-detections", "--json", tmp_path / "a.json")
        == 0
    )
    scores = json.loads((tmp_path / "a.json").read_text())
    assert (scores["task"], scores["metrics"]["both_ends"]) == ("sgdet", 100)
    line = Predictor(tmp_path / "run")(fitted[0] / "photos/21.png")
    assert sorted(one["label"] for one in line["objects"]) == ["blue", "red"]


def test_a_fitted_detector_prepares_another_set(fitted, tmp_path):
    painted.paint(tmp_path, ["train", "test"])
    assert prepare(tmp_path, "--detector", fitted[0] / "set/detector.npz") == 0
    origins = (PreparedSet(folder / "set").description.origin for folder in (tmp_path, fitted[0]))
    assert next(origins) == next(origins) and (tmp_path / "set/detector.npz").exists()


def test_each_photo_is_seen_once_and_a_stopped_fit_ends_with_the_same_set(tmp_path, monkeypatch, hasty):
    lines, seen, view = painted.paint(tmp_path), [], views.Frozen.view
    monkeypatch.setattr(views.Frozen, "view", lambda *arguments: seen.append(1) or view(*arguments))
    assert prepare(tmp_path, out="unbroken") == 0
    assert len(seen) == len(lines)

    trained, train_head = [], head_training.train

    def stopped_once(head, *arguments):
        trained.append(head)
        if len(trained) == 2:
            raise KeyboardInterrupt
        return train_head(head, *arguments)

    monkeypatch.setattr(head_training, "train", stopped_once)
    assert prepare(tmp_path) != 0
    next((tmp_path / "set.dbiased-partial").rglob("views/*.npz")).write_bytes(b"cut short")
    assert prepare(tmp_path, "--shard", "0/2") == prepare(tmp_path, "--shard", "1/2") == 0
    assert len(seen) == 2 * len(lines) + 1 and len(trained) == 3
    assert PreparedSet(tmp_path / "set").description == PreparedSet(tmp_path / "unbroken").description


@pytest.mark.slow
def test_a_fit_that_goes_on_after_corrections_keeps_nothing_stale(tmp_path, monkeypatch, hasty):
    painted.paint(tmp_path)
    assert prepare(tmp_path, out="unbroken") == 0
    (tmp_path / "photos").rename(tmp_path / "right")
    (tmp_path / "photos").mkdir()
    for path in (tmp_path / "right").iterdir():
        Image.new("RGB", painted.SIZE).save(tmp_path / "photos" / path.name)
    with monkeypatch.context() as patch:
        patch.setattr(choice, "tune", lambda *_: signal.raise_signal(signal.SIGINT))
        assert prepare(tmp_path) != 0
    shutil.copytree(tmp_path / "right", tmp_path / "photos", dirs_exist_ok=True)
    assert prepare(tmp_path) == 0
    assert PreparedSet(tmp_path / "set").description == PreparedSet(tmp_path / "unbroken").description


def test_a_damaged_or_missing_photo_is_named_and_the_work_is_kept(tmp_path, capsys, hasty):
    painted.paint(tmp_path)
    path = tmp_path / "photos/17.png"
    whole = path.read_bytes()
    for damage in (path.unlink, lambda: path.write_bytes(whole[: len(whole) // 2])):
        damage()
        assert prepare(tmp_path) == 1 and "17.png" in capsys.readouterr().err
    assert len(list((tmp_path / "set.dbiased-partial").rglob("views/*.npz"))) == 17
    path.write_bytes(whole)
    assert prepare(tmp_path) == 0


@pytest.mark.parametrize(
    "case",
    [
        "photos without boxes",
        "no validation",
        *(pytest.param(case, marks=pytest.mark.slow) for case in ("a class without a box", "one class")),
    ],
)
def test_odd_sets_give_a_detector(tmp_path, hasty, case):
    lines, classes = painted.paint(tmp_path), ["blue", "red"]
    if case == "photos without boxes":
        lines = [
            line | {"objects": [], "relations": []} if number % 2 else line
            for number, line in enumerate(lines)
        ]
    elif case == "no validation":
        lines = [
            line | {"objects": [], "relations": []} if line["split"] == "val" else line for line in lines
        ]
    elif case == "a class without a box":
        classes = ["blue", "ghost", "red"]
    else:
        classes = ["red"]
        lines = [line | {"objects": [one | {"label": "red"} for one in line["objects"]]} for line in lines]
    write_lines(tmp_path / "labels.jsonl", lines)
    (tmp_path / "names.json").write_text(json.dumps({"objects": classes, "predicates": ["before"]}))
    assert prepare(tmp_path, "--vocabulary", tmp_path / "names.json") == 0
    detector = load_detector(str(tmp_path / "set"))
    for photo in (photos.load(tmp_path / "photos/0.png"), np.zeros((1, 1, 3), np.uint8)):
        [(_, found)] = detector.regions([photo], [None])
        assert detector.classes == tuple(classes) and found.logits.shape[1] == len(classes) + 1
        assert np.isfinite(found.logits).all() and (found.boxes < photo.shape[1::-1] * 2).all()


def test_a_set_without_a_training_box_is_refused(tmp_path):
    (tmp_path / "image").touch()
    labelled = LabelledPhotos(GraphSet(Vocabulary(("red",), ("on",)), [graph_of([], [])]), tmp_path)
    with pytest.raises(InputError, match="no training photo has a box"):
        procedure.fit(labelled, tmp_path / "scratch")


def test_a_large_set_is_fitted_on_a_bounded_share_that_has_its_rare_classes():
    graphs = [graph_of([[0, 0, 9, 9]], [2 if number % 1000 == 0 else 1]) for number in range(20_000)]
    chosen = procedure.select(graphs, "train")
    assert len(chosen) == procedure.MOST_PHOTOS["train"]
    assert sum(graph.labels[0] == 2 for graph in chosen) == 20


def test_two_heads_that_agree_give_one_box_with_their_mixed_score():
    box, other = [10.0, 10, 49, 49], [60.0, 60, 89, 89]
    tokens = Shortlist(np.array([[0.8], [0.4]]), np.array([box, other]))
    cells = Shortlist(np.array([[0.4]]), np.array([box]) + 2)
    found = choice.choose([tokens, cells], (100, 100), Rules(cell_share=0.25))
    np.testing.assert_allclose(found.best_classes()[1], [0.7, 0.3], rtol=1e-5)
    np.testing.assert_allclose(found.boxes, [np.add(box, 1), other])


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 0.5, 1]))
def test_detections_are_few_and_sure_enough(seed, share):
    random = np.random.default_rng(seed)
    both = (Shortlist(random.random((90, 3)) ** 9, random_boxes(90, random)) for _ in range(2))
    found = choice.choose(list(both), (100, 100), Rules(cell_share=share, min_score=0.1))
    assert 0 < len(found.boxes) <= 60 and (found.best_classes()[1] >= 0.1).all()


def test_tuning_trusts_the_head_that_is_right():
    random = np.random.default_rng(0)
    truths = [graph_of(random_boxes(3, random), [1, 1, 1]) for _ in range(30)]
    pairs = [
        (
            Shortlist(np.full((3, 1), 0.2), truth.boxes),
            Shortlist(np.full((3, 1), 0.9), random_boxes(3, random)),
        )
        for truth in truths
    ]
    assert choice.tune(truths, pairs).cell_share == 0


def test_calibration_recovers_a_known_line():
    random = np.random.default_rng(0)
    logits = random.normal(-1, 2, 20_000)
    is_hit = random.random(len(logits)) < expit(1.7 * logits + 0.8)
    assert choice.calibrate(logits, is_hit) == pytest.approx((1.7, 0.8), abs=0.08)


@pytest.mark.parametrize("head", HEADS.values())
def test_perfect_candidates_cost_nothing_and_padding_changes_nothing(head):
    box = np.array([[0.25, 0.25, 0.75, 0.75]], np.float32)
    centre, boxes = np.isin(np.arange(16), [5, 6, 9, 10]), np.tile(np.float32([0, 0, 0.1, 0.1]), (16, 1))
    boxes[centre] = box
    perfect = Candidates(np.where(centre, 20, -20).astype(np.float32)[:, None], boxes)
    assert head_training.summed_loss(head, perfect, box, np.array([0])) == pytest.approx((0, 4), abs=1e-5)
    unsure = perfect._replace(logits=perfect.logits * 0)
    padded = head_training.summed_loss(head, unsure, np.vstack([box, box]), np.array([0, -1]))
    assert padded == pytest.approx((16 * np.log(2) / 4, 4), abs=1e-5)
