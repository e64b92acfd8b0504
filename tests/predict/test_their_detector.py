"""Other detectors' results and files give the graph that the same boxes give as a graph line."""

import datetime
import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import supervision
from PIL import Image

from dbiased_jax import InputError, Predictor
from dbiased_jax.core.object_names import object_names
from dbiased_jax.core.regions import Regions
from dbiased_jax.drawing import picture
from dbiased_jax.prepare.photo_features import logits_of
from tests.builders import command, read_lines, write_lines
from tests.deployment.made_models import DETECTIONS, run_of, save_model

NAMES = ["person", "horse", "hat"]
CLASSES = [0, 1, 0]
BOXES = [[240, 120, 400, 360], [160, 240, 640, 480], [0, 0, 64, 96]]
SCORES = [0.91, 0.5, 0.75]
TRACKS = [4, 1, 9]
ROWS = ["0 0.5 0.5 0.25 0.5 0.91 4", "1 0.625 0.75 0.75 0.5 0.5 1", "0 0.05 0.1 0.1 0.2 0.75 9"]
LABELS = [NAMES[number] for number in CLASSES]
SIZE = (640, 480)
PIXELS = np.full((480, 640, 3), (200, 90, 10), np.uint8)

pytestmark = pytest.mark.usefixtures("quick_compilation")


class Tensor:
    """Like one on a GPU, which NumPy cannot read."""

    def __init__(self, values):
        self._values = np.asarray(values, np.float32)
        self.ndim, self.tolist = self._values.ndim, self._values.tolist

    def __len__(self):
        return len(self._values)

    def __array__(self, *_, **__):
        raise TypeError("copy it to the host first")


@pytest.fixture(scope="module")
def predictor():
    return Predictor(class_names=NAMES)


@pytest.fixture
def predict(predictor, monkeypatch, tmp_path):
    """The command in an empty folder. It shares the compiled model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dbiased_jax.predict.predictor.LiveModel", lambda model: predictor._model)

    def run(*arguments):
        assert command("predict", *arguments, "--full", "--out", "out.jsonl", "--overwrite") == 0
        return read_lines(Path("out.jsonl"))

    return run


def objects(**columns):
    columns = {"label": LABELS, "box": BOXES, "score": SCORES} | columns
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def detections(**more):
    arrays = {"xyxy": np.float32(BOXES), "confidence": np.float32(SCORES), "class_id": np.array(CLASSES)}
    return supervision.Detections(**arrays, **more)


def post_processed(**more):
    return {"scores": Tensor(SCORES), "labels": Tensor(CLASSES), "boxes": Tensor(BOXES)} | more


def ultralytics(field="boxes"):
    boxes = SimpleNamespace(xyxy=Tensor(BOXES), conf=Tensor(SCORES), cls=Tensor([7, 8, 7]), id=Tensor(TRACKS))
    image = {"orig_shape": SIZE[::-1], "orig_img": PIXELS[..., ::-1], "path": "a.jpg"}
    return SimpleNamespace(names={7: "person", 8: "horse"}, **image, **{"boxes": None, field: boxes})


def put(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content) if content is not None else Image.fromarray(PIXELS).save(name)


@pytest.fixture
def drawn(monkeypatch):
    """The names and the photo of each drawing."""
    seen = []

    def paint(composition, photo):
        seen.append(([tag.label for tag in composition.tags], photo))
        return Image.new("RGB", (1, 1))

    monkeypatch.setattr(picture, "paint", paint)
    return seen


PIPELINE = objects(box=[dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)) for box in BOXES])


@pytest.mark.parametrize(
    ("result", "columns"),
    [
        (detections(), {}),
        (
            detections(tracker_id=np.array(TRACKS), data={"zone": np.arange(3)}),
            {"track": TRACKS, "zone": range(3)},
        ),
        (detections(data={"class_name": np.array(["dog", "cat", "dog"])}), {"label": ["dog", "cat", "dog"]}),
        (detections(data={"score": np.arange(3)}), {"data_score": range(3)}),
        (post_processed(), {}),
        ([post_processed(text_labels=None)], {}),
        (post_processed(text_labels=["dog", "cat", "dog"]), {"label": ["dog", "cat", "dog"]}),
        (post_processed(labels=LABELS), {}),
        (PIPELINE, {}),
        (objects(box=map(Tensor, BOXES)), {}),
        ([ultralytics()], {"track": TRACKS}),
        (ultralytics("obb"), {"track": TRACKS}),
    ],
)
def test_a_result_gives_the_graph_of_its_line(predictor, result, columns):
    expected = predictor(objects=objects(**columns), size=SIZE)
    assert expected["relations"] and [each["box"] for each in expected["objects"]] == BOXES
    assert json.loads(json.dumps(predictor(objects=result, size=SIZE))) == expected
    [paired] = predictor.stream([(PIXELS, result)], full=True)
    assert paired == expected | {"id": "0"}
    assert next(predictor.stream([result], full=True))["objects"] == expected["objects"]


def test_a_result_of_ultralytics_brings_its_photo(predictor, tmp_path, drawn):
    line = predictor(ultralytics(), full=True, draw=tmp_path / "a.png")
    assert line == predictor(PIXELS, objects(track=TRACKS), full=True) | {"id": "a.jpg"}
    np.testing.assert_array_equal(drawn[0][1], PIXELS)


def test_empty_results_run_no_detector(predictor):
    empty = supervision.Detections.empty(), [], {"boxes": np.zeros((0, 4)), "labels": [], "scores": []}
    lines = predictor.stream(((PIXELS, each) for each in empty), full=True)
    assert [line["objects"] for line in lines] == [[]] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"objects": post_processed(boxes=np.divide(BOXES, 640))}, "target_sizes"),
        ({"objects": post_processed(labels=[0, 3, 0])}, "class 3 has no name in class_names"),
        ({"objects": post_processed(scores=[0.5])}, "one value for each of the 3 boxes"),
        ({"objects": supervision.Detections(np.float32(BOXES))}, "have no classes"),
        ({"objects": [ultralytics(), ultralytics()]}, "results of 2 images"),
        ({"objects": ultralytics("probs")}, "has no boxes"),
        ({"objects": ultralytics().boxes}, "Give the whole result"),
        ({"photo": [PIXELS, PIXELS]}, "Give many to `stream`"),
        ({"photo": b"no photo", "objects": []}, "<8 bytes> is not a photo"),
        ({"photo": io.StringIO("text")}, "open as text"),
    ],
)
def test_a_bad_result_or_photo_is_refused_with_its_cause(predictor, arguments, message):
    with pytest.raises(InputError, match=message):
        predictor(**arguments)


def test_class_numbers_are_never_taken_for_the_models_own(predictor, monkeypatch):
    monkeypatch.setattr(predictor, "class_names", None)
    with pytest.raises(InputError, match="class_names="):
        predictor(objects=detections())


@pytest.mark.parametrize("one", [b"bytes", io.BytesIO(b"a\nb"), detections(), ultralytics()])
def test_one_image_is_not_taken_for_many(predictor, one):
    with pytest.raises(InputError, match="Put this one in a list"):
        next(predictor.stream(one))


def test_every_form_of_a_photo_is_turned_upright_and_can_be_drawn(predictor, tmp_path, drawn):
    exif, path = Image.Exif(), tmp_path / "a.png"
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(path, exif=exif)
    content, expected = path.read_bytes(), predictor(PIXELS, objects(), full=True)
    with path.open("rb") as file, Image.open(path) as image:
        for photo in (content, bytearray(content), memoryview(content), io.BytesIO(content), file, image):
            assert predictor(photo, objects(), full=True, draw=tmp_path / "drawn.png") == expected
            np.testing.assert_array_equal(drawn.pop()[1], PIXELS)
    with path.open("rb") as file, pytest.raises(InputError, match="would replace the input"):
        predictor(file, objects(), draw=path)


def test_own_fields_come_back_as_the_very_values(predictor):
    mask, time = np.ones((4, 4), bool), datetime.datetime(2020, 1, 2)
    given = objects(track=["a", 2**70, None], mask=[mask] * 3, owner=[object()] * 3)
    [line] = predictor.stream([{"objects": given, "taken": time}])
    assert line["taken"] is time and "name" not in given[0]
    for before, after in zip(given, line["objects"], strict=True):
        assert all(after[key] is before[key] for key in ("track", "mask", "owner"))


def test_the_command_keeps_own_fields_and_draws_own_names(predict, drawn):
    twins = objects(track=TRACKS, box=[BOXES[0]] * 3, extra=[{"a": [1, None]}] * 3)
    named = objects()
    named[0]["name"] = "Ada"
    lines = [{"id": "a", "camera": "north", "objects": twins}, {"id": "b", "objects": named}]
    first, second = predict(write_lines(Path("in.jsonl"), lines), "--draw", "drawings")
    assert first["camera"] == "north"
    assert [after | {"name": ""} for after in first["objects"]] == [each | {"name": ""} for each in twins]
    assert [each["name"] for each in second["objects"]] == ["Ada", "horse", "person"]
    assert drawn[1][0] == [picture.fonts.label([name]) for name in ("Ada", "horse", "person")]


def test_our_names_avoid_the_users():
    own = [{"name": "cup 1"}, {}, {}, {"name": "hat"}, {}]
    assert object_names(["cup", "cup", "cup", "cap", "hat"], own) == [
        "cup 1",
        "cup 2",
        "cup 3",
        "hat",
        "hat 1",
    ]


@pytest.mark.slow
def test_tracks_follow_the_boxes_that_a_model_keeps(tmp_path):
    rows = {key: DETECTIONS[key] for key in ("detection_boxes", "detection_logits")}
    run = run_of("sgdet,mlp", rows, data__max_detections=2)
    save_model(tmp_path / "run", run)
    predictor, label = Predictor(tmp_path / "run"), run.vocabulary.objects[0]
    predictor.finder.of_boxes = lambda graph, _: Regions(
        graph.size, graph.boxes, graph.labels, logits=logits_of(graph, len(run.vocabulary.objects) + 1)
    )
    line = predictor(
        objects=objects(track=TRACKS, label=[label] * 3, score=[0.91, 0.6, 0.75]), size=(700, 500)
    )
    assert [(each["box"], each["track"]) for each in line["objects"]] == [(BOXES[0], 4), (BOXES[2], 9)]


TEXT, YAML, LIST = "\n".join(ROWS), "names:\n  0: person\n  1: horse\n", "person\nhorse\n"


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({"d/a.txt": TEXT, "d/classes.txt": LIST, "d/a.png": None, "d/b.png": None}, "d"),
        (
            {"t/a.txt": TEXT, "n.yaml": YAML, "p/a.png": None, "p/b.png": None},
            "t --photos p --class-names n.yaml",
        ),
        *(
            (
                {"d/labels/val/a.txt": TEXT, "d/data.yaml": YAML, "d/README.txt": "A data set"}
                | dict.fromkeys(["d/images/val/a.png", "d/images/val/b.png"]),
                source,
            )
            for source in ("d", "d/labels", "d/labels/val")
        ),
    ],
)
def test_a_folder_of_yolo_text_gives_the_graphs_of_its_lines(predict, predictor, files, arguments):
    put(files)
    first, second = predict(*arguments.split())
    assert (Path(first["id"]).name, Path(second["id"]).name, second["objects"]) == ("a.png", "b.png", [])
    assert first | {"id": "image"} == predictor(PIXELS, objects(track=TRACKS), full=True)


def test_frames_without_photos_need_a_size_and_keep_their_order(predict, predictor, capsys):
    put({"t/clip_10.txt": TEXT, "t/clip_9.txt": TEXT, "t/classes.txt": LIST})
    assert command("predict", "t") == 1 and "--image-size" in capsys.readouterr().err
    lines = predict("t", "--image-size", *SIZE)
    assert [line["id"] for line in lines] == ["clip_9", "clip_10"]
    assert lines[0]["objects"] == predictor(objects=objects(track=TRACKS), size=SIZE)["objects"]
    for name in ("t/clip_9.txt", "t/classes.txt"):
        assert command("predict", "t", "--image-size", *SIZE, "--out", name, "--overwrite") == 1
    assert capsys.readouterr().err.count("would replace the input") == 2


def test_coco_results_give_the_graph_of_their_line(predict, predictor, capsys):
    results = [
        {
            "image_id": 139,
            "category_id": number + 1,
            "bbox": [x, y, x2 - x, y2 - y],
            "score": score,
            "track_id": track,
        }
        for number, (x, y, x2, y2), score, track in zip(CLASSES, BOXES, SCORES, TRACKS, strict=True)
    ]
    categories = {"categories": [{"id": 2, "name": "horse"}, {"id": 1, "name": "person"}]}
    put({"r.json": json.dumps(results), "c.json": json.dumps(categories), "p/000139.png": None})
    put({"classes.txt": "\n".join(NAMES)})
    [line] = predict("r.json", "--class-names", "c.json", "--photos", "p")
    assert line == predictor(PIXELS, objects(track=TRACKS), full=True) | {"id": "139", "photo": "000139.png"}
    assert command("predict", "r.json", "--class-names", "classes.txt") == 1
    assert "only a list of COCO categories" in capsys.readouterr().err
