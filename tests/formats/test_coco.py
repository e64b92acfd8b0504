import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import readers
from dbiased_jax.formats.options import ReadOptions
from tests.formats import samples
from tests.formats.samples import HAT, RIDER, contents, edit_json


def test_rel_json_without_background_counts_from_zero(tmp_path):
    relations = {"rel_categories": samples.PREDICATES, "train": {"1": [[0, 1, 1], [0, 2, 2], [0, 1, 0]]}}
    samples.write_json(samples.coco_rel_json(tmp_path) / "rel.json", relations)
    assert contents(readers.read(tmp_path / "train.json", "coco")) == {"1": ("train", (512, 256), RIDER)}


@pytest.mark.parametrize("background", [[], ["__background__"]])
def test_bare_predicate_names_count_from_one(tmp_path, background):
    def change(value):
        value["rel_categories"] = background + samples.PREDICATES
        value["rel_annotations"][0].update(predicate_id="1", subject_id="2", image_id="2")

    path = samples.coco_rel_annotations(tmp_path) / "test/_annotations.coco.json"
    edit_json(path, change)
    assert contents(readers.read(path, "coco"))["2"] == ("test", (512, 256), HAT)


def test_splits_that_number_images_and_classes_anew(tmp_path):
    def renumber(value):
        value["images"] = [{"id": 1, "file_name": "a.jpg"}]
        value["categories"] = [
            {"id": 0, "name": "background"},
            {"id": 1, "name": "帽子"},
            {"id": 3, "name": "café table"},
        ]
        for annotation, category_id in zip(value["annotations"], (1, 3), strict=True):
            annotation.update(image_id=1, category_id=category_id)
        value["rel_annotations"][0]["image_id"] = 1

    edit_json(samples.coco_rel_annotations(tmp_path) / "test/_annotations.coco.json", renumber)
    (tmp_path / "test").rename(tmp_path / "valid")
    samples.write_photo(tmp_path / "train/a.jpg")
    samples.write_photo(tmp_path / "valid/a.jpg", (300, 200))

    graph_set = readers.read(tmp_path, "coco", ReadOptions(photos=tmp_path))

    assert contents(graph_set) == {"train/1": ("train", (512, 256), RIDER), "val/1": ("val", (300, 200), HAT)}
    assert [graph.photo for graph in graph_set.graphs] == ["train/a.jpg", "valid/a.jpg"]
    assert sorted(graph_set.vocabulary.objects) == samples.CLASSES


def test_plain_coco_is_told_apart(tmp_path):
    (samples.coco_rel_json(tmp_path) / "rel.json").unlink()
    with pytest.raises(InputError, match="has no relations"):
        readers.read(tmp_path, "coco")


@pytest.mark.parametrize(("root", "is_used"), [("horse", False), ("animals", False), ("horse", True)])
def test_the_root_category_of_roboflow_is_no_class(tmp_path, root, is_used):
    def add_root(content):
        for category in content["categories"]:
            category.update(id=category["id"] + 1, supercategory=root)
        content["categories"].insert(0, {"id": 0, "name": root, "supercategory": "none"})
        for entry in content["annotations"]:
            entry["category_id"] = 0 if is_used and entry["category_id"] == 3 else entry["category_id"] + 1

    clean = readers.read(samples.coco_rel_annotations(tmp_path), "coco")
    for path in tmp_path.glob("*/*.json"):
        samples.edit_json(path, add_root)
    graph_set = readers.read(tmp_path, "coco")

    assert sorted(graph_set.vocabulary.objects) == samples.CLASSES
    assert samples.contents(graph_set) == samples.contents(clean)
