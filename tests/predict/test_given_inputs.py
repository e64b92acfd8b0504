"""The boxes, sizes and photos that users give to `predict` and `Predictor`."""

import numpy as np
import pytest
from PIL import Image

from dbiased_jax import InputError, Predictor
from tests.builders import command, read_lines, write_lines
from tests.deployment.made_models import run_of, save_model

OBJECTS = [{"label": "person", "box": [20, 10, 60, 90]}, {"label": "hat", "box": [30, 5, 50, 20]}]
LINE = {"id": "a.png", "width": 200, "height": 100, "objects": OBJECTS}
PIXELS = np.random.default_rng(0).integers(0, 256, (100, 200, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def predictor():
    return Predictor()


def with_box(box):
    return [OBJECTS[0], {"label": "hat", "box": box}]


def save_turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save(path, exif=exif)
    return path


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([{"label": "hat", "box": [0.1, 0.2, 0.5, 0.9]}], "fractions of the image"),
        (with_box([200, 5, 250, 20]), "objects[1].box: (200, 5, 250, 20) lies wholly outside"),
        (with_box([30, 120, 50, 140]), "wholly outside the image of 200 × 100"),
        (with_box([-30, 5, -5, 20]), "wholly outside"),
    ],
)
def test_one_image_whose_boxes_do_not_fit_is_refused(predictor, tmp_path, capsys, objects, message):
    source = write_lines(tmp_path / "in.jsonl", [LINE, LINE | {"id": "b", "objects": objects}])
    assert command("predict", source) == 1
    printed = capsys.readouterr()
    assert not printed.out and "in.jsonl, image 'b'" in printed.err and message in printed.err
    for frame in ({"size": (200, 100)}, {"photo": PIXELS}):
        with pytest.raises(InputError) as error:
            predictor(objects=objects, **frame)
        assert message in str(error.value)


def test_a_box_across_the_border_comes_back_as_it_was(predictor):
    objects = with_box([199, -40, 300, 0])
    assert predictor(objects=objects, size=(200, 100))["objects"][1]["box"] == objects[1]["box"]


@pytest.mark.parametrize("size", [(200, 100), (4000, 2000), (67, 33), (133, 67)])
def test_an_evenly_resized_photo_fits(predictor, size):
    assert predictor(Image.new("RGB", size), OBJECTS, size=(200, 100))["width"] == 200


@pytest.mark.parametrize("size", [(100, 200), (200, 200), (200, 104)])
def test_a_photo_that_contradicts_the_stated_size_is_refused(predictor, tmp_path, capsys, size):
    Image.new("RGB", size).save(tmp_path / "a.png")
    Image.fromarray(PIXELS).save(tmp_path / "b.png")
    source = write_lines(tmp_path / "in.jsonl", [LINE, LINE | {"id": "b.png"}])
    assert command("predict", source, "--photos", tmp_path, "--out", tmp_path / "out") == 1
    assert f"image 'a.png': the photo has {size[0]} × {size[1]} pixels" in capsys.readouterr().err
    assert [line["id"] for line in read_lines(tmp_path / "out")] == ["b.png"]
    with pytest.raises(InputError, match="no resized copy of the stated 200 × 100"):
        predictor(tmp_path / "a.png", OBJECTS, size=(200, 100))


@pytest.mark.parametrize("name", ["turned.png", "turned.tif"])
def test_a_line_may_refer_to_the_stored_pixels(predictor, tmp_path, name):
    path = save_turned(tmp_path / name)
    Image.fromarray(PIXELS).save(tmp_path / "plain.png")
    lines = [{"id": name, "objects": OBJECTS, "ignore_exif": True}, {"id": "plain.png", "objects": OBJECTS}]
    options = "--photos", tmp_path, "--draw", tmp_path / "drawn", "--out", tmp_path / "out"
    assert command("predict", write_lines(tmp_path / "in.jsonl", lines), *options) == 0
    turned, plain = read_lines(tmp_path / "out")
    assert turned == plain | {"id": name, "ignore_exif": True}
    assert (tmp_path / "drawn/turned.png").read_bytes() == (tmp_path / "drawn/plain.png").read_bytes()
    graph = predictor(path, OBJECTS, ignore_exif=True)
    assert (graph["width"], graph["ignore_exif"]) == (200, True)


def test_a_pil_image_keeps_its_turn(predictor, tmp_path):
    path = save_turned(tmp_path / "a.jpg")
    graph = predictor(Image.open(path), OBJECTS, draw=tmp_path / "opened.png")
    assert graph == predictor(path, OBJECTS, draw=tmp_path / "named.png") | {"id": "image"}
    assert (graph["width"], graph["height"]) == (100, 200)
    assert (tmp_path / "opened.png").read_bytes() == (tmp_path / "named.png").read_bytes()


def test_grey_pixels_equal_their_rgb_copy(predictor, tmp_path):
    def drawn(photo):
        predictor(photo, OBJECTS, draw=tmp_path / "drawn.png")
        return (tmp_path / "drawn.png").read_bytes()

    grey = PIXELS[..., 0]
    image, expected = Image.fromarray(grey), drawn(np.dstack([grey] * 3))
    for photo in (image, image.convert("P"), grey, grey[..., None], grey * np.uint16(257)):
        assert drawn(photo) == expected


def test_a_size_may_be_an_array(predictor):
    expected = predictor(objects=OBJECTS, size=(200, 100))
    for size in (np.array([200, 100]), np.float32([200, 100])):
        assert predictor(objects=OBJECTS, size=size) == expected
    for size in (PIXELS.shape, (200.5, 100), 200):
        with pytest.raises(InputError, match=r"Give \(width, height\)"):
            predictor(objects=OBJECTS, size=size)


def test_sgcls_reads_lines_without_labels(tmp_path, capsys):
    model = save_model(tmp_path / "model", run_of("sgcls", {"box_features": (6,)}))
    np.savez(tmp_path / "a.npz", box_features=np.eye(2, 6, dtype=np.float32))
    labelled = write_lines(tmp_path / "labelled", [LINE])
    bare = write_lines(tmp_path / "bare", [LINE | {"objects": [{"box": each["box"]} for each in OBJECTS]}])
    for source in (labelled, bare):
        assert command("predict", source, "--workdir", model, "--features", tmp_path) == 0
    first, second = capsys.readouterr().out.splitlines()
    assert first == second
    assert command("predict", bare) == 1
    assert "objects[0].label: missing" in capsys.readouterr().err


def test_predcls_needs_labels(predictor):
    with pytest.raises(InputError, match="label"):
        predictor(objects=[{"box": entry["box"]} for entry in OBJECTS])


@pytest.mark.parametrize(
    ("name", "message"),
    [("clip.MP4", "index of frames"), ("icon.ico", "a format that is not read")],
)
def test_other_media_are_called_what_they_are(tmp_path, capsys, name, message):
    (tmp_path / name).write_bytes(b"\0\0\0\x18ftypmp42\xff")
    assert command("predict", tmp_path / name) == 1
    assert message in capsys.readouterr().err
