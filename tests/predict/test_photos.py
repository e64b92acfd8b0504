"""From photos to graphs, with the real DETR and with a narrow Faster R-CNN."""

import json
import os
import shutil

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from safetensors.numpy import load_file

from dbiased_jax import InputError, Predictor, Vocabulary, predict_video
from dbiased_jax.core import boxes
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.detectors.class_mapping import map_classes
from dbiased_jax.predict.input_files import drawing_paths
from tests.builders import command, read_examples, read_lines, write_lines
from tests.detectors.conftest import detr  # noqa: F401 (Skips or fails without the weights.)

PHOTO = "data/photos/2386621.jpg"
DETR = "--detector", "detr"


def triplets(line):
    labels = [entry["label"] for entry in line["objects"]]
    return [(labels[r["subject"]], r["predicate"], labels[r["object"]]) for r in line["relations"]]


def test_class_names_map_by_name_then_by_synonym():
    vocabulary = Vocabulary(("Table", "bag", "dining table", "sofa"), ("on",))
    assert map_classes(["dining table", "couch", "zebra", "table"], vocabulary).tolist() == [0, 3, 4, 0, 1]


def test_drawings_stay_in_their_folder_and_never_share_a_name(tmp_path):
    paths = drawing_paths(["../../a.jpg", "b/A.PNG", "/etc/x", "..", "猫.jpg"], tmp_path, overwrite=False)
    assert [path.relative_to(tmp_path).name for path in paths.values()] == [
        "a.png",
        "A.2.png",
        "x.png",
        "__.png",
        "猫.png",
    ]
    assert {path.parent for path in paths.values()} == {tmp_path}


@pytest.mark.usefixtures("detr")
def test_odd_photos_work_and_a_broken_one_does_not_stop_the_rest(shared, tmp_path, capsys):
    folder, photo = tmp_path / "фото", Image.open(shared / PHOTO)
    folder.mkdir()
    shutil.copy(shared / PHOTO, folder / "plain.JPG")
    (folder / "cut.jpg").write_bytes((shared / PHOTO).read_bytes()[:3000])
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.png", exif=exif)
    photo.convert("RGBA").save(folder / "rgba.png")
    photo.convert("CMYK").save(folder / "cmyk.tif")
    photo.convert("L").save(folder / "grey.png")
    Image.fromarray(np.asarray(photo.convert("L")).astype(np.uint16) * 257).save(folder / "deep.png")
    photo.resize((photo.width * 17, photo.height * 17)).save(folder / "huge.jpg")
    Image.new("RGB", (3, 2)).save(folder / os.fsdecode(b"caf\xe9.png"))

    assert (
        command("predict", folder, *DETR, "--out", tmp_path / "graphs.jsonl", "--draw", tmp_path / "drawn")
        == 1
    )
    assert "cut.jpg: it is damaged or cut short" in capsys.readouterr().err
    lines = {line.pop("id"): line for line in read_lines(tmp_path / "graphs.jsonl")}
    assert len(lines) == len(list((tmp_path / "drawn").iterdir())) == 8
    plain = lines["plain.JPG"]
    assert 0 < len(plain["relations"]) <= 10
    for name in ("turned.png", "rgba.png", "cmyk.tif"):
        assert triplets(lines[name]) == triplets(plain), name
    assert triplets(lines["deep.png"]) == triplets(lines["grey.png"])
    small, huge = (
        np.array([each["box"] for each in line["objects"]]) / line["width"]
        for line in (plain, lines["huge.jpg"])
    )
    assert np.abs(huge - small[0]).max(axis=1).min() < 0.02
    assert lines["caf\\xe9.png"]["relations"] == []

    graph = Predictor(detector="detr")(folder / "plain.JPG", embeddings=True, draw=tmp_path / "one.png")
    assert triplets(graph) == triplets(plain)
    assert len({entry["embedding"].tobytes() for entry in graph["relations"]}) == len(plain["relations"])
    assert Image.open(tmp_path / "one.png").width > photo.width


@pytest.mark.usefixtures("detr")
def test_a_folder_gives_every_kind_of_photo_and_counts_the_rest(shared, tmp_path, capsys):
    folder = shutil.copytree(shared / "cases/photo-extensions/photos", tmp_path / "photos")
    folder.chmod(0o755)
    image = Image.open(folder / "a.jpg")
    image.save(folder / "d.mpo", save_all=True, append_images=[image])
    pillow_heif.from_pillow(image).save(folder / "e.heic")
    for name in ("f.mp4", "g.MP4", "h.dng", ".i.jpg"):
        (folder / name).touch()
    (folder / "album").symlink_to(tmp_path)
    (folder / "gone.jpg").symlink_to(tmp_path / "absent")
    assert command("predict", folder, *DETR, "--out", tmp_path / "graphs.jsonl") == 0
    found = [(line["id"], line["width"], line["height"]) for line in read_lines(tmp_path / "graphs.jsonl")]
    assert found == [(name, 64, 48) for name in ("a.jpg", "b.jfif", "c.avif", "d.mpo", "e.heic")]
    counts = ".mp4 files (2), hidden photos (1), links to folders (1), broken links (1), .dng files (1)"
    assert counts in capsys.readouterr().err


@pytest.fixture(scope="module")
def labelled(shared, tmp_path_factory):
    """Copies of one photo, whose annotations refer to a copy twice the size."""
    folder = tmp_path_factory.mktemp("labelled")
    # The detector's weights are random, so the objects are put where it finds some.
    found = load_file(shared / "golden/parity/detector/io.safetensors")["detections.boxes"] * 842 / 325
    largest = found[np.argsort(boxes.area(found))[::-1]]
    corners = largest[0], largest[boxes.iou(largest[0], largest) < 0.2][0]
    objects = [
        {"label": label, "box": box.astype(int).tolist()}
        for label, box in zip(("cup", "desk"), corners, strict=True)
    ]
    relations = [{"subject": 0, "predicate": "on", "object": 1}]
    lines = []
    for split in ("train", "val", "test"):
        shutil.copy(shared / "golden/parity/detector/photo.png", folder / f"{split}.png")
        line = {"id": f"{split}.png", "split": split, "width": 842, "height": 602}
        lines.append(line | {"objects": objects, "relations": relations})
    write_lines(folder / "labels.jsonl", lines)
    return folder


@pytest.fixture(scope="module")
def checkpoint(shared):
    return shared / "golden/parity/detector/model_final.pth"


def prepare(labelled, checkpoint, out, *more):
    options = "--photos", labelled, "--detector", checkpoint, "--short-side", 233, "--out", out
    return command("prepare", labelled / "labels.jsonl", *options, *more)


@pytest.mark.parametrize(
    "task", [*(pytest.param(task, marks=pytest.mark.slow) for task in ("predcls", "sgcls")), "sgdet"]
)
def test_one_prepared_set_serves_each_task_and_only_its_detector_predicts(
    labelled, checkpoint, tmp_path, task
):
    assert prepare(labelled, checkpoint, tmp_path / "set") == 0
    [example] = read_examples(PreparedSet(tmp_path / "set"), "test")
    assert 800 < example.features.detection_boxes[:, 2].max() <= 842
    flags = "--config.train.steps=2", "--config.data.boxes_only=false", "--config.train.batch_size=1"
    assert (
        command(
            "train",
            "--config",
            f"quickstart:{task}",
            "--data",
            tmp_path / "set",
            "--workdir",
            tmp_path,
            *flags,
        )
        == 0
    )

    predictor, photo = Predictor(tmp_path, detector=checkpoint), labelled / "test.png"
    objects = read_lines(labelled / "labels.jsonl")[0]["objects"]
    if task == "sgdet":
        assert len((graph := predictor(photo, threshold=0, top_k=5))["relations"]) == 5
        frames = predict_video([photo] * 3, predictor, threshold=0, top_k=5)
        assert list(map(triplets, frames)) == [triplets(graph)] * 3
        assert len(predictor(photo, objects, size=(842, 602), full=True)["relations"]) == 2
    else:
        graph = predictor(photo, objects, size=(842, 602), threshold=0)
        assert [entry["box"] for entry in graph["objects"]] == [entry["box"] for entry in objects]
        assert len(graph["relations"]) == 1
        assert len(predictor(photo, objects, size=(842, 602), full=True)["relations"]) == 2
        if task == "sgcls":
            unlabelled = [{"box": entry["box"]} for entry in objects]
            assert predictor(photo, unlabelled, size=(842, 602), threshold=0) == graph
        with pytest.raises(InputError, match="looks at pixels"):
            predictor(objects=objects)
    with pytest.raises(InputError, match=r"Name the Faster R-CNN's checkpoint .* with --detector"):
        Predictor(tmp_path)(photo)

    manifest = json.loads((tmp_path / "run.json").read_text())
    manifest["inputs"]["origin"]["detector"]["weights"] = "another digest"
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r"another digest.*Use the same detector"):
        Predictor(tmp_path, detector=checkpoint)(photo)


def test_another_detectors_boxes_get_our_features(labelled, checkpoint, tmp_path):
    desk = read_lines(labelled / "labels.jsonl")[0]["objects"][1]
    found = {"id": "test.png", "objects": [desk | {"score": 0.75}]}
    detections = write_lines(tmp_path / "found.jsonl", [found])
    assert prepare(labelled, checkpoint, tmp_path / "set", "--detections", detections) == 0
    [(_, features)], [(_, without)] = (
        read_examples(PreparedSet(tmp_path / "set"), split) for split in ("test", "val")
    )
    np.testing.assert_allclose(features.detection_features, features.box_features[1:], atol=1e-2)
    np.testing.assert_allclose(np.exp(features.detection_logits), [[0.25, 0, 0.75]], atol=1e-3)
    assert without.detection_features.shape == (0, 32)
