"""Label Studio's export, its tasks for import, and the way from one to the other."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from dbiased_jax import photos
from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import readers
from dbiased_jax.formats.options import ReadOptions
from tests.builders import command, read_lines
from tests.formats import samples
from tests.formats.samples import line, link, region, task, write_json, write_lines, write_photo

CUP, DESK = region("a", "cup", [64, 32, 128, 64]), region("b", "desk", [32, 64, 256, 192])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT", raising=False)


def read(*tasks, photos=None, **settings):
    options = ReadOptions(photos=photos and Path(photos), settings=settings)
    return readers.read(write_json(Path("export.json"), tasks), "label-studio", options)


def scene(*results):
    graph_set = read(task("a.jpg", results))
    return samples.content(graph_set.graphs[0], graph_set.vocabulary)


def dbiased(words):
    return command(*words.split())


def accepted(path="tasks.json"):
    """The export of a project in which every prediction was submitted as it was."""
    tasks = json.loads(Path(path).read_bytes())
    return [each | {"annotations": each["predictions"], "predictions": [7]} for each in tasks]


@pytest.mark.parametrize(
    ("rotation", "box"),
    [
        (0, [64, 120, 384, 360]),
        (90, [-176, 120, 64, 440]),
        (180, [-256, -120, 64, 120]),
        (30, [-56, 120, 64 + 160 * 3**0.5, 280 + 120 * 3**0.5]),
    ],
)
def test_percentages_become_pixels_before_they_are_turned(rotation, box):
    cup = region("a", "cup", [0, 0, 1, 1], (640, 480), x=10, y=25, width=50, height=50, rotation=rotation)
    [(_, found)], _ = scene(cup | {"image_rotation": 90})
    assert found == pytest.approx(box, abs=1e-4)


def test_directions_and_several_or_no_labels(caplog):
    bare = {"type": "relation", "from_id": "a", "to_id": "b"}
    links = link("a", "b", "on", "in"), link("a", "b", "under", direction="left"), link("a", "b"), bare
    _, relations = scene(*links, CUP, DESK, link("b", "a", "near", direction="bi"))
    assert relations == [(0, "on", 1), (0, "in", 1), (1, "under", 0), (1, "near", 0), (0, "near", 1)]
    assert "relations without a label (2)" in caplog.text


def test_results_of_one_id_are_one_region(caplog):
    place = {key: CUP["value"][key] for key in ("x", "y", "width", "height")}
    objects, relations = scene(
        CUP | {"type": "labels", "value": place | {"labels": ["mug"]}},
        CUP | {"type": "rectangle", "value": place},
        CUP | {"type": "choices", "value": place | {"choices": ["full"]}},
        DESK
        | {
            "type": "polygonlabels",
            "value": {"points": [[50, 0], [0, 50], [25, 25]], "polygonlabels": ["desk"]},
        },
        {"id": "k", "type": "keypointlabels", "value": {"x": 1, "y": 1, "keypointlabels": ["nose"]}},
        {"id": "t", "type": "textarea", "value": {"text": ["a note"]}},
        link("a", "b", "on"),
        link("a", "k", "near"),
    )
    assert (objects, relations) == ([("mug", [64, 32, 128, 64]), ("desk", [0, 0, 256, 128])], [(0, "on", 1)])
    assert "nor polygons (1)" in caplog.text and "that are no boxes (1)" in caplog.text


def test_an_odd_type_loses_nothing_silently(caplog):
    objects, _ = scene(CUP | {"type": " RectangleLabels"}, link("a", "a", "on") | {"type": "relations"})
    assert objects == [("cup", [64, 32, 128, 64])] and "Left out" in caplog.text


def test_one_annotation_is_chosen(caplog):
    def annotation(label, day, **fields):
        results = [region("a", label, [0, 0, 9, 9]) | {"score": 0.5}]
        return {"result": results, "updated_at": f"2025-01-0{day}T10:00:00Z", **fields}

    def chosen(*annotations, **settings):
        unannotated = {"data": {"image": "b.jpg"}, "annotations": [], "predictions": [{"result": [CUP]}]}
        graph_set = read(task("a.jpg", [], annotations=annotations), unannotated, **settings)
        assert [graph.object_scores for graph in graph_set.graphs] == [None]
        return graph_set.vocabulary.objects

    old = annotation("old", 1, completed_by={"id": 4, "email": "Ann@example.org"})
    new, skipped = annotation("new", 2, completed_by=5), annotation("skipped", 3, was_cancelled=True)
    assert chosen(new, skipped, old) == ("new",)
    assert "not annotated (1)" in caplog.text and "latest one (1)" in caplog.text
    assert chosen(new, old | {"ground_truth": True}) == ("old",)
    assert chosen(new, old, annotator="4") == chosen(new, old, annotator="ann@example.org") == ("old",)
    with pytest.raises(InputError, match="no task has an annotation"):
        chosen(skipped)


@pytest.mark.parametrize(
    ("address", "alone", "photo"),
    [
        ("/data/upload/3/1f2e3d4c-room.jpg", "room.jpg", "room.jpg"),
        ("/data/upload/3/1f2e3d4c-caf%C3%A9_1.jpg", "café_1.jpg", "day/café (1).jpg"),
        ("/data/upload/3/00c0ffee-kept.jpg", "kept.jpg", "00c0ffee-kept.jpg"),
        (
            "/data/local-files/?d=x/photos/day/caf%C3%A9%20%281%29.jpg",
            "x/photos/day/café (1).jpg",
            "day/café (1).jpg",
        ),
        (
            "http://localhost/data/local-files?d=photos%5Cnight%5Croom.png",
            "photos/night/room.png",
            "night/room.png",
        ),
        ("/data/local-files/?d=photos/night/1.jpg", "photos/night/1.jpg", "night/1.jpg"),
        ("/data/local-files/?d=00c0ffee-kept.jpg", "00c0ffee-kept.jpg", "00c0ffee-kept.jpg"),
        ("https://example.org/night/1.jpg?signature=a.b", "night/1.jpg", "night/1.jpg"),
        ("s3://bucket/night/1.jpg", "night/1.jpg", "night/1.jpg"),
    ],
)
def test_ids_match_the_photos(address, alone, photo):
    for name in (
        "room.jpg",
        "night/room.png",
        "day/café (1).jpg",
        "00c0ffee-kept.jpg",
        "1.jpg",
        "night/1.jpg",
    ):
        write_photo(Path("photos", name))
    assert read(task(address, [CUP])).graphs[0].id == alone
    [graph] = read(task(address, [CUP]), photos="photos").graphs
    assert (graph.id, graph.photo) == (photo, None)


def test_the_key_of_the_photo():
    assert read(task("", [CUP], data={"$undefined$": "a.jpg", "note": "b"})).graphs[0].id == "a.jpg"
    both = task("", [CUP], data={"image": "a.jpg", "depth": "b.png"})
    with pytest.raises(InputError, match="image_key=KEY"):
        read(both)
    assert read(both, image_key="depth").graphs[0].id == "b.png"


def test_a_missing_size_is_that_of_the_upright_photo():
    bare = task("a.jpg", [{key: value for key, value in CUP.items() if "original" not in key}])
    write_photo(Path("photos/a.jpg"), (256, 512), orientation=6)
    assert read(bare, photos="photos").graphs[0].boxes.tolist() == [[64, 32, 128, 64]]
    with pytest.raises(InputError, match="Give --photos"):
        read(bare)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"id": 9, "image": "a.jpg", "label": [CUP["value"]]}, r"\(task 9\).*JSON-MIN"),
        (task("a.jpg", [CUP, link("a", "z", "on")]), "ends at 'z'"),
        (task("a.jpg", [CUP, DESK, link("a", "b", "on", direction="up")]), r"result\[2\].direction"),
        (task("a.jpg", [region("a", "", [0, 0, 9, 9], rectanglelabels=[])]), "'a' has no label"),
        (task("a.jpg", [region("a", "", [0, 0, 9, 9], rectanglelabels=["x", "y"])]), "exactly one"),
        (task("a.jpg", [region("a", "cup", [0, 0, 9, 9], x=None)]), "lacks x"),
        (task("a.jpg", [CUP, DESK | {"to_name": "other"}]), "several images"),
    ],
)
def test_what_is_refused(record, message):
    with pytest.raises(InputError, match=message):
        read(record)


def test_random_graphs_survive_the_way_there_and_back():
    random, lines = np.random.default_rng(0), []
    for number in range(30):
        size, count = random.integers(20, 5000, 2), number % 7
        boxes = (np.sort(random.random((count, 2, 2)), axis=1) * size).round(2).reshape(-1, 4).tolist()
        objects = [(str(random.choice(samples.CLASSES)), box) for box in boxes]
        rows = np.argwhere(random.random((count, count, 3)) < 0.2).tolist()
        relations = [(s, samples.PREDICATES[p], o) for s, o, p in rows]
        fields = {"width": int(size[0]), "height": int(size[1]), "split": ("train", "test")[number % 2]}
        lines.append(line(f"a b/{number}+%20&é.jpg", (objects, relations), **fields))
    write_lines(Path("lines"), lines)
    assert dbiased("convert lines --to label-studio --out tasks.json") == 0
    write_json(Path("export.json"), accepted())
    for name in ("tasks", "export"):
        assert dbiased(f"convert {name}.json --format label-studio --out {name}") == 0
        assert read_lines(Path(name)) == lines


def test_tasks_fit_their_config_and_the_editor():
    objects = [('<b> & "c"', [-5, 0, 600, 128]), ("cup", [0, 0, 9, 9])]
    record = line("a.jpg", (objects, [(0, "on", 1), (1, "in", 0), (0, "in", 1), (0, "on", 1)]))
    record["objects"][0]["score"], record["objects"][1]["score"] = 3, 0.5
    write_lines(Path("lines"), [record])
    write_photo(Path("my photos/a.jpg"))
    options = "--photos", "my photos", "--document-root", ".", "--out", "tasks.json"
    assert command("convert", "lines", "--to", "label-studio", *options) == 0

    [written] = json.loads(Path("tasks.json").read_bytes())
    [prediction], view = written["predictions"], ElementTree.parse("tasks.xml").getroot()
    first, second, *links = prediction["result"]
    assert written["data"] == {view.find("Image").get("value")[1:]: "/data/local-files/?d=my%20photos/a.jpg"}
    assert first["from_name"] == view.find("RectangleLabels").get("name")
    assert first["to_name"] == view.find("RectangleLabels").get("toName") == view.find("Image").get("name")
    assert [label.get("value") for label in view.iter("Label")] == ['<b> & "c"', "cup"]
    assert [label.get("value") for label in view.iter("Relation")] == ["in", "on"]
    assert [first["value"][key] for key in ("x", "y", "width", "height")] == [0, 0, 100, 50]
    assert (first["score"], prediction["score"]) == (1, 0.75)
    assert [(each["from_id"], each["labels"]) for each in links] == [
        (first["id"], ["on", "in"]),
        (second["id"], ["in"]),
    ]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_on_stored_pixels_are_turned_as_the_browser_turns_the_photo(orientation):
    stored, exif = Image.new("L", (60, 40)), Image.Exif()
    stored.paste(255, (5, 10, 25, 16))
    exif[0x0112] = orientation
    stored.save("a.png", exif=exif)
    write_lines(Path("lines"), [line("a.png", ([("cup", [5, 10, 25, 16])], []), ignore_exif=True)])
    assert dbiased("convert lines --photos . --to label-studio --out tasks.json") == 0
    [graph] = read(*accepted(), photos=".").graphs
    assert graph.boxes[0] == pytest.approx(Image.fromarray(photos.load("a.png")).getbbox())


def test_rounds_in_two_folders_keep_their_photos():
    write_lines(Path("lines"), [line("1.jpg")])
    for name, size in (("old", (512, 256)), ("new", (600, 256))):
        write_photo(Path("photos", name, "1.jpg"), size)
        assert dbiased(f"convert lines --photos photos/{name} --to label-studio --out {name}.json") == 0
        write_json(Path(f"exports/project-{name}.json"), accepted(f"{name}.json"))
    graphs = readers.read(Path("exports"), "label-studio", ReadOptions(photos=Path("photos"))).graphs
    assert [(graph.id, graph.size[0]) for graph in graphs] == [("new/1.jpg", 600), ("old/1.jpg", 512)]


def test_the_document_root_is_label_studios_own(tmp_path, monkeypatch, capsys):
    write_lines(Path("lines"), [line("a.jpg")])
    write_photo(Path("photos/a.jpg"))

    def address():
        assert dbiased("convert lines --photos photos --to label-studio") == 0
        return json.loads(capsys.readouterr().out)[0]["data"]["image"]

    assert address() == f"/data/local-files/?d={tmp_path.as_posix()[1:]}/photos/a.jpg"
    monkeypatch.setenv("LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT", str(tmp_path))
    assert address() == "/data/local-files/?d=photos/a.jpg"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("lines --out tasks.json", "has no width and height"),
        ("lines --out tasks.json --photos photos --document-root elsewhere", "lies outside"),
        ("lines --out tasks.xml", "where the labelling config goes"),
        ("lines --out tasks.json --save-vocabulary tasks.xml", "where the labelling config goes"),
        ("lines --out odd.json", "odd.xml exists"),
        ("odd.xml --out odd.json --overwrite", "would replace the input odd.xml"),
        ("odd.xml --out tasks.json", "XML cannot hold"),
        ("lines --to studio", "graphs, label-studio, text"),
    ],
)
def test_a_refusal_writes_nothing(capsys, words, message):
    write_lines(Path("lines"), [line("a.jpg")])
    write_lines(Path("odd.xml"), [line("a.jpg", ([("a\1b", [0, 0, 9, 9])], []))])
    write_photo(Path("photos/a.jpg"))
    assert dbiased(f"convert --to label-studio {words}") == 1
    assert message in capsys.readouterr().err
    assert {path.name for path in Path().iterdir()} == {"lines", "odd.xml", "photos"}


def test_predictions_come_back_as_labels():
    write_lines(Path("lines"), [line("a.jpg", (samples.RIDER[0][:2], []))])
    write_photo(Path("photos/a.jpg"))
    assert dbiased("predict lines --photos photos --out graphs") == 0
    assert dbiased("predict lines --photos photos --to label-studio --out tasks.json") == 0
    expected = samples.contents(readers.read(Path("graphs")))
    assert samples.contents(read(*accepted(), photos="photos")) == expected and expected["a.jpg"][2][1]
    assert len(ElementTree.parse("tasks.xml").findall("Relations/Relation")) == 30
