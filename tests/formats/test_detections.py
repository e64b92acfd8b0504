import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import completion, detections, readers
from tests.formats import samples


@pytest.fixture
def coco_set(tmp_path):
    return completion.complete(readers.read(samples.coco_rel_annotations(tmp_path), "coco"))


def results(folder, *changes):
    records = [
        {"image_id": 2, "category_id": 9, "bbox": [10, 20, 30, 40], "score": 0.5} | change
        for change in changes
    ]
    return samples.write_json(folder / "results.json", records)


def test_coco_results_use_the_sets_own_ids(tmp_path, coco_set, caplog):
    path = results(tmp_path, {}, {"category_id": 0, "score": 0.25}, {"image_id": 77})

    classes, by_id = detections.read(path, coco_set)

    assert (classes, list(by_id)) == (("café table", "帽子"), ["2"])
    assert by_id["2"].labels.tolist() == [2, 1]
    assert by_id["2"].boxes[0].tolist() == [10, 20, 40, 60]
    assert by_id["2"].object_scores.tolist() == [0.5, 0.25]
    assert "ignoring 1 images" in caplog.text


@pytest.mark.parametrize("name", ["2", "b.jpg", "b"])
def test_graph_lines_may_name_an_image_by_its_photo(tmp_path, coco_set, name):
    path = samples.write_lines(tmp_path / "found.jsonl", [samples.line(name, samples.RIDER)])
    classes, by_id = detections.read(path, coco_set)
    assert (classes, by_id["2"].labels.tolist(), len(by_id["2"].relations)) == (
        ("horse", "person", "帽子"),
        [2, 1, 3],
        0,
    )


def test_other_formats_need_category_names(tmp_path):
    graph_set = readers.read(samples.write_lines(tmp_path / "g", [samples.line("val/000002.jpg")]))
    with pytest.raises(InputError, match="category_name"):
        detections.read(results(tmp_path, {}), graph_set)
    classes, by_id = detections.read(results(tmp_path, {"category_name": "cup"}), graph_set)
    assert (classes, list(by_id)) == (("cup",), ["val/000002.jpg"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"category_id": 1}, r"\[0\].category_id: 1 is no category of the set"),
        ({"image_id": 77}, "none of its image ids, such as '77'"),
        ({"bbox": [0.1, 0.1, 0.5, 0.5]}, "fractions"),
        ({"bbox": [10, 10, -5, 5]}, "inverted"),
    ],
)
def test_refusals(tmp_path, coco_set, change, message):
    with pytest.raises(InputError, match=message):
        detections.read(results(tmp_path, change), coco_set)


def test_boxes_of_a_resized_photo_are_refused(tmp_path, coco_set):
    path = samples.write_lines(tmp_path / "found.jsonl", [samples.line("2", width=1024, height=512)])
    with pytest.raises(InputError, match="original pixels"):
        detections.read(path, coco_set)
