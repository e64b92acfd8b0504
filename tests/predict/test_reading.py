"""Graphs for reading, against graphs for `score`."""

import dataclasses
import json

import pytest

from dbiased_jax import Predictor
from dbiased_jax.runs import stored_weights
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.trained_model import BUNDLED_MODEL
from tests.builders import command, read_lines, write_lines
from tests.deployment.made_models import run_of, save_model

OBJECTS = [
    {"label": "person", "box": [250, 40, 370, 300]},
    {"label": "horse", "box": [130, 150, 520, 450]},
    {"label": "hat", "box": [280, 30, 340, 70]},
]


def tuned_model(folder, best_balance=None, **settings):
    """The bundled weights, in an ordinary run that decodes as `settings` say."""
    run = dataclasses.replace(
        Run.open(BUNDLED_MODEL), best_balance=best_balance, lexicon=None, fitted_detector=None
    )
    decoding = next(iter(settings), "best_balance")
    run.config.evaluate.update({"decoding": decoding, "balance": None, **settings})
    folder.mkdir()
    run.save(folder)
    (folder / stored_weights.WEIGHTS).symlink_to(BUNDLED_MODEL / stored_weights.WEIGHTS)
    return folder


def read(predictor):
    return predictor(objects=OBJECTS, top_k=6)["relations"]


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory):
    return tuned_model(tmp_path_factory.mktemp("ordinary") / "run", balance=0.0)


@pytest.fixture(scope="module")
def likeliest(ordinary):
    return Predictor(ordinary)


@pytest.fixture(scope="module")
def balanced(ordinary):
    return Predictor(ordinary, balance=1)


@pytest.mark.parametrize(
    ("options", "is_cut"),
    [
        ([], False),
        (["--top-k", 100, "--threshold", 0], False),
        (["--top-k", 99], True),
        (["--threshold", 0.01], True),
        (["--draw", "drawn"], True),
        (["--draw", "drawn", "--top-k", 100, "--threshold", 0], True),
        (["--draw", "drawn", "--full"], False),
        (["--full", "--top-k", 5], True),
    ],
)
def test_a_shortened_graph_says_so_whatever_its_input_said(tmp_path, monkeypatch, capsys, options, is_cut):
    monkeypatch.chdir(tmp_path)
    source = write_lines(tmp_path / "in.jsonl", [{"id": "a", "objects": OBJECTS, "cut": not is_cut}])
    assert command("predict", source, *options) == 0
    assert json.loads(capsys.readouterr().out).get("cut", False) == is_cut


def test_the_predictor_marks_cut_graphs(likeliest, tmp_path):
    assert likeliest(objects=OBJECTS, draw=tmp_path / "a.png")["cut"]
    assert "cut" not in likeliest(objects=OBJECTS, draw=tmp_path / "a.png", full=True)


@pytest.mark.parametrize("settings", [{"best_balance": 1.0}, {"balance": 1.0}, {"logit_adjustment": 0.5}])
def test_a_reader_gets_the_likeliest_predicates_whatever_the_run_was_tuned_for(
    likeliest, balanced, tmp_path, settings
):
    predictor = Predictor(tuned_model(tmp_path / "run", **settings))
    assert read(predictor) == read(likeliest)
    assert predictor(objects=OBJECTS) != likeliest(objects=OBJECTS)
    if "logit_adjustment" not in settings:
        assert predictor(objects=OBJECTS) == balanced(objects=OBJECTS)


def test_a_balance_changes_the_predicates_and_keeps_a_readers_scores_below_one(likeliest, balanced):
    def triplets(relations):
        return {(each["subject"], each["predicate"], each["object"]) for each in relations}

    for_score, scores = balanced(objects=OBJECTS)["relations"], [each["score"] for each in read(balanced)]
    assert for_score[0]["score"] > 1
    assert triplets(read(balanced)) == triplets(for_score) != triplets(read(likeliest))
    assert scores == sorted(scores, reverse=True) and 0 < scores[-1] < scores[0] < 1


def test_at_balance_zero_a_readers_scores_are_the_probabilities(likeliest):
    expected = [each["score"] for each in likeliest(objects=OBJECTS)["relations"]]
    assert [each["score"] for each in read(likeliest)] == pytest.approx(expected, rel=1e-5)


def test_only_a_balance_given_to_export_reaches_the_reader(likeliest, balanced, tmp_path):
    def exported(source, name, *options):
        assert (
            command("export", "--workdir", source, "--out", tmp_path / name, "--no-stablehlo", *options) == 0
        )
        return tmp_path / name

    run = tuned_model(tmp_path / "run", balance=0.5)
    assert read(Predictor(exported(run, "plain"))) == read(likeliest)
    again = exported(exported(run, "chosen", "--balance", 1), "again")
    assert read(Predictor(again)) == read(balanced)
    assert read(Predictor(again, balance=0)) == read(likeliest)


def test_a_method_that_takes_no_balance_can_be_read(tmp_path):
    model = save_model(tmp_path / "model", run_of("resampling"))
    source = write_lines(tmp_path / "in.jsonl", [{"id": "a", "objects": OBJECTS[:2]}])
    assert command("predict", source, "--workdir", model, "--top-k", 2, "--out", tmp_path / "out") == 0
    [line] = read_lines(tmp_path / "out")
    assert line["cut"] and [0 < each["score"] < 1 for each in line["relations"]] == [True, True]
