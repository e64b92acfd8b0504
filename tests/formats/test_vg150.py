import h5py
import numpy as np
import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import readers
from dbiased_jax.formats.options import ReadOptions
from dbiased_jax.formats.readers import vg150
from tests.formats import samples


def test_the_first_corner_is_truncated_towards_zero(tmp_path):
    centred = [[10, 2, 5, 5], *samples.VG_ARRAYS["boxes_1024"][1:]]
    graph = readers.read(samples.vg150(tmp_path, image_ids=None, boxes_1024=centred), "vg150").graphs[0]
    assert (graph.id, graph.size, graph.boxes[0].tolist()) == ("row-0", None, [7, 0, 12, 5])


def test_boxes_are_clipped_and_counted(tmp_path):
    centred = [[1000, 500, 100, 100], *samples.VG_ARRAYS["boxes_1024"][1:]]
    graph_set = readers.read(samples.vg150(tmp_path, boxes_1024=centred), "vg150")
    assert (graph_set.graphs[0].boxes[0].tolist(), graph_set.clipped_boxes) == ([475, 225, 511, 255], 1)


def test_validation_is_the_first_training_images_that_have_relations(tmp_path, monkeypatch):
    monkeypatch.setattr(vg150, "VALIDATION_IMAGES", 2)
    first_relation = [-1, -1, 0, -1, 0, 0, 0]
    arrays = {"split": [0, 2, 0, 0, 0, 0, 0], "img_to_first_box": [0] * 7, "img_to_last_box": [2] * 7}
    samples.vg150(tmp_path, None, **arrays, img_to_first_rel=first_relation, img_to_last_rel=first_relation)

    splits = [graph.split for graph in readers.read(tmp_path, "vg150").graphs]

    assert splits == ["train", "test", "val", "train", "val", "train", "train"]


def test_both_photo_folders_and_a_wrong_stated_size(tmp_path, caplog):
    samples.write_photo(tmp_path / "VG_100K/1591.jpg")
    samples.write_photo(tmp_path / "VG_100K_2/1593.jpg", (1024, 512))

    first, second, third = readers.read(samples.vg150(tmp_path), "vg150", ReadOptions(photos=tmp_path)).graphs

    assert (first.photo, second.photo, third.photo) == ("VG_100K/1591.jpg", "VG_100K_2/1593.jpg", "1594.jpg")
    assert (second.size, second.boxes[0].tolist()) == ((1024, 512), [128, 64, 256, 128])
    assert "wrong size for 1 of the images, such as 1593" in caplog.text
    assert "lacks 1 of the photos" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image_ids": (1, 2, 3, 4)}, "4 images besides the corrupt ones, but 3 rows"),
        ({"labels": None}, "labels: missing"),
        ({"labels": [[1]] * 4}, "equally many rows"),
        (
            {"labels": [[3], [2], [4], [0], [1]]},
            r"row 1 \(image 1593\), labels of its box 0: 0 is out of range",
        ),
        ({"boxes_1024": np.zeros((5, 3))}, "expected numbers"),
        ({"boxes_1024": np.full((5, 4), np.nan)}, "Give finite pixel"),
        ({"labels": [[1.5]] * 5}, "no whole number"),
        ({"boxes_1024": [[100, 50, 900, 700]] * 5}, "seems to hold corners"),
        ({"boxes_1024": [[1500, 900, 200, 100]] * 5}, "seems to hold original pixels"),
        ({"img_to_last_box": [2, 5, -1]}, "3 to 5 is no range within the 5 rows"),
        ({"relationships": [[0, 1], [0, 2], [0, 3], [3, 4]]}, "row 0 .* joins objects 0 and 3"),
        ({"split": [0, 2, 3]}, "3 is no split"),
    ],
)
def test_refusals(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        readers.read(samples.vg150(tmp_path, **changes), "vg150")


def test_float_boxes_are_not_truncated(shared):
    graph_set = readers.read(shared / "cases/vg-layout-float-boxes", "vg150")
    objects, relations = samples.content(graph_set.graphs[1], graph_set.vocabulary)
    assert (objects[0], relations) == (("cart", [180.25, 290.5, 220.75, 310.5]), [(0, "on", 1)])


def test_corners_past_1024_are_not_read_as_centres(shared):
    graph_set = readers.read(shared / "cases/vg-layout-corner-boxes", "vg150")
    objects, relations = samples.content(graph_set.graphs[1], graph_set.vocabulary)
    assert (objects[0], relations) == (("cart", [1500, 420, 1700, 600]), [(0, "on", 1)])


def test_the_ids_of_corrupt_images_are_ordinary_in_other_sets(tmp_path):
    graphs = readers.read(samples.vg150(tmp_path, (1591, 1592, 4617)), "vg150").graphs
    assert [graph.id for graph in graphs] == ["1591", "1592", "4617"]

    # In a piece of Visual Genome itself, equal counts would be chance.
    url = "https://cs.stanford.edu/people/rak248/VG_100K/1591.jpg"
    samples.edit_json(tmp_path / "image_data.json", lambda images: images[0].update(url=url))
    with pytest.raises(InputError, match="1 images besides the corrupt ones"):
        readers.read(tmp_path, "vg150")


def test_a_huge_declared_array_is_not_loaded(tmp_path):
    with h5py.File(samples.vg150(tmp_path, labels=None) / "VG-SGG.h5", "a") as file:
        file.create_dataset("labels", (10**12, 1), np.int64, chunks=(1024, 1))
    with pytest.raises(InputError, match="the limit is 20,000,000"):
        readers.read(tmp_path, "vg150")
