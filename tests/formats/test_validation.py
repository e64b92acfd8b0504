"""Bad input gets a message with file, record and field, and never a traceback."""

import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.files.faults import MAX_FAULTS
from dbiased_jax.formats import readers
from tests.formats import samples
from tests.formats.mutations import put
from tests.formats.samples import FORMAT_OF

NAN = float("nan")
COCO = "train/_annotations.coco.json"
PYSGG = "annotations/vrd-test-anno.json"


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
        (samples.coco_rel_json, "rel.json", ("test", "2", 0, 2), "on", "test['2'][0]: Expected `int`"),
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


def test_fractions_are_not_taken_for_pixels(tmp_path):
    path = samples.write_lines(tmp_path / "g", [samples.line("a", ([("cup", [0.1, 0.2, 0.5, 1.0])], []))])
    assert "fractions" in refusal(path)


@pytest.mark.parametrize("in_pixels", [1, 19])
def test_fractions_are_found_among_pixels(tmp_path, in_pixels):
    fractions = ([("cup", [0.1, 0.2, 0.5, 1.02])], [])
    records = [samples.line(index, samples.HAT if index < in_pixels else fractions) for index in range(20)]
    assert f"image '{in_pixels}'" in refusal(samples.write_lines(tmp_path / "g", records))


def test_specks_at_the_origin_and_tiny_images_are_no_fractions(tmp_path):
    records = [
        samples.line("speck", ([("cup", [0, 0, 1, 1])], [])),
        samples.line("tiny", ([("cup", [0, 0, 0.5, 1])], []), width=2, height=2),
        samples.line("mixed", ([("cup", [0.1, 0.2, 0.9, 1.1]), ("cup", [5, 5, 50, 50])], [])),
    ]
    for chosen in (records, *([record] for record in records)):
        assert len(readers.read(samples.write_lines(tmp_path / "g", chosen)).graphs) == len(chosen)


@pytest.mark.parametrize(
    ("name", "cause"), [("a.JPG", "a photo"), ("a.mp4", "a video"), ("a.gz", "not UTF-8")]
)
def test_a_file_that_is_no_text_is_called_what_it_is(tmp_path, name, cause):
    (tmp_path / name).write_bytes(b"\xff\xd8\xff")
    assert f"{name}: {cause}" in refusal(tmp_path / name)


@pytest.mark.parametrize("content", [b"\xff", b"[]", b"a,b", b'{"images": []}', None])
def test_advice_on_formats_names_a_command_that_has_the_option(tmp_path, content):
    path = tmp_path / "g"
    path.mkdir() if content is None else path.write_bytes(content)
    message = refusal(path)
    assert message.count("--format") == message.count("dbiased convert --format") == 1


def test_gqa200_boxes_are_clipped_before_they_count_as_inverted(tmp_path):
    def set_box(box):
        samples.edit_json(
            tmp_path / "GQA_200_Test.json", lambda value: put(value, ("gt_boxes_all", 0, 0), box)
        )

    samples.gqa200(tmp_path)
    set_box([0, 0, 540, -45])
    graph_set = readers.read(tmp_path, "gqa")
    graph = graph_set.graphs[0]
    assert (graph.boxes[0].tolist(), len(graph.relations), graph_set.clipped_boxes) == ([0, 0, 511, 0], 1, 1)

    set_box([90, 0, 40, 45])
    assert "inverted" in refusal(tmp_path, "gqa")
    own = samples.line("a", ([("cup", [0, 0, 540, -45])], []), width=512, height=256)
    assert "inverted" in refusal(samples.write_lines(tmp_path / "g", [own]))


def test_a_psg_file_with_part_of_its_test_images_is_not_comparable(tmp_path):
    assert readers.read(samples.psg(tmp_path), "psg").caveats == ()
    samples.edit_json(tmp_path / "psg.json", lambda value: value["test_image_ids"].append("9"))
    assert readers.read(tmp_path, "psg").caveats == (
        "1 of the 3 listed test images are absent from the file.",
    )
