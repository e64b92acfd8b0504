"""The model that the package holds, with its own names and with a user's."""

import json
import subprocess
import sys

import numpy as np
import pytest

from dbiased_jax import InputError, Predictor, Vocabulary
from dbiased_jax.formats import names
from dbiased_jax.runs.trained_model import BUNDLED_MODEL
from tests.builders import command, read_lines, write_lines
from tests.detectors.conftest import detr, published_owl  # noqa: F401 (They skip or fail without the weights.)
from tests.predict.test_photos import triplets

SKATER = "6824201485_dd143cffe2_b.jpg"
RIDER = [{"label": "person", "box": [250, 40, 370, 300]}, {"label": "horse", "box": [130, 150, 520, 450]}]


def test_it_is_small_and_has_a_few_hundred_distinct_names(detr):  # noqa: F811
    assert sum(path.stat().st_size for path in BUNDLED_MODEL.iterdir()) < 10e6
    objects = Predictor().vocabulary.objects
    assert set(objects) >= set(detr.classes) and 250 < len(set(map(names.key, objects))) == len(objects)


def test_its_trained_names_need_no_download(monkeypatch, tmp_path):
    monkeypatch.setattr("dbiased_jax.detectors.owl_text.name_vectors", None)
    assert triplets(Predictor()(objects=RIDER, size=(640, 480), top_k=1)) == [("person", "ride", "horse")]
    objects = [RIDER[0] | {"label": "Woman"}, RIDER[1]]
    graph = Predictor(predicates=["rides", "wearing"])(objects=objects, size=(640, 480))
    assert triplets(graph)[0] == ("Woman", "rides", "horse")


def test_a_predicate_of_one_small_set_is_found_among_those_of_the_large_ones():
    objects = [RIDER[0], {"label": "surfboard", "box": [180, 270, 450, 330]}]
    graph = Predictor(predicates="surf on, wear, in, near, behind, has")(objects=objects, size=(640, 480))
    assert triplets(graph)[0] == ("person", "surf on", "surfboard") and graph["relations"][0]["score"] > 0.1


@pytest.mark.parametrize(("thing", "box"), [("skateboard", [250, 280, 380, 320]), ("horse", RIDER[1]["box"])])
def test_a_predicate_asked_for_alone_is_about_as_likely_as_among_the_default_ones(thing, box):
    objects = [RIDER[0], {"label": thing, "box": box}]
    alone = Predictor(vocabulary={"objects": ["person", thing], "predicates": ["ride"]})
    graphs = [each(objects=objects, size=(640, 480), top_k=1) for each in (alone, Predictor())]
    assert triplets(graphs[0]) == triplets(graphs[1]) == [("person", "ride", thing)]
    assert graphs[0]["relations"][0]["score"] == pytest.approx(graphs[1]["relations"][0]["score"], rel=0.25)


@pytest.mark.parametrize("balance", [0, 0.9])
def test_a_second_form_of_a_predicate_never_displaces_the_trained_one(balance):
    objects = [RIDER[0], {"label": "shirt", "box": [255, 90, 365, 190]}]
    predictor = Predictor(predicates=["wears", "wearing", "on"], balance=balance)
    assert triplets(predictor(objects=objects, size=(640, 480)))[0] == ("person", "wearing", "shirt")


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"classes": []}, "list of classes is empty"),
        ({"predicates": " , "}, "list of predicates is empty"),
        ({"classes": "dog, cat, Dog"}, "has 'dog' 2 times"),
        ({"predicates": ["on", ""]}, "holds '', which is no name"),
        ({"classes": ["dog", 3]}, "holds 3, which is no name"),
        ({"classes": 5}, "Give a list of names"),
        ({"classes": ["\ud800"]}, "not valid text"),
        ({"vocabulary": {"objects": ["dog"]}}, "list of predicates is empty"),
        ({"classes": map(str, range(10_001))}, "from 1 to 10,000 classes, and 10,001"),
        ({"predicates": map(str, range(2_001))}, "from 1 to 2,000 predicates, and 2,001"),
        ({"vocabulary": Vocabulary(("dog",), ("on",)), "classes": "cat"}, "Give it alone"),
    ],
)
def test_a_faulty_list_of_names_is_refused(options, fault):
    with pytest.raises(InputError, match=fault):
        Predictor(**options)


def test_more_scores_than_memory_holds_are_refused(monkeypatch):
    monkeypatch.setattr("dbiased_jax.predict.predictor.MAX_SCORES", 7)
    with pytest.raises(InputError, match="2 boxes, times 2 predicates, pass the limit of 7"):
        Predictor(vocabulary={"objects": ["person", "horse"], "predicates": "on, ride"})(objects=RIDER)


@pytest.mark.usefixtures("published_owl")
def test_given_boxes_may_have_any_label_and_a_far_one_is_named(tmp_path, capsys):
    objects = [
        RIDER[0] | {"label": "jockey"},
        RIDER[1] | {"label": "pony"},
        {"label": "猫", "box": [0, 0, 9, 9]},
    ]
    source = write_lines(
        tmp_path / "in.jsonl", [{"id": "a", "width": 640, "height": 480, "objects": objects}]
    )
    assert command("predict", source, "--top-k", 1) == 0
    output = capsys.readouterr()
    assert triplets(json.loads(output.out))[0] in [("jockey", each, "pony") for each in ("ride", "on")]
    assert "guesses: '猫'." in output.err


@pytest.mark.usefixtures("published_owl")
def test_a_photo_gives_what_is_in_it_and_a_blank_one_nothing(shared):
    predictor = Predictor()
    graph = predictor(shared / "data/everyday/vrd-tune" / SKATER)
    assert {("person", "wear", "shirt"), ("person", "wear", "pants")} <= set(triplets(graph))
    noise = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    for pixels in (noise, *(np.full_like(noise, value) for value in (0, 128, 255))):
        graph = predictor(pixels)
        assert graph["objects"] == graph["relations"] == []


@pytest.mark.slow
@pytest.mark.usefixtures("published_owl")
def test_it_looks_only_for_the_names_given_and_works_offline(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # The guess for a new predicate is too weak to be shown unasked.
    options = "--classes", "skater,skateboard", "--predicates", "jumping with", "--threshold", "0"
    arguments = [
        "predict",
        shared / "data/everyday/vrd-tune" / SKATER,
        *options,
        "--out",
        tmp_path / "out.jsonl",
    ]
    subprocess.run([sys.executable, "launch.py", *arguments], check=True)
    assert triplets(*read_lines(tmp_path / "out.jsonl")) == [("skater", "jumping with", "skateboard")]
