import h5py
import numpy as np
import pytest

from dbiased_jax.errors import InputError
from dbiased_jax.formats import readers, vg150
from dbiased_jax.formats.options import ReadOptions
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
        ({"boxes_1024": np.zeros((5, 4))}, "expected integers"),
        ({"img_to_last_box": [2, 5, -1]}, "3 to 5 is no range within the 5 rows"),
        ({"relationships": [[0, 1], [0, 2], [0, 3], [3, 4]]}, "row 0 .* joins objects 0 and 3"),
        ({"split": [0, 2, 3]}, "3 is no split"),
    ],
)
def test_refusals(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        readers.read(samples.vg150(tmp_path, **changes), "vg150")


def test_a_huge_declared_array_is_not_loaded(tmp_path):
    with h5py.File(samples.vg150(tmp_path, labels=None) / "VG-SGG.h5", "a") as file:
        file.create_dataset("labels", (10**12, 1), np.int64, chunks=(1024, 1))
    with pytest.raises(InputError, match="the limit is 20,000,000"):
        readers.read(tmp_path, "vg150")
