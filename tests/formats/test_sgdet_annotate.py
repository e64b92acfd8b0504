import shutil

import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import readers
from dbiased_jax.formats.options import ReadOptions
from tests.formats import samples
from tests.formats.samples import edit_json, write_json


def read(source, **options):
    return readers.read(source, "sgdet-annotate", ReadOptions(**options))


@pytest.mark.parametrize("size", [(640, 480), (480, 640)])
def test_boxes_are_centres_and_sides_on_a_long_side_of_1024(tmp_path, size):
    path = samples.sgdet_annotate(tmp_path) / "c.json"
    fields = {"width": size[0], "height": size[1], "boxes_1024": [[256, 192, 128, 96]], "labels": [1]}
    edit_json(path, lambda record: record.update(fields))
    [graph] = read(path).graphs
    assert graph.boxes.tolist() == [[120, 90, 200, 150]]


def test_groups_are_joined_by_name(tmp_path, caplog):
    first = samples.sgdet_annotate(tmp_path / "group_1")
    second = shutil.copytree(first, tmp_path / "group_2", ignore=shutil.ignore_patterns("a.json", "c.json"))
    write_json(second / "labels.json", {"Horse": 4, "PERSON": 3, "unused": 1})
    write_json(second / "attributes.json", {"red": 1})
    write_json(tmp_path / "group_3/d.json", {})
    for name in ("b.h5", "e.h5", "._b.json"):
        (second / name).write_bytes(b"\0")
    for name in ("a.jpg", "group_1/b.jpg", "group_2/b.jpg", "c.jpg"):
        samples.write_photo(tmp_path / "photos" / name)

    graph_set = read(tmp_path, photos=tmp_path / "photos")

    scenes = samples.contents(graph_set)
    assert list(scenes) == ["a.jpg", "group_1/b.jpg", "c.jpg", "group_2/b.jpg"]
    assert [label for label, _ in scenes["group_2/b.jpg"][2][0]] == ["horse", "person"]
    assert graph_set.vocabulary.objects == ("café table", "horse", "person", "unused", "帽子")
    assert "no labels.json beside them (1)" in caplog.text and "JSON twin (1)" in caplog.text


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("b.json", {"labels": [4, 0]}, r"b.json, labels\[1\]: 0 is not an id in labels.json"),
        ("b.json", {"predicates": [4]}, r"predicates\[0\]: 4 is not an id in relationships.json"),
        ("b.json", {"predicates": []}, "0 for 1 relationships"),
        ("b.json", {"relationships": [[1, 2]]}, r"relationships\[0\]: joins objects 1 and 2"),
        ("b.json", {"labels": [4]}, "1 labels for 2 boxes"),
        ("b.json", {"image-name": "D:\\a.jpg"}, "'a.jpg' is already used"),
        ("labels.json", {"cat": 2}, "2 names have the id 2"),
    ],
)
def test_what_is_refused(tmp_path, name, fields, message):
    source = samples.sgdet_annotate(tmp_path)
    edit_json(source / name, lambda record: record.update(fields))
    with pytest.raises(InputError, match=message):
        read(source)
