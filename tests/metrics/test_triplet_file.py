import json
from pathlib import Path

import pytest

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.formats import triplet_file, vocabulary_file

VOCABULARY = Vocabulary(("horse", "person", "猫"), ("near", "ride"))


def read(tmp_path, content, **options):
    path = tmp_path / "list.json"
    path.write_text(json.dumps(content, indent=1), encoding="utf-8-sig", newline="\r\n")
    return triplet_file.read(path, VOCABULARY, **options).tolist()


@pytest.mark.parametrize(
    "content",
    [
        [["person", "horse", "ride"], ["猫", " horse", "near"]],
        [["Person", "HORSE", "Ride"], ["猫", "horse", "near"]],
        [[2, 1, 2], ["3", "1", "1"]],
        {"note": "fixed", "triplets": [[2, 1, 2], [3, "horse", 1]]},
        {"columns": ["Subject", "Predicate", "Object"], "triplets": [["person", "ride", "horse"], [3, 1, 1]]},
    ],
)
def test_forms_of_one_list(tmp_path, content):
    assert read(tmp_path, content) == [[2, 1, 2], [3, 1, 1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([[1, 1, 1], [0, 1, 1]], "list.json, triplet 1, subject: 0 is out of range: ids run from 1 to 3"),
        ([[1, 1, 3]], "predicate: 3 is out of range"),
        ([["persn", "horse", "ride"]], "Did you mean 'person'"),
        ([["person", "ride", "horse"]], "The order is subject, object, predicate"),
        ([[1, 1]], r"list.json, \[0\]"),
        ({"columns": ["s", "o", "p"], "triplets": []}, "Name subject, object, predicate"),
        ([], "holds no triplets"),
    ],
)
def test_bad_lists_are_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_collected_vocabulary_skips_other_names_and_refuses_ids(tmp_path):
    assert read(tmp_path, [["dog", "horse", "near"], ["猫", "horse", "near"]], on_unknown=lambda *_: 0) == [
        [3, 1, 1]
    ]
    with pytest.raises(InputError, match="--vocabulary"):
        read(tmp_path, [[1, 1, 1]], on_unknown=lambda *_: 0)
    with pytest.raises(InputError, match="The order is"):
        read(tmp_path, [["person", "ride", "horse"]], on_unknown=lambda *_: 0)


def test_the_published_vg150_list(shared):
    vocabulary = vocabulary_file.read(shared / "spec/data/vg150_classes.json")
    triplets = triplet_file.read(shared / "spec/data/vg150_zero_shot_triplets.json", vocabulary)
    assert triplets.shape == (5971, 3)
    assert triplets.max(axis=0).tolist() == [150, 150, 50]
    published = triplet_file.read(shared / "data/vg150/zeroshot_triplet.pytorch", vocabulary)
    assert sorted(published.tolist()) == sorted(triplets.tolist())


def test_other_pytorch_files_are_refused(shared, tmp_path):
    with pytest.raises(InputError, match=r"zip.pth as a PyTorch tensor: it holds something else"):
        triplet_file.read(Path(__file__).parents[1] / "detectors/samples/zip.pth", VOCABULARY)
    published = (shared / "data/vg150/zeroshot_triplet.pytorch").read_bytes()
    (tmp_path / "list.pytorch").write_bytes(published[:-8])
    with pytest.raises(InputError, match="cut short"):
        triplet_file.read(tmp_path / "list.pytorch", VOCABULARY)
