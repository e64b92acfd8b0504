"""Inputs that look right, and would give a wrong figure or lose a file."""

import json

import numpy as np
import pytest
from PIL import Image

from dbiased_jax import InputError, Predictor
from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.formats import triplet_file
from tests.builders import command, random_boxes, read_lines, write_lines


def lines_of(count, scale=1, **fields):
    random = np.random.default_rng(0)
    return [
        {
            "id": f"{number}.png",
            "width": 100,
            "height": 100,
            "objects": [
                {"label": label, "box": box}
                for label, box in zip(
                    ("person", "hat", "horse"),
                    (scale * (10 + 0.9 * random_boxes(3, random))).tolist(),
                    strict=True,
                )
            ],
            "relations": [
                {"subject": 0, "predicate": name, "object": end} for end, name in ((1, "on"), (2, "ride"))
            ],
            **fields,
        }
        for number in range(count)
    ]


def with_fresh_boxes(line):
    ends = [relation[end] for relation in line["relations"] for end in ("subject", "object")]
    relations = [each | {"subject": 2 * n, "object": 2 * n + 1} for n, each in enumerate(line["relations"])]
    return line | {"objects": [line["objects"][end] for end in ends], "relations": relations}


def test_a_file_without_splits_is_not_scored_as_one(tmp_path, capsys):
    labels = write_lines(tmp_path / "labels.jsonl", lines_of(30))
    assert command("score", labels, labels, "--split", "test") == 1
    assert "convert --split test" in capsys.readouterr().err
    assert command("convert", labels, "--split", "test", "--out", tmp_path / "test.jsonl") == 0
    assert command("score", tmp_path / "test.jsonl", labels, "--seen", labels) == 1
    assert "holds images that are being scored" in capsys.readouterr().err


def test_two_boxes_a_triplet_predict_and_score_as_shared_boxes_do(tmp_path):
    def outcome(name, lines):
        truth, out, scores = (
            write_lines(tmp_path / name, lines),
            tmp_path / f"{name}.out",
            tmp_path / f"{name}.json",
        )
        assert command("predict", truth, "--out", out) == 0
        assert command("score", truth, out, "--task", "predcls", "--json", scores) == 0
        return read_lines(out), json.loads(scores.read_text())["metrics"]

    assert outcome("fresh", map(with_fresh_boxes, lines_of(8))) == outcome("shared", lines_of(8))


def test_boxes_of_another_scale_than_the_stated_size_are_refused(tmp_path, capsys):
    truth, scaled = (write_lines(tmp_path / f"{scale}.jsonl", lines_of(8, scale)) for scale in (1, 10))
    for words in (("score", truth, scaled), ("prepare", scaled, "--out", tmp_path / "set")):
        assert command(*words) == 1
        assert "wholly outside" in capsys.readouterr().err


def test_vg150s_list_of_ids_is_refused_for_other_names(shared):
    path = shared / "data/vg150/zeroshot_triplet.pytorch"
    objects, predicates = (tuple(f"{number:03}" for number in range(count)) for count in (150, 50))
    for vocabulary in (Vocabulary(objects, predicates[::-1]), Vocabulary((*objects, "more"), predicates)):
        with pytest.raises(InputError, match="is VG150's list"):
            triplet_file.read(path, vocabulary)


def test_equal_photos_stay_in_one_split_however_they_were_labelled(tmp_path):
    for number in range(60):
        Image.new("RGB", (100, 100), (number % 30, 0, 0)).save(tmp_path / f"{number}.png")
    labels, out = write_lines(tmp_path / "labels.jsonl", lines_of(60)), tmp_path / "test.jsonl"
    assert command("convert", labels, "--photos", tmp_path, "--split", "test", "--out", out) == 0
    held_out = {int(line["id"].removesuffix(".png")) for line in read_lines(out)}
    assert held_out and held_out == {(number + 30) % 60 for number in held_out}


def test_a_drawing_replaces_only_an_earlier_drawing(tmp_path):
    [line], predictor = lines_of(1), Predictor()
    for _ in range(2):
        predictor(objects=line["objects"], draw=tmp_path / "drawing.png")
    Image.new("RGB", (100, 100)).save(photo := tmp_path / "0.png")
    before = photo.read_bytes()
    with pytest.raises(InputError, match="would be lost"):
        predictor(np.zeros((100, 100, 3), np.uint8), line["objects"], draw=photo)
    labels = write_lines(tmp_path / "labels.jsonl", [line])
    assert command("predict", labels, "--draw", tmp_path, "--overwrite") == 1
    assert photo.read_bytes() == before
